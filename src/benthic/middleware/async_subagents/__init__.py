"""Subagents that run in the background on an Agent Protocol server."""

from langgraph_sdk import get_client, get_sync_client  # noqa: F401 - `_tasks.connect` finds them here

from benthic.middleware.async_subagents._middleware import (
    ASYNC_TASK_TOOL_DESCRIPTION,
    AsyncSubAgentMiddleware,
    CancelAsyncTaskSchema,
    CheckAsyncTaskSchema,
    ListAsyncTasksSchema,
    StartAsyncTaskSchema,
    UpdateAsyncTaskSchema,
)
from benthic.middleware.async_subagents._tasks import (
    NUM_CHARS_PER_TOKEN,
    AsyncSubAgent,
    AsyncSubAgentState,
    AsyncTask,
    TaskEvent,
)
from benthic.middleware.async_subagents._tasks import ParentNotifier as ParentNotifier  # for assembly only

__all__ = [
    "ASYNC_TASK_TOOL_DESCRIPTION",
    "NUM_CHARS_PER_TOKEN",
    "AsyncSubAgent",
    "AsyncSubAgentMiddleware",
    "AsyncSubAgentState",
    "AsyncTask",
    "CancelAsyncTaskSchema",
    "CheckAsyncTaskSchema",
    "ListAsyncTasksSchema",
    "StartAsyncTaskSchema",
    "TaskEvent",
    "UpdateAsyncTaskSchema",
]
