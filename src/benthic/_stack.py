"""The one place where an agent's middleware is put together, for the main agent and every subagent."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benthic._adapters import ChooseModel, Transforms, UnchosenModel
from benthic._compile import compile_agent
from benthic._fitting import (
    ToolExclusion,
    join_prompts,
    profile_for,
    tool_name,
    without_excluded,
)
from benthic._langgraph.channels import private_keys
from benthic._models import resolve_model
from benthic._plan import Graph, Plan, Stack
from benthic.backends._workspace import Workspace
from benthic.journal._middleware import JournalMiddleware
from benthic.middleware._base import Middleware
from benthic.middleware._state import DeepAgentState
from benthic.middleware.approvals import ApprovalMiddleware
from benthic.middleware.budget import BudgetMiddleware
from benthic.middleware.caching import PromptCachingMiddleware
from benthic.middleware.filesystem import FilesystemMiddleware
from benthic.middleware.guard import LoopGuardMiddleware
from benthic.middleware.memory import MemoryMiddleware
from benthic.middleware.patch_tool_calls import PatchToolCallsMiddleware
from benthic.middleware.retry import RetryMiddleware
from benthic.middleware.skills import SkillsMiddleware
from benthic.middleware.subagents import GENERAL_PURPOSE_SUBAGENT, SubAgentMiddleware
from benthic.middleware.subagents._specs import by_name
from benthic.middleware.summarization import create_summarization_middleware
from benthic.middleware.todos import TodoListMiddleware
from benthic.middleware.unsupported_content import UnsupportedContentMiddleware
from benthic.profiles.harness.harness_profiles import GeneralPurposeSubagentProfile

_GENERAL = GENERAL_PURPOSE_SUBAGENT["name"]
_FORK_REFUSAL = "Error: you are a subagent and cannot delegate. Do this job yourself."


def assemble(plan: Plan) -> Stack:
    """The agent's middleware, outermost first."""
    early, late = _built_ins(plan)
    added = [*plan.shared_middleware, *plan.middleware]
    built_in_names = {each.name for each in (*early, *late)}
    replacements = {each.name: each for each in added if each.name in built_in_names}
    own = [each for each in added if each.name not in built_in_names]
    extra = [
        each
        for each in plan.profile.materialize_extra_middleware()
        if each.name not in {a.name for a in added}
    ]
    stack = [
        *(replacements.get(m.name, m) for m in early),
        *own,
        *extra,
        *(replacements.get(m.name, m) for m in late),
    ]
    if plan.role == "main":
        declared = [each for spec in plan.subagents for each in spec.get("middleware") or ()]
        stack = without_excluded(stack, plan.profile, declared)
    else:
        stack = without_excluded(stack, plan.profile, None)
    stack = _wire(plan, stack)
    if isinstance(plan.model, UnchosenModel):
        stack.insert(0, ChooseModel())
    return [
        part
        for each in stack
        for part in ((each, Transforms(each)) if Transforms.needed_by(each) else (each,))
    ]


def _built_ins(plan: Plan) -> tuple[Stack, Stack]:
    """Those that go before the user's middleware, and those that go after it."""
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
        if plan.role != "subagent" and _local_specs(plan):
            early.append(
                SubAgentMiddleware(default_tools=plan.tools, task_description=descriptions.get("task"))
            )
        early += [create_summarization_middleware(plan.model, backend), PatchToolCallsMiddleware()]
        if remote := [spec for spec in plan.subagents if "graph_id" in spec]:
            from benthic.middleware.async_subagents import AsyncSubAgentMiddleware

            early.append(AsyncSubAgentMiddleware(async_subagents=remote))  # type: ignore[arg-type]
        if plan.role == "main" and "langgraph_api" in sys.modules:  # only an agent server has parents to wake
            from benthic.middleware.async_subagents._notices import ParentNotifier

            early.append(ParentNotifier())
        if plan.skills is not None:
            late.append(SkillsMiddleware(backend=backend, sources=plan.skills))
        if plan.memory is not None:
            late.append(MemoryMiddleware(backend=backend, sources=list(plan.memory)))
        if plan.learning is not None:
            late.append(plan.learning)
        if plan.profile.excluded_tools:
            late.append(ToolExclusion(plan.profile.excluded_tools))
        late += [UnsupportedContentMiddleware(), PromptCachingMiddleware()]
    late += [
        RetryMiddleware(),
        ApprovalMiddleware(plan.interrupt_on, approve_on_resume=plan.approve_on_resume),
    ]
    return early, late


def _wire(plan: Plan, stack: Stack) -> Stack:
    """Tell each middleware what it must know of the others."""
    if rules := plan.permissions:  # they hold for a user's own file tools too
        stack = [each._under(rules) if isinstance(each, FilesystemMiddleware) else each for each in stack]
    files = next((each for each in stack if isinstance(each, FilesystemMiddleware)), None)
    backend = files.backend if files is not None else plan.backend
    ours = [each for each in stack if isinstance(each, Middleware)]
    mounts = {**plan.mounts, **{path: at for each in ours for path, at in each._mounts().items()}}
    stack = [each._joined(backend, mounts) if isinstance(each, Middleware) else each for each in stack]
    files = next((each for each in stack if isinstance(each, FilesystemMiddleware)), None)
    workspace = Workspace(backend, mounts)

    wired: Stack = []
    for each in stack:
        if isinstance(each, SubAgentMiddleware):
            each = _with_subagents(replace(plan, mounts=mounts), each, stack)
        elif isinstance(each, ApprovalMiddleware):
            if not each.interrupt_on and not (files is not None and files._asks):
                continue  # its node would cost a checkpoint at every step
            hidden = plan.profile.excluded_tools
            each = each._within(files, tool_names(plan, stack), partial(_offers, workspace, hidden))
        wired.append(each)
    task = next((each for each in wired if isinstance(each, SubAgentMiddleware)), None)
    return [*wired, JournalMiddleware(plan.journal, workspace, task, raises=plan.tool_errors == "raise")]


def tool_names(plan: Plan, stack: Stack) -> frozenset[str]:
    tools = (*plan.tools, *(tool for each in stack for tool in getattr(each, "tools", ())))
    return frozenset(filter(None, map(tool_name, tools)))


def _offers(workspace: Workspace, hidden: frozenset[str], name: str) -> bool:
    return name not in hidden and (name not in ("execute", "delete") or workspace.can(name))


def _local_specs(plan: Plan) -> dict[str, Mapping[str, Any]]:
    specs = by_name(
        [spec for spec in plan.subagents if not (isinstance(spec, Mapping) and "graph_id" in spec)]
    )
    general = plan.profile.general_purpose_subagent or GeneralPurposeSubagentProfile()
    if _GENERAL in specs or general.enabled is False:
        return specs
    description = general.description or GENERAL_PURPOSE_SUBAGENT["description"]
    return {_GENERAL: {**GENERAL_PURPOSE_SUBAGENT, "description": description, "automatic": general}, **specs}


def _with_subagents(plan: Plan, task: SubAgentMiddleware, stack: Stack) -> SubAgentMiddleware:
    if not task._inherits:
        task = task._with(task._specs, task._build)
    else:
        plan = replace(plan, features=task._default_middleware)
        specs = {**_local_specs(plan), **task._declared}
        for spec in specs.values():
            ApprovalMiddleware(spec.get("interrupt_on") or {})  # a bad rule fails now, not at first use

        def build(spec: Mapping[str, Any]) -> Graph:
            child = _child_plan(plan, {**task._defaults, **spec})
            return compile_agent(child, assemble(child))

        task = task._with(specs, build)
    schemas = (plan.state_schema or DeepAgentState, *(each.state_schema for each in stack))
    task.private_state_keys = task.private_state_keys.union(*map(private_keys, schemas))
    # A fork keeps the tool, so that its prompt starts as its parent's does and the cache holds.
    task._refusal = _FORK_REFUSAL if plan.role == "fork" else None
    return task


def _child_plan(parent: Plan, spec: Mapping[str, Any]) -> Plan:
    given = spec.get("model")
    model = parent.model if given is None else resolve_model(given)
    profile = parent.profile if given is None else profile_for(given, model)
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
        system_prompt=prompt,
        tools=_own(spec, "tools", parent.tools),
        permissions=_own(spec, "permissions", parent.permissions),
        interrupt_on=_own(spec, "interrupt_on", parent.interrupt_on),
        skills=parent.skills if is_fork or general else spec.get("skills") or None,
        memory=parent.memory if is_fork else None,
        subagents=parent.subagents if is_fork else (),
        response_format=spec.get("response_format"),
        budget=None,  # the parent's meter covers it
        learning=None,
    )
    if general:
        names = {each.name for part in _built_ins(child) for each in part}
        inherited = [each for each in parent.middleware if each.name in names]
    merged = {each.name: each for each in (*inherited, *(spec.get("middleware") or ()))}
    return replace(child, middleware=list(merged.values()))


def _own(spec: Mapping[str, Any], key: str, inherited: Any) -> Any:
    return inherited if spec.get(key) is None else spec[key]
