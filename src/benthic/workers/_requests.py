"""Checks on what a client sends, made before anything is stored."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ._cluster import WorkersError
from ._runs import Run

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
    if reserved := [key for key in values if key in _RESERVED or str(key).startswith("__")]:
        raise ValueError(f"The worker sets {reserved[0]!r} itself: leave it out of `configurable`.")
    given = {"messages": [{"role": "user", "content": task}]} if isinstance(task, str) else dict(task)
    context = None if context is None else dict(context)
    return encode({"input": given, "configurable": values, "context": context})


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
    """Refuse answers that the agent would, while the run can still get better ones."""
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
