"""A run as clients see it, the queries that clients and workers share, and checks on what a client sends.

Whoever changes a run's state locks its thread's row first. The checks are made before anything is stored.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from benthic.workers._cluster import WorkersError
from benthic.workers._fence import Connection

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
    conditions = [
        f"thread_id = %s AND {UNFINISHED} ORDER BY position LIMIT 1",
        "thread_id = %s ORDER BY position DESC LIMIT 1",
    ]
    if not is_thread:
        conditions.insert(0, "id = %s")
    for condition in conditions:
        found = select(db, condition, [name])
        if found:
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


_RESERVED = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map", "run_id")
_NOT_IN_NAMES = re.compile("[\x00-\x1f\ud800-\udfff]")


def check_name(value: object, what: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 255 or _NOT_IN_NAMES.search(value):
        raise ValueError(f"{what} must be text of 1 to 255 characters, with no control character.")
    return value


def encode_request(
    task: str | Mapping[str, Any],
    user_id: str | None = None,
    configurable: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> str:
    """The JSON that a worker starts the run from."""
    if not isinstance(task, str | Mapping):
        raise ValueError("The task must be text, or the agent's input as an object.")
    if not (task.strip() if isinstance(task, str) else task):
        raise ValueError("The task is empty.")
    for name, value in (("configurable", configurable), ("context", context)):
        if value is not None and not isinstance(value, Mapping):
            raise ValueError(f"`{name}` must be an object of names and values.")
    values = dict(configurable or {})
    if user_id is not None:
        values["user_id"] = check_name(user_id, "The user's id")
    reserved = [key for key in values if key in _RESERVED or str(key).startswith("__")]
    if reserved:
        raise ValueError(f"The worker sets {reserved[0]!r} itself: leave it out of `configurable`.")
    graph_input = {"messages": [{"role": "user", "content": task}]} if isinstance(task, str) else dict(task)
    context = None if context is None else dict(context)
    return encode({"input": graph_input, "configurable": values, "context": context})


def encode(value: Any) -> str:
    try:
        json.dumps(value, ensure_ascii=False).encode()
        return json.dumps(value, allow_nan=False)
    except UnicodeEncodeError:
        raise ValueError("The text isn't valid Unicode: it has a lone surrogate.") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"What is sent to a worker must be JSON: {error}.") from None


def decide_all(run: Run, decision: dict[str, str]) -> dict[str, Any]:
    """The answers that give `decision` on every action that the run asks about."""
    answers = {}
    for key, asked in run.interrupts.items():
        if not isinstance(asked, dict) or "action_requests" not in asked:
            raise WorkersError(f"Run {run.id} asks a question that is no approval: answer it with `resume`.")
        answers[key] = {"decisions": [decision] * len(asked["action_requests"])}
    return answers


def check_answers(run: Run, answers: Mapping[str, Any]) -> None:
    """Raise ValueError for answers that the agent would refuse, while the run can still get better ones."""
    if (run.interrupts and not answers) or not set(answers) <= set(run.interrupts):
        raise ValueError(f"Answers go by interrupt id, and run {run.id} has {list(run.interrupts)}.")
    for key, answer in answers.items():
        asked = run.interrupts[key]
        if not isinstance(asked, dict) or "action_requests" not in asked:
            continue
        actions = asked["action_requests"]
        decisions = answer.get("decisions") if isinstance(answer, dict) else None
        if not isinstance(decisions, list) or len(decisions) != len(actions):
            raise ValueError(f'The answer must be {{"decisions": [...]}} with {len(actions)} in the list.')
        for action, review, decision in zip(actions, asked["review_configs"], decisions, strict=False):
            allowed = review["allowed_decisions"]
            if not isinstance(decision, dict) or decision.get("type") not in allowed:
                raise ValueError(f"The decision on {action['name']} must be one of: {', '.join(allowed)}.")
