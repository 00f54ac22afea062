"""Tools that the model is offered only while it has a skill's instructions in view."""

import inspect
import posixpath
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langgraph.runtime import Runtime
from typing_extensions import TypeVar

from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic.middleware.filesystem._seen import path_seen

from ._loading import SkillMetadata, tool_names

ContextT = TypeVar("ContextT", default=Any)
SkillToolResolver = Callable[[str, Runtime[ContextT]], Sequence[BaseTool] | Awaitable[Sequence[BaseTool]]]
"""Gives the tools that one name in a skill's `metadata.include_tools` stands for."""

SkillTools = Sequence[BaseTool | Callable[..., Any]] | SkillToolResolver | None

DISCLOSED = "_skill_tools_disclosed"


def disclosed_skill_tool_names(state: Mapping[str, object]) -> frozenset[str]:
    """The names of the skill tools that the latest model call was offered."""
    disclosed = state.get(DISCLOSED)
    return frozenset(disclosed) if isinstance(disclosed, Mapping) else frozenset()


def as_resolver(tools: SkillTools) -> SkillToolResolver:
    if isinstance(tools, BaseTool | str) or not (
        tools is None or callable(tools) or isinstance(tools, Iterable)
    ):
        raise TypeError(f"tools must be a list of tools or a resolver, got a single {type(tools).__name__}")
    if callable(tools):
        return tools
    if not all(isinstance(each, BaseTool) or callable(each) for each in tools or ()):
        raise TypeError(
            "tools entries must be BaseTool instances or callables; "
            "provider-native tool dicts are not supported"
        )
    built = [each if isinstance(each, BaseTool) else as_tool(each) for each in tools or ()]
    if twice := sorted(name for name, count in Counter(each.name for each in built).items() if count > 1):
        raise ValueError(f"tools contains duplicate tool name(s): {', '.join(twice)}")
    return lambda name, _runtime: [each for each in built if each.name == name]


async def resolve(
    io: IO, resolver: SkillToolResolver, name: str, runtime: Runtime[Any]
) -> Sequence[BaseTool]:
    tools = await io.run(resolver, name, runtime)
    if inspect.isawaitable(tools):
        if io.sync:
            if inspect.iscoroutine(tools):
                tools.close()
            raise TypeError(
                f"skill tool resolver returned an awaitable for {name!r}; an async resolver needs `ainvoke`"
            )
        tools = await tools
    if isinstance(tools, str) or not isinstance(tools, Sequence):
        kind = type(tools).__name__
        raise TypeError(f"skill tool resolver must return a sequence of BaseTool for {name!r}, got {kind}")
    for each in tools:
        if not isinstance(each, BaseTool):
            kind = type(each).__name__
            raise TypeError(
                f"skill tool resolver returned a {kind} for {name!r}; expected BaseTool instances"
            )
    return tools


class InView:
    """A reader for `scan_new_messages`: the paths that a conversation has read or pinned, in order."""

    def __init__(self) -> None:
        self.paths: dict[str, None] = {}
        self._reads: dict[str | None, str] = {}

    def add(self, message: AnyMessage) -> None:
        path = None
        if message.type == "ai":
            reads = (call for call in message.tool_calls if call["name"] == "read_file")
            self._reads = {call["id"]: str(call["args"].get("file_path")) for call in reads}
        elif message.type == "tool" and message.status != "error":
            path = self._reads.get(message.tool_call_id)
            path = path and (path_seen(message) or path)  # the model may have given a real path
        elif message.additional_kwargs.get("lc_source") == "pinned_skill":
            path = message.additional_kwargs["skill"]["path"]
        if path:
            self.paths[_absolute(path)] = None


def included_names(skills: Sequence[SkillMetadata], messages: Sequence[AnyMessage]) -> list[str]:
    """What `include_tools` names in the skills that `messages` read or pin, in the order of reading."""
    includes = {
        _absolute(skill["path"]): tool_names(names)
        for skill in skills
        if (names := (skill.get("metadata") or {}).get("include_tools"))
    }
    paths = scan_new_messages(InView, messages, InView).paths if includes else {}
    return list(dict.fromkeys(name for path in paths for name in includes.get(path, ())))


def undeferred(tool: BaseTool) -> BaseTool:
    """The tool, no longer left for the provider's tool search to find."""
    if not tool.extras or not tool.extras.get("defer_loading"):
        return tool
    return tool.model_copy(update={"extras": {k: v for k, v in tool.extras.items() if k != "defer_loading"}})


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
