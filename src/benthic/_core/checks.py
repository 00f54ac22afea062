"""Whether a turn ended with a passing check, from what `VerificationMiddleware` notes on results."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal, TypedDict

from langchain_core.messages import AnyMessage

from benthic._core import keys
from benthic._core.messages import is_user_turn


class WorkStep(TypedDict, total=False):
    """What one tool call did. Its check came after its changes."""

    changed: list[str]
    removed: list[str]
    passed: bool


def verification_of(messages: Sequence[AnyMessage]) -> Literal["passed", "unverified"] | None:
    """How the last turn in `messages` stands, if it ran with `VerificationMiddleware`.

    "passed" means that its last check passed, and no code changed after it. "unverified" means that it
    changed code, and didn't end that way. None means that it changed no code and ended on no passing check.
    """
    files, passed = replay(work_steps(last_turn(messages)))
    if passed:
        return "passed"
    return "unverified" if files else None


def last_turn(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return list(takewhile(lambda message: not is_user_turn(message), reversed(messages)))[::-1]


def work_steps(turn: Iterable[AnyMessage]) -> list[WorkStep]:
    return [step for message in turn for step in message.response_metadata.get(keys.WORK, ())]


def replay(steps: Iterable[WorkStep]) -> tuple[list[str], bool | None]:
    """The code files that changed, and how the last check since then went."""
    files: list[str] = []
    passed = None
    for step in steps:
        # Removing a file that this turn wrote is tidying up, as after a script for one test.
        written = {PurePosixPath(path).name for path in (*files, *step.get("changed", ()))}
        removed = [path for path in step.get("removed", ()) if PurePosixPath(path).name not in written]
        if changed := [*step.get("changed", ()), *removed]:
            files += changed
            passed = None
        passed = step.get("passed", passed)
    return list(dict.fromkeys(files)), passed
