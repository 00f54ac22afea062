"""Submitting runs and deciding on them, from sync or async code."""

import asyncio
import functools
import hashlib
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import psycopg
import temporalio.client
from temporalio.service import RPCError

from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic.workers import _runs, _workflow
from benthic.workers._batch import BatchResult, run_batch
from benthic.workers._cluster import Cluster, WorkersError, connect, database_error, set_up, temporal_error
from benthic.workers._fence import Connection, FencedPool
from benthic.workers._runs import Run, check_answers, check_name, decide_all, encode, encode_request

P = ParamSpec("P")
T = TypeVar("T")


class Client:
    """Talks to a cluster. It connects on first use, and threads may share it.

    Where a method takes a `run`, give a `Run`, a run's id, or a thread's id for that thread's current run.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._pool: FencedPool | None = None
        self._temporal: temporalio.client.Client | None = None
        self._database = ""
        # Temporal's client is async, and the caller's thread may have a loop running already.
        self._threads = ThreadPoolExecutor(8, "benthic-client")

    def submit(
        self,
        task: str | Mapping[str, Any],
        *,
        thread_id: str | None = None,
        user_id: str | None = None,
        configurable: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> Run:
        """Queue a task, which is a user's message or the agent's input as JSON, behind the thread's others.

        Submitting again with the same `run_id` returns the first run and adds nothing.
        """
        request = encode_request(task, user_id, configurable, context)
        digest = hashlib.sha256(request.encode()).hexdigest()
        name = uuid.uuid4().hex[:16] if run_id is None else check_name(run_id, "The run's id")
        thread = f"thread-{name}" if thread_id is None else check_name(thread_id, "The thread's id")

        def add(db: Connection, queue: str) -> None:
            if queue != self._cluster.queue:
                raise WorkersError(f"The thread {thread!r} belongs to the queue {queue!r}.")
            db.execute(
                """INSERT INTO benthic_runs (id, thread_id, request, digest) VALUES (%s, %s, %s, %s)
                   ON CONFLICT (id) DO NOTHING""",
                [name, thread, request, digest],
            )
            same = "SELECT FROM benthic_runs WHERE id = %s AND thread_id = %s AND digest = %s"
            if not db.execute(same, [name, thread, digest]).rowcount:
                raise WorkersError(f"The id {name!r} belongs to a run with another task or thread.")

        return self._change(thread, name, add)

    def status(self, run: Run | str) -> Run:
        """The run as it stands now."""
        name = run.id if isinstance(run, Run) else check_name(run, "The id")
        return self._transact(lambda db: _runs.find(db, name))

    def current(self, thread_id: str) -> Run:
        """The thread's first unfinished run, or else its last, even if some run has the thread's id."""
        check_name(thread_id, "The thread's id")
        return self._transact(lambda db: _runs.find(db, thread_id, is_thread=True))

    def runs(self, *, thread_id: str | None = None, state: str | None = None, limit: int = 20) -> list[Run]:
        """The latest runs, newest first."""
        wanted = {name: value for name, value in (("thread_id", thread_id), ("state", state)) if value}
        condition = " AND ".join(["true", *(f"{name} = %s" for name in wanted)])
        query = f"{condition} ORDER BY position DESC LIMIT %s"
        return self._transact(lambda db: _runs.select(db, query, [*wanted.values(), limit]))

    def wait(
        self,
        run: Run | str,
        *,
        timeout: float | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> Run:
        """Return the run once it has ended or waits for a decision. A `TimeoutError` leaves it running."""
        return drive(self._wait(SYNC, run, timeout, on_progress))

    def approve(self, run: Run | str) -> Run:
        """Approve all that the run waits for. Given a `Run`, only if that is still what it waits for."""
        run = self._waiting(run)
        return self.resume(run, decide_all(run, {"type": "approve"}))

    def reject(self, run: Run | str, message: str | None = None) -> Run:
        """Like `approve`, but the calls are skipped and the model is given `message`."""
        run = self._waiting(run)
        return self.resume(
            run, decide_all(run, {"type": "reject"} | ({"message": message} if message else {}))
        )

    def resume(self, run: Run | str, answers: Mapping[str, Any]) -> Run:
        """Answer the run's `interrupts` by id, as with LangGraph's `Command(resume=...)`."""
        seen = self._waiting(run)
        check_answers(seen, answers)
        encoded = encode(dict(answers))

        def decide(db: Connection, _: str) -> None:
            if self._waiting(_runs.find(db, seen.id)).pauses != seen.pauses:
                raise WorkersError(f"That request has been answered, and run {seen.id} now asks another.")
            [row] = db.execute("SELECT decision FROM benthic_runs WHERE id = %s", [seen.id])
            decision = json.dumps(row["decision"] | {"answers": json.loads(encoded)})
            _runs.update(db, seen.id, state="queued", outcome=None, decision=decision)

        return self._change(seen.thread_id, seen.id, decide)

    def steer(self, run: Run | str, text: str) -> Run:
        """Put the user's words before the next request of the run's thread, as `benthic.steer` does.

        Returns the thread's current run. If that has ended, the words wait for the next.
        """
        # These import LangGraph, which a client otherwise does without.
        from benthic._core.inbox import Steer, StoreInbox
        from benthic.workers._storage import FencedStore, set_up_storage

        steer, thread_id = Steer.new(text), self.status(run).thread_id
        if self._transact(lambda db: db.execute("SELECT WHERE to_regclass('store') IS NULL").rowcount):
            set_up(self._cluster.database, set_up_storage)  # no worker has started yet
        assert self._pool is not None
        inbox = StoreInbox(FencedStore(self._pool), thread_id)
        self._transact(lambda _: drive(inbox.add(SYNC, steer)))
        return self.current(thread_id)

    def cancel(self, run: Run | str) -> Run:
        """Stop the run: it makes no further write and starts no tool. One that has ended is left alone."""
        seen = self.status(run)

        def stop(db: Connection, _: str) -> None:
            state = _runs.find(db, seen.id).state
            if state in ("queued", "running", "waiting"):
                _runs.update(db, seen.id, state="cancelled", outcome=None)
            if state == "running":
                db.execute("UPDATE benthic_threads SET lease = lease + 1 WHERE id = %s", [seen.thread_id])

        return self._change(seen.thread_id, seen.id, stop)

    def retry(self, run: Run | str) -> Run:
        """Queue a failed run again. It goes on from its last checkpoint if the thread has no newer."""
        seen = self.status(run)

        def requeue(db: Connection, _: str) -> None:
            state = _runs.find(db, seen.id).state
            if state != "failed":
                raise WorkersError(f"Run {seen.id} is {state}: only a failed run can be retried.")
            if _runs.overtaken(db, seen):
                raise WorkersError(f"The thread has gone on since run {seen.id}: submit the task anew.")
            _runs.update(db, seen.id, state="queued", outcome=None)

        return self._change(seen.thread_id, seen.id, requeue)

    def batch(
        self,
        tasks: str | os.PathLike[str],
        results: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> BatchResult:
        """Run a JSON Lines file of tasks and write a line of results for each.

        A batch is known by `name`, which defaults to the file's. Running it again repeats no finished task.
        `on_progress` gets how many tasks have settled, and how many there are.
        """
        return drive(run_batch(SYNC, self, tasks, results, name, on_progress))

    def close(self) -> None:
        self._threads.shutdown()
        if self._pool is not None:
            self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _waiting(self, run: Run | str) -> Run:
        run = run if isinstance(run, Run) else self.status(run)
        if run.state != "waiting":
            raise WorkersError(f"Run {run.id} isn't waiting for a decision: it is {run.state}.")
        return run

    async def _wait(
        self, io: IO, run: Run | str, timeout: float | None, on_progress: Callable[[str], None] | None
    ) -> Run:
        start, shown = time.monotonic(), 0
        while True:
            run = await io.run(self.status, run)
            if on_progress and run.events > shown:
                for line in run.progress[shown - run.events :]:
                    on_progress(line)
            shown, waited = run.events, time.monotonic() - start
            if run.state not in ("queued", "running"):
                return run
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"Run {run.id} is still {run.state} after {timeout:g} s.")
            await io.sleep(min(0.03 + waited / 10, 0.5))

    def _runs_starting_with(self, start: str) -> list[Run]:
        """The latest runs whose id `submit` made up and starts so, unless `start` is a whole id too."""
        if not re.fullmatch("[0-9a-f]{4,15}", start):
            return []
        query = """id LIKE %s AND id ~ '^[0-9a-f]{16}$'
            AND NOT EXISTS (SELECT FROM benthic_runs WHERE id = %s OR thread_id = %s)
            ORDER BY position DESC LIMIT 10"""
        return self._transact(lambda db: _runs.select(db, query, [f"{start}%", start, start]))

    def _transact(self, operation: Callable[[Connection], T]) -> T:
        with self._lock:
            if self._pool is None:
                self._database = set_up(self._cluster.database)
                self._pool = FencedPool(self._cluster.database, 8)
        try:
            return self._pool.transact(operation)
        except psycopg.Error as error:
            raise database_error(error) from error

    def _change(self, thread_id: str, run_id: str, change: Callable[[Connection, str], None]) -> Run:
        """Change a thread's runs and tell Temporal, both or neither.

        Temporal is told before the commit. A worker that comes early waits for the thread's row.
        """

        def locked(db: Connection) -> Run:
            queue = _runs.lock_thread(db, thread_id, self._cluster.queue)["queue"]
            idle = _runs.runnable(db, thread_id) is None
            change(db, queue)
            if _runs.runnable(db, thread_id):
                self._threads.submit(asyncio.run, self._start(queue, thread_id, idle)).result()
            return _runs.find(db, run_id)

        return self._transact(locked)

    async def _start(self, queue: str, thread_id: str, wake: bool) -> None:
        self._temporal = self._temporal or await connect(self._cluster)
        try:
            await _workflow.start(
                self._temporal, queue, _workflow.Ticket(self._database, thread_id), wake=wake
            )
        except RPCError as error:
            raise temporal_error(self._cluster, error) from error


def _threaded(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def twin(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._client, *args, **kwargs)

    return functools.update_wrapper(twin, method)


class AsyncClient:
    """`Client` with every method a coroutine."""

    def __init__(self, cluster: Cluster) -> None:
        self._client = Client(cluster)

    submit = _threaded(Client.submit)
    status = _threaded(Client.status)
    current = _threaded(Client.current)
    runs = _threaded(Client.runs)
    approve = _threaded(Client.approve)
    reject = _threaded(Client.reject)
    resume = _threaded(Client.resume)
    steer = _threaded(Client.steer)
    cancel = _threaded(Client.cancel)
    retry = _threaded(Client.retry)
    close = _threaded(Client.close)

    async def wait(
        self,
        run: Run | str,
        *,
        timeout: float | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> Run:
        return await self._client._wait(ASYNC, run, timeout, on_progress)

    async def batch(
        self,
        tasks: str | os.PathLike[str],
        results: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> BatchResult:
        return await run_batch(ASYNC, self._client, tasks, results, name, on_progress)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
