"""Which tool calls run without a question, and the middleware that applies that inside the agent."""

import asyncio
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langgraph.types import Command

from benthic._core import keys
from benthic._core.middleware import tool_error
from benthic._core.traits import CHANGES, DEFAULT_TRAITS, READS, paths_in
from benthic._files.paths import ProjectPaths
from benthic.cli.common import home
from benthic.cli.settings import Mode
from benthic.text.paths import PathError

# Each setting and question names a tool, so the built-in ones are grouped here by what they do.
FILE_CHANGES = tuple(name for name, traits in DEFAULT_TRAITS.items() if traits.effect in CHANGES)
FILE_READS = tuple(name for name, traits in DEFAULT_TRAITS.items() if traits.effect in READS)
COMMANDS = tuple(name for name, traits in DEFAULT_TRAITS.items() if traits.effect == "execute")
USER_FILES = "/.benthic-user/"

# A change to one of these could run a program or loosen approvals, so it is never just an edit.
_GUARDED = {"benthic.toml", ".mcp.json", ".git", ".benthic", ".claude", USER_FILES.strip("/")}
# Words alone: no operator, redirection, substitution, escape, comment or second line.
_ONE_COMMAND = re.compile(r"""(?:[^;&|<>()#$`\\'"\n\r]|'[^']*'|"[^"$`\\]*")*+""")
# Whatever their arguments, these only read or check.
_READ_OR_CHECK = {"cat", "diff", "echo", "grep", "head", "ls", "mypy", "pwd", "pytest", "tail", "tsc", "wc"}
_WITH_SUBCOMMANDS = {"bun", "cargo", "dotnet", "git", "go", "make", "npm", "pnpm", "ruff", "uv", "yarn"}


@dataclass
class Policy:
    """The mode, with the tools and command prefixes that the user has allowed."""

    folder: Path
    mode: Mode = "ask"
    tools: set[str] = field(default_factory=set)
    commands: list[str] = field(default_factory=list)
    paths: ProjectPaths | None = None
    readable: list[Path] = field(default_factory=list)
    """Folders outside the project that may be read unasked."""

    def allows(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether a call may run unasked."""
        if name in FILE_READS:
            outside = self.outside_path(name, args)
            if outside is None or self.mode == "everything":
                return True
            return any(outside.is_relative_to(folder) for folder in self.readable)
        if self.mode == "everything":
            return True
        if self.mode == "plan":
            return False
        if name in FILE_CHANGES:
            wanted = self.mode == "accept-edits" or name in self.tools
            return wanted and not self._changes_guarded_file(name, args)
        if name in COMMANDS:
            words = _simple_command(args.get("command"))
            for prefix in map(_simple_command, self.commands):
                if prefix and words[: len(prefix)] == prefix:
                    return True
        return name in self.tools

    def outside_path(self, name: str, args: Mapping[str, Any]) -> Path | None:
        """Where a file tool's call leads, with links followed, if its path is outside the project."""
        if name not in (*FILE_READS, *FILE_CHANGES):
            return None
        for agent_path in paths_in(DEFAULT_TRAITS[name], args) or ["."]:
            try:
                real = self._paths.real(agent_path or ".")
            except PathError:  # the tool will refuse it
                continue
            if not self._paths.is_inside(real):
                return Path(os.path.realpath(real))
        return None

    def rule_for(self, name: str, args: Mapping[str, Any]) -> str | None:
        """What "always" would allow: the tool, a folder, or a command's prefix. None if nothing sensible."""
        if name in FILE_READS:
            folder = self._folder_read(name, args)
            return None if folder is None else f"reading {folder}"
        if name in FILE_CHANGES and self._changes_guarded_file(name, args):
            return None
        if name not in COMMANDS:
            return name
        words = _simple_command(args.get("command"))
        if not words or (len(words) == 1 and Path(words[0]).name not in _READ_OR_CHECK):
            return None  # as a prefix, a bare `python` would allow any program
        return shlex.join(_prefix(words))

    def always(self, name: str, args: Mapping[str, Any]) -> None:
        """Allow from now on what `rule_for` names for this call."""
        rule = self.rule_for(name, args)
        if rule is None:
            return
        if name in COMMANDS:
            self.commands.append(rule)
        elif name in FILE_READS:
            folder = self._folder_read(name, args)
            if folder is not None:
                self.readable.append(folder)
        else:
            self.tools.add(rule)

    @property
    def _paths(self) -> ProjectPaths:
        return self.paths or ProjectPaths(self.folder.resolve().as_posix())

    def _folder_read(self, name: str, args: Mapping[str, Any]) -> Path | None:
        """The outside folder that a read is in. Never the home folder or one above it, which hold keys."""
        place = self.outside_path(name, args)
        if place is None:
            return None
        folder = place if os.path.isdir(place) else place.parent
        return None if Path.home().resolve().is_relative_to(folder) else folder

    def _changes_guarded_file(self, name: str, args: Mapping[str, Any]) -> bool:
        return any(map(self._is_guarded, paths_in(DEFAULT_TRAITS[name], args)))

    def _is_guarded(self, agent_path: str) -> bool:
        """Whether a change to this path needs approval even where edits don't."""
        try:
            real = self._paths.real(agent_path)
        except PathError:
            return True
        if not self._paths.is_inside(real):
            return True
        path, target = real.removeprefix(self._paths.root), os.path.realpath(real)
        if Path(target).is_relative_to(home().resolve()):  # the project may be the user's home folder
            return True
        parts = [*re.split(r"[/\\]", path), *Path(os.path.relpath(target, self.folder.resolve())).parts]
        return any(part.strip().lower() in _GUARDED for part in parts)


def _simple_command(command: object) -> list[str]:
    """The words of a single simple command. Empty for anything more."""
    if not isinstance(command, str):
        return []
    command = command.strip().removesuffix(" 2>&1")
    if os.name == "nt" and re.search(r"[&|<>^%]", command):  # cmd.exe knows no single quotes
        return []
    return shlex.split(command) if _ONE_COMMAND.fullmatch(command) else []


def _prefix(words: list[str]) -> list[str]:
    """The part that names what is run. For an unknown program, such as `rm` or `sh`, that is all of it."""
    program = Path(words[0]).name
    if program in _READ_OR_CHECK:
        return words[:1]
    if program.startswith("python") and words[1:2] == ["-m"] and words[2:]:
        if words[2] == "unittest":
            return words[:3]
        return words[:2] + _prefix(words[2:])
    if program in _WITH_SUBCOMMANDS and words[2:] and words[1] in ("run", "exec"):
        return words[:2] + _prefix(words[2:])
    if program in _WITH_SUBCOMMANDS and words[1:] and not words[1].startswith("-"):
        return words[:2]
    return words


_MOVED_OUTSIDE = "Error: this path now leads outside the project. Call again, and the user will be asked."
PLAN_MODE = (
    "The user has turned plan mode on: file changes and commands are refused. "
    "Read and search what you need, then reply with a plan."
)


class Gate(AgentMiddleware[Any, Any, Any]):
    """Records on each reply which of its calls the policy allows, so that those cause no pause.

    The approval step runs again on resume, perhaps in another mode or process, and must then ask about
    the same calls. So it reads this record and not the policy.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if self.policy.mode == "plan":
            prompt = request.system_message.text if request.system_message else ""
            request = request.override(system_message=SystemMessage(f"{prompt}\n\n{PLAN_MODE}"))
        response = await handler(request)
        for reply in response.result:
            if isinstance(reply, AIMessage) and reply.tool_calls:
                await asyncio.to_thread(self._record, reply)
        return response

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        """Refuse a call that has come to lead outside the project since it was judged.

        Where `/etc/x` leads depends on what exists, which the reply's earlier calls may change.
        """
        call, record = request.tool_call, _last_reply(request).response_metadata
        if (
            call["id"] in record.get(keys.OUTSIDE_CALLS, ())
            or record.get(keys.DECISIONS, {}).get(call["id"]) == "edit"
        ):
            return await handler(request)
        if await asyncio.to_thread(self._leaves_project, call["name"], call["args"]):
            return tool_error(request, _MOVED_OUTSIDE)
        return await handler(request)

    def _record(self, reply: AIMessage) -> None:
        calls = reply.tool_calls
        # Some servers give every call the same id, so one refusal counts for all that share it.
        refused = {call["id"] for call in calls if not self.policy.allows(call["name"], call["args"])}
        reply.response_metadata[keys.ALLOWED_CALLS] = [
            call["id"] for call in calls if call["id"] not in refused
        ]
        outside = [call["id"] for call in calls if self._leaves_project(call["name"], call["args"])]
        if outside:
            reply.response_metadata[keys.OUTSIDE_CALLS] = outside

    def _leaves_project(self, name: str, args: dict[str, Any]) -> bool:
        return self.policy.outside_path(name, args) is not None and not self.policy.allows(name, args)


def interrupt_on(tools: Iterable[str]) -> dict[str, Any]:
    """Rules for `tools`, and for reads outside the project."""
    rule = {"allowed_decisions": ["approve", "edit", "reject"], "when": _must_ask}
    return dict.fromkeys([*FILE_READS, *tools], rule)


def _must_ask(request: ToolCallRequest) -> bool:
    call, record = request.tool_call, _last_reply(request).response_metadata
    if call["name"] in FILE_READS:  # a reply stored by an earlier version lists no read as allowed
        return call["id"] in record.get(keys.OUTSIDE_CALLS, ())
    return call["id"] not in record.get(keys.ALLOWED_CALLS, ())


def _last_reply(request: ToolCallRequest) -> AIMessage:
    return next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
