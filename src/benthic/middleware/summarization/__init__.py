"""Keeps a long conversation within the model's window, and its bill low."""

from ._limits import (
    ContextSize,
    SummarizationDefaults,
    TriggerClause,
    TruncateArgsSettings,
    compute_summarization_defaults,
)
from ._middleware import SummarizationMiddleware, create_summarization_middleware
from ._outside import Compaction, ContextUsage, acompact, acontext_usage, compact, context_usage
from ._prompts import DEFAULT_SUMMARY_PROMPT
from ._state import EVENT as SUMMARIZATION_EVENT_KEY
from ._state import SESSION as SUMMARIZATION_SESSION_ID_KEY
from ._state import SummarizationEvent, SummarizationState
from ._tool import (
    CompactConversationSchema,
    SummarizationToolMiddleware,
    create_summarization_tool_middleware,
)

DEEPAGENTS_DEFAULT_SUMMARY_PROMPT = DEFAULT_SUMMARY_PROMPT

__all__ = [
    "DEEPAGENTS_DEFAULT_SUMMARY_PROMPT",
    "DEFAULT_SUMMARY_PROMPT",
    "SUMMARIZATION_EVENT_KEY",
    "SUMMARIZATION_SESSION_ID_KEY",
    "CompactConversationSchema",
    "Compaction",
    "ContextSize",
    "ContextUsage",
    "SummarizationDefaults",
    "SummarizationEvent",
    "SummarizationMiddleware",
    "SummarizationState",
    "SummarizationToolMiddleware",
    "TriggerClause",
    "TruncateArgsSettings",
    "acompact",
    "acontext_usage",
    "compact",
    "compute_summarization_defaults",
    "context_usage",
    "create_summarization_middleware",
    "create_summarization_tool_middleware",
]
