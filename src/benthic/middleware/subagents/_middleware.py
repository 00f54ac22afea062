"""The `task` tool, which hands work to a subagent."""

import asyncio
import copy
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.types import Command
from pydantic import Field

from benthic._core.cancellation import is_cancelled, raise_if_cancelled
from benthic._core.final_errors import with_final_errors
from benthic._core.io import IO
from benthic._core.metering import metering
from benthic._core.middleware import DeepAgentState, Middleware, Request, private_keys_of, with_system
from benthic._core.models import resolve_model
from benthic._core.parallel_calls import in_call_order
from benthic._core.scope import current_scope, step_local
from benthic._core.setup import AgentSetup, Spec
from benthic._core.tools import Arguments, Context, make_tool
from benthic._core.traits import Args, ToolTraits, with_traits
from benthic._core.usage import add_usage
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
_FORK_REFUSAL = "Error: you are a subagent and cannot delegate to another subagent. Do this job yourself."
_FORKED = " (inherits your full conversation)"

Builder = Callable[[Mapping[str, Any]], Runnable[Any, Any]]


class TaskToolSchema(Arguments):
    description: str = Field(description="The whole job, with all the context it needs and what to report.")
    subagent_type: str = Field(description="A name from the list.")


@dataclass
class _Slots:
    """Limits how many subagents of one reply run at once."""

    semaphores: dict[IO, Any] = field(default_factory=dict)  # sync and async runs need different kinds


def create_sub_agent(
    spec: SubAgent, *, state_schema: type | None = None, response_format: Any = None
) -> Runnable[Any, Any]:
    """Compile a spec as it stands: it must name its model and tools, and gets only its own middleware."""
    _require_model_and_tools(spec)
    middleware = [with_final_errors(each) for each in spec.get("middleware") or ()]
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
        self._setup: AgentSetup | None = None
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

    def bind(self, setup: AgentSetup) -> Self:
        """A copy for one agent. If it was given defaults, its subagents inherit from that agent."""
        bound = copy.copy(self)
        bound._setup = setup
        bound.private_state_keys = setup.private_keys.union(self.private_state_keys)
        if not self._inherits:
            bound._offer(self._specs, self._build)
            return bound

        specs = {**setup.subagents.specs(), **self._declared}
        for spec in specs.values():
            ApprovalMiddleware(spec.get("interrupt_on") or {})  # a bad rule fails now, not at first use

        def build(spec: Spec) -> Runnable[Any, Any]:
            return setup.subagents.build({**self._defaults, **spec}, self._default_middleware)

        bound._offer(specs, build)
        return bound

    def _offer(self, specs: Mapping[str, Mapping[str, Any]], build: Builder) -> None:
        self._specs, self._build = specs, build
        self._built: dict[str, Runnable[Any, Any]] = {}
        self._building = threading.Lock()
        self.subagent_names = frozenset(specs)
        listing = "\n".join(map(_listed, specs.values()))
        self.system_prompt = self._prompt and f"{self._prompt}\n\nAvailable subagent types:\n\n{listing}"
        try:
            description = self._description.format(available_agents=listing)
        except (KeyError, IndexError, ValueError):  # its other braces are just text
            description = self._description.replace("{available_agents}", listing)
        traits = ToolTraits(effect="delegate", idempotent=self._resumes)
        self.tools = [with_traits(traits)(make_tool("task", description, TaskToolSchema, self._task))]

    def _resumes(self, args: Args) -> bool:
        """Whether the subagent goes on from its own checkpoint after a crash, and so repeats no call."""
        spec = self._specs.get(str(args.get("subagent_type")), {})
        if "runnable" not in spec:
            return self._inherits
        return self._setup is not None and self._setup.subagents.resumes(spec["runnable"])

    def _subagent(self, name: str) -> Runnable[Any, Any] | None:
        return self._agent(name, None) if name in self._specs else None

    def _edit_request(self, request: Request) -> Request:
        return with_system(request, self.system_prompt)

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
        private = set(self.private_state_keys)
        if self._setup is None:
            private |= _built_in_private_keys()
        async with in_call_order(io, runtime, runtime.tool_call_id, "delegate"), self._slot(io):
            raise_if_cancelled()
            runtime.stream_writer({**event, "status": "started"})
            ending = {"status": "cancelled"}  # unless it ends in one of the ways below
            try:
                with metering(name=name) as meter:
                    result = await run_task(io, runtime, agent, self._specs[name], args.description, private)
                if not is_cancelled():
                    ending = {"status": "finished"}
                return result
            except Exception as error:
                if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                    ending = {"status": "paused"}
                else:
                    ending = {"status": "failed", "error": f"{type(error).__name__}: {error}"}
                raise
            finally:
                runtime.stream_writer({**event, **ending, "usage": add_usage(meter.usage, {})})

    def _why_not(self, name: str) -> str | None:
        # A fork keeps the tool, so that its prompt starts as its parent's does and the cache holds.
        is_fork = self._setup is not None and self._setup.role == "fork"
        if not is_fork and name not in self._specs:
            names = ", ".join(f"`{known}`" for known in self._specs)
            missing = f"cannot invoke subagent {name} because it does not exist"
            return f"Error: {missing}, the only allowed types are {names}"
        if len(current_scope().subagents) >= self.max_depth:
            return f"Error: subagents may be nested only {self.max_depth} levels deep. Do this job yourself."
        return _FORK_REFUSAL if is_fork else None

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
        slots = step_local(_Slots).semaphores.setdefault(io, kind(self.max_parallel))
        if io.sync:
            with slots:
                yield
        else:
            async with slots:
                yield


def _listed(spec: Spec) -> str:
    line = f"- {spec['name']}: {spec['description']}"
    return line + _FORKED if spec.get("mode") == "fork" else line


def _built_in_private_keys() -> frozenset[str]:
    """A plain `create_agent` doesn't say which middleware it has, so take what any of ours declares."""
    classes: list[type[Middleware]] = [Middleware]
    for each in classes:
        classes += [child for child in each.__subclasses__() if child.__module__.startswith("benthic.")]
    return private_keys_of(classes)


def _named(spec: Mapping[str, Any]) -> Runnable[Any, Any]:
    """The user's runnable under the spec's name, which wins over one that it was compiled with."""
    runnable = spec["runnable"]
    if not isinstance(runnable, Runnable):
        return runnable  # type: ignore[no-any-return]
    return runnable.with_config(metadata={"lc_agent_name": spec["name"]}, run_name=spec["name"])


def _require_model_and_tools(spec: Mapping[str, Any]) -> None:
    if "runnable" in spec:
        return
    for key in ("model", "tools"):
        if key not in spec:
            raise ValueError(f"SubAgent {spec['name']!r} must specify {key!r}.")
