"""Subagents: work handed to another agent, which has a context of its own and shares the files."""

from benthic.middleware.subagents._middleware import (
    SUBAGENT_RESPONSE_FORMAT_CONFIG_KEY,
    TASK_TOOL_DESCRIPTION,
    SubAgentMiddleware,
    TaskToolSchema,
    create_sub_agent,
)
from benthic.middleware.subagents._specs import (
    DEFAULT_GENERAL_PURPOSE_DESCRIPTION,
    DEFAULT_SUBAGENT_PROMPT,
    GENERAL_PURPOSE_SUBAGENT,
    CompiledSubAgent,
    SubAgent,
)
from benthic.middleware.subagents._specs import by_name as by_name

__all__ = [
    "DEFAULT_GENERAL_PURPOSE_DESCRIPTION",
    "DEFAULT_SUBAGENT_PROMPT",
    "GENERAL_PURPOSE_SUBAGENT",
    "SUBAGENT_RESPONSE_FORMAT_CONFIG_KEY",
    "TASK_TOOL_DESCRIPTION",
    "CompiledSubAgent",
    "SubAgent",
    "SubAgentMiddleware",
    "TaskToolSchema",
    "create_sub_agent",
]
