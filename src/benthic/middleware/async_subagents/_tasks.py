"""Background tasks on an agent server: declaring them, looking them up, and telling their parent."""

import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import import_module
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware.types import AgentState
from langchain_core.messages import HumanMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from typing_extensions import TypedDict

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.middleware import Middleware, Update
from benthic._core.scope import current_scope

logger = logging.getLogger(__name__)

FINISHED = frozenset({"success", "error", "timeout", "cancelled", "interrupted"})
_WAITING = "It is waiting for a human, who answers on its own thread. You can't do that; check later."


class AsyncSubAgent(TypedDict):
    """A graph on an Agent Protocol server. Without `url` it is on the server that runs this agent.

    `update_strategy` says whether a follow-up interrupts the running task or queues behind it.
    `notify_parent=False` stops a finished task from waking this agent when it is idle.
    """

    name: str
    description: str
    graph_id: str
    url: NotRequired[str]
    headers: NotRequired[dict[str, str]]
    webhook: NotRequired[str]
    update_strategy: NotRequired[Literal["interrupt", "enqueue"]]
    notify_parent: NotRequired[bool]
    mode: NotRequired[Literal["isolated", "fork"]]


class AsyncTask(TypedDict):
    """`task_id` is the subagent's thread, and `run_id` its newest run."""

    task_id: str
    agent_name: str
    thread_id: str
    run_id: str
    superseded_run_ids: NotRequired[list[str]]
    status: str
    created_at: str
    last_checked_at: str
    last_updated_at: str


class TaskEvent(TypedDict):
    """In `additional_kwargs["deepagents_notification"]` of a message that reports on a task."""

    task_id: str
    agent_name: str
    status: Literal["success", "error", "timeout", "cancelled", "waiting"]
    run_id: NotRequired[str]


def _merge(old: dict[str, AsyncTask] | None, new: dict[str, AsyncTask]) -> dict[str, AsyncTask]:
    return {**(old or {}), **new}


class AsyncSubAgentState(AgentState[Any]):
    async_tasks: NotRequired[Annotated[dict[str, AsyncTask], _merge]]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def with_status(task: AsyncTask, status: str) -> AsyncTask:
    updated = task["last_updated_at"] if status == task["status"] else now()
    return {**task, "status": status, "last_checked_at": now(), "last_updated_at": updated}


def connect(io: IO, url: str | None, headers: Mapping[str, str]) -> Any:
    package = import_module(__package__)  # looked up there, where callers replace the factories in tests
    return (package.get_sync_client if io.sync else package.get_client)(url=url, headers=dict(headers))


async def sdk_result(io: IO, result: Any) -> Any:
    """The result of an SDK call, awaited if the client is async. Both clients have the same methods."""
    return result if io.sync else await result


async def look_up(io: IO, client: Any, task: AsyncTask) -> tuple[AsyncTask, dict[str, Any]]:
    """The task as it is now, and a report on it."""
    thread_id = task["thread_id"]
    run = await sdk_result(io, client.runs.get(thread_id=thread_id, run_id=task["run_id"]))
    thread: Mapping[str, Any] = {}
    if run["status"] == "success":  # also when it paused
        thread = await sdk_result(io, client.threads.get(thread_id=thread_id))
    if run["status"] == "interrupted" or thread.get("status") in ("busy", "error"):
        # A person who answers or redirects the subagent starts another run on its thread.
        run = next(iter(await sdk_result(io, client.runs.list(thread_id=thread_id, limit=1))), run)
        task = {**task, "run_id": run.get("run_id", task["run_id"])}
        if run["status"] == "success":
            thread = await sdk_result(io, client.threads.get(thread_id=thread_id))
    report = {
        "status": "cancelled" if run["status"] == "interrupted" else run["status"],
        "thread_id": thread_id,
    }
    if run["status"] == "error":
        report["error"] = str(run.get("error") or "The subagent's run encountered an error.")
    elif run["status"] == "success":
        if thread.get("status") == "interrupted":
            questions = [each for group in (thread.get("interrupts") or {}).values() for each in group]
            report.update(status="waiting", interrupts=questions, note=_WAITING)
        elif thread.get("status") in ("busy", "error"):
            report["status"] = "running" if thread["status"] == "busy" else "error"
        else:
            messages = (thread.get("values") or {}).get("messages")
            report["result"] = _text(messages[-1]) if messages else "(completed with no output messages)"
    return with_status(task, report["status"]), report


def _text(message: Any) -> Any:
    return message.get("content", "") if isinstance(message, Mapping) else str(message)


# The names on the wire are deepagents', so that either can be the other's subagent.
EVENT_KEY = keys.TASK_EVENT
PARENT_KEY = "deepagents_parent"
NUM_CHARS_PER_TOKEN = 4
_MAX_REPORT = 2000 * NUM_CHARS_PER_TOKEN


def notice(task: AsyncTask, report: Mapping[str, Any]) -> HumanMessage:
    """The message that tells an agent that one of its tasks has ended or paused."""
    event = {key: task[key] for key in ("task_id", "agent_name", "run_id")} | {"status": report["status"]}
    text = json.dumps(report, ensure_ascii=False, default=str)
    if len(text) > _MAX_REPORT:
        text = f"{text[:_MAX_REPORT]}... (check_async_task gives the rest)"
    return HumanMessage(
        f"[Automatic, not from the user] Task {task['task_id']} ({task['agent_name']}): {text}",
        additional_kwargs={EVENT_KEY: event, keys.SOURCE: "async_subagent"},
    )


class ParentNotifier(Middleware):
    """Wakes the idle agent, on this same server, that started this run as a background task."""

    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        configurable = get_config().get("configurable", {})
        parent = configurable.get(PARENT_KEY)
        if io.sync or current_scope().subagents or not isinstance(parent, Mapping):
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
