"""Telling an agent that one of its background tasks has ended or paused."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime

from benthic._core.asking import SUBAGENTS
from benthic._core.io import IO
from benthic._core.middleware import Middleware, Update
from benthic.middleware.async_subagents._tasks import AsyncTask, connect

logger = logging.getLogger(__name__)

# The names on the wire are deepagents', so that either can be the other's subagent.
EVENT_KEY = "deepagents_notification"
PARENT_KEY = "deepagents_parent"
NUM_CHARS_PER_TOKEN = 4
_MAX_REPORT = 2000 * NUM_CHARS_PER_TOKEN


def notice(task: AsyncTask, report: Mapping[str, Any]) -> HumanMessage:
    event = {key: task[key] for key in ("task_id", "agent_name", "run_id")} | {"status": report["status"]}
    text = json.dumps(report, ensure_ascii=False, default=str)
    if len(text) > _MAX_REPORT:
        text = f"{text[:_MAX_REPORT]}... (check_async_task gives the rest)"
    return HumanMessage(
        f"[Automatic, not from the user] Task {task['task_id']} ({task['agent_name']}): {text}",
        additional_kwargs={EVENT_KEY: event, "lc_source": "async_subagent"},
    )


class ParentNotifier(Middleware):
    """Wakes the idle agent, on this same server, that started this run as a background task."""

    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        configurable = get_config().get("configurable", {})
        if io.sync or SUBAGENTS.get() or not isinstance(parent := configurable.get(PARENT_KEY), Mapping):
            return None
        try:
            client = connect(io, None, {})
            thread = await client.threads.get(parent["thread_id"])
            # Any caller can name a parent, so the parent's own state must confirm it.
            task = (thread.get("values") or {}).get("async_tasks", {}).get(configurable["thread_id"])
            # A busy parent looks for itself, and a new run would drop a paused one's question.
            if task and thread["status"] == "idle" and task["run_id"] == str(configurable.get("run_id")):
                (last,) = await client.runs.list(parent["thread_id"], limit=1)
                report = {
                    "status": "success",
                    "thread_id": task["thread_id"],
                    "result": state["messages"][-1].text,
                }
                await client.runs.create(
                    parent["thread_id"],
                    last["assistant_id"],
                    input={"messages": [notice(task, report).model_dump()]},
                    multitask_strategy="reject",
                )
        except Exception as error:  # the task's own result must not depend on its parent
            logger.warning("Could not wake the agent that started this task: %s", error)
        return None
