"""What a worker does with a thread that Temporal hands it: claim its next run, drive it, and settle it."""

import asyncio
import logging
import os
import socket
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphDrained, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import Command
from psycopg.types.json import Json
from pydantic_core import to_jsonable_python
from temporalio.exceptions import ApplicationError

from benthic._core.inbox import StoreInbox
from benthic._core.retrying import is_transient
from benthic._core.runs import INBOX_KEY
from benthic._core.worker import FENCE
from benthic.workers import _runs
from benthic.workers._fence import LEASE, Connection, FencedPool, Lease, LeaseLost, is_outage, mark
from benthic.workers._storage import FencedSaver, FencedStore
from benthic.workers._workflow import Left

logger = logging.getLogger("benthic.workers")

# Checkpoints carry the run's id under this key, so a step that has it proves that the task is in the thread.
RUN_KEY = "benthic_run"
PROGRESS_LINES = 50
_LINE_CHARACTERS = 160


@dataclass
class Claim:
    """A worker's hold on a run: it reports on the run and gives it up. Every method that saves blocks."""

    pool: FencedPool
    lease: Lease
    id: str
    request: dict[str, Any]
    decision: dict[str, Any] | None
    pauses: int
    progress: list[str]
    events: int
    fruitless: int
    """The attempts before this one since the run's last new checkpoint."""
    _reported: int = field(default=0, init=False)

    def note(self, line: str) -> None:
        self.progress = [*self.progress, line][-PROGRESS_LINES:]
        self.events += 1

    def report(self) -> None:
        """Save new progress. Like any transaction, it raises `LeaseLost` if the run is no longer ours."""
        events, progress = self.events, Json(self.progress)

        def save(db: Connection) -> None:
            if events != self._reported:
                _runs.update(db, self.id, progress=progress, events=events)

        self.pool.transact(save)
        self._reported = events

    def answers(self) -> dict[str, Any]:
        """The decisions that LangGraph hasn't yet stored as used.

        It would take a used one as the answer to the next question of the same task.
        """
        decision = self.decision
        if not decision:
            return {}
        now = self.pool.transact(lambda db: self._interrupt_digests(db, list(decision["answers"])))
        return {
            key: answer for key, answer in decision["answers"].items() if now[key] == decision["traces"][key]
        }

    def _interrupt_digests(self, db: Connection, interrupts: list[str]) -> dict[str, str | None]:
        """For each interrupt, a digest of the questions and answers stored for the tasks that it holds up."""
        rows = db.execute(
            """
            SELECT id, (
                SELECT md5(string_agg(md5(stored.blob), '' ORDER BY task_id, stored.idx))
                FROM checkpoint_writes asked
                JOIN checkpoint_writes stored USING (thread_id, checkpoint_ns, checkpoint_id, task_id)
                WHERE thread_id = %s AND asked.channel = '__interrupt__'
                    AND position(convert_to(id, 'UTF8') IN asked.blob) > 0
                    AND stored.channel IN ('__interrupt__', '__resume__')
            ) AS trace FROM unnest(%s::text[]) id
            """,
            [self.lease.thread_id, interrupts],
        )
        return {row["id"]: row["trace"] for row in rows}

    def settle(self, state: str, outcome: dict[str, Any] | None = None) -> bool:
        """Record the end of this attempt, and return whether the thread has more to run."""

        def save(db: Connection) -> bool:
            if _runs.lock_thread(db, self.lease.thread_id, "")["lease"] != self.lease.number:
                raise self.lease.lose()
            columns = {"progress": Json(self.progress), "events": self.events, "fruitless": 0}
            if state == "waiting" and outcome:
                traces = self._interrupt_digests(db, list(outcome["interrupts"]))
                columns |= {"pauses": self.pauses + 1, "decision": Json({"traces": traces, "answers": {}})}
            _runs.update(db, self.id, state=state, outcome=Json(outcome), **columns)
            # Nothing of this attempt may follow, not even this transaction again.
            db.execute("UPDATE benthic_threads SET lease = lease + 1 WHERE id = %s", [self.lease.thread_id])
            return _runs.runnable(db, self.lease.thread_id) is not None

        return self.pool.transact(save)


def take(pool: FencedPool, lease: Lease, queue: str, worker: str) -> Claim | None:
    """Take the thread from whoever had it, and return the run whose turn it is."""
    thread_id = lease.thread_id

    def claim(db: Connection) -> Claim | None:
        db.execute(mark(thread_id))
        # This also waits for a client that has told Temporal of a run and not yet committed it.
        if _runs.lock_thread(db, thread_id, queue)["lease"] > lease.number:
            raise LeaseLost
        run_id = _runs.runnable(db, thread_id)
        if run_id is None:
            return None
        db.execute("UPDATE benthic_threads SET lease = %s WHERE id = %s", [lease.number, thread_id])
        [row] = db.execute(
            """
            UPDATE benthic_runs SET state = 'running', worker = %s, attempts = attempts + 1,
                updated_at = now(), checkpoint = latest,
                fruitless = CASE WHEN state = 'running' AND checkpoint IS NOT DISTINCT FROM latest
                            THEN fruitless + 1 ELSE 0 END
            FROM (SELECT max(checkpoint_id) AS latest FROM checkpoints WHERE thread_id = %s) newest
            WHERE id = %s RETURNING id, request, decision, pauses, progress, events, fruitless
            """,
            [worker, thread_id, run_id],
        )
        return Claim(pool, lease, **row)

    pool.evict(thread_id)  # a frozen holder may have the rows locked
    taken = pool.transact(claim)
    pool.evict(thread_id)  # and one that is awake may have begun a write since
    return taken


async def attempt(
    agent: Pregel[Any, Any, Any, Any], saver: FencedSaver, claim: Claim, control: RunControl
) -> tuple[str, dict[str, Any]]:
    """Drive the agent from where the run stands. Return the run's state, "done" or "waiting", and outcome."""
    thread = {"thread_id": claim.lease.thread_id}
    latest = await saver.aget_tuple({"configurable": thread})
    graph_input = claim.request["input"]
    # An "update" is the agent keeping what an earlier run had finished, before it takes the task.
    if latest and latest.metadata.get(RUN_KEY) == claim.id and latest.metadata.get("source") != "update":
        # Not None, which an agent with `approve_on_resume` takes for an approval.
        graph_input = Command(resume=await asyncio.to_thread(claim.answers))
    # Clients steer through the cluster's database, whatever store the agent has.
    inbox = {INBOX_KEY: StoreInbox(FencedStore(saver.pool), claim.lease.thread_id)}
    settings = claim.request["configurable"] | thread | inbox
    config = RunnableConfig(configurable=settings, metadata={RUN_KEY: claim.id})

    state: dict[str, Any] = {}
    interrupts: dict[str, Any] | None = None
    events: Any = agent.astream(
        graph_input,
        config,
        context=claim.request["context"],
        stream_mode=["updates", "values"],
        subgraphs=True,
        durability="sync",
        control=control,
    )
    async for namespace, mode, data in events:
        if mode == "values":
            if not namespace:
                state = data
        elif "__interrupt__" not in data:
            for line in _progress(data):
                claim.note("  " * len(namespace) + line)
        elif not namespace:
            interrupts = (interrupts or {}) | {each.id: each.value for each in data["__interrupt__"]}

    outcome = {"usage": state.get("usage")}
    if interrupts is not None:
        return "waiting", _as_json_data(outcome | {"interrupts": interrupts})
    last = (state.get("messages") or [None])[-1]
    outcome["answer"] = str(last.text) if last is not None else ""
    return "done", _as_json_data(
        outcome | {key: state.get(key) for key in ("stop_reason", "structured_response")}
    )


def _progress(updates: dict[str, Any]) -> list[str]:
    """A line for each tool call that the model has just asked for."""
    calls = [
        call
        for update in updates.values()
        if isinstance(update, dict) and isinstance(update.get("messages"), list)
        for message in update["messages"]
        if isinstance(message, AIMessage)
        for call in message.tool_calls
    ]
    lines = [
        " ".join([call["name"], *(str(v)[:_LINE_CHARACTERS] for v in call["args"].values())])
        for call in calls
    ]
    return [" ".join(line.split())[:_LINE_CHARACTERS] for line in lines]


def _as_json_data(outcome: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = to_jsonable_python(
        outcome, fallback=repr, bytes_mode="base64", inf_nan_mode="null"
    )
    return plain


def worker_name() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def _may_try_again(error: Exception) -> bool:
    """Whether the error is transient, and came from outside a tool."""
    # LangGraph notes the tasks that an error came through, innermost first. A tool may already have acted.
    tasks = [note for note in getattr(error, "__notes__", []) if note.startswith("During task with name")]
    if tasks and "'tools'" in tasks[0]:
        return False
    return is_outage(error) or is_transient(error)


@dataclass
class Runner:
    agent: Pregel[Any, Any, Any, Any]
    saver: FencedSaver
    queue: str
    max_attempts: int
    control: RunControl = field(default_factory=RunControl)
    abandoning: bool = False
    """Set when the worker can wait no longer for steps to end."""

    async def advance(self, lease: Lease) -> Left:
        """Take the thread's next run as far as it goes."""
        if self.control.drain_requested:
            return "unfinished"
        try:
            claim = await asyncio.to_thread(take, self.saver.pool, lease, self.queue, worker_name())
        except LeaseLost:
            raise ApplicationError("A later attempt holds the thread.") from None
        if claim is None:
            return "nothing"
        LEASE.set(lease)
        FENCE.set(self.saver.pool.fence)
        work = asyncio.create_task(self._run(claim))
        try:
            while not (await asyncio.wait([work], timeout=1))[0]:
                if self.abandoning:
                    raise LeaseLost
                await asyncio.to_thread(claim.report)
            state, outcome = work.result()
            more = await asyncio.to_thread(claim.settle, state, outcome)
        except LeaseLost:
            logger.info("Run %s is no longer this worker's.", claim.id)
            return "unfinished"
        finally:
            # Lose the lease first, so that cancelled steps record nothing: the successor sees a crash.
            lease.lose()
            work.cancel()
            work.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.wait([work], timeout=5)
        lease.settled = state in ("done", "waiting")
        logger.info("Run %s is %s.", claim.id, state)
        if state == "queued":
            return "unfinished"
        return "next" if more else "nothing"

    async def _run(self, claim: Claim) -> tuple[str, dict[str, Any] | None]:
        if claim.fruitless >= self.max_attempts:
            return "failed", {"error": f"The run lost its worker {claim.fruitless} times at the same step."}
        try:
            return await attempt(self.agent, self.saver, claim, self.control)
        except GraphDrained:
            return "queued", None
        except Exception as error:
            if claim.lease.lost:
                raise LeaseLost from error
            cause = f"{type(error).__name__}: {error}"
            if is_invalid_resume(error) and claim.decision:
                claim.note(f"The answer was refused, so the run asks again. {cause}")
                claim.decision = None
                return await self._run(claim)
            if not _may_try_again(error) or claim.fruitless + 1 >= self.max_attempts:
                logger.error("Run %s has an error.", claim.id, exc_info=error)
                return "failed", {"error": cause}
            delay = timedelta(seconds=min(2 ** (claim.fruitless + 1), 60))
            claim.note(f"Trying again in {delay.seconds} s after {cause[:200]}")
            await asyncio.to_thread(claim.report)
            # The message stays out of Temporal: it may quote the conversation.
            raise ApplicationError(type(error).__name__, next_retry_delay=delay) from None
