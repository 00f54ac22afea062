"""The five tools that start and follow background tasks."""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from langchain.agents.middleware.types import hook_config
from langchain_core.messages import ToolMessage
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic import Field

from benthic._core.io import IO
from benthic._core.messages import fork_messages
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, Update, with_system
from benthic._core.tools import Arguments, Context, make_tool
from benthic.middleware.async_subagents._tasks import (
    EVENT_KEY,
    FINISHED,
    PARENT_KEY,
    AsyncSubAgent,
    AsyncSubAgentState,
    AsyncTask,
    connect,
    look_up,
    notice,
    now,
    sdk_result,
    with_status,
)

logger = logging.getLogger(__name__)

ASYNC_TASK_TOOL_DESCRIPTION = (
    "Start a subagent in the background, on a server. It returns a task id at once: go on with other work or "
    "answer the user, and don't poll.\nSubagents:\n{available_agents}"
)
_CHECK = "Get a background task's current status, and its result if it is done."
_UPDATE = "Send further instructions to a background task. It keeps its conversation and its id."
_CANCEL = "Stop a background task."
_LIST = "List your background tasks with their current statuses."

Outcome = Command[Any] | str


class StartAsyncTaskSchema(Arguments):
    description: str = Field(description="The whole job, with all the context it needs.")
    subagent_type: str = Field(description="A name from the list.")


class _OneTask(Arguments):
    task_id: str = Field(description="As start_async_task gave it.")


class CheckAsyncTaskSchema(_OneTask):
    pass


class UpdateAsyncTaskSchema(_OneTask):
    message: str = Field(description="The further instructions.")


class CancelAsyncTaskSchema(_OneTask):
    pass


class ListAsyncTasksSchema(Arguments):
    status_filter: Literal["running", "pending", "waiting", "success", "error", "cancelled", "all"] | None = (
        Field(None, description="Only tasks last seen with this status.")
    )


class AsyncSubAgentMiddleware(Middleware):
    """Tasks are kept in `state["async_tasks"]`. On an agent server, the agent is told when one ends."""

    state_schema = AsyncSubAgentState

    def __init__(self, *, async_subagents: Sequence[AsyncSubAgent], system_prompt: str | None = None) -> None:
        _validate(async_subagents)
        self._specs = {spec["name"]: spec for spec in async_subagents}
        self._clients: dict[tuple[str, bool], Any] = {}
        listing = "\n".join(f"- {name}: {spec['description']}" for name, spec in self._specs.items())
        self.system_prompt = (
            system_prompt and f"{system_prompt}\n\nAvailable async subagent types:\n\n{listing}"
        )
        start = ASYNC_TASK_TOOL_DESCRIPTION.format(available_agents=listing)
        self.tools = [
            make_tool("start_async_task", start, StartAsyncTaskSchema, self._start),
            make_tool("check_async_task", _CHECK, CheckAsyncTaskSchema, self._check, idempotent=True),
            make_tool("update_async_task", _UPDATE, UpdateAsyncTaskSchema, self._update),
            make_tool("cancel_async_task", _CANCEL, CancelAsyncTaskSchema, self._cancel, idempotent=True),
            make_tool("list_async_tasks", _LIST, ListAsyncTasksSchema, self._list, idempotent=True),
        ]

    def _client(self, io: IO, name: str) -> Any:
        spec = self._specs[name]
        if io.sync and not spec.get("url"):
            raise ValueError(
                f"Async subagent {name!r} has no url configured, and ASGI transport needs an async run."
            )
        loop = None if io.sync else asyncio.get_running_loop()  # an async client is bound to its loop
        known = self._clients.get((name, io.sync))
        if known is None or known[0] is not loop:
            headers = {"x-auth-scheme": "langsmith", **spec.get("headers", {})}
            known = self._clients[name, io.sync] = loop, connect(io, spec.get("url"), headers)
        return known[1]

    async def _run(
        self, io: IO, runtime: Context, name: str, thread_id: str, messages: Any, **options: Any
    ) -> str:
        spec = self._specs[name]
        webhook = spec.get("webhook")
        if webhook:
            options["webhook"] = webhook
        parent = _thread_of(runtime)
        if parent and spec.get("notify_parent", True):
            options["config"] = {"configurable": {PARENT_KEY: {"thread_id": parent}}}
        create = self._client(io, name).runs.create
        run_input = {"messages": messages}
        run = await sdk_result(
            io,
            create(
                thread_id=thread_id, assistant_id=spec["graph_id"], input=run_input, headers={}, **options
            ),
        )
        return str(run["run_id"])

    async def _start(self, io: IO, runtime: Context, args: StartAsyncTaskSchema) -> Outcome:
        name = args.subagent_type
        if name not in self._specs:
            known = ", ".join(f"`{each}`" for each in self._specs)
            return f"Unknown async subagent type `{name}`. Available types: {known}"
        messages = [{"role": "user", "content": args.description}]
        if self._specs[name].get("mode") == "fork":
            messages = [message.model_dump() for message in fork_messages(runtime.state, args.description)]
        metadata = {"subagent_name": name}
        parent = _thread_of(runtime)
        if parent:
            metadata["parent_thread_id"] = parent
        try:
            thread_id = (await sdk_result(io, self._client(io, name).threads.create(metadata=metadata)))[
                "thread_id"
            ]
            run_id = await self._run(io, runtime, name, thread_id, messages)
        except Exception as error:
            return f"Failed to launch async subagent {name!r}: {error}"
        task = AsyncTask(
            task_id=thread_id,
            agent_name=name,
            thread_id=thread_id,
            run_id=run_id,
            status="running",
            created_at=now(),
            last_checked_at=now(),
            last_updated_at=now(),
        )
        return _outcome(runtime, f"Launched async subagent. task_id: {thread_id}", task)

    async def _check(self, io: IO, runtime: Context, args: _OneTask) -> Outcome:
        task = _tracked(runtime, args)
        if isinstance(task, str):
            return task
        try:
            task, report = await look_up(io, self._client(io, task["agent_name"]), task)
        except Exception as error:
            return f"Failed to get run status: {error}"
        return _outcome(runtime, json.dumps(report, ensure_ascii=False, default=str), task)

    async def _update(self, io: IO, runtime: Context, args: UpdateAsyncTaskSchema) -> Outcome:
        task = _tracked(runtime, args)
        if isinstance(task, str):
            return task
        name, messages = task["agent_name"], [{"role": "user", "content": args.message}]
        try:
            strategy = self._specs[name].get("update_strategy", "interrupt")
            run_id = await self._run(
                io, runtime, name, task["thread_id"], messages, multitask_strategy=strategy
            )
        except Exception as error:
            return f"Failed to update async subagent: {error}"
        updated: AsyncTask = {**task, "run_id": run_id, "status": "running", "last_updated_at": now()}
        if strategy == "enqueue":
            updated["status"] = "pending"
            updated["superseded_run_ids"] = [*task.get("superseded_run_ids", ()), task["run_id"]]
        note = ". It was waiting for a human, whose question is dropped." * (task["status"] == "waiting")
        return _outcome(runtime, f"Updated async subagent. task_id: {task['task_id']}{note}", updated)

    async def _cancel(self, io: IO, runtime: Context, args: _OneTask) -> Outcome:
        task = _tracked(runtime, args)
        if isinstance(task, str):
            return task
        thread_id = task["thread_id"]
        try:
            runs = self._client(io, task["agent_name"]).runs
            if task["status"] != "waiting":  # a paused run has ended, and the server refuses to cancel it
                await sdk_result(io, runs.cancel(thread_id=thread_id, run_id=task["run_id"]))
            for run_id in reversed(task.get("superseded_run_ids", ())):
                if (await sdk_result(io, runs.get(thread_id=thread_id, run_id=run_id)))["status"] in (
                    "pending",
                    "running",
                ):
                    await sdk_result(io, runs.cancel(thread_id=thread_id, run_id=run_id))
        except Exception as error:
            return f"Failed to cancel run: {error}"
        return _outcome(
            runtime, f"Cancelled async subagent task: {task['task_id']}", with_status(task, "cancelled")
        )

    async def _list(self, io: IO, runtime: Context, args: ListAsyncTasksSchema) -> Outcome:
        known = runtime.state.get("async_tasks") or {}
        chosen = [task for task in known.values() if args.status_filter in (None, "all", task["status"])]
        if not chosen:
            return "No async subagent tasks tracked."
        tasks = [(await self._refreshed(io, task))[0] for task in chosen]
        lines = [f"- task_id: {t['task_id']}  agent: {t['agent_name']}  status: {t['status']}" for t in tasks]
        return _outcome(runtime, "\n".join([f"{len(tasks)} tracked task(s):", *lines]), *tasks)

    async def _refreshed(self, io: IO, task: AsyncTask) -> tuple[AsyncTask, dict[str, Any]]:
        if task["status"] not in FINISHED:
            try:
                return await look_up(io, self._client(io, task["agent_name"]), task)
            except Exception as error:
                logger.warning("Could not look up task %s: %s", task["task_id"], error)
        return with_status(task, task["status"]), {}

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        return await handler(with_system(request, self.system_prompt))

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        """A notice that began this run must not be given again."""
        event = next((m.additional_kwargs.get(EVENT_KEY) for m in state["messages"][-1:]), None) or {}
        task = (state.get("async_tasks") or {}).get(event.get("task_id"))
        if task is None or event.get("run_id") in task.get("superseded_run_ids", ()):
            return None
        return {"async_tasks": {task["task_id"]: with_status(task, event["status"])}}

    async def _before_reply(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        if io.sync or runtime.server_info is None:
            return None
        changed, notices = {}, []
        for old in (state.get("async_tasks") or {}).values():
            task, report = await self._refreshed(io, old)
            if task["status"] != old["status"]:
                changed[task["task_id"]] = task
                notices += [notice(task, report)] if task["status"] in (*FINISHED, "waiting") else []
        return {"async_tasks": changed, "messages": notices} if changed else None

    @hook_config(can_jump_to=["model"])
    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        news = None if state.get("stop_reason") else await self._before_reply(io, state, runtime)
        return {**news, "jump_to": "model"} if news and news["messages"] else news


def _validate(specs: Sequence[Mapping[str, Any]]) -> None:
    if not specs:
        raise ValueError("At least one async subagent must be specified.")
    names = [spec.get("name") for spec in specs]
    repeated = {name for name in names if names.count(name) > 1}
    if repeated:
        raise ValueError(f"Duplicate async subagent names: {repeated}")
    for spec in specs:
        missing = {"name", "description", "graph_id"} - spec.keys()
        if missing:
            raise ValueError(f"AsyncSubAgent {spec.get('name')!r} must specify {sorted(missing)}.")
        for key, choices in (("mode", ("isolated", "fork")), ("update_strategy", ("interrupt", "enqueue"))):
            if spec.get(key, choices[0]) not in choices:
                expected = " or ".join(map(repr, choices))
                raise ValueError(
                    f"AsyncSubAgent {spec['name']!r} has invalid {key} {spec[key]!r}; expected {expected}."
                )


def _thread_of(runtime: Context) -> str | None:
    return (runtime.config or {}).get("configurable", {}).get("thread_id")


def _tracked(runtime: Context, args: _OneTask) -> AsyncTask | str:
    tasks: Mapping[str, AsyncTask] = runtime.state.get("async_tasks") or {}
    return tasks.get(args.task_id.strip()) or f"No tracked task found for task_id: {args.task_id!r}"


def _outcome(runtime: Context, text: str, *tasks: AsyncTask) -> Command[Any]:
    message = ToolMessage(text, tool_call_id=runtime.tool_call_id)
    return Command(update={"messages": [message], "async_tasks": {task["task_id"]: task for task in tasks}})
