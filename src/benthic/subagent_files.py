"""Subagents written as Markdown files: a front matter, then the system prompt."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest

from benthic._core.io import IO
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    tool_error,
)
from benthic.middleware.subagents import SubAgent
from benthic.text.encodings import decode
from benthic.text.front_matter import split_front_matter

__all__ = ["load_subagents"]

# Claude Code's names, so that its subagent files work unchanged.
_ALIASES = {
    "Bash": "execute",
    "Edit": "edit_file",
    "Glob": "glob",
    "Grep": "grep",
    "LS": "ls",
    "MultiEdit": "edit_file",
    "Read": "read_file",
    "TodoWrite": "write_todos",
    "Write": "write_file",
}


def load_subagents(*folders: str | os.PathLike[str]) -> list[SubAgent]:
    """The subagents in the `*.md` files of `folders`, for `create_deep_agent(subagents=...)`.

    The front matter needs a `description`. It may give a `name` (else the file's), a `model` as
    `provider:name`, and `tools`, the only ones that the subagent may use. Of two with one name the later
    counts. A missing folder is passed over, and a file that can't be used is left out with a warning.
    """
    found: dict[str, SubAgent] = {}
    for folder in folders:
        for path in sorted(Path(folder).glob("*.[mM][dD]")):
            try:
                spec = _parse(path)
            except (OSError, ValueError) as error:
                warnings.warn(f"Subagent file {path} is left out: {error}.", stacklevel=2)
            else:
                found[spec["name"]] = spec
    return list(found.values())


def _parse(path: Path) -> SubAgent:
    fields, body = split_front_matter(_read(path))
    fields = {key.strip().lower(): value for key, value in fields.items()}
    name, description, model = (_text(fields, key) for key in ("name", "description", "model"))
    if not description:
        raise ValueError("it needs front matter with a 'description'")
    spec = SubAgent(
        name=name or path.stem, description=description, system_prompt=body.strip() or description
    )
    if ":" in model:  # "inherit", and another program's nicknames, mean the parent's model
        spec["model"] = model
    if "tools" in fields:
        listed = fields["tools"] if isinstance(fields["tools"], list) else [fields["tools"]]
        names = re.findall(r"[^\s,，;]+", " ".join(map(str, listed)))
        spec["middleware"] = [_OnlyTools({_ALIASES.get(name, name.removeprefix("mcp__")) for name in names})]
    return spec


def _read(path: Path) -> str:
    if not path.is_file():
        raise ValueError("it isn't a file")
    return decode(path.read_bytes()).text


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise ValueError(f"its {key!r} must be text")
    return " ".join(value.split())


class _OnlyTools(Middleware):
    """Offers the model only the named tools, and refuses a call of any other."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def _hides(self, tool: str) -> bool:
        return tool not in self.names

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        offered = [tool for tool in request.tools if getattr(tool, "name", None) in self.names]
        return await handler(request.override(tools=offered))

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        if request.tool_call["name"] in self.names:
            return await handler(request)
        return tool_error(request, f"Error: you may use only these tools: {', '.join(sorted(self.names))}.")
