"""Keeps a long conversation within the model's window, and its bill low."""

from benthic.middleware.summarization._between_runs import (
    Compaction,
    ContextUsage,
    acompact,
    acontext_usage,
    compact,
    context_usage,
)
from benthic.middleware.summarization._limits import (
    ContextSize,
    SummarizationDefaults,
    TriggerClause,
    TruncateArgsSettings,
    compute_summarization_defaults,
)
from benthic.middleware.summarization._middleware import (
    CompactConversationSchema,
    SummarizationMiddleware,
    SummarizationToolMiddleware,
    create_summarization_middleware,
    create_summarization_tool_middleware,
)
from benthic.middleware.summarization._summary import DEFAULT_SUMMARY_PROMPT
from benthic.middleware.summarization._view import EVENT as SUMMARIZATION_EVENT_KEY
from benthic.middleware.summarization._view import SESSION as SUMMARIZATION_SESSION_ID_KEY
from benthic.middleware.summarization._view import SummarizationEvent, SummarizationState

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
