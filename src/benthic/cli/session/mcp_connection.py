"""The connection to one MCP server: starting it, starting it again, calling it and signing in to it."""

import asyncio
import contextvars
import math
import os
import shlex
import sqlite3
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import RequestTimeoutError, SessionNotFoundError

from benthic._version import __version__
from benthic.cli.common import Failure, home
from benthic.cli.session.mcp import OAuth, Server, expand, safe_name
from benthic.cli.session.saved_keys import token_folder

_CALL_SECONDS = 300
_MAX_EVENT_BYTES = 64 * 1024 * 1024  # the client's own limit, 1 MiB, is less than a screenshot
_MAY_HAVE_RUN = "The call may have run, and was not repeated. Check its effect before you call it again."


class CallFailed(Exception):
    """A call has no result. The message tells the model why, and whether the call may have run."""


class Connection:
    """One server. The client library wants one task to open and close it, so a task of its own holds it."""

    def __init__(self, name: str, server: Server, folder: Path) -> None:
        self.name, self.server, self.folder = name, server, folder
        self.state: Literal["connected", "exited", "failed", "needs sign-in"] = "failed"
        self.problem = "not started"
        self.listed: list[types.Tool] = []
        self._client: Client | None = None
        self._task: asyncio.Task[None] | None = None
        self._scope = anyio.CancelScope()
        self._restarting = asyncio.Lock()
        self._challenge: oauth.Challenge | None = None
        self._http_status: int | None = None
        self._log = home() / "logs" / f"mcp-{safe_name(name)[:100]}.log"

    def __str__(self) -> str:
        if self.state == "connected":
            return f"connected, {len(self.listed)} tool{'' if len(self.listed) == 1 else 's'}"
        if self.state == "exited":
            return "exited; its next call starts it again"
        if self.state == "failed":
            return f"failed: {self.problem}"
        return self.state

    def why_unavailable(self) -> str:
        if self.state == "needs sign-in":
            return (
                f"MCP server {self.name!r} needs sign-in: run `benthic mcp login {shlex.quote(self.name)}`, "
                f"or `/mcp login {self.name}` in the chat."
            )
        return f"MCP server {self.name!r} didn't start: {self.problem}"

    async def start(self) -> None:
        """Connect and list the tools, after ending any earlier connection. A failure goes in `state`."""
        await self.stop()
        settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + self.server.startup_seconds)
        # It outlives the turn that may be starting it, so it takes none of that turn's context.
        self._task = asyncio.create_task(self._hold(settled), context=contextvars.Context())
        await settled.wait()

    async def stop(self) -> None:
        self._client = None
        self._scope.cancel()
        if self._task is not None:
            await asyncio.wait([self._task])

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[types.CallToolResult, bool]:
        """The result, and whether the server was started again for it. Raises `CallFailed`.

        A call is sent a second time only if the server has said that it didn't take the first.
        """
        client, restarted = await self._live_client()
        try:
            try:
                return await client.call_tool(tool, arguments), restarted
            except SessionNotFoundError:
                self._lose(client)
            client, _ = await self._live_client()
            return await client.call_tool(tool, arguments), True
        except oauth.OAuthError as error:
            self._lose(client)
            self._record_failure(error)
            raise CallFailed(f"The call didn't run. {self.why_unavailable()}") from None
        except RequestTimeoutError:
            raise CallFailed(f"No answer came in {_CALL_SECONDS} s. {_MAY_HAVE_RUN}") from None
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                raise CallFailed(f"MCP server {self.name!r} answered with an error: {error}") from None
            # A server may send that code for an error of its own. Over HTTP it is often a lost session.
            if type(error) is not MCPError or self.server.url:
                self._lose(client)
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                self._record_failure(error)
                raise CallFailed(f"The call didn't run. MCP server {self.name!r}: {self.problem}") from None
            raise CallFailed(f"MCP server {self.name!r} failed: {error}. {_MAY_HAVE_RUN}") from None

    async def sign_in(self) -> None:
        """Have the user authorize Benthic in a browser, and connect. Nothing else opens a browser."""
        self.require_oauth()
        await self.start()  # a refusal says where to sign in, and for which scopes
        try:
            await oauth.authorize_in_browser(await self._auth(), self._challenge)
        except oauth.PreRegistrationRequiredError as error:
            raise Failure(
                f"{error.issuer} doesn't register clients by itself. Register one there, and give "
                f'{self.name!r} "oauth": {{"clientId": "ID", "callbackPort": PORT}}.'
            ) from None
        except (oauth.OAuthError, ValueError) as error:
            if self.state == "connected":
                raise Failure(f"{self.name!r} is connected, but signing in failed: {_cause(error)}") from None
            raise Failure(f"Can't sign in to {self.name!r}: {_cause(error)}") from None
        await self.start()

    async def sign_out(self) -> str:
        """Delete the tokens, have their issuer revoke them if it can, and say what was done."""
        self.require_oauth()
        await self.stop()
        try:
            auth = await self._auth()
            had_tokens = await auth.get_tokens() is not None
            revoked = await auth.delete_tokens()
        except (oauth.OAuthError, ValueError) as error:
            raise Failure(f"Can't sign out of {self.name!r}: {_cause(error)}") from None
        self.state = "needs sign-in"
        if not had_tokens:
            return f"You weren't signed in to {self.name}."
        if not revoked:
            return (
                f"Signed out of {self.name}. The tokens are deleted here, but the server didn't revoke them."
            )
        return f"Signed out of {self.name}."

    async def _live_client(self) -> tuple[Client, bool]:
        async with self._restarting:
            restarted = self._client is None
            if restarted:
                await self.start()
            if self._client is None:
                raise CallFailed(f"The call didn't run. {self.why_unavailable()}")
            return self._client, restarted

    def _lose(self, client: Client | None) -> None:
        if client is not None and client is self._client:
            self._client, self.state = None, "exited"

    async def _hold(self, settled: asyncio.Event) -> None:
        """Keep the connection until `_scope` is cancelled. `settled` is set once it is up, or has failed."""
        self._http_status = None
        identity = types.Implementation(name="benthic", version=__version__)
        try:
            with self._scope:
                # A result that strays from the tool's own schema is still worth showing: the call has run.
                async with Client(
                    self._watched(self._transport()),
                    read_timeout_seconds=_CALL_SECONDS,
                    client_info=identity,
                    validate_tool_results=False,
                ) as client:
                    self.listed = await _list_tools(client)
                    self._client, self.state, self._scope.deadline = client, "connected", math.inf
                    settled.set()
                    await anyio.sleep_forever()
            if not settled.is_set():
                raise TimeoutError(f"no answer in {self.server.startup_seconds:g} s")
        except Exception as error:
            self._client = None
            self._record_failure(error)
        finally:
            settled.set()

    def _record_failure(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, oauth.AuthorizationRequiredError):
            self.state, self._challenge = "needs sign-in", error.challenge
            return
        self.state, self.problem = "failed", _cause(error)
        if self._http_status and isinstance(error, MCPError) and not error.__cause__:
            self.problem += f" (HTTP {self._http_status})"
        if self.server.command:
            with suppress(OSError, IndexError), self._log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
                self.problem += f" ({log.read().decode(errors='replace').strip().splitlines()[-1][:200]})"

    @asynccontextmanager
    async def _watched(self, transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        """The transport's streams, watched for their end.

        The client raises one error for a server that was gone before a call and for one that died in it,
        and only the first may be started again and sent the call.
        """
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            sender, receiver = anyio.create_memory_object_stream[Any]()

            async def forward() -> None:
                with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        await sender.send(message)
                self._lose(self._client)

            tasks.start_soon(forward)
            with receiver:
                yield receiver, outgoing
            tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            if self.server.url:
                transport = await self._http_transport(stack)
            else:
                self._log.parent.mkdir(exist_ok=True)
                log = stack.enter_context(self._log.open("a" if self.listed else "w"))  # a crash's words stay
                transport = stdio_client(self._program(), log)
            yield await stack.enter_async_context(transport)

    def _program(self) -> StdioServerParameters:
        server = self.server
        cwd = self.folder / os.path.expanduser(expand(server.cwd or "."))
        if not cwd.is_dir():
            raise ValueError(f"its cwd, {cwd}, is not a folder")
        return StdioServerParameters(
            command=os.path.expanduser(expand(server.command or "")),
            args=[expand(each) for each in server.args],
            env={key: expand(value) for key, value in server.env.items()},
            cwd=cwd,
        )

    async def _http_transport(self, stack: AsyncExitStack) -> AbstractAsyncContextManager[Any]:
        url = expand(self.server.url or "")
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("its url must start with http:// or https://")
        headers = {key: expand(value) for key, value in self.server.headers.items()}
        auth = None if self._has_own_credentials() else await self._auth()
        if self.server.type == "sse":
            return sse_client(url, headers, 30, 86_400, auth=auth, max_sse_event_size=_MAX_EVENT_BYTES)

        async def note_status(response: httpx2.Response) -> None:  # the client's errors leave it out
            if response.request.method == "POST":
                self._http_status = response.status_code if response.is_error else None

        http = httpx2.AsyncClient(
            headers=headers,
            auth=auth,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [note_status]},
        )
        return streamable_http_client(
            url,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )

    def _has_own_credentials(self) -> bool:
        in_url = "@" in urlsplit(expand(self.server.url or "")).netloc
        return in_url or any(key.lower() == "authorization" for key in self.server.headers)

    def require_oauth(self) -> None:
        """Raise `Failure` unless this is a server that one can sign in to."""
        if not self.server.url:
            raise Failure(f'{self.name!r} is a program, so it has no sign-in. Give it a key in "env".', 2)
        try:
            if self._has_own_credentials():
                raise Failure(f"{self.name!r} has credentials of its own, in its headers or its url.", 2)
        except ValueError as error:
            raise Failure(f"MCP server {self.name!r}: {error}", 2) from None

    async def _auth(self) -> oauth.UserAuth:
        """Sends and refreshes the stored tokens. It has no handler, so a request never starts a sign-in."""
        url, chosen = expand(self.server.url or ""), self.server.oauth or OAuth.model_validate({})
        store = oauth.FileOAuthStore(token_folder(), encryption_key=None)

        def auth_with(**settings: Any) -> oauth.UserAuth:
            app = oauth.OAuthApp(
                "Benthic", store=store, server_settings={url: oauth.ServerSettings(**settings)}
            )
            return app.auth(url, user_id="local")

        scopes = chosen.scopes.split() if isinstance(chosen.scopes, str) else chosen.scopes
        issuer = expand(chosen.issuer) if chosen.issuer else None
        settings: dict[str, Any] = {"scopes": scopes, "issuer": issuer}
        if chosen.callback_port:
            callback = f"http://localhost:{chosen.callback_port}/callback"
            settings |= {"redirect_uri": callback, "allow_fixed_redirect_uri": True}
        if chosen.client_id:
            if chosen.client_secret and not issuer:  # or the server could have the secret sent anywhere
                raise ValueError('"clientSecret" needs "issuer", the only server that may be sent it')
            settings["client"] = oauth.RegisteredClient(
                issuer=issuer or await _issuer(auth_with()),
                client_id=expand(chosen.client_id),
                client_secret=expand(chosen.client_secret or "") or None,
            )
        return auth_with(**settings)


async def _issuer(auth: oauth.UserAuth) -> str:
    """The authorization server that gave the stored tokens, or else the one that the MCP server names."""
    known = await auth.get_tokens() or await auth.discover()
    return known.authorization_server.issuer


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while True:
        try:
            page = await client.list_tools(cursor=cursors[-1])
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:  # it has only resources or prompts
                return []
            raise
        tools |= {tool.name: tool for tool in page.tools}
        if not page.next_cursor or page.next_cursor in cursors:
            return list(tools.values())
        cursors.append(page.next_cursor)


def _cause(error: BaseException) -> str:
    """An error in one line. It never holds the server's url, which may have a key in it."""
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    if isinstance(error, httpx2.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, httpx2.RequestError):
        return f"can't reach it: {str(error) or type(error).__name__}"
    if isinstance(error.__cause__, sqlite3.DatabaseError):
        return f"can't use {token_folder()} ({error.__cause__}). Delete it, and sign in again"
    text = str(error) or type(error).__name__
    if isinstance(error, oauth.OAuthError) and error.description:
        text += f": {error.description}"
    return " ".join(text.split())[:400]
