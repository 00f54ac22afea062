"""`benthic mcp` and the chat's `/mcp`. Loaded for `--help`, so imports wait until a command runs."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from benthic.cli.common import Failure, run_async, safe

if TYPE_CHECKING:
    from benthic.cli.session.mcp_servers import Servers
    from benthic.cli.session.session import Session

app = typer.Typer(rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="NAME", show_default=False)]


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    """List MCP servers, and sign in to them."""
    if context.invoked_subcommand is None:
        list_()


@app.command("list")
def list_() -> None:
    """Start each server, and show its state."""
    print(safe(run_async(_in_this_folder("list"))))


@app.command()
def login(name: Name) -> None:
    """Sign in to a server, in your browser."""
    print(safe(run_async(_in_this_folder("login", name))))


@app.command()
def logout(name: Name) -> None:
    """Delete a server's tokens, and have them revoked."""
    print(safe(run_async(_in_this_folder("logout", name))))


async def slash(session: "Session", argument: str) -> str:
    """Carry out `/mcp ARGUMENT`, and return what to show."""
    action, _, name = argument.strip().partition(" ")
    if action in ("", "list") and not name:
        return _listing(session.servers, "/mcp")
    if action not in ("restart", "login", "logout") or not name:
        raise Failure("Use /mcp, /mcp restart NAME, /mcp login NAME or /mcp logout NAME.")
    _read_files(session.servers)
    try:
        return await _act(session.servers, action, name.strip().strip("'\""))
    finally:
        session.take_mcp_tools()


async def _in_this_folder(action: str, name: str = "") -> str:
    from benthic.cli.session.mcp_servers import Servers

    servers = Servers(Path.cwd())
    _read_files(servers)
    try:
        if action == "list":
            await servers.start()
            return _listing(servers, "benthic mcp")
        return await _act(servers, action, name)
    finally:
        await servers.close()


def _read_files(servers: "Servers") -> None:
    from benthic.cli.session.trust import is_trusted

    servers.read(trusted=is_trusted(servers.folder))


async def _act(servers: "Servers", action: str, name: str) -> str:
    if action != "restart" and name in servers.connections:
        servers.connections[name].require_oauth()  # before a running server is ended for nothing
    connection = await servers.renew(name)
    if action == "logout":
        return await connection.sign_out()
    if action == "login":
        await connection.sign_in()
    else:
        await connection.start()
    if connection.state != "connected":
        raise Failure(connection.why_unavailable())
    return f"{name}: {connection}"


def _listing(servers: "Servers", command: str) -> str:
    from benthic.cli.session.mcp import PROJECT_FILE, user_file

    states = servers.states()
    if not states:
        return f"No MCP server is configured. Yours go in {user_file()}, and a project's in {PROJECT_FILE}."
    width, lines = max(map(len, states)), []
    for name, state in states.items():
        hint = f": {command} login {shlex.quote(name)}" if state == "needs sign-in" else ""
        lines.append(f"{name:{width}}  {state}{hint}")
    return "\n".join(lines)
