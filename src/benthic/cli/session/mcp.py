"""Tools from the MCP servers that `.mcp.json` names."""

import asyncio
import importlib.util
import json
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from benthic.cli.common import Failure, home, read_text, warn

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

PROJECT_FILE = ".mcp.json"
_CALL_SECONDS = 300


class Server(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    disabled: bool = False
    startup_seconds: PositiveFloat = 60


def configured(folder: Path, *, trusted: bool) -> dict[str, Server]:
    """The user's servers, and the project's if it is trusted."""
    return read_servers(home() / "mcp.json") | (read_servers(folder / PROJECT_FILE) if trusted else {})


def read_servers(path: Path) -> dict[str, Server]:
    """The servers of one file. What is wrong with it is a warning, since the agent can work without."""
    try:
        entries = json.loads((read_text(path) or "").strip() or '{"mcpServers": {}}')["mcpServers"].items()
    except Failure as error:
        warn(str(error))
        return {}
    except ValueError as error:
        warn(f"{path} isn't valid JSON: {error}")
        return {}
    except (KeyError, TypeError, AttributeError):
        warn(f'{path} should hold {{"mcpServers": {{"NAME": {{...}}}}}}.')
        return {}
    servers = {}
    for name, entry in entries:
        try:
            server = Server.model_validate(entry)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, [name, *first["loc"]]))
            warn(f"{path}: {where}: {first['msg']}.")
            continue
        if bool(server.command) == bool(server.url):
            warn(f'{path}: server {name!r} needs either "command" or "url".')
        elif not server.disabled:
            servers[name] = server
    return servers


async def connect(servers: Mapping[str, Server], folder: Path, stack: AsyncExitStack) -> "list[BaseTool]":
    """Start the servers together, for as long as `stack` lasts. One that fails is a warning."""
    if servers and importlib.util.find_spec("fastmcp") is None:
        warn('MCP servers are configured, but they need an extra. In the clone: pip install ".[mcp]"')
        return []
    found = await asyncio.gather(
        *(_start_server(name, server, folder, stack) for name, server in servers.items())
    )
    return [tool for tools in found for tool in tools]


async def _start_server(name: str, server: Server, folder: Path, stack: AsyncExitStack) -> "list[BaseTool]":
    """Start one server and return its tools, or warn and return none."""
    from fastmcp import Client

    with warnings.catch_warnings(action="ignore"):  # it says that it is in beta
        from langchain.mcp import as_langchain_tool

    log = home() / "logs" / f"mcp-{_safe_name(name)}.log"
    try:
        log.parent.mkdir(exist_ok=True)
        log.write_bytes(b"")
        client = Client(_transport(server, folder, log), timeout=_CALL_SECONDS)
        async with asyncio.timeout(server.startup_seconds):
            await stack.enter_async_context(client)
            tools = [await as_langchain_tool(tool, client) for tool in await client.list_tools()]
    except Exception as error:
        cause = f"no answer in {server.startup_seconds:g} s" if isinstance(error, TimeoutError) else error
        message = f"MCP server {name!r} didn't start: {cause}"
        logged = log.read_text(errors="replace").strip() if log.exists() else ""
        if logged:
            message += f" ({logged.splitlines()[-1][:200]})"
        warn(message)
        return []
    # The prefix keeps a server's `read_file` apart from ours; providers take 64 characters at most.
    return [tool.model_copy(update={"name": _safe_name(f"{name}__{tool.name}")[-64:]}) for tool in tools]


def _transport(server: Server, folder: Path, log: Path) -> Any:
    from fastmcp.client.transports import SSETransport, StdioTransport, StreamableHttpTransport

    if server.url:
        kind = SSETransport if server.type == "sse" else StreamableHttpTransport
        return kind(_expand(server.url), headers={k: _expand(v) for k, v in server.headers.items()})
    command, *args = map(_expand, [server.command or "", *server.args])
    environment = {key: _expand(value) for key, value in server.env.items()}
    return StdioTransport(command, args, environment, str(folder), keep_alive=False, log_file=log)


def _expand(text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment."""

    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in os.environ and default is None:
            raise ValueError(f"the environment variable {name} isn't set")
        return os.environ.get(name) or default or ""

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)


def _safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
