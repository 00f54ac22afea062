"""What a tool does, in the terms that ordering, permissions, approvals and the journal act on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from benthic.text import notebook
from benthic.text.lines import unify
from benthic.text.replace import replace as replace_text

if TYPE_CHECKING:
    from langchain.agents.middleware.types import ToolCallRequest
    from langchain_core.tools import BaseTool

Args = Mapping[str, Any]
Texts = Mapping[str, str | None]
Effect = Literal["none", "read", "search", "write", "delete", "execute", "delegate"]
T = TypeVar("T", bound="BaseTool")

READS: frozenset[Effect] = frozenset({"read", "search"})
CHANGES: frozenset[Effect] = frozenset({"write", "delete"})

# Not in the tool's `metadata`, which goes to tracers and must stay JSON.
_ATTRIBUTE = "_benthic_traits"


@dataclass(frozen=True, kw_only=True)
class ToolTraits:
    """What a tool does. Each function here is given the arguments of one call, as the model sent them.

    Attributes:
        effect: Whether the tool reads a file, searches a folder, writes or deletes files, executes the
            command in its `command` argument, delegates to another agent, or does none of these.
        paths: The name of the argument that holds the path, or a function that lists the paths.
        also_reads: Whether a tool that writes needs the permission to read, too.
        preview: From the arguments, one of the paths and that file's text, to the text after the call.
            None stands for no file. A person who is asked for approval sees the difference.
        preview_all: In place of `preview`, where one file's new text depends on another's: from the
            arguments and the texts by path, as the model spelled it, to the texts after the call.
        amounts_to: The calls of other tools, as names and arguments, that would do the same. Unless
            `interrupt_on` names this tool, its rules for those calls apply.
        idempotent: Whether a call that a crash cut short may simply run again.
        bounds_output: Whether the tool keeps its results short, so that none must be moved to a file.
    """

    effect: Effect = "none"
    paths: str | Callable[[Args], Sequence[str]] | None = None
    also_reads: bool | Callable[[Args], bool] = False
    preview: Callable[[Args, str, str | None], str | None] | None = None
    preview_all: Callable[[Args, Texts], Texts] | None = None
    amounts_to: Callable[[Args], Sequence[tuple[str, Args]]] | None = None
    idempotent: bool | Callable[[Args], bool] = False
    bounds_output: bool = False

    def __post_init__(self) -> None:
        if self.effect not in get_args(Effect):
            raise ValueError(f"effect must be one of {get_args(Effect)}, not {self.effect!r}.")
        if self.effect in READS | CHANGES and self.paths is None:
            raise ValueError(f"A tool with the effect {self.effect!r} must declare its paths.")
        if not (self.paths is None or isinstance(self.paths, str) or callable(self.paths)):
            raise TypeError(f"paths must be an argument's name or a function, not {self.paths!r}.")


def with_traits(traits: ToolTraits) -> Callable[[T], T]:
    """A decorator, to go above `@tool`, that gives a copy of the tool these traits."""

    def declare(tool: T) -> T:
        if not hasattr(tool, "tool_call_schema"):
            raise TypeError(f"with_traits takes a LangChain tool, not {tool!r}. Put it above @tool.")
        if isinstance(traits.paths, str) and traits.paths not in tool.args:
            raise ValueError(f"The tool {tool.name!r} has no argument named {traits.paths!r}.")
        return tool.model_copy(update={_ATTRIBUTE: traits})

    return declare


def declared_traits(tool: object) -> ToolTraits | None:
    """The traits that `with_traits` gave the tool, if any."""
    traits: ToolTraits | None = getattr(tool, "__dict__", {}).get(_ATTRIBUTE)
    return traits


def traits_of(name: str, tool: object = None) -> ToolTraits:
    """The tool's own traits, or else those that its name and its metadata suggest."""
    declared = declared_traits(tool)
    if declared is not None:
        return declared
    metadata = getattr(tool, "metadata", None) or {}
    hints = metadata.get("annotations") or metadata  # where MCP tools keep theirs
    marks = ("idempotent", "read_only", "readOnlyHint", "idempotentHint")
    idempotent = any(hints.get(mark) is True for mark in marks)
    # A name tells what a tool is for, but promises nothing about how it behaves.
    return replace(DEFAULT_TRAITS.get(name, _NO_TRAITS), idempotent=idempotent, bounds_output=False)


def traits_of_call(request: ToolCallRequest) -> ToolTraits:
    return traits_of(request.tool_call["name"], request.tool)


def paths_in(traits: ToolTraits, args: Args) -> list[str]:
    """The paths that a call names, as the model spelled them."""
    if traits.paths is None:
        return []
    if isinstance(traits.paths, str):
        found: Sequence[Any] = [args.get(traits.paths)]
    else:
        try:
            found = traits.paths(args)
        except (LookupError, TypeError, ValueError):  # bad arguments, which the tool will report
            return []
    return [path for path in found if isinstance(path, str)]


def holds(trait: bool | Callable[[Args], bool], args: Args) -> bool:
    """The value, for one call, of a trait that may depend on the arguments."""
    if callable(trait):
        return trait(args)
    return trait


def _after_write(args: Args, path: str, text: str | None) -> str:
    return unify(args["content"])


def _after_edit(args: Args, path: str, text: str | None) -> str:
    old, new, everywhere = args.get("old_string", ""), args["new_string"], args.get("replace_all", False)
    if args.get("append"):
        return (text or "") + unify(new)
    if text and old and notebook.is_notebook(path):
        in_cells = notebook.edit(text, old, new, everywhere)
        if in_cells is not None:
            return in_cells[0]
    return replace_text((text or "").encode(), old, new, everywhere)[0].decode()


def _after_delete(args: Args, path: str, text: str | None) -> None:
    return None


_NO_TRAITS = ToolTraits()
_SEARCH = ToolTraits(effect="search", paths="path", idempotent=True, bounds_output=True)

# The built-in tools. A user's tool that has one of these names and no traits is taken to do the same.
DEFAULT_TRAITS = {
    "ls": _SEARCH,
    "read_file": ToolTraits(effect="read", paths="file_path", idempotent=True, bounds_output=True),
    "write_file": ToolTraits(effect="write", paths="file_path", preview=_after_write, bounds_output=True),
    "edit_file": ToolTraits(
        effect="write",
        paths="file_path",
        also_reads=lambda args: not args.get("append"),  # whether old_string is found tells what is there
        preview=_after_edit,
        bounds_output=True,
    ),
    "delete": ToolTraits(effect="delete", paths="file_path", preview=_after_delete, bounds_output=True),
    "glob": _SEARCH,
    "grep": _SEARCH,
    "execute": ToolTraits(effect="execute"),
    "task": ToolTraits(effect="delegate"),
}
