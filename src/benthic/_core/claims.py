"""A state key without a reducer takes one write a step. A second would leave the thread unreadable."""

from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from benthic._core.middleware import ToolResult, map_result, with_note
from benthic._core.scope import step_local
from benthic._langgraph.channels import takes_one_write
from benthic._langgraph.step import Step, current_step

_LOST = (
    "Conflict: Another call in this reply set the state key {key!r}, so this call's value, {value!r:.500}, "
    "was not stored. All else that it did stands."
)


@dataclass
class _Claims:
    """For each key: the task that sets it in this step, and its value."""

    by_key: dict[str, tuple[str | None, Any]] = field(default_factory=dict)


def rival_values(step: Step, key: str, value: Any) -> list[Any]:
    """Claim a key for the running call. Gives the value that another call was quicker to set, if one was."""
    with step.lock:
        written = step.writes(key)
        if written:
            return written[:1]
        owner, claimed = step_local(_Claims).by_key.setdefault(key, (step.task_id, value))
    return [] if owner == step.task_id else [claimed]


def without_second_writes(result: ToolResult) -> ToolResult:
    """A tool's result without the keys that another call has set. If a value is lost so, it is an error."""
    if not isinstance(result, Command) or result.graph is not None or not isinstance(result.update, dict):
        return result
    step, update, notes = current_step(), dict(result.update), []
    for key, value in result.update.items():
        if takes_one_write(step.channel(key)):
            for rival in rival_values(step, key, value):
                del update[key]
                if not are_equal(rival, value):
                    notes.append(_LOST.format(key=key, value=value))

    def as_error(message: ToolMessage) -> ToolMessage:
        return with_note(message, "\n\n".join(notes)).model_copy(update={"status": "error"})

    result = replace(result, update=update)
    return map_result(result, as_error) if notes else result


def are_equal(left: Any, right: Any) -> bool:
    try:
        return left is right or bool(left == right)
    except ValueError:  # arrays compare element by element
        return False
