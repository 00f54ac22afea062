"""A run as clients see it, and the queries that clients and workers share.

Whoever changes a run's state locks its thread's row first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._cluster import WorkersError
from ._fence import Connection

UNFINISHED = "state IN ('queued', 'running', 'waiting')"


@dataclass(frozen=True, kw_only=True)
class Run:
    """One task on one thread, as it stood when it was read."""

    id: str
    thread_id: str
    state: Literal["queued", "running", "waiting", "done", "failed", "cancelled"]
    answer: str | None = None
    """The text of the last reply."""
    structured_response: Any = None
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None
    """Why the agent stopped early, such as a spent budget."""
    error: str | None = None
    interrupts: dict[str, Any] = field(default_factory=dict)
    """What a waiting run asks, by interrupt id."""
    pauses: int
    """How many times the run has waited. A decision is for one pause."""
    behind: str | None
    """The id of the waiting run that holds up this queued one."""
    progress: list[str]
    """The latest lines of progress, out of `events` so far."""
    events: int
    attempts: int
    worker: str | None
    submitted_at: datetime
    updated_at: datetime


def select(db: Connection, condition: str, parameters: Sequence[Any]) -> list[Run]:
    rows = db.execute(
        f"""
        SELECT id, thread_id, state, outcome, pauses, progress, events, attempts, worker, submitted_at,
            updated_at,
            (SELECT CASE WHEN state = 'waiting' THEN id END FROM benthic_runs
             WHERE run.state = 'queued' AND thread_id = run.thread_id AND {UNFINISHED}
             ORDER BY position LIMIT 1) AS behind
        FROM benthic_runs run WHERE {condition}
        """,
        parameters,
    )
    return [Run(**(row.pop("outcome") or {}), **row) for row in rows]


def find(db: Connection, name: str, *, is_thread: bool = False) -> Run:
    """The run with this id, or else the current run of the thread with this id, or else its last."""
    for condition in (
        *([] if is_thread else ["id = %s"]),
        f"thread_id = %s AND {UNFINISHED} ORDER BY position LIMIT 1",
        "thread_id = %s ORDER BY position DESC LIMIT 1",
    ):
        if found := select(db, condition, [name]):
            return found[0]
    raise WorkersError(f"There is no {'thread' if is_thread else 'run or thread'} {name!r}.")


def lock_thread(db: Connection, thread_id: str, queue: str) -> dict[str, Any]:
    """Lock the thread's row, creating it on `queue` if need be, and return it."""
    [thread] = db.execute(
        """INSERT INTO benthic_threads AS thread (id, queue) VALUES (%s, %s)
           ON CONFLICT (id) DO UPDATE SET queue = thread.queue RETURNING queue, lease""",
        [thread_id, queue],
    )
    return thread


def runnable(db: Connection, thread_id: str) -> str | None:
    """The id of the run whose turn it is, unless it waits for a decision."""
    first = db.execute(
        f"SELECT id, state FROM benthic_runs WHERE thread_id = %s AND {UNFINISHED} ORDER BY position LIMIT 1",
        [thread_id],
    ).fetchone()
    return first["id"] if first and first["state"] != "waiting" else None


def update(db: Connection, run_id: str, **columns: Any) -> None:
    assignments = "".join(f"{name} = %s, " for name in columns)
    db.execute(
        f"UPDATE benthic_runs SET {assignments}updated_at = now() WHERE id = %s", [*columns.values(), run_id]
    )


def overtaken(db: Connection, run: Run) -> bool:
    """Whether a later run of the thread has started and not failed."""
    later = db.execute(
        """SELECT FROM benthic_runs WHERE thread_id = %s AND attempts > 0 AND state <> 'failed'
           AND position > (SELECT position FROM benthic_runs WHERE id = %s) LIMIT 1""",
        [run.thread_id, run.id],
    )
    return later.rowcount > 0
