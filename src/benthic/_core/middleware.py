"""The base of Benthic's middleware and of its state. Each hook is written once, for sync and async runs."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Required

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    OmitFromInput,
    ToolCallRequest,
    TracePolicy,
    omit_payload,
)
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import Command

from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.setup import AgentParts, AgentSetup
from benthic._langgraph.channels import NoneUntilSet, messages_channel, private_keys

if TYPE_CHECKING:
    from benthic.backends.protocol import BackendProtocol

AnyMiddleware = AgentMiddleware[Any, Any, Any]
Request = ModelRequest[Any]
Response = ModelResponse[Any]
ModelResult = Response | ExtendedModelResponse[Any] | AIMessage
ModelHandler = Callable[[Request], Awaitable[Response]]
ToolResult = ToolMessage | Command[Any]
ToolHandler = Callable[[ToolCallRequest], Awaitable[ToolResult]]
Update = dict[str, Any] | None

# Our name for each hook, and LangChain's.
WRAPS = {"_around_model": "wrap_model_call", "_around_tool": "wrap_tool_call"}
NODES = {
    "_before_run": "before_agent",
    "_before_reply": "before_model",
    "_after_reply": "after_model",
    "_after_run": "after_agent",
}

StopReason = Annotated[str | None, OmitFromInput, NoneUntilSet]

# LangChain's own keys that belong to one agent. Its middleware can't declare them as ours does.
_LANGCHAIN_KEYS = ("messages", "structured_response", "jump_to", "todos", "hitl_edited_tool_calls")


class FatalError(RuntimeError):
    """A failure that must end the run, and never become a tool's error result."""


class Middleware(AgentMiddleware[Any, Any, Any]):
    """An `AgentMiddleware` that can learn about the deep agent that it joins.

    Override `bind`, and any of LangChain's hooks. The hooks with an underscore are for Benthic's own
    middleware: a class that defines one gets LangChain's sync and async pair for it.
    """

    #: State keys that belong to one agent, so that its subagents neither get nor change them. A key that
    #: is marked `PrivateStateAttr` needn't be listed.
    private_keys: ClassVar[Collection[str]] = ()

    # False promises that `_around_model` returns only plain responses, which then need no unpacking.
    _updates_state = True

    # True if its `_edit_request` takes tools out of the request. It then goes before all that reads or
    # measures a request, and joins every subagent, as the tools do.
    _chooses_tools = False

    # Else a trace would hold the whole conversation once more for each hook.
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for names, make in ((WRAPS, wrap_hooks), (NODES, _node_hooks)):
            for ours, theirs in names.items():
                if ours in vars(cls):
                    for name, hook in zip((theirs, "a" + theirs), make(ours), strict=True):
                        vars(hook).update(vars(vars(cls)[ours]))  # what `hook_config` set
                        setattr(cls, name, hook)
        if "_edit_request" in vars(cls):
            cls.wrap_model_call, cls.awrap_model_call = wrap_hooks("_around_model")  # type: ignore[method-assign]

    def bind(self, setup: AgentSetup) -> "Middleware | None":
        """The middleware to use in the agent that `setup` describes, or None to stay out of that agent.

        `create_deep_agent` calls this once for each agent, subagents included. One instance may serve many
        agents, so return a changed copy and leave `self` as it is.
        """
        return self

    def _compiled(self, parts: AgentParts, state_schema: type) -> None:
        """Called on what `bind` returned, once the agent's tools and middleware are final."""

    def _hides(self, tool: str) -> bool:
        """Whether this middleware keeps a tool from the model, and refuses its calls."""
        return False

    def _edit_request(self, request: Request) -> Request:
        """In place of `_around_model`, for a middleware that needs no I/O and ignores the response."""
        return request

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        return await handler(self._edit_request(request))

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        return await handler(request)

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        """Runs once for each new input, and not on resume."""
        return None

    async def _before_reply(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        """A graph node, and so a checkpoint, at every step. Prefer `_around_model`."""
        return None

    async def _after_reply(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        """Also a node at every step: only for what must pause the run."""
        return None

    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        return None

    @property
    def _mounted(self) -> "Mapping[str, BackendProtocol]":
        """Files and folders that the agent's file tools reach through another backend, by path."""
        return {}

    def _rewound(self, thread_id: str, message_ids: set[str]) -> None:
        """Called, and may block, when a rewind takes these messages out of a thread."""

    def _redone(self, thread_id: str, message_ids: set[str]) -> None:
        """Called, and may block, when a redo brings these messages back."""

    def _subagent(self, name: str) -> Any:
        """The subagent of this name that this middleware runs, if any."""
        return None


@cache
def wrap_hooks(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def sync_hook(self: Middleware, request: Any, handler: Callable[[Any], Any]) -> Any:
        async def call(request: Any) -> Any:
            return handler(request)

        return drive(getattr(self, name)(SYNC, request, call))

    async def async_hook(self: Middleware, request: Any, handler: Callable[[Any], Any]) -> Any:
        return await getattr(self, name)(ASYNC, request, handler)

    return sync_hook, async_hook


def _node_hooks(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def sync_hook(
        self: Middleware, state: Any, runtime: Runtime[Any], config: RunnableConfig | None = None
    ) -> Any:
        return drive(getattr(self, name)(SYNC, state, runtime))

    async def async_hook(
        self: Middleware, state: Any, runtime: Runtime[Any], config: RunnableConfig | None = None
    ) -> Any:
        return await getattr(self, name)(ASYNC, state, runtime)

    return sync_hook, async_hook


def defines(middleware: AnyMiddleware, hook: str) -> bool:
    return getattr(type(middleware), hook) is not getattr(AgentMiddleware, hook)


def hooks_of(middleware: AnyMiddleware, names: Iterable[str]) -> dict[str, Any]:
    """Those of LangChain's hooks by these names, and their async forms, that `middleware` defines."""
    both = [each for name in names for each in (name, "a" + name)]
    return {name: getattr(middleware, name) for name in both if defines(middleware, name)}


def stand_in(middleware: AnyMiddleware, hooks: Mapping[str, Any]) -> AnyMiddleware:
    """A middleware like this one, but with only `hooks`. LangChain looks for them on the class."""
    kept: dict[str, Any] = {name: staticmethod(hook) for name, hook in hooks.items()}
    kept |= {name: getattr(middleware, name) for name in ("name", "state_schema", "transformers")}
    kept["trace_policy"] = middleware.trace_policy
    kept["tools"] = getattr(middleware, "tools", ())
    return type(type(middleware).__name__, (AgentMiddleware,), kept)()  # type: ignore[no-any-return]


def with_system(request: Request, text: str | None) -> Request:
    """The request with `text` at the end of its system prompt."""
    if not text:
        return request
    current = request.system_message
    if current is None or not current.content:
        return request.override(system_message=SystemMessage(text))
    # A string stays a string: some chat-completions servers take no list as a system prompt.
    content: str | list[Any]
    if isinstance(current.content, str):
        content = f"{current.content}\n\n{text}"
    else:
        content = [*current.content, {"type": "text", "text": f"\n\n{text}"}]
    return request.override(system_message=current.model_copy(update={"content": content}))


def with_update(response: Response, update: Update) -> ModelResult:
    """The model's response, together with a change to the state."""
    return ExtendedModelResponse(response, Command(update=update)) if update else response


def tool_error(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def with_note(message: ToolMessage, note: str) -> ToolMessage:
    """A copy of a result with a remark at its end."""
    content: str | list[Any]
    if isinstance(message.content, str):
        content = f"{message.content}\n\n{note}"
    else:
        content = [*message.content, {"type": "text", "text": note}]
    return message.model_copy(update={"content": content})


def map_result(result: ToolResult, change: Callable[[ToolMessage], ToolMessage]) -> ToolResult:
    """Apply `change` to a tool's message, whether it came bare or inside a `Command`."""
    if isinstance(result, ToolMessage):
        return change(result)
    update = getattr(result, "update", None)
    if not isinstance(update, dict) or not isinstance(update.get("messages"), list):
        return result
    messages = [change(each) if isinstance(each, ToolMessage) else each for each in update["messages"]]
    return replace(result, update={**update, "messages": messages})


class DeepAgentState(AgentState[Any]):
    """Subclass it to add keys. Its `messages` are stored step by step, not whole in every checkpoint."""

    messages: Required[Annotated[list[AnyMessage], messages_channel()]]


def private_keys_of(middleware: Iterable[Any], state_schema: type = DeepAgentState) -> frozenset[str]:
    """The state keys that an agent with this middleware (instances or classes) keeps from its subagents."""
    found = {*_LANGCHAIN_KEYS, *private_keys(state_schema)}
    for each in middleware:
        found |= private_keys(each.state_schema)
        if isinstance(each, Middleware) or (isinstance(each, type) and issubclass(each, Middleware)):
            found.update(each.private_keys)
    return frozenset(found)


def emit(runtime: object, event: dict[str, Any]) -> None:
    """Send `event`, unless a hook was called outside a run."""
    if (write := getattr(runtime, "stream_writer", None)) is not None:
        write(event)
