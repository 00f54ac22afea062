"""The skills middleware, and the tools that the model is offered only once it has read their skill."""

import inspect
import logging
import posixpath
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, OmitFromOutput, PrivateStateAttr, ToolCallRequest
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langgraph.runtime import Runtime, get_runtime
from typing_extensions import TypedDict, TypeVar

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    Update,
    with_system,
    with_update,
)
from benthic._files.files import Files
from benthic._files.sources import check_template, fill, mount_points, source_list
from benthic.backends.protocol import BackendProtocol
from benthic.middleware.skills._loading import (
    SKILLS_SYSTEM_PROMPT,
    SkillMetadata,
    format_listing,
    format_load_warnings,
    format_locations,
    load_source,
    pinned_message,
    shorten_warning,
    source_label,
    tool_names,
)
from benthic.text.front_matter import MAX_FRONT_MATTER, split_front_matter

logger = logging.getLogger(__package__)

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
    """The `tools` argument as a function from a name to its tools."""
    if tools is None:
        tools = []
    if isinstance(tools, BaseTool | str) or not (callable(tools) or isinstance(tools, Iterable)):
        raise TypeError(f"tools must be a list of tools or a resolver, got a single {type(tools).__name__}")
    if callable(tools):
        return tools
    built = []
    for each in tools:
        if isinstance(each, BaseTool):
            built.append(each)
        elif callable(each):
            built.append(as_tool(each))
        else:
            raise TypeError(
                f"A skill's tool can't be a {type(each).__name__}. Give a BaseTool or a function; a tool "
                "that the provider runs goes in the agent's own `tools`."
            )
    counts = Counter(each.name for each in built)
    repeated = sorted(name for name, count in counts.items() if count > 1)
    if repeated:
        raise ValueError(f"tools contains duplicate tool name(s): {', '.join(repeated)}")
    return lambda name, _runtime: [each for each in built if each.name == name]


async def resolve(
    io: IO, resolver: SkillToolResolver, name: str, runtime: Runtime[Any]
) -> Sequence[BaseTool]:
    """Call a resolver, which may be async, and check that it returned tools."""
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


class _PathsRead:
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
            if path:  # the model may have given a real path, and the result has the backend's name for it
                path = message.response_metadata.get(keys.SEEN, {}).get("path", path)
        elif message.additional_kwargs.get(keys.SOURCE) == "pinned_skill":
            path = message.additional_kwargs[keys.SKILL]["path"]
        if path:
            self.paths[_absolute(path)] = None


def included_names(skills: Sequence[SkillMetadata], messages: Sequence[AnyMessage]) -> list[str]:
    """What `include_tools` names in the skills that `messages` read or pin, in the order of reading."""
    includes = {}
    for skill in skills:
        names = (skill.get("metadata") or {}).get("include_tools")
        if names:
            includes[_absolute(skill["path"])] = tool_names(names)
    if not includes:
        return []
    paths = scan_new_messages(_PathsRead, messages, _PathsRead).paths
    return list(dict.fromkeys(name for path in paths for name in includes.get(path, ())))


def undeferred(tool: BaseTool) -> BaseTool:
    """The tool, no longer left for the provider's tool search to find."""
    if not tool.extras or not tool.extras.get("defer_loading"):
        return tool
    return tool.model_copy(update={"extras": {k: v for k, v in tool.extras.items() if k != "defer_loading"}})


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


SkillSource = str | tuple[str, str]
"""A folder's path, or its path and a label."""

_SLOTS = ("{skills_locations}", "{skills_load_warnings}", "{skills_list}")


def _add_names(names: list[str] | None, more: list[str] | None) -> list[str]:
    """None clears the list, as an `Overwrite` would, but streams as plain data."""
    if more is None:
        return []
    if isinstance(more, str):
        more = [more]
    return [*(names or ()), *more]


class SkillsState(AgentState[Any]):
    pinned_skills: NotRequired[Annotated[list[str], OmitFromOutput, _add_names]]
    skills_metadata: NotRequired[Annotated[list[SkillMetadata] | None, OmitFromOutput]]
    skills_load_errors: NotRequired[Annotated[list[str], PrivateStateAttr]]
    _skill_tools_disclosed: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]


class SkillsStateUpdate(TypedDict):
    skills_metadata: list[SkillMetadata]
    skills_load_errors: NotRequired[list[str]]


class SkillsMiddleware(Middleware):
    """Lists the skills under `sources` in the system prompt, as they are at the start of each turn.

    Args:
        backend: Where the skills are. The agent's file tools reach `sources` through it too.
        sources: Folders of skills, or skills' own folders. Of two skills with one name the later wins.
        system_prompt: A template with the three slots of the default, or None to load into state only.
        tools: What `metadata.include_tools` in a SKILL.md may name: a list, or a function of the name
            and the runtime. The model is offered them once it has read that skill.
        max_front_matter_chars: A skill with a longer header is skipped with a warning.
    """

    state_schema = SkillsState
    private_keys = ("pinned_skills", "skills_metadata")

    def __init__(
        self,
        *,
        backend: BackendProtocol,
        sources: Sequence[SkillSource],
        system_prompt: str | None = SKILLS_SYSTEM_PROMPT,
        tools: SkillTools = None,
        max_front_matter_chars: int = MAX_FRONT_MATTER,
    ) -> None:
        if max_front_matter_chars <= 0:
            raise ValueError(f"max_front_matter_chars must be positive, got {max_front_matter_chars}")
        check_template(system_prompt)
        if system_prompt is not None:
            missing = [slot for slot in _SLOTS if slot not in system_prompt]
            if missing:
                raise ValueError(f"system_prompt missing required format slot(s): {', '.join(missing)}")
        labelled = [_labelled(source) for source in source_list(sources)]
        self.sources = [path for path, _ in labelled]
        self.source_labels = [label for _, label in labelled]
        self.system_prompt_template = system_prompt
        self._backend = backend
        self._workspace = Files(backend)
        self._max_header = max_front_matter_chars
        self._resolver = as_resolver(tools)
        self._warned: set[str] = set()

    def modify_request(self, request: Request) -> Request:
        """The request with the list of skills at the end of its system prompt."""
        if self.system_prompt_template is None:
            return request
        state: Mapping[str, Any] = request.state
        text = fill(
            self.system_prompt_template,
            skills_locations=format_locations(self.sources, self.source_labels),
            skills_load_warnings=format_load_warnings(state.get("skills_load_errors") or ()),
            skills_list=format_listing(state.get("skills_metadata") or (), self.sources),
        )
        return with_system(request, text)

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        update: dict[str, Any] = {}
        # Loading writes both keys, so a list that stands alone is the caller's own.
        if state.get("skills_metadata") is None or "skills_load_errors" in state:
            loaded = await self._load(io)
            if any(state.get(key) != value for key, value in loaded.items()):
                update.update(loaded)
        if state.get("pinned_skills"):
            update.update(messages=await self._pinned(io, {**state, **update}), pinned_skills=None)
        return update or None

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        state: Mapping[str, Any] = request.state
        update: dict[str, Any] = {}
        pinned: list[HumanMessage] = []
        if state.get("pinned_skills"):  # by a tool, or with a resume
            pinned = await self._pinned(io, state)
            request = request.override(messages=[*request.messages, *pinned])
            update["pinned_skills"] = None
        request, disclosed = await self._disclose(io, self.modify_request(request))
        if disclosed != (state.get(DISCLOSED) or {}):
            update[DISCLOSED] = disclosed
        response = await handler(request)
        if pinned:
            response = replace(response, result=[*pinned, *response.result])
        return with_update(response, update)

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        name = request.tool_call["name"]
        if request.tool is None and name in (request.state.get(DISCLOSED) or {}):
            for tool in await resolve(io, self._resolver, request.state[DISCLOSED][name], get_runtime()):
                if tool.name == name:
                    return await handler(request.override(tool=tool))
        return await handler(request)

    @property
    def _mounted(self) -> Mapping[str, BackendProtocol]:
        folders = mount_points(path.removesuffix("SKILL.md") for path in self.sources)
        return {f"{folder}/": self._backend for folder in folders}

    async def _load(self, io: IO) -> SkillsStateUpdate:
        skills: dict[str, SkillMetadata] = {}
        errors = []
        for source in self.sources:
            try:
                found = await load_source(io, self._workspace, source, self._warn, self._max_header)
                skills.update((skill["name"], skill) for skill in found)
            except OSError as error:
                errors.append(shorten_warning(f"Cannot load skills from '{source}': {error}"))
                self._warn(errors[-1])
        return {"skills_metadata": list(skills.values()), "skills_load_errors": errors}

    async def _pinned(self, io: IO, state: Mapping[str, Any]) -> list[HumanMessage]:
        """A message with the instructions of each skill that `pinned_skills` names."""
        skills = {skill["name"]: skill for skill in state.get("skills_metadata") or ()}
        messages = []
        for name in dict.fromkeys(state["pinned_skills"]):
            try:
                text = await self._workspace.read_text(io, skills[name]["path"]) if name in skills else None
                if text is None:
                    raise FileNotFoundError("there is no such skill")
                _, body = split_front_matter(text, self._max_header)
                messages.append(pinned_message(skills[name], body))
            except (OSError, ValueError) as error:
                logger.warning("Cannot pin the skill %r: %s", name, error)
        return messages

    async def _disclose(self, io: IO, request: Request) -> tuple[Request, dict[str, str]]:
        """The request with the tools of the skills in view, and the name that brought in each tool."""
        state: Mapping[str, Any] = request.state
        names = included_names(state.get("skills_metadata") or (), request.messages)
        if not names:
            return request, {}
        tools = [undeferred(t) if isinstance(t, BaseTool) and t.name in names else t for t in request.tools]
        own = {tool.name for tool in tools if isinstance(tool, BaseTool)}
        disclosed: dict[str, str] = {}
        for name in (name for name in names if name not in own):
            found = await resolve(io, self._resolver, name, request.runtime)
            if not found:
                self._warn(f"A skill's include_tools names {name!r}, which is no tool.")
            for tool in found:
                if tool.name not in own and tool.name not in disclosed:
                    disclosed[tool.name] = name
                    tools.append(undeferred(tool))
        return request.override(tools=tools), disclosed

    def _warn(self, message: str) -> None:
        """Say it once, though skills are loaded at every turn."""
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s", message)


def _labelled(source: SkillSource) -> tuple[str, str]:
    match source:
        case str():
            return source, source_label(source)
        case (str(path), str(label)):
            return path, label
    raise TypeError(f"Invalid skill source: expected str or (str, str) tuple, got {source!r}")
