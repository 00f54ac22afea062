"""An MCP server on the official SDK: over stdio, or over HTTP on the loopback port given."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("tests")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def about() -> str:
    """The server's process id and greeting."""
    return f"{os.getpid()} {os.environ.get('GREETING')}"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
