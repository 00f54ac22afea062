"""The middleware and the subagents that an agent has without being given them."""

import sys
from collections.abc import Mapping
from typing import Any

from benthic._agent.plan import Plan, Stack
from benthic._agent.profiles import ToolExclusion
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


def built_ins(plan: Plan) -> tuple[Stack, Stack]:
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
        if plan.role != "subagent" and local_specs(plan):
            early.append(
                SubAgentMiddleware(default_tools=plan.tools, task_description=descriptions.get("task"))
            )
        early += [create_summarization_middleware(plan.model, backend), PatchToolCallsMiddleware()]
        if remote := [spec for spec in plan.subagents if "graph_id" in spec]:
            from benthic.middleware.async_subagents import AsyncSubAgentMiddleware

            early.append(AsyncSubAgentMiddleware(async_subagents=remote))  # type: ignore[arg-type]
        if plan.role == "main" and "langgraph_api" in sys.modules:  # only an agent server has parents to wake
            from benthic.middleware.async_subagents._tasks import ParentNotifier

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
        late += [UnsupportedContentMiddleware(), PromptCachingMiddleware()]
    late += [
        RetryMiddleware(),
        ApprovalMiddleware(plan.interrupt_on, approve_on_resume=plan.approve_on_resume),
    ]
    return early, late


def local_specs(plan: Plan) -> dict[str, Mapping[str, Any]]:
    specs = by_name(
        [spec for spec in plan.subagents if not (isinstance(spec, Mapping) and "graph_id" in spec)]
    )
    general = plan.profile.general_purpose_subagent or GeneralPurposeSubagentProfile()
    if _GENERAL in specs or general.enabled is False or plan.small:
        return specs
    description = general.description or GENERAL_PURPOSE_SUBAGENT["description"]
    return {_GENERAL: {**GENERAL_PURPOSE_SUBAGENT, "description": description, "automatic": general}, **specs}
