"""An MCP server over HTTP with its own authorization server, both FastMCP's, in a thread on loopback."""

import socket
import threading
from urllib.parse import parse_qsl

import httpx
import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from mcp.server.auth.settings import ClientRegistrationOptions, RevocationOptions

from tests.support.services import wait_for


class OAuthServer:
    """`requests` has the path and query of each request. Whoever comes to sign in is let in."""

    def __init__(self, *, registers=True, protected=True, transport="http", port=0):
        self._socket = socket.create_server(("127.0.0.1", port))
        self.port = self._socket.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url, self.requests = f"{self.origin}/mcp", []
        self.provider = InMemoryOAuthProvider(
            base_url=self.origin,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = FastMCP("wiki", auth=self.provider if protected else None)

        @server.tool
        def page(size: int = 1) -> str:
            """A page of the wiki."""
            return "~" * size

        self._app = server.http_app("/mcp", transport=transport)

    async def _recording(self, scope, receive, send):
        if scope["type"] == "http":
            self.requests.append((scope["path"], dict(parse_qsl(scope["query_string"].decode()))))
        await self._app(scope, receive, send)

    def count(self, path):
        return [each for each, _ in self.requests].count(path)

    def __enter__(self):
        config = uvicorn.Config(
            self._recording, interface="asgi3", log_config=None, ws="none", timeout_graceful_shutdown=0.2
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started, "the MCP server")
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()


def browse(url):
    """Stands in for the browser: follows the redirects, which all stay on loopback."""
    httpx.get(url, follow_redirects=True, trust_env=False)
