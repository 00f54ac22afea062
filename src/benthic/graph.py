"""`create_deep_agent`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Literal

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.cache.base import BaseCache
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from benthic._agent.assembly import assemble, tools_by_name
from benthic._agent.compile import compile_agent
from benthic._agent.older_forms import UnchosenModel, default_model
from benthic._agent.plan import Patches, Plan, Stack, join_prompts, profile_for, tool_name
from benthic._core.middleware import DeepAgentState
from benthic._core.model_size import uses_small_profile
from benthic._core.models import model_from_environment, resolve_model
from benthic._core.usage import require_price
from benthic._langgraph.graph import DeepAgentGraph
from benthic._langgraph.models import identify
from benthic._version import __version__
from benthic.backends.protocol import BackendProtocol
from benthic.backends.state import StateBackend
from benthic.journal import Journal
from benthic.middleware.budget import Budget
from benthic.middleware.filesystem import FilesystemPermission
from benthic.middleware.subagents import CompiledSubAgent, SubAgent

if TYPE_CHECKING:
    from benthic.memory import Learning
    from benthic.middleware.async_subagents import AsyncSubAgent

__all__ = ["BASE_AGENT_PROMPT", "DeepAgentState", "create_deep_agent", "get_default_model"]

# No agent gets this unasked. Older programs add it to their own `system_prompt`.
BASE_AGENT_PROMPT = (
    "You are a deep agent that completes tasks with tools. Look before you change anything, keep going until "
    "the task is done, check your work, and report briefly. Ask only when you can't go on without an answer."
)
# Sync runs otherwise get a pool sized by the processor count, too small for calls that only wait.
_PARALLEL_CALLS = 64
_PATCHES: dict[str, Patches] = {"gpt": "always", "auto": "if_trained"}


def get_default_model() -> BaseChatModel:
    """The model that the API keys in the environment suggest."""
    return default_model()


def create_deep_agent(
    model: str | BaseChatModel | None = None,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | None = None,
    system_prompt: str | SystemMessage | None = None,
    *,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    subagents: "Sequence[SubAgent | CompiledSubAgent | AsyncSubAgent] | None" = None,
    skills: list[str] | None = None,
    memory: list[str] | None = None,
    permissions: list[FilesystemPermission] | None = None,
    backend: BackendProtocol | Callable[[Any], BackendProtocol] | None = None,
    interrupt_on: Mapping[str, Any] | None = None,
    response_format: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    debug: bool = False,
    name: str | None = None,
    cache: BaseCache[Any] | None = None,
    budget: Budget | None = None,
    journal: str | os.PathLike[str] | BaseStore | Journal | None = None,
    learning: "Learning | None" = None,
    shared_middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    tool_errors: Literal["report", "raise"] = "report",
    approve_on_resume: bool = False,
    profile: Literal["standard", "small", "gpt", "auto"] = "standard",
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build an agent that plans, works on files, delegates and compacts its context.

    Args:
        model: A chat model or `"provider:name"`. By default it is chosen from the environment's API keys.
        tools: Your tools, beside the built-in ones.
        system_prompt: The agent's instructions.
        middleware: Added to the main agent. One with a built-in's name replaces it.
        subagents: Offered through `task`, beside the general-purpose one.
        skills: Folders on the backend that hold skills.
        memory: Files on the backend, such as AGENTS.md, that go into the prompt.
        permissions: Rules for the file tools. The first that matches decides.
        backend: Where files live. By default, in the thread's state.
        interrupt_on: The tools that need a person's approval, by name.
        response_format: A schema for `result["structured_response"]`.
        state_schema: A subclass of `DeepAgentState`, for keys of your own.
        context_schema, checkpointer, store, debug, name, cache: As for LangChain's `create_agent`.
        budget: Limits on each run, subagents included.
        journal: A directory or a store that records tool calls and replaced content, for crash recovery
            and `rewind`.
        learning: Memory, skills and search that last across conversations.
        shared_middleware: Added to the main agent and to every subagent that Benthic builds.
        tool_errors: Whether a tool's exception is reported to the model, or raised.
        approve_on_resume: Whether `invoke(None, config)` approves what the run is waiting on.
        profile: "small" fits the agent to a model of a few billion parameters. "gpt" offers `apply_patch`
            in place of `write_file` and `edit_file`. "auto" takes the first if the model's server is local
            and reports such a size, and the second for GPT-5 and later.
    """
    for label, given in (("skills", skills), ("memory", memory)):
        if isinstance(given, str):
            raise TypeError(f"{label} takes a list of paths: write {label}=[{given!r}].")
    spec = model_from_environment() if model is None else model
    chat_model = UnchosenModel() if spec is None else resolve_model(spec)
    harness = profile_for(spec, chat_model)
    plan = Plan(
        model=chat_model,
        profile=harness,
        small=uses_small_profile(profile, chat_model),
        patches=_PATCHES.get(profile, "never"),
        tools=tuple(tools or ()),
        system_prompt=join_prompts(system_prompt, harness.base_system_prompt, harness.system_prompt_suffix),
        middleware=tuple(middleware or ()),
        shared_middleware=tuple(shared_middleware),
        subagents=tuple(subagents or ()),
        skills=skills,
        memory=memory,
        permissions=permissions,
        backend=StateBackend() if backend is None else backend,
        interrupt_on=interrupt_on or {},
        response_format=response_format,
        state_schema=state_schema,
        name=name,
        budget=budget,
        journal=journal if journal is None or isinstance(journal, Journal) else Journal(journal),
        learning=learning,
        tool_errors=tool_errors,
        approve_on_resume=approve_on_resume,
    )
    stack = assemble(plan)
    _check_prices(plan)
    _check_approvals(plan, stack, checkpointer)
    agent = compile_agent(
        plan,
        stack,
        context_schema=context_schema,
        checkpointer=checkpointer,
        store=store,
        debug=debug,
        cache=cache,
    )
    config: RunnableConfig = {
        "max_concurrency": _PARALLEL_CALLS,
        "metadata": {
            "ls_integration": "benthic",
            "lc_versions": {"benthic": __version__},
            "lc_agent_name": name,
        },
    }
    return DeepAgentGraph.of(agent).with_config(config)


def _check_prices(plan: Plan) -> None:
    """Refuse now what can be known now. Other models are checked before their first call."""
    if plan.budget is not None and plan.budget.max_cost_usd is not None:
        for model in (plan.model, *(spec.get("model") for spec in plan.subagents)):
            if isinstance(model, BaseChatModel) and not isinstance(model, UnchosenModel):
                provider, name = identify(model)
                require_price(name, provider, plan.budget.prices)


def _check_approvals(plan: Plan, stack: Stack, checkpointer: Checkpointer) -> None:
    rules = (plan.interrupt_on, *(spec.get("interrupt_on") or {} for spec in plan.subagents))
    asked = {name for each in rules for name, rule in each.items() if rule}
    if not asked:
        return
    if not checkpointer:
        warnings.warn(
            "interrupt_on needs a checkpointer, or a paused run can't be resumed. Pass checkpointer=, unless "
            "a server or a parent graph supplies it.",
            stacklevel=3,
        )
    known = set(tools_by_name(plan, stack))
    for spec in plan.subagents:
        known.update(tools_by_name(plan, spec.get("middleware") or []))
        known.update(filter(None, map(tool_name, spec.get("tools") or ())))
    for name in sorted(asked - known):
        nearest = get_close_matches(name, known, n=1, cutoff=0)[0]
        warnings.warn(
            f"interrupt_on names {name!r}, which is no tool. Did you mean {nearest!r}?", stacklevel=3
        )
