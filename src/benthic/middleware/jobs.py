"""Background commands: the tools that follow a job, the notice of its end, and ending it with its owner."""

import asyncio
import contextvars
import math
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from pydantic import Field

from benthic._backend_core.jobs import Caller, Job, JobStatus, JobTable, Owner, stop_jobs
from benthic._backend_core.runtime import is_factory
from benthic._core import keys
from benthic._core.asking import last_reply
from benthic._core.cancellation import on_cancel
from benthic._core.errors import Refusal
from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic._core.metering import seconds_left
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    emit,
)
from benthic._core.runs import current_run
from benthic._core.scope import current_scope, in_scope
from benthic._core.setup import AgentSetup
from benthic._core.tools import Arguments, Context, is_built_in, make_tool
from benthic._core.traits import ToolTraits, with_traits
from benthic._langgraph.step import current_step

__all__ = ["JobInfo", "JobsMiddleware"]

_SOURCE = "jobs"  # the `lc_source` of a notice
_MAX_WAIT = 600
_WAIT_FOR_TEXT = 60
_ANSWER_SECONDS = 0.3  # for a job to answer its input
_STEER_SECONDS = 0.5  # how often a wait looks for the user's words
_NOTICE_CHARS = 200

_GONE = (
    "is gone: the process that ran it has ended, or no longer has it. Its outcome and its unread output are "
    "unknown. Check what it did before you start it again"
)
_LASTS_FOR_THREAD = "It goes on after you answer, so stop it when it is no longer needed."
_LASTS_FOR_RUN = "It is stopped when you give your final answer, so wait for it first if you need its result."


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    """One background command, as it stood when it was listed.

    Attributes:
        exit_code: None unless the status is "exited".
        started_at: Seconds since the epoch.
        in_subagent: Whether a subagent started it.
        last_output: The last 4,000 characters that it printed, whether or not the model has read them.
    """

    id: str
    command: str
    status: JobStatus
    exit_code: int | None
    started_at: float
    in_subagent: bool
    last_output: str


@dataclass
class _Run:
    """One invocation of one agent's graph."""

    owner: Owner
    keeps_jobs: bool  # whether a later run can follow them
    cancelled: bool = False
    spared: Sequence[Job] = ()  # by a cancel
    withdraw: Callable[[], None] | None = None  # its listener for a cancel


class JobsMiddleware(Middleware):
    """Gives `execute` the argument `background`, and adds tools to list, read, write to and stop jobs.

    The output of every command goes to the custom stream. Jobs live in this object, so give the same one
    to each agent that serves a thread.

    Args:
        max_jobs: The most jobs that may run at once in one thread, those of its subagents included.
        timeout: The seconds that a job may run, unless the model names a time-out. None for no limit.
        cancel_ends_all: If false, cancelling a run spares the jobs of earlier runs, such as a server.
    """

    _updates_state = False

    def __init__(
        self, *, max_jobs: int = 64, timeout: float | None = 3600, cancel_ends_all: bool = True
    ) -> None:
        if max_jobs <= 0:
            raise ValueError(f"max_jobs must be positive, got {max_jobs}")
        if timeout is not None and timeout <= 0:
            raise ValueError(f"timeout must be positive or None, got {timeout}")
        self._table = JobTable(max_jobs, timeout or math.inf)
        self._cancel_ends_all = cancel_ends_all
        self._is_bound = False
        self.tools = _tools()

    def bind(self, setup: AgentSetup) -> Self | None:
        has_shell = is_built_in(setup.tools.get("execute")) and "execute" not in setup.hidden_tools
        if has_shell and (is_factory(setup.backend) or setup.files.max_job_input is not None):
            self._is_bound = True
            return self
        if setup.role == "main":
            raise ValueError(
                "JobsMiddleware needs the built-in `execute` tool, on a LocalShellBackend, a "
                "BubblewrapSandbox or a DockerSandbox."
            )
        return None

    def jobs(self, config: RunnableConfig | None) -> list[JobInfo]:
        """The jobs of the thread in `config`, or with None of all threads: oldest first, ended ones too."""
        return [
            JobInfo(
                id=job.id,
                command=job.command,
                status=job.status,
                exit_code=job.exit_code,
                started_at=job.started_at,
                in_subagent=bool(job.owner.namespace),
                last_output=job.last_output,
            )
            for job in self._jobs_of(config)
        ]

    def stop(self, config: RunnableConfig | None, job_id: str | None = None) -> None:
        """End one job of a thread, or all of them. The model is told. Raises KeyError for an unknown id."""
        jobs = [job for job in self._jobs_of(config) if job_id in (None, job.id)]
        if job_id is not None and not jobs:
            raise KeyError(f"The thread has no job {job_id!r}.")
        stop_jobs(jobs)

    async def astop(self, config: RunnableConfig | None, job_id: str | None = None) -> None:
        await asyncio.to_thread(self.stop, config, job_id)

    def close(self) -> None:
        """End the jobs of every thread. They also end when this process does, however that happens."""
        stop_jobs(self._table.all())

    def _jobs_of(self, config: RunnableConfig | None) -> list[Job]:
        if config is None:
            return self._table.all()
        return self._table.of_thread(_thread_id(config))

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        if not self._is_bound:
            raise TypeError("JobsMiddleware works only in an agent from create_deep_agent.")
        owner = self._run(request.runtime).owner
        history = request.state["messages"]
        believed = scan_new_messages(self, history, partial(_BelievedRunning, owner.namespace))
        notice = self._notice(owner, believed.records) if believed.records else None
        if notice is None:
            return await handler(request)
        response = await handler(request.override(messages=[*request.messages, notice]))
        return replace(response, result=[notice, *response.result])

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        run = self._run(request.runtime)
        reply, _ = last_reply(request.state["messages"])
        lasts = _LASTS_FOR_THREAD if run.keeps_jobs else _LASTS_FOR_RUN
        caller = Caller(self._table, run.owner, request.tool_call["id"], reply.id if reply else None, lasts)
        with in_scope(caller):
            return await handler(request)

    def _rewound(self, thread_id: str, message_ids: set[str]) -> None:
        jobs = self._table.of_thread(thread_id)
        undone = [job for job in jobs if job.reply_id in message_ids or job.owner.namespace]
        stop_jobs(undone)
        for job in undone:
            self._table.remove(job)

    def _notice(self, owner: Owner, believed: dict[str, dict[str, Any]]) -> HumanMessage | None:
        """News of the jobs that have ended. It holds no output, which must not pass for the user's words."""
        jobs = self._table.of_owner(owner)
        lines, records = [], []
        for job_id, record in believed.items():
            job = jobs.get(job_id)
            if job is not None and job.status == "running":
                continue
            line = f"{job_id} ({record['command'][:_NOTICE_CHARS]!r}) {job.state() if job else _GONE}."
            if job is not None and job.unread_bytes:
                line += f" It has {job.unread_bytes:,} bytes of output for read_job."
            lines.append(line)
            records.append({**record, "running": False})
        if not lines:
            return None
        return HumanMessage(
            "\n".join(["[A notice about background jobs, not from the user]", *lines]),
            id=str(uuid.uuid4()),
            additional_kwargs={keys.SOURCE: _SOURCE},
            response_metadata={keys.JOBS: records},
        )

    def _run(self, runtime: object) -> _Run:
        """The run that is under way. Its first hook joins the jobs to its stream, and to its end."""
        step = current_step()
        with step.lock:
            run: _Run | None = step.run_shared.get(_Run)
            if run is None:
                run = step.run_shared[_Run] = _this_run()
                if not self._cancel_ends_all:
                    run.spared = list(self._table.of_owner(Owner(run.owner.thread_id, "")).values())
                self._table.streams[run.owner] = partial(_send, contextvars.copy_context(), runtime)
                step.at_end_of_run(partial(self._end_run, run))
                run.withdraw = on_cancel(partial(self._cancel, run))
            return run

    def _cancel(self, run: _Run) -> None:
        run.cancelled = True
        for job in self._table.of_thread(run.owner.thread_id):
            if job not in run.spared:
                job.must_stop = True

    def _end_run(self, run: _Run, error: BaseException | None) -> None:
        """End the jobs that don't outlast this run. A pause ends none."""
        cancelled = run.cancelled or isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
        if run.withdraw is not None:
            run.withdraw()
        try:
            if isinstance(error, GraphInterrupt) and not cancelled:
                return
            jobs = self._table.of_thread(run.owner.thread_id)
            if run.owner.namespace:
                jobs = [job for job in jobs if job.owner == run.owner]
            elif run.keeps_jobs and not cancelled:
                jobs = [job for job in jobs if job.owner.namespace]  # of subagents that were left paused
            stop_jobs([job for job in jobs if job not in run.spared])
        finally:
            self._table.streams.pop(run.owner, None)


def _this_run() -> _Run:
    settings = get_config()["configurable"]
    namespace = settings["checkpoint_ns"].rpartition("|")[0]  # the last part names the running node
    if settings.get("thread_id") is not None:
        return _Run(Owner(str(settings["thread_id"]), namespace), keeps_jobs=not namespace)
    parent = current_scope().get(Caller)
    thread_id = parent.owner.thread_id if parent else uuid.uuid4().hex
    return _Run(Owner(thread_id, namespace), keeps_jobs=False)


def _thread_id(config: RunnableConfig) -> str:
    thread_id = config.get("configurable", {}).get("thread_id")
    if thread_id is None:
        raise ValueError('The config must name a thread: {"configurable": {"thread_id": ...}}.')
    return str(thread_id)


def _send(context: contextvars.Context, runtime: object, event: dict[str, Any]) -> None:
    """Emit from any thread. LangGraph's writer needs the context of a node."""
    with suppress(RuntimeError):  # the run's event loop has just closed
        context.copy().run(emit, runtime, event)


class _BelievedRunning:
    """Reads a conversation for the jobs that were running when the model last heard of them."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace  # a fork also has its parent's messages
        self.records: dict[str, dict[str, Any]] = {}
        self._ended: set[str] = set()

    def add(self, message: AnyMessage) -> None:
        for record in message.response_metadata.get(keys.JOBS, ()):
            if not record["running"]:
                self._ended.add(record["id"])
                self.records.pop(record["id"], None)
            elif record["owner"] == self._namespace and record["id"] not in self._ended:
                self.records[record["id"]] = record


# The tools.

_DESCRIPTIONS = {
    "list_jobs": "List your background jobs, and how each stands.",
    "read_job": "Get a job's new output and its status. To wait for it, pass wait: don't poll.",
    "write_job": "Send text to a job's standard input, and get its new output.",
    "stop_job": "End a job, with all that it started, and get its last output.",
}


class _OnJob(Arguments):
    job_id: str


class _ReadJob(_OnJob):
    wait: float = Field(0, ge=0, le=_MAX_WAIT, description="Most seconds to wait for the job to end.")
    until: str | None = Field(None, description="End the wait as soon as the new output holds this text.")


class _WriteJob(_OnJob):
    command: str = Field("", description="The exact text to send. End a line with a newline.")
    close: bool = Field(False, description="Then close the input, as Ctrl-D does.")


def _tools() -> Sequence[BaseTool]:
    # As reads, these keep their place among the commands of one reply.
    reads = ToolTraits(effect="read", paths=lambda args: [], idempotent=True)
    # A job may be a shell, so what is sent to it needs the approval that a command does.
    writes = ToolTraits(
        effect="execute", amounts_to=lambda args: [("execute", {"command": args.get("command", "")})]
    )
    return [
        _tool("list_jobs", _list, Arguments, reads),
        _tool("read_job", _read, _ReadJob, reads),
        _tool("write_job", _write, _WriteJob, writes),
        _tool("stop_job", _stop, _OnJob, reads),
    ]


def _tool(name: str, work: Any, arguments: type[Arguments], traits: ToolTraits) -> BaseTool:
    tool = make_tool(name, _DESCRIPTIONS[name], arguments, partial(_answer, name, work))
    return with_traits(traits)(tool)


async def _answer(name: str, work: Any, io: IO, context: Context, call: Arguments) -> ToolMessage:
    caller = current_scope().get(Caller)
    if caller is None:
        raise RuntimeError(f"{name} works only in an agent that has its JobsMiddleware.")
    try:
        text, metadata = await work(io, caller.table.of_owner(caller.owner), call)
    except Refusal as refusal:
        return refusal.result(name, context.tool_call_id)
    return ToolMessage(text, name=name, tool_call_id=context.tool_call_id, response_metadata=metadata)


_Report = tuple[str, dict[str, Any]]


async def _list(io: IO, jobs: dict[str, Job], call: Arguments) -> _Report:
    records = [job.record() for job in jobs.values()]
    lines = [
        f"{job.id} ({job.command[:_NOTICE_CHARS]!r}) {job.state()}; {job.unread_bytes:,} bytes unread"
        for job in jobs.values()
    ]
    return "\n".join(lines) or "You have no jobs.", {keys.JOBS: records}


async def _read(io: IO, jobs: dict[str, Job], call: _ReadJob) -> _Report:
    job = _find(jobs, call.job_id)
    seconds = call.wait
    if call.until and not seconds:
        seconds = _WAIT_FOR_TEXT
    left = seconds_left()
    deadline = time.monotonic() + (seconds if left is None else min(seconds, left))
    run = current_run()
    # A subagent has had notes of the words that wait already, and they stay until the main agent has them.
    heard = set() if run is None or run.is_main_agent() else await _steers_waiting(io)
    while not await job.wait(io, min(deadline - time.monotonic(), _STEER_SECONDS), call.until):
        if time.monotonic() >= deadline or await _steers_waiting(io) - heard:
            break
    return job.report()


async def _steers_waiting(io: IO) -> set[str]:
    """The ids of the user's words that the main agent hasn't had yet."""
    run = current_run()
    if run is None:
        return set()
    return {steer.id for steer in await run.waiting(io)} - run.taken


async def _write(io: IO, jobs: dict[str, Job], call: _WriteJob) -> _Report:
    job = _find(jobs, call.job_id)
    if job.status != "running":
        raise Refusal(f"Nothing was sent: {job.id} {job.state()}.")
    job.write(call.command, call.close)
    await job.wait(io, _ANSWER_SECONDS)
    return job.report()


async def _stop(io: IO, jobs: dict[str, Job], call: _OnJob) -> _Report:
    job = _find(jobs, call.job_id)
    await io.run(stop_jobs, [job])
    return job.report()


def _find(jobs: dict[str, Job], job_id: str) -> Job:
    if job_id not in jobs:
        known = ", ".join(jobs) or "none"
        raise Refusal(
            f"You have no job {job_id!r}; yours are: {known}. A job is gone after a restart, and only the "
            "agent that started it can reach it.",
            "not_found",
        )
    return jobs[job_id]
