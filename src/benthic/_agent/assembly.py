"""The one place where an agent's middleware is put together, for the main agent and every subagent."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from benthic._agent.built_ins import built_ins, local_specs
from benthic._agent.compile import compile_agent
from benthic._agent.inheritance import child_plan
from benthic._agent.older_forms import ChooseModel, Transforms, UnchosenModel
from benthic._agent.plan import Plan, Stack
from benthic._agent.profiles import tool_name, without_excluded
from benthic._core.middleware import Middleware
from benthic._core.state import DeepAgentState
from benthic._files.files import Files
from benthic._langgraph.channels import private_keys
from benthic._langgraph.graph import Graph
from benthic.journal._middleware import JournalMiddleware
from benthic.middleware.approvals import ApprovalMiddleware
from benthic.middleware.budget import BudgetMiddleware
from benthic.middleware.environment import EnvironmentMiddleware
from benthic.middleware.filesystem import FilesystemMiddleware
from benthic.middleware.subagents import SubAgentMiddleware

_FORK_REFUSAL = "Error: you are a subagent and cannot delegate to another subagent. Do this job yourself."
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
    stack = _wire(plan, _environment_last(stack))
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


def _in_place_of(built_in: Any, given: Any) -> Stack:
    """A replacement never lifts the approvals or the budget that the agent's arguments ask for."""
    if given is None:
        return [built_in]
    if isinstance(built_in, ApprovalMiddleware):
        return built_in._together_with(given)
    if isinstance(built_in, BudgetMiddleware) and built_in.budget is not None:
        raise ValueError("A BudgetMiddleware would replace budget=. Pass one or the other.")
    return [given]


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
    workspace = Files(backend, mounts)

    wired: Stack = []
    for each in stack:
        if isinstance(each, SubAgentMiddleware):
            each = _with_subagents(replace(plan, mounts=mounts), each, stack)
        elif files is not None and hasattr(each, "_for_files"):
            each = each._for_files(files)
        elif isinstance(each, ApprovalMiddleware):
            if not each.interrupt_on and not (files is not None and files._asks):
                continue  # its node would cost a checkpoint at every step
            hidden = plan.profile.excluded_tools
            each = each._within(files, tool_names(plan, stack), partial(_offers, workspace, hidden))
        wired.append(each)
    task = next((each for each in wired if isinstance(each, SubAgentMiddleware)), None)
    on_rewind = [each._rewound for each in wired if hasattr(each, "_rewound")]
    journal = JournalMiddleware(plan.journal, workspace, task, on_rewind, raises=plan.tool_errors == "raise")
    return [*wired, journal]


def tool_names(plan: Plan, stack: Stack) -> frozenset[str]:
    tools = (*plan.tools, *(tool for each in stack for tool in getattr(each, "tools", ())))
    return frozenset(filter(None, map(tool_name, tools)))


def _offers(workspace: Files, hidden: frozenset[str], name: str) -> bool:
    return name not in hidden and (name not in ("execute", "delete") or workspace.can(name))


def _with_subagents(plan: Plan, task: SubAgentMiddleware, stack: Stack) -> SubAgentMiddleware:
    if not task._inherits:
        task = task._with(task._specs, task._build)
    else:
        plan = replace(plan, features=task._default_middleware)
        specs = {**local_specs(plan), **task._declared}
        for spec in specs.values():
            ApprovalMiddleware(spec.get("interrupt_on") or {})  # a bad rule fails now, not at first use

        def build(spec: Mapping[str, Any]) -> Graph:
            child = child_plan(plan, {**task._defaults, **spec})
            return compile_agent(child, assemble(child))

        task = task._with(specs, build)
    schemas = (plan.state_schema or DeepAgentState, *(each.state_schema for each in stack))
    task.private_state_keys = task.private_state_keys.union(*map(private_keys, schemas))
    # A fork keeps the tool, so that its prompt starts as its parent's does and the cache holds.
    task._refusal = _FORK_REFUSAL if plan.role == "fork" else None
    return task
