"""Which tool calls run without a question, which ask, and which plan mode refuses."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benthic._core.traits import CHANGES, READS, ToolTraits, paths_in, traits_of
from benthic._files.paths import ProjectPaths
from benthic.cli.common import Failure
from benthic.cli.session.approvals.allowed_commands import AllowedCommands, why_not_read_only
from benthic.cli.session.approvals.auto import AutoSandbox
from benthic.cli.session.approvals.guarded import is_guarded
from benthic.cli.session.approvals.hosts import FETCH_URL, Hosts
from benthic.cli.session.saved_keys import holds_keys
from benthic.cli.settings import MODES, Mode
from benthic.middleware._apply_patch import PATCH_TRAITS
from benthic.text.paths import PathError

PROPOSE_PLAN = "propose_plan"
OUTSIDE_SANDBOX = "outside_sandbox"  # the argument of `execute` that asks to leave auto mode's sandbox

_WRITE_JOB = "write_job"
# Learning's tools that write, each with its one action that doesn't.
_LEARNING_READS = {"memory": "history", "skill_manage": "view"}
_PLAN_REFUSAL = "Plan mode is on, and {why}. Nothing ran. Read what you need, then give your plan."
_NO_NETWORK = "The user's sandbox has no network, and they haven't allowed this host (--allow-hosts)."


@dataclass
class Policy:
    """The mode, with the tools, commands and hosts that the user has allowed."""

    folder: Path
    mode: Mode = "ask"
    """Change it with `enter`, which checks that the mode can work."""
    tools: set[str] = field(default_factory=set)
    commands: AllowedCommands = field(default_factory=AllowedCommands)
    paths: ProjectPaths | None = None
    readable: list[Path] = field(default_factory=list)
    """Folders outside the project that may be read unasked."""
    added_tools: Mapping[str, Any] = field(default_factory=dict)
    """The tools beside the built-in ones, by name. Each asks, unless its traits say what it does."""
    middleware_tools: dict[str, ToolTraits] = field(default_factory=dict)
    """The traits of the tools that middleware brings. Of those with no effect, only a plan asks."""
    hosts: Hosts = field(default_factory=Hosts)
    sandbox: AutoSandbox | None = None
    sandboxed_jobs: set[str] = field(default_factory=set)
    """The ids of the jobs that run in auto mode's sandbox."""
    trusted_jobs: set[str] = field(default_factory=set)
    """The ids of those that may be sent any input."""
    approves_plans: bool = False
    """Whether plan mode ends with a question. If not, the plan is the answer."""

    @property
    def folders(self) -> list[Path]:
        """The project, and then the folders that count as part of it."""
        return [self.folder.resolve(), *map(Path, self._paths.added)]

    def enter(self, mode: Mode) -> None:
        """Change the mode. Raises Failure, and changes nothing, if it needs a sandbox that can't start."""
        if mode == "auto":
            if self.sandbox is None:
                raise Failure("Auto mode needs a sandbox, and this session has none.")
            self.sandbox.ready(self.folders)
        self.mode = mode

    def enter_next(self) -> str | None:
        """Go on to the next mode that can be entered, and return why one was passed over.

        "everything" is never a key press away.
        """
        modes = [mode for mode in MODES if mode != "everything"]
        current = modes.index(self.mode) if self.mode in modes else 0
        try:
            self.enter(modes[(current + 1) % len(modes)])
        except Failure as error:
            self.enter(modes[(current + 2) % len(modes)])
            return str(error)
        return None

    def note_tools_of(self, middleware: Iterable[Any]) -> None:
        """Take note of the tools that the middleware brings."""
        tools = [tool for each in middleware for tool in getattr(each, "tools", ())]
        self.middleware_tools = {tool.name: traits_of(tool.name, tool) for tool in tools}

    def traits(self, name: str) -> ToolTraits:
        if name in self.added_tools:
            return traits_of(name, self.added_tools[name])
        if name == "apply_patch":
            return PATCH_TRAITS
        return self.middleware_tools.get(name) or traits_of(name)

    def is_fetch(self, name: str) -> bool:
        """Whether this is our `fetch_url`, and no MCP tool of that name."""
        return name == FETCH_URL and self.added_tools.get(name) is self.hosts.tool()

    def allows(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether a call may run unasked."""
        effect = self.traits(name).effect
        if name == "call_tool" and name not in self.added_tools:
            return False  # what counts is the tool that it names
        if self.mode == "everything":
            return True
        if name == PROPOSE_PLAN:
            return False
        if self.is_fetch(name):
            return name in self.tools or self.hosts.allows(args.get("url"))
        if effect in READS:
            outside = self._outside_paths(name, args)
            return all(any(map(path.is_relative_to, self.readable)) for path in outside)
        if self.mode == "plan":
            return effect == "execute" and self.refusal(name, args) is None
        if effect in CHANGES:
            wanted = self.mode in ("accept-edits", "auto") or self._is_allowed_tool(name, args)
            return wanted and not self._changes_guarded_file(name, args)
        if name == _WRITE_JOB:
            return self._allows_input(str(args.get("job_id")))
        if name == "execute" and self.mode == "auto":
            return not self.leaves_sandbox(name, args)
        if name in self.tools:
            return True
        return effect == "execute" and self.commands.allows(args.get("command"), self._readable)

    def allows_unsandboxed(self, command: str) -> bool:
        """Whether a command that no sandbox of auto mode will hold may run unasked."""
        policy = replace(self, mode="ask") if self.mode == "auto" else self
        return policy.allows("execute", {"command": command})

    def leaves_sandbox(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether this is a request to run a command outside auto mode's sandbox."""
        return self.mode == "auto" and name == "execute" and bool(args.get(OUTSIDE_SANDBOX))

    def refusal(self, name: str, args: Mapping[str, Any]) -> str | None:
        """Why the mode forbids a call, in words for the model. None if it may run, or ask."""
        if self.is_fetch(name):
            is_cut_off = self.mode == "everything" and self.hosts.only_allowed and name not in self.tools
            if is_cut_off and not self.hosts.allows(args.get("url")):
                return _NO_NETWORK
        elif self.mode == "plan":
            why = self._why_not_while_planning(name, args)
            if why:
                return _PLAN_REFUSAL.format(why=why)
        return None

    def _why_not_while_planning(self, name: str, args: Mapping[str, Any]) -> str | None:
        effect = self.traits(name).effect
        if effect in CHANGES:
            return f"`{name}` changes files"
        if name == _WRITE_JOB:
            return "input can make a job do anything"
        if effect == "execute":
            return why_not_read_only(args.get("command"), self._readable)
        if name in self.added_tools and effect not in READS:
            return f"`{name}` is not known to only read"
        if name in _LEARNING_READS and args.get("action") != _LEARNING_READS[name]:
            return f"this call of `{name}` would change what is remembered"
        return None

    def outside_path(self, name: str, args: Mapping[str, Any]) -> Path | None:
        """Where a file tool's call leads, with links followed, if its path is outside the project."""
        return next(self._outside_paths(name, args), None)

    def rule_for(self, name: str, args: Mapping[str, Any]) -> str | None:
        """What "always" would allow: the tool, a folder, a host, or commands. None if nothing sensible."""
        effect = self.traits(name).effect
        if name == PROPOSE_PLAN:
            return "edits" if self.mode in ("plan", "ask") else None
        if self.is_fetch(name):
            host = self.hosts.offer(args.get("url"))
            return None if host is None else str(host)
        if name == _WRITE_JOB:
            return f"input to {args.get('job_id')}"
        if self.leaves_sandbox(name, args):
            return None
        if effect in READS:
            folder = self._folder_read(name, args)
            return None if folder is None else f"reading {folder}"
        if effect == "execute":
            return self.commands.offer(args.get("command"), self._readable)
        if effect in CHANGES and self._changes_guarded_file(name, args):
            return None
        return name

    def always(self, name: str, args: Mapping[str, Any]) -> None:
        """Allow from now on what `rule_for` names for this call."""
        effect = self.traits(name).effect
        if self.rule_for(name, args) is None:
            return
        if name == PROPOSE_PLAN:
            self.mode = "accept-edits"
        elif self.is_fetch(name):
            host = self.hosts.offer(args.get("url"))
            if host is not None:
                self.hosts.allowed.add(host)
        elif name == _WRITE_JOB:
            self.trusted_jobs.add(str(args.get("job_id")))
        elif effect in READS:
            folder = self._folder_read(name, args)
            if folder is not None:
                self.readable.append(folder)
        elif effect == "execute":
            self.commands.allow(args.get("command"), self._readable)
        else:
            self.tools.add(name)

    @property
    def _paths(self) -> ProjectPaths:
        return self.paths or ProjectPaths(self.folder.resolve().as_posix())

    @property
    def _readable(self) -> list[Path]:
        """What commands may read unasked, starting with the folder that they run in."""
        return [*self.folders, *self.readable]

    def _allows_input(self, job_id: str) -> bool:
        """No text is known to only read: the job may be any program, or hold the first half of a line."""
        if job_id in self.trusted_jobs or _WRITE_JOB in self.tools:
            return True
        if self.mode == "auto":
            return job_id in self.sandboxed_jobs
        return "execute" in self.tools

    def _is_allowed_tool(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether the user has allowed this tool, or every tool that the call amounts to."""
        amounts_to = self.traits(name).amounts_to
        if name in self.tools or amounts_to is None:
            return name in self.tools
        others = {other for other, _ in amounts_to(args)}
        return bool(others) and others <= self.tools

    def _outside_paths(self, name: str, args: Mapping[str, Any]) -> Iterator[Path]:
        traits = self.traits(name)
        if traits.effect not in READS | CHANGES:
            return
        for agent_path in paths_in(traits, args):
            try:
                real = self._paths.real(agent_path or ".")
            except PathError:  # the tool will refuse it
                continue
            if not any(map(Path(real).is_relative_to, self.folders)):
                yield Path(os.path.realpath(real))

    def _folder_read(self, name: str, args: Mapping[str, Any]) -> Path | None:
        """The outside folder that a read is in. Never one that holds the user's keys."""
        place = self.outside_path(name, args)
        if place is None:
            return None
        folder = place if os.path.isdir(place) else place.parent
        return None if holds_keys(folder) else folder

    def _changes_guarded_file(self, name: str, args: Mapping[str, Any]) -> bool:
        traits = self.traits(name)
        return any(self._is_guarded(path, traits.effect == "delete") for path in paths_in(traits, args))

    def _is_guarded(self, agent_path: str, deletes: bool) -> bool:
        """Whether a change to this path needs approval even where edits don't."""
        try:
            real = self._paths.real(agent_path)
        except PathError:
            return True
        programs = self.sandbox.programs if self.sandbox and self.mode == "auto" else []
        if any(map(Path(os.path.realpath(real)).is_relative_to, programs)):
            return True
        return is_guarded(real, self.folders, deletes=deletes)
