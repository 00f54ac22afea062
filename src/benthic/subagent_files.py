"""Subagents written as Markdown files: a front matter, then the system prompt."""

import os
import warnings
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from langchain.agents.middleware.types import ToolCallRequest

from benthic._core.errors import Refusal
from benthic._core.io import IO
from benthic._core.middleware import Middleware, Request, ToolHandler, ToolResult, with_system
from benthic._core.setup import AgentSetup
from benthic._files.sources import markdown_files
from benthic.middleware.subagents import SubAgent
from benthic.text.encodings import decode
from benthic.text.front_matter import as_text, field_name, is_false, split_front_matter
from benthic.text.tool_rules import CLAUDE_TOOLS, ToolRule, allows_command, forbids_command, parse_rules

__all__ = ["load_subagents"]

_USED_FIELDS = {"name", "description", "model", "tools", "allowedtools", "disallowedtools"}
# These are labels, which change nothing about what a subagent does.
_LABELS = {"color", "emoji", "category", "tags", "version", "author", "license"}


def load_subagents(*folders: str | os.PathLike[str]) -> list[SubAgent]:
    """The subagents in the `*.md` files under `folders`, for `create_deep_agent(subagents=...)`.

    The front matter needs a `description`. It may give a `name` (else the file's), a `model` as
    `provider:name`, the only `tools` that the subagent may use, and `disallowedTools`. Of two with one name
    the later counts. A missing folder is passed over, and a file that can't be used is left out with a
    warning.
    """
    found: dict[str, SubAgent] = {}
    for folder in folders:
        paths: dict[str, Path] = {}
        unused: dict[str, Path] = {}
        for path in markdown_files(Path(folder)):
            try:
                fields, body = split_front_matter(_read(path))
                if not fields and path.stem.upper() == "README":
                    continue
                spec = _spec(path, {field_name(key): value for key, value in fields.items()}, body)
            except (OSError, ValueError) as error:
                warnings.warn(f"Subagent file {path} is left out: {error}.", stacklevel=2)
                continue
            name = spec["name"]
            if name in paths:
                warnings.warn(f"Subagent file {paths[name]} is left out: {path} has its name.", stacklevel=2)
            found[name], paths[name] = spec, path
            unused |= {key: path for key in fields if field_name(key) not in _USED_FIELDS | _LABELS}
        if unused:
            listed = ", ".join(f"{key} (as in {path.name})" for key, path in unused.items())
            warnings.warn(
                f"These fields of the subagents in {folder} have no effect: {listed}.", stacklevel=2
            )
    return list(found.values())


def _spec(path: Path, fields: dict[str, Any], body: str) -> SubAgent:
    name, description, model = (_text(fields, key) for key in ("name", "description", "model"))
    if not description:
        raise ValueError("it needs front matter with a 'description'")
    spec = SubAgent(
        name=name or path.stem, description=description, system_prompt=body.strip() or description
    )
    if ":" in model:  # "inherit", and another program's nicknames, mean the parent's model
        spec["model"] = model
    tools = fields.get("tools", fields.get("allowedtools"))
    forbidden = parse_rules(as_text(fields.get("disallowedtools", "")))
    if isinstance(tools, dict):  # `write: false`, as OpenCode has it
        forbidden += [ToolRule(tool) for tool, value in tools.items() if is_false(value)]
        wanted = [tool for tool, value in tools.items() if not is_false(value)]
        tools = [tool.title() if tool.title() in CLAUDE_TOOLS else tool for tool in wanted] or None
    if tools is not None or forbidden:
        allowed = parse_rules("*" if tools is None else as_text(tools))
        spec["middleware"] = [_ToolLimits(path, allowed, forbidden)]
    return spec


def _read(path: Path) -> str:
    if not path.is_file():
        raise ValueError("it isn't a file")
    return decode(path.read_bytes()).text


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key, "")
    if isinstance(value, list):
        raise ValueError(f"its {key!r} must be text")
    return " ".join(as_text(value).split())


@dataclass(eq=False)
class _ToolLimits(Middleware):
    """Offers the model only the tools that a file's rules leave it, and refuses any other call.

    Only a command's limit in brackets can be enforced. With any other, the whole tool is taken away.
    """

    path: Path
    allowed: list[ToolRule]
    forbidden: list[ToolRule]

    def bind(self, setup: AgentSetup) -> Self:
        """Warn of the rules that can't be honoured, now that the subagent's tools are known."""
        problems = []
        for rule in self.allowed:
            if not any(map(rule.allows, setup.tools)):
                problems.append(_no_such_tool(rule, setup))
        for rule in self.forbidden:
            if rule.name not in CLAUDE_TOOLS and not any(map(rule.forbids, setup.tools)):
                problems.append(_no_such_tool(rule, setup))
        for rule in (*self.allowed, *self.forbidden):
            if rule.limit is not None and not rule.is_for_commands:
                problems.append(f"the limit in {rule} can't be enforced, so that tool is taken away")
        if not self.allowed:
            problems.append("its list of tools is empty, so it has none")
        if problems:
            warnings.warn(f"Subagent file {self.path}: {'; '.join(problems)}.", stacklevel=2)
        return self

    def _hides(self, tool: str) -> bool:
        if any(rule.forbids(tool) and not rule.is_for_commands for rule in self.forbidden):
            return True
        return not any(
            rule.allows(tool) and (rule.limit is None or rule.is_for_commands) for rule in self.allowed
        )

    def _edit_request(self, request: Request) -> Request:
        offered = [tool for tool in request.tools if not self._hides(getattr(tool, "name", ""))]
        return with_system(request.override(tools=offered), self._command_limits())

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call, reason = request.tool_call, None
        if self._hides(call["name"]):
            offered = sorted(tool.name for tool in request.runtime.tools if not self._hides(tool.name))
            reason = f"you may use only these tools: {', '.join(offered)}."
        elif call["name"] in ("execute", "write_job") and call["args"].get("command"):  # a job may be a shell
            line = str(call["args"]["command"])
            if not allows_command(self.allowed, line) or forbids_command(self.forbidden, line):
                reason = f"this command was not run. {self._command_limits()}"
        if reason:
            return Refusal(reason, "denied").result(call["name"], call["id"])
        return await handler(request)

    def _command_limits(self) -> str:
        """What the model must know of the rules for commands. Empty if there are none."""
        allowed, forbidden = (
            ", ".join(f"`{rule.limit}`" for rule in rules if rule.is_for_commands)
            for rules in (self.allowed, self.forbidden)
        )
        sentences = []
        if allowed and not any(rule.limit is None and rule.allows("execute") for rule in self.allowed):
            sentences.append(f"You may run only these commands, with no `>` to a file: {allowed}.")
        if forbidden:
            sentences.append(f"You may not run these commands: {forbidden}.")
        if not sentences or self._hides("execute"):
            return ""
        return " ".join([*sentences, "Use plain words, pipes and lists, with no variable or substitution."])


def _no_such_tool(rule: ToolRule, setup: AgentSetup) -> str:
    nearest = get_close_matches(
        rule.name, sorted({*setup.tools, *CLAUDE_TOOLS} - {rule.name}), n=1, cutoff=0.75
    )
    hint = f" (did you mean {nearest[0]!r}?)" if nearest and rule.name not in CLAUDE_TOOLS else ""
    return f"it has no tool {rule.name!r}{hint}"
