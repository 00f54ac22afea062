"""What a thread stores about the part of its history that the model sees."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage, HumanMessage
from typing_extensions import TypedDict

from benthic.backends._state_files import FilesState

EVENT = "_summarization_event"
SESSION = "_summarization_session_id"
TRIMS = "_context_trims"
VERSION = 1


class SummarizationEvent(TypedDict):
    """The latest compaction: the model sees `summary_message` in place of the first `cutoff_index` messages.

    `anchor_id`, the id of the last of those, decides where there is one. deepagents' events have none.
    """

    cutoff_index: int
    summary_message: HumanMessage
    file_path: str | None
    created_at_index: NotRequired[int]
    anchor_id: NotRequired[str | None]
    version: NotRequired[int]


class Clip(TypedDict):
    tokens: int
    path: str | None


class Trims(TypedDict, total=False):
    """Messages that are shown shorter than they are."""

    shelved: list[str]  # the ids at which the last two batches of old results ended
    clipped: dict[str, Clip]  # by message id
    created_at_index: int
    version: int


class SummarizationState(FilesState):
    _summarization_event: Annotated[NotRequired[SummarizationEvent | None], PrivateStateAttr]
    # The name of the history's latest file, without its folder or suffix.
    _summarization_session_id: Annotated[NotRequired[str | None], PrivateStateAttr]
    _context_trims: Annotated[NotRequired[Trims | None], PrivateStateAttr]


def stored(state: Mapping[str, Any], key: str) -> Any:
    record = state.get(key)
    if record and record.get("version", VERSION) > VERSION:
        raise ValueError(f"This thread's {key} was written by a newer Benthic: upgrade to open it.")
    return record or None


def resume_at(messages: Sequence[AnyMessage], event: SummarizationEvent | None) -> int | None:
    """The index of the first message after the summary, or None if the summary isn't of these messages."""
    if not event or "summary_message" not in event or not isinstance(event.get("cutoff_index"), int):
        return None
    if messages and messages[0] is event["summary_message"]:
        return 1
    index, anchor = event["cutoff_index"], event.get("anchor_id")
    if anchor is None:
        return index if 0 <= index <= len(messages) else None
    if 0 < index <= len(messages) and messages[index - 1].id == anchor:
        return index
    return next((place + 1 for place, message in enumerate(messages) if message.id == anchor), None)
