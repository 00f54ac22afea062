"""The `task` tool, which hands work to a subagent."""

import asyncio
import copy
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable
from langgraph.types import Command
from pydantic import Field

from benthic._core.asking import SUBAGENTS
from benthic._core.call_order import in_call_order
from benthic._core.io import IO
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, with_system
from benthic._core.models import resolve_model
from benthic._core.state import DeepAgentState
from benthic._core.tools import Arguments, Context, make_tool
from benthic._langgraph.step import current_step
from benthic.middleware.approvals import ApprovalMiddleware
from benthic.middleware.subagents._specs import GENERAL_PURPOSE_SUBAGENT, CompiledSubAgent, SubAgent, by_name
from benthic.middleware.subagents._task import run_task

TASK_TOOL_DESCRIPTION = (
    "Hand a self-contained job to a subagent, to keep its details out of your context. It shares your "
    "files but not this conversation, and returns one message that the user doesn't see. Calls in one reply "
    "run in parallel. Do small jobs yourself.\nSubagents:\n{available_agents}"
)
# A configurable value under this key is the response format of the subagents that the run calls.
SUBAGENT_RESPONSE_FORMAT_CONFIG_KEY = "__deepagents_subagent_response_format"
_FORKED = " (inherits your full conversation)"

Builder = Callable[[Mapping[str, Any]], Runnable[Any, Any]]


class TaskToolSchema(Arguments):
    description: str = Field(description="The whole job, with all the context it needs and what to report.")
    subagent_type: str = Field(description="A name from the list.")


def create_sub_agent(
    spec: SubAgent, *, state_schema: type | None = None, response_format: Any = None
) -> Runnable[Any, Any]:
    """Compile a spec as it stands: it must name its model and tools, and gets only its own middleware."""
    _require_model_and_tools(spec)
    middleware = list(spec.get("middleware") or ())
    if interrupt_on := spec.get("interrupt_on"):
        middleware.append(ApprovalMiddleware(interrupt_on))
    return create_agent(
        resolve_model(spec["model"]),
        spec["tools"],
        system_prompt=spec.get("system_prompt") or None,
        middleware=middleware,
        response_format=response_format or spec.get("response_format"),
        state_schema=state_schema or DeepAgentState,
        name=spec["name"],
    )


class SubAgentMiddleware(Middleware):
    """Adds the `task` tool.

    Args:
        backend: Unused. Subagents share the files in state, and bring their own file tools.
        subagents: Each needs `model` and `tools`, unless the defaults below supply them.
        system_prompt: Added to the parent's prompt, with the list of subagents.
        task_description: The tool's description; `{available_agents}` becomes that list.
        private_state_keys: Keys that subagents neither get nor change.
        state_schema: The state of the subagents that this builds.
        default_model, default_tools, default_middleware: Used for each declared subagent. Giving any
            adds the general-purpose subagent.
        max_parallel: How many of one reply's subagents run at once. The rest wait.
        max_depth: How many levels of subagents there may be.
    """

    def __init__(
        self,
        *,
        backend: Any = None,
        subagents: Sequence[SubAgent | CompiledSubAgent] = (),
        system_prompt: str | None = None,
        task_description: str | None = None,
        private_state_keys: frozenset[str] | None = None,
        state_schema: type | None = None,
        default_model: str | BaseChatModel | None = None,
        default_tools: Sequence[Any] | None = None,
        default_middleware: Sequence[AgentMiddleware[Any, Any, Any]] | None = None,
        max_parallel: int = 16,
        max_depth: int = 5,
    ) -> None:
        if max_parallel < 1 or max_depth < 1:
            raise ValueError("max_parallel and max_depth must be at least 1.")
        self.private_state_keys = private_state_keys or frozenset()
        self.max_parallel, self.max_depth = max_parallel, max_depth
        self._prompt, self._description = system_prompt, task_description or TASK_TOOL_DESCRIPTION
        self._default_middleware = default_middleware
        self._defaults = {
            k: v for k, v in (("model", default_model), ("tools", default_tools)) if v is not None
        }
        self._inherits = bool(self._defaults) or default_middleware is not None
        self._refusal: str | None = None
        self._declared = by_name(subagents)
        if not self._inherits:
            if not subagents:
                raise ValueError("At least one subagent must be specified.")
            for spec in subagents:
                _require_model_and_tools(spec)

        def build(spec: Any) -> Runnable[Any, Any]:
            middleware = [*(default_middleware or ()), *(spec.get("middleware") or ())]
            whole: Any = {"tools": (), **self._defaults, **spec, "middleware": middleware}
            return create_sub_agent(whole, state_schema=state_schema)

        general = {GENERAL_PURPOSE_SUBAGENT["name"]: GENERAL_PURPOSE_SUBAGENT} if self._inherits else {}
        self._offer({**general, **self._declared}, build)

    def _with(self, specs: Mapping[str, Mapping[str, Any]], build: Builder) -> Self:
        """A copy that offers `specs` and builds them with `build`."""
        other = copy.copy(self)
        other._offer(specs, build)
        return other

    def _offer(self, specs: Mapping[str, Mapping[str, Any]], build: Builder) -> None:
        self._specs, self._build = specs, build
        self._built: dict[str, Runnable[Any, Any]] = {}
        self._building = threading.Lock()
        self.subagent_names = frozenset(specs)
        listing = "\n".join(
            f"- {name}: {spec['description']}{_FORKED * (spec.get('mode') == 'fork')}"
            for name, spec in specs.items()
        )
        self.system_prompt = self._prompt and f"{self._prompt}\n\nAvailable subagent types:\n\n{listing}"
        try:
            description = self._description.format(available_agents=listing)
        except (KeyError, IndexError, ValueError):  # its other braces are just text
            description = self._description.replace("{available_agents}", listing)
        self.tools = [make_tool("task", description, TaskToolSchema, self._task)]

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        return await handler(with_system(request, self.system_prompt))

    async def _task(self, io: IO, runtime: Context, args: TaskToolSchema) -> Command[Any] | ToolMessage:
        name = args.subagent_type
        if refusal := self._why_not(name):
            return ToolMessage(refusal, tool_call_id=runtime.tool_call_id, name="task", status="error")
        if not runtime.tool_call_id:
            raise ValueError("Tool call ID is required: the subagent's answer must name its call.")
        response_format = runtime.config.get("configurable", {}).get(SUBAGENT_RESPONSE_FORMAT_CONFIG_KEY)
        agent = self._built.get(name) if response_format is None else None
        agent = agent or await io.run(self._agent, name, response_format)
        namespace = runtime.config.get("configurable", {}).get("checkpoint_ns", "").rpartition("|")[2]
        event = {
            "type": "subagent",
            "name": name,
            "description": args.description,
            "tool_call_id": runtime.tool_call_id,
            "namespace": namespace,
        }
        call: Any = {"name": "task", "args": {}, "id": runtime.tool_call_id}
        async with in_call_order(io, ToolCallRequest(call, None, runtime.state, runtime)), self._slot(io):
            runtime.stream_writer({**event, "status": "started"})
            try:
                return await run_task(
                    io, runtime, agent, self._specs[name], args.description, self.private_state_keys
                )
            finally:
                runtime.stream_writer({**event, "status": "finished"})

    def _why_not(self, name: str) -> str | None:
        if self._refusal is None and name not in self._specs:
            names = ", ".join(f"`{known}`" for known in self._specs)
            missing = f"cannot invoke subagent {name} because it does not exist"
            return f"Error: {missing}, the only allowed types are {names}"
        if len(SUBAGENTS.get()) >= self.max_depth:
            return f"Error: subagents may be nested only {self.max_depth} levels deep. Do this job yourself."
        return self._refusal

    def _agent(self, name: str, response_format: Any) -> Runnable[Any, Any]:
        spec = self._specs[name]
        if response_format is not None:
            if "runnable" in spec:
                raise ValueError(f"A response format can't be set for the compiled subagent {name!r}.")
            return self._build({**spec, "response_format": response_format})
        with self._building:
            if name not in self._built:
                self._built[name] = _named(spec) if "runnable" in spec else self._build(spec)
            return self._built[name]

    @asynccontextmanager
    async def _slot(self, io: IO) -> AsyncIterator[None]:
        kind: Any = threading.Semaphore if io.sync else asyncio.Semaphore
        slots = current_step().shared.setdefault("subagent slots", kind(self.max_parallel))
        if io.sync:
            with slots:
                yield
        else:
            async with slots:
                yield


def _named(spec: Mapping[str, Any]) -> Runnable[Any, Any]:
    """The user's runnable under the spec's name, which wins over one that it was compiled with."""
    runnable = spec["runnable"]
    if not isinstance(runnable, Runnable):
        return runnable  # type: ignore[no-any-return]
    return runnable.with_config(metadata={"lc_agent_name": spec["name"]}, run_name=spec["name"])


def _require_model_and_tools(spec: Mapping[str, Any]) -> None:
    for key in () if "runnable" in spec else ("model", "tools"):
        if key not in spec:
            raise ValueError(f"SubAgent {spec['name']!r} must specify {key!r}.")
