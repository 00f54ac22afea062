"""Work on a growing conversation that looks at each message once."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from langchain_core.messages import AnyMessage

from benthic._langgraph.step import current_step


class Reader(Protocol):
    def add(self, message: AnyMessage) -> None: ...


R = TypeVar("R", bound=Reader)


def follow(owner: object, messages: Sequence[AnyMessage], start: Callable[[], R], key: object = None) -> R:
    """A reader that has had `messages`: `owner`'s from this run's last step, given only what is new.

    It starts over if `key` or an earlier message has changed.
    """
    kept, slot, messages = current_step().run_shared, (follow, id(owner)), list(messages)
    old_key, seen, reader = kept.pop(slot, (None, [], None))
    # Comparing lists of the same objects runs no Python code.
    if reader is None or old_key != key or messages[: len(seen)] != seen:
        seen, reader = [], start()
    for message in messages[len(seen) :]:
        reader.add(message)
    kept[slot] = key, messages, reader
    return reader  # type: ignore[no-any-return]
