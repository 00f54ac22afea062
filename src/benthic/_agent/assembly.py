"""The one place where an agent's middleware is put together, for the main agent and every subagent."""

import copy
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware

from benthic._agent.compile import compile_agent
from benthic._agent.older_forms import ChooseModel, Transforms, UnchosenModel
from benthic._agent.plan import (
    Plan,
    Stack,
    ToolExclusion,
    join_prompts,
    profile_for,
    tool_name,
    without_excluded,
)
from benthic._core.final_errors import decides_tool_errors
from benthic._core.middleware import DeepAgentState, Middleware, private_keys_of
from benthic._core.models import resolve_model
from benthic._core.setup import AgentSetup, Spec, parts_of
from benthic._files.files import Files
from benthic._langgraph.graph import Graph
from benthic.journal import JournalMiddleware
from benthic.middleware._apply_patch import ApplyPatchMiddleware, is_trained_on_patches
from benthic.middleware.approvals import ApprovalMiddleware
from benthic.middleware.budget import BudgetMiddleware
from benthic.middleware.caching import PromptCachingMiddleware
from benthic.middleware.environment import EnvironmentMiddleware
from benthic.middleware.filesystem import FilesystemMiddleware
from benthic.middleware.guard import LoopGuardMiddleware
from benthic.middleware.memory import MemoryMiddleware
from benthic.middleware.patch_tool_calls import PatchToolCallsMiddleware
from benthic.middleware.retry import RetryMiddleware
from benthic.middleware.skills import SkillsMiddleware
from benthic.middleware.subagents import GENERAL_PURPOSE_SUBAGENT, SubAgentMiddleware, by_name
from benthic.middleware.summarization import create_summarization_middleware
from benthic.middleware.todos import TodoListMiddleware
from benthic.middleware.unsupported_content import UnsupportedContentMiddleware
from benthic.profiles.harness.harness_profiles import GeneralPurposeSubagentProfile

_GENERAL = GENERAL_PURPOSE_SUBAGENT["name"]
_NEED_WHOLE_PROMPT = (
    "SmallModelMiddleware",
    "UnsupportedContentMiddleware",
    "AnthropicPromptCachingMiddleware",
    "RetryMiddleware",
)


def assemble(plan: Plan) -> Stack:
    """The agent's middleware, outermost first."""
    declared = [each for spec in plan.subagents for each in spec.get("middleware") or ()]
    stack = without_excluded(_in_order(plan), plan.profile, declared if plan.role == "main" else None)
    _check_state_keys(plan, stack, declared)
    stack = _bind(plan, _tool_choice_first(_environment_last(_their_retries_first(plan, stack))))
    assembled: Stack = [ChooseModel()] if isinstance(plan.model, UnchosenModel) else []
    for each in stack:
        assembled += [each, Transforms(each)] if Transforms.needed_by(each) else [each]
    return assembled


def _in_order(plan: Plan) -> Stack:
    """The user's middleware among the built-ins. Of two with one name, the more specific is used."""
    early, late = built_ins(plan)
    own_names = {each.name for each in plan.middleware}
    added = [*(each for each in plan.shared_middleware if each.name not in own_names), *plan.middleware]
    given = {each.name: each for each in added}
    built_in_names = {each.name for each in (*early, *late)}
    return [
        *(part for each in early for part in _in_place_of(each, given.get(each.name))),
        *(each for each in added if each.name not in built_in_names),
        *(each for each in plan.profile.materialize_extra_middleware() if each.name not in given),
        *(part for each in late for part in _in_place_of(each, given.get(each.name))),
    ]


def _check_state_keys(plan: Plan, stack: Stack, of_subagents: Stack) -> None:
    """LangChain lets a later schema take over a key silently, and the budget would write to the app's."""
    if not any(isinstance(each, BudgetMiddleware) for each in stack):
        return
    ours = BudgetMiddleware.state_schema.__annotations__
    for schema in (plan.state_schema, *(each.state_schema for each in (*stack, *of_subagents))):
        declared = getattr(schema, "__annotations__", {})
        for key in ("usage", "stop_reason"):
            if schema is None or declared.get(key, ours[key]) == ours[key]:
                continue
            clash = f"{schema.__name__} has the state key {key!r}, which Benthic sets in every run."
            if key == "usage":
                raise ValueError(f"{clash} Rename yours.")
            warnings.warn(f"{clash} Rename yours, or its value will be replaced.", stacklevel=4)


def _their_retries_first(plan: Plan, stack: Stack) -> Stack:
    """A failed request goes straight to the user's retry or fallback, unless they also asked for ours."""
    if not any(isinstance(each, ModelRetryMiddleware | ModelFallbackMiddleware) for each in stack):
        return stack
    if any(isinstance(each, RetryMiddleware) for each in (*plan.middleware, *plan.shared_middleware)):
        return stack
    return [each._for_silent_failures() if isinstance(each, RetryMiddleware) else each for each in stack]


def _environment_last(stack: Stack) -> Stack:
    """What differs from thread to thread goes after all else in the prompt, so that the start is cached."""
    moved = [each for each in stack if isinstance(each, EnvironmentMiddleware)]
    rest = [each for each in stack if not isinstance(each, EnvironmentMiddleware)]
    place = len(rest)
    while place and (
        rest[place - 1].name in _NEED_WHOLE_PROMPT or isinstance(rest[place - 1], ApprovalMiddleware)
    ):
        place -= 1
    return [*rest[:place], *moved, *rest[place:]]


def _tool_choice_first(stack: Stack) -> Stack:
    """Only the budget goes before what takes tools out of a request, or they would count as part of it."""
    rest = [each for each in stack if not _chooses_tools(each)]
    place = 1 if rest and isinstance(rest[0], BudgetMiddleware) else 0
    return [*rest[:place], *filter(_chooses_tools, stack), *rest[place:]]


def _chooses_tools(middleware: Any) -> bool:
    return isinstance(middleware, Middleware) and middleware._chooses_tools


def _in_place_of(built_in: Any, given: Any) -> Stack:
    """A replacement never lifts the agent's own `interrupt_on`, `budget` or `tool_errors="raise"`."""
    if given is None:
        return [built_in]
    if isinstance(built_in, ApprovalMiddleware):
        return built_in._together_with(given)
    if isinstance(built_in, BudgetMiddleware) and built_in.budget is not None:
        raise ValueError("A BudgetMiddleware would replace budget=. Pass one or the other.")
    if isinstance(built_in, LoopGuardMiddleware) and built_in.tool_errors == "raise":
        given = copy.copy(given)
        given.tool_errors = "raise"
    return [given]


def _bind(plan: Plan, stack: Stack) -> Stack:
    """Fit each middleware to the agent, and put the journal innermost."""
    setup = _setup(plan, stack)
    bound: Stack = []
    for each in stack:
        fitted = each.bind(setup) if isinstance(each, Middleware) else each
        if fitted is not None:
            bound.append(fitted)
    features = [each for each in bound if isinstance(each, Middleware)]
    raises = plan.tool_errors == "raise" or any(map(decides_tool_errors, bound))
    return [*bound, JournalMiddleware(plan.journal, setup.files, features, raises=raises)]


def _setup(plan: Plan, stack: Stack) -> AgentSetup:
    backend, permissions = plan.backend, list(plan.permissions or ())
    file_tools = next((each for each in stack if isinstance(each, FilesystemMiddleware)), None)
    if file_tools is not None:  # a user's own may bring another backend, and rules that come first
        backend, own = file_tools.backend, file_tools._permissions
        permissions = [*own, *(rule for rule in permissions if rule not in own)]
    mounts, tools, hidden = dict(plan.mounts), tools_by_name(plan, stack), set(plan.profile.excluded_tools)
    for each in stack:
        if isinstance(each, Middleware):
            mounts.update(each._mounted)
            hidden.update(filter(each._hides, tools))
    parent = replace(plan, mounts=mounts)
    if any(map(decides_tool_errors, stack)):  # it can decide only on what a subagent's guard lets out
        parent = replace(parent, tool_errors="raise")
    return AgentSetup(
        name=plan.name,
        role=plan.role,
        permissions=tuple(permissions),
        tools=MappingProxyType(tools),
        hidden_tools=frozenset(hidden),
        private_keys=private_keys_of(stack, plan.state_schema or DeepAgentState),
        files=Files(backend, {path: other for path, other in mounts.items() if other is not backend}),
        subagents=_Subagents(parent),
    )


def tools_by_name(plan: Plan, stack: Stack) -> dict[str, Any]:
    """The agent's tools. As in LangChain, a tool of the user's wins over a middleware's of the same name."""
    tools = [tool for each in stack for tool in getattr(each, "tools", ())]
    return {name: tool for tool in (*tools, *plan.tools) if (name := tool_name(tool))}


@dataclass(frozen=True)
class _Subagents:
    """The `SubagentBuilder` of one agent."""

    parent: Plan

    def specs(self) -> dict[str, Spec]:
        return local_specs(self.parent)

    def build(self, spec: Spec, features: Sequence[Any] | None) -> Graph:
        child = child_plan(replace(self.parent, features=features), spec)
        return compile_agent(child, assemble(child))

    def resumes(self, runnable: Any) -> bool:
        is_ours = hasattr(runnable, "builder") and parts_of(runnable) is not None
        return is_ours and runnable.checkpointer is not False


def built_ins(plan: Plan) -> tuple[Stack, Stack]:
    """The middleware that an agent has unasked: what goes before the user's, and what goes after it."""
    backend, descriptions = plan.backend, plan.profile.tool_description_overrides
    early: Stack = [BudgetMiddleware(plan.budget), LoopGuardMiddleware(tool_errors=plan.tool_errors)]
    late: Stack = []
    if plan.features is not None:
        early += plan.features
    else:
        early += [
            TodoListMiddleware(),
            FilesystemMiddleware(
                backend=backend, permissions=plan.permissions, custom_tool_descriptions=descriptions or None
            ),
        ]
        if plan.role != "subagent" and local_specs(plan):
            early.append(
                SubAgentMiddleware(default_tools=plan.tools, task_description=descriptions.get("task"))
            )
        early += [create_summarization_middleware(plan.model, backend), PatchToolCallsMiddleware()]
        if remote := [spec for spec in plan.subagents if "graph_id" in spec]:
            from benthic.middleware.async_subagents import AsyncSubAgentMiddleware

            early.append(AsyncSubAgentMiddleware(async_subagents=remote))  # type: ignore[arg-type]
        if plan.role == "main" and "langgraph_api" in sys.modules:  # only an agent server has parents to wake
            from benthic.middleware.async_subagents import ParentNotifier

            early.append(ParentNotifier())
        if plan.skills is not None:
            late.append(SkillsMiddleware(backend=backend, sources=plan.skills))
        if plan.memory is not None:
            late.append(MemoryMiddleware(backend=backend, sources=list(plan.memory)))
        if plan.learning is not None:
            late.append(plan.learning)
        if plan.profile.excluded_tools:
            late.append(ToolExclusion(plan.profile.excluded_tools))
        if plan.small:
            from benthic.middleware.small_model import SmallModelMiddleware

            late.append(SmallModelMiddleware())
        elif plan.patches == "always" or (plan.patches == "if_trained" and is_trained_on_patches(plan.model)):
            late.append(ApplyPatchMiddleware())
        late += [UnsupportedContentMiddleware(), PromptCachingMiddleware()]
    late += [
        RetryMiddleware(),
        ApprovalMiddleware(plan.interrupt_on, approve_on_resume=plan.approve_on_resume),
    ]
    return early, late


def local_specs(plan: Plan) -> dict[str, Spec]:
    """The subagents that run in this process, by name, with the general-purpose one."""
    specs = by_name(
        [spec for spec in plan.subagents if not (isinstance(spec, Mapping) and "graph_id" in spec)]
    )
    general = plan.profile.general_purpose_subagent or GeneralPurposeSubagentProfile()
    if _GENERAL in specs or general.enabled is False or plan.small:
        return specs
    description = general.description or GENERAL_PURPOSE_SUBAGENT["description"]
    return {_GENERAL: {**GENERAL_PURPOSE_SUBAGENT, "description": description, "automatic": general}, **specs}


# What a subagent takes from its parent, and what from its own spec.


def child_plan(parent: Plan, spec: Spec) -> Plan:
    """What a subagent takes from its parent, and what from its own spec."""
    model, profile, own_model = parent.model, parent.profile, spec.get("model")
    patches = parent.patches
    if own_model is not None:
        model = resolve_model(own_model)
        profile = profile_for(own_model, model)
        if patches == "always":  # that was said of the parent's model
            patches = "if_trained"
    is_fork, general = spec.get("mode") == "fork", spec.get("automatic")

    inherited: Sequence[Any] = ()
    if is_fork:
        inherited, prompt = parent.middleware, join_prompts(parent.system_prompt, spec.get("system_prompt"))
    else:
        base = (general and general.system_prompt) or profile.base_system_prompt or spec.get("system_prompt")
        prompt = join_prompts(base, profile.system_prompt_suffix)
    child = replace(
        parent,
        role="fork" if is_fork else "subagent",
        name=spec["name"],
        model=model,
        profile=profile,
        small=parent.small and own_model is None,
        patches=patches,
        system_prompt=prompt,
        tools=_own_or_inherited(spec, "tools", parent.tools),
        permissions=_own_or_inherited(spec, "permissions", parent.permissions),
        interrupt_on=_own_or_inherited(spec, "interrupt_on", parent.interrupt_on),
        skills=parent.skills if is_fork or general else spec.get("skills") or None,
        memory=parent.memory if is_fork else None,
        subagents=parent.subagents if is_fork else (),
        response_format=spec.get("response_format"),
        budget=None,  # the parent's meter covers it
        learning=None,
    )
    if general:
        names = {each.name for part in built_ins(child) for each in part}
        inherited = [each for each in parent.middleware if each.name in names]
    inherited = [*inherited, *filter(_chooses_tools, parent.middleware)]
    merged = {each.name: each for each in (*inherited, *(spec.get("middleware") or ()))}
    return replace(child, middleware=list(merged.values()))


def _own_or_inherited(spec: Mapping[str, Any], key: str, inherited: Any) -> Any:
    return inherited if spec.get(key) is None else spec[key]
