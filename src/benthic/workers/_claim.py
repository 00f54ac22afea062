"""A worker's hold on a run: taking it, reporting on it and giving it up. Everything here blocks."""

from dataclasses import dataclass, field
from typing import Any

from psycopg.types.json import Json

from . import _runs
from ._fence import Connection, FencedPool, Lease, LeaseLost, mark

PROGRESS_LINES = 50


@dataclass
class Claim:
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
        if not (decision := self.decision):
            return {}
        now = self.pool.transact(lambda db: self._traces(db, list(decision["answers"])))
        return {
            key: answer for key, answer in decision["answers"].items() if now[key] == decision["traces"][key]
        }

    def _traces(self, db: Connection, interrupts: list[str]) -> dict[str, str | None]:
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
                traces = self._traces(db, list(outcome["interrupts"]))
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
        if (run_id := _runs.runnable(db, thread_id)) is None:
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
