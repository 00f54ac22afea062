"""A session's MCP servers: which there are, and the state of each. It works without the `mcp` extra."""

import asyncio
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from benthic.cli.common import Failure, did_you_mean, warn
from benthic.cli.session import mcp

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from benthic.cli.session.mcp_connection import Connection

_NEEDS_EXTRA = 'MCP servers need an extra. In the clone: pip install ".[mcp]"'
_UNTRUSTED = "untrusted: run `benthic trust` in this folder"


@dataclass
class Servers:
    """The servers of the user, of `folder`, and those that an editor has `added`. Call `close` at the end."""

    folder: Path
    added: Mapping[str, mcp.Server] = field(default_factory=dict)
    connections: "dict[str, Connection]" = field(default_factory=dict)
    _wanted: dict[str, mcp.Server] = field(default_factory=dict)
    _left_out: dict[str, str] = field(default_factory=dict)
    """Why each of the other servers isn't started."""

    def read(self, *, trusted: bool) -> None:
        """Read the files, as they are now."""
        users, projects = mcp.user_file(), self.folder / mcp.PROJECT_FILE
        off = mcp.read_servers(users, disabled=True) | mcp.read_servers(projects, disabled=True)
        self._left_out = dict.fromkeys(off, "disabled")
        self._wanted = mcp.read_servers(users)
        if trusted:
            self._wanted |= mcp.read_servers(projects)
        else:
            self._left_out |= dict.fromkeys(mcp.read_servers(projects), _UNTRUSTED)
        self._wanted |= self.added
        if self._wanted and not all(map(importlib.util.find_spec, ("mcp", "PIL"))):
            warn(_NEEDS_EXTRA)
            self._left_out |= dict.fromkeys(self._wanted, f"failed: {_NEEDS_EXTRA}")
            self._wanted = {}

    async def start(self) -> None:
        """Start the servers together. One that fails keeps the reason in its state."""
        connections = [await self.renew(name) for name in self._wanted]
        await asyncio.gather(*(each.start() for each in connections))

    async def renew(self, name: str) -> "Connection":
        """End the server's connection if it has one, and make another that isn't started yet."""
        if name in self.connections:
            await self.connections[name].stop()
        if name not in self._wanted:
            self.connections.pop(name, None)
            if name in self._left_out:
                raise Failure(f"MCP server {name!r}: {self._left_out[name]}", 2)
            hint = did_you_mean(name, self.states()) or f"There are: {', '.join(self.states()) or 'none'}."
            raise Failure(f"There is no MCP server {name!r}. {hint}", 2)
        from benthic.cli.session.mcp_connection import Connection

        self.connections[name] = Connection(name, self._wanted[name], self.folder)
        return self.connections[name]

    async def close(self) -> None:
        await asyncio.gather(*(each.stop() for each in self.connections.values()))

    def warn_of_failures(self) -> None:
        for connection in self.connections.values():
            if connection.state != "connected":
                warn(connection.why_unavailable())

    def states(self) -> dict[str, str]:
        """Each server's state in words, by its name."""
        states = self._left_out | dict.fromkeys(self._wanted, "not started")
        return dict(sorted((states | {name: str(each) for name, each in self.connections.items()}).items()))

    def tools(self) -> "list[BaseTool]":
        if not self.connections:
            return []
        from benthic.cli.session.mcp_tools import tools_of

        return tools_of(self.connections.values())
