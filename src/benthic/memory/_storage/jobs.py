"""A durable queue of background work, shared by every process on the database.

A job gathers the turns of one thread until it falls due. A process then leases it and renews the lease
while it works, so the job of a process that died goes to another. Each user has at most one job of a kind
running at a time.
"""

import contextvars
import json
import logging
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from benthic.memory._storage.database import IN_BACKGROUND, Database, Transaction
from benthic.memory._storage.tables import SCHEMA
from benthic.text.secrets import mask_secrets

LEASE = 20.0  # seconds
RETRY = 30.0  # seconds after the first failure; doubled after each
MAX_FAILURES = 10
MAX_RUNNING = 4

Record = dict[str, Any]  # one message, as it waits in a job

log = logging.getLogger("benthic.memory")
# No other job of this kind is running for the job's user.
_USER_FREE = (
    "NOT EXISTS (SELECT 1 FROM benthic_jobs other WHERE other.user_id = benthic_jobs.user_id"
    " AND other.kind = benthic_jobs.kind AND other.lease IS NOT NULL AND other.due > ?)"
)


class LeaseLost(Exception):
    """The job went to another process, or its messages were rewound or forgotten."""


@dataclass(frozen=True)
class Job:
    id: int
    user: str
    thread_id: str
    project: str | None
    records: list[Record]
    lease: str
    failures: int

    def check_lease(self, tx: Transaction) -> None:
        """Raise `LeaseLost`, and so stop the transaction, unless the job is still this process's."""
        if not tx.one("SELECT 1 FROM benthic_jobs WHERE id = ? AND lease = ?", self.id, self.lease):
            raise LeaseLost


def in_background(work: Callable[..., object], *args: object) -> threading.Thread:
    """Start a thread that sees nothing of the current run: no callbacks, config, budget or fence."""
    context = contextvars.Context()
    context.run(IN_BACKGROUND.set, True)
    thread = threading.Thread(target=context.run, args=(work, *args), daemon=True)
    thread.start()
    return thread


class Jobs:
    """The jobs of one kind. A job is due at once when it has gathered `turns` turns."""

    def __init__(self, database: Database, kind: str, work: Callable[[Job], None], turns: int = 1) -> None:
        self._database, self._kind, self._work, self._turns = database, kind, work, turns
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._dispatcher: threading.Thread | None = None
        self._running: dict[str, Job] = {}
        self._stopping = False
        # At exit this runs before the database closes, which was made earlier.
        weakref.finalize(self, _release_leases, weakref.ref(self), os.getpid())

    def add(
        self, user: str, thread: str, project: str | None, records: Sequence[Record], turns: int, delay: float
    ) -> None:
        """Add records and finished turns to the thread's open job, which falls due in `delay` seconds."""
        lines, now = _as_lines(records), time.time()
        with self._database.write(SCHEMA, user) as tx:
            extend = (
                "UPDATE benthic_jobs SET lines = lines || ?, turns = turns + ?,"
                " due = CASE WHEN turns + ? >= ? THEN 0 ELSE ? END"
                " WHERE kind = ? AND user_id = ? AND thread_id = ? AND project = ?"
                " AND lease IS NULL AND failures = 0 AND due > ? RETURNING id"
            )
            new_values = (lines, turns, turns, self._turns, now + delay)
            extended = tx.one(extend, *new_values, self._kind, user, thread, project or "", now)
            if not extended and records:
                due = 0 if turns >= self._turns else now + delay
                enqueue(tx, self._kind, user, thread, project, records, turns, due)
        self.wake()

    def errors(self, user: str) -> list[str]:
        """Why the user's waiting jobs failed when they were last tried, latest job first."""
        query = "SELECT error FROM benthic_jobs WHERE kind = ? AND user_id = ? AND error IS NOT NULL"
        with self._database.read(SCHEMA) as tx:
            return [error for (error,) in tx.all(query + " ORDER BY id DESC", self._kind, user)]

    def waiting(self) -> dict[int, int]:
        """Each unfinished job's id, and how often it has failed."""
        with self._database.read(SCHEMA) as tx:
            return dict(tx.all("SELECT id, failures FROM benthic_jobs WHERE kind = ?", self._kind))

    def flush(self, deadline: float) -> bool:
        """Give each waiting job one try now. False if one failed, or the deadline came first."""
        before = self.waiting()
        with self._database.write(SCHEMA, "") as tx:
            tx.run("UPDATE benthic_jobs SET due = 0 WHERE kind = ? AND lease IS NULL", self._kind)
        while True:
            left = {job: failures for job, failures in self.waiting().items() if job in before}
            all_tried = all(failures > before[job] for job, failures in left.items())
            if all_tried or time.monotonic() > deadline:
                return not left
            self.wake()
            time.sleep(0.03)

    def wake(self) -> None:
        """Work in the background for as long as there are jobs."""
        with self._lock:
            self._woken.set()
            if not (self._dispatcher and self._dispatcher.is_alive()):
                self._stopping = False
                self._dispatcher = in_background(self._dispatch)

    def stop(self) -> None:
        """Stop working until the next `wake`, and release the leases of the running jobs."""
        with self._lock:
            self._stopping = True
            dispatcher = self._dispatcher
            self._woken.set()
        if dispatcher:
            dispatcher.join()
        for job in list(self._running.values()):
            self._update(job, "lease = NULL, due = 0")
        self._running.clear()

    def _dispatch(self) -> None:
        """Renew leases and start due jobs, until none is left. A leased job is due when its lease ends."""
        renewed = time.monotonic()
        while not self._stopping:
            self._woken.clear()
            try:
                if time.monotonic() - renewed > LEASE / 5:
                    renewed = time.monotonic()
                    for job in list(self._running.values()):
                        self._update(job, "due = ?", time.time() + LEASE)
                self._start_due_jobs()
                with self._database.read(SCHEMA) as tx:
                    (due,) = tx.one("SELECT MIN(due) FROM benthic_jobs WHERE kind = ?", self._kind)
            except Exception as error:
                log.warning("Background work waits for the next turn, as the database failed: %s", error)
                due = time.time() + LEASE if self._running else None
            with self._lock:
                if due is None and not self._woken.is_set():
                    self._dispatcher = None
                    return
            until_due = (due or 0) - time.time()
            self._woken.wait(min(max(until_due, 0.5), LEASE / 5))

    def _start_due_jobs(self) -> None:
        while len(self._running) < MAX_RUNNING:
            job = self._claim()
            if job is None:
                return
            self._running[job.lease] = job
            in_background(self._run, job)

    def _claim(self) -> Job | None:
        """Lease the oldest job that is due, if there is one."""
        now, lease = time.time(), uuid.uuid4().hex
        with self._database.read(SCHEMA) as tx:
            query = f"SELECT id, user_id FROM benthic_jobs WHERE kind = ? AND due <= ? AND {_USER_FREE}"
            candidates = tx.all(query + " ORDER BY id LIMIT 20", self._kind, now, now)
        take = (
            f"UPDATE benthic_jobs SET lease = ?, due = ? WHERE id = ? AND due <= ? AND {_USER_FREE}"
            " RETURNING thread_id, project, lines, failures"
        )
        for number, user in candidates:
            with self._database.write(SCHEMA, user) as tx:
                row = tx.one(take, lease, time.time() + LEASE, number, now, now)
            if row:
                thread, project, lines, failures = row
                return Job(number, user, thread, project or None, _from_lines(lines), lease, failures)
        return None

    def _run(self, job: Job) -> None:
        try:
            if self._attempt(job):
                with self._database.write(SCHEMA, job.user) as tx:
                    tx.run("DELETE FROM benthic_jobs WHERE id = ? AND lease = ?", job.id, job.lease)
        except Exception as error:
            log.warning("The %s of thread %r will be run again: %s", self._kind, job.thread_id, error)
        finally:
            self._running.pop(job.lease, None)
            self._woken.set()

    def _attempt(self, job: Job) -> bool:
        """Do the job's work. True if the job is over: done, or failed for the last time."""
        try:
            self._work(job)
        except LeaseLost:
            return False
        except Exception as error:
            cause = f"{type(error).__name__}: {mask_secrets(str(error))}"
            given_up = job.failures + 1 >= MAX_FAILURES
            fate = "is given up" if given_up else "will be tried again"
            log.warning("The %s of thread %r failed, and %s: %s", self._kind, job.thread_id, fate, cause)
            if not given_up:
                due = time.time() + RETRY * 2**job.failures
                self._update(
                    job, "lease = NULL, failures = failures + 1, due = ?, error = ?", due, cause[:500]
                )
            return given_up
        return True

    def _update(self, job: Job, assignments: str, *values: object) -> None:
        with self._database.write(SCHEMA, job.user) as tx:
            query = f"UPDATE benthic_jobs SET {assignments} WHERE id = ? AND lease = ?"
            tx.run(query, *values, job.id, job.lease)


def _release_leases(reference: weakref.ref[Jobs], owner: int) -> None:
    """Release the leases at exit, so that the next process needn't wait for them to expire."""
    jobs = reference()
    if jobs and jobs._running and os.getpid() == owner:
        with suppress(Exception):  # then they run out by themselves
            jobs.stop()


def enqueue(
    tx: Transaction,
    kind: str,
    user: str,
    thread: str,
    project: str | None,
    records: Sequence[Record],
    turns: int,
    due: float,
) -> None:
    query = (
        "INSERT INTO benthic_jobs (kind, user_id, thread_id, project, lines, turns, due, failures)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, 0)"
    )
    tx.run(query, kind, user, thread, project or "", _as_lines(records), turns, due)


def withdraw(tx: Transaction, user: str, thread: str, message_ids: set[str]) -> list[dict[str, Any]]:
    """Take messages out of a thread's jobs, and return the kind, project and records of each part taken.

    A running job loses its lease, so that it can write nothing more, and starts again without them.
    """
    taken = []
    query = (
        "SELECT id, kind, project, lines FROM benthic_jobs WHERE user_id = ? AND thread_id = ? ORDER BY id"
    )
    for job, kind, project, lines in tx.all(query, user, thread):
        records = _from_lines(lines)
        kept = [record for record in records if record.get("id") not in message_ids]
        if len(kept) == len(records):
            continue
        gone = [record for record in records if "id" not in record or record["id"] in message_ids]
        taken.append({"kind": kind, "project": project, "records": gone})
        if any("id" in record for record in kept):
            tx.run("UPDATE benthic_jobs SET lines = ?, lease = NULL WHERE id = ?", _as_lines(kept), job)
        else:
            tx.run("DELETE FROM benthic_jobs WHERE id = ?", job)
    return taken


def drain(database: Database, user: str, kind: str, seconds: float) -> bool:
    """Drop the user's waiting jobs of a kind, and wait for the running one. False if time ran out."""
    deadline = time.monotonic() + seconds
    of_user = "FROM benthic_jobs WHERE user_id = ? AND kind = ?"
    while time.monotonic() < deadline:
        with database.write(SCHEMA, user) as tx:
            tx.run(f"DELETE {of_user} AND (lease IS NULL OR due <= ?)", user, kind, time.time())
            if not tx.one(f"SELECT 1 {of_user}", user, kind):
                return True
        time.sleep(0.05)
    return False


def _as_lines(records: Sequence[Record]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _from_lines(lines: str) -> list[Record]:
    return [json.loads(line) for line in lines.split("\n") if line]
