"""Images, PDFs and other media in messages: what a model can take, and where it can take it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage

from benthic._core import keys

Block = dict[str, Any]
M = TypeVar("M", bound=BaseMessage)

ATTACHMENT = "attachment"  # a value of `keys.SOURCE`

_KINDS = {"image_url": "image", "input_audio": "audio"} | {k: k for k in ("image", "audio", "video", "file")}


def media_kind(block: object) -> str | None:
    """`image`, `audio`, `video` or `file`, in LangChain's or OpenAI's spelling of a block; else None."""
    return _KINDS.get(block.get("type", "")) if isinstance(block, dict) else None


def is_attachment(message: BaseMessage) -> bool:
    """Whether this message holds a file that the user sent along with their words."""
    return message.additional_kwargs.get(keys.SOURCE) == ATTACHMENT


def has_media(message: BaseMessage) -> bool:
    """Whether a user's message or a tool's result holds any."""
    content = message.content
    return message.type != "ai" and not isinstance(content, str) and any(map(media_kind, content))


class MatchingIndexes(list[int]):
    """A reader for `scan_new_messages`: where the messages that pass a test are."""

    def __init__(self, test: Callable[[AnyMessage], bool]) -> None:
        self._test, self._count = test, 0

    def add(self, message: AnyMessage) -> None:
        if self._test(message):
            self.append(self._count)
        self._count += 1


def with_media(message: M, change: Callable[[Block], Block]) -> M:
    """The message with `change` applied to each media block: the same object if none changed."""
    blocks: Sequence[Any] = message.content
    changed = [change(block) if media_kind(block) else block for block in blocks]
    if all(new is old for new, old in zip(changed, blocks, strict=True)):
        return message
    return message.model_copy(update={"content": changed})


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def api_of(model: Any) -> str | None:
    """`anthropic`, `chat-completions`, `responses` or `ollama`; None for any other client."""
    names = _class_names(model.__class__)
    if "BaseChatOpenAI" in names:
        return "responses" if model._use_responses_api({}) else "chat-completions"
    if "ChatOllama" in names:
        return "ollama"
    return "anthropic" if "ChatAnthropic" in names else None


@cache
def _class_names(kind: type) -> frozenset[str]:
    # By name, since importing a provider's package takes most of a second.
    return frozenset(base.__name__ for base in kind.__mro__)


def media_after_results(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Move media from each run of tool results to a user message after it.

    Chat-completions APIs take nothing but text in a tool result.
    """
    moved: list[AnyMessage] = []
    waiting: list[Any] = []
    for message in messages:
        if waiting and message.type != "tool":
            moved.append(HumanMessage(waiting))
            waiting = []
        if message.type == "tool" and has_media(message):
            path = message.additional_kwargs.get(keys.READ_PATH)
            waiting.append(text_block(f"Attached to the result for {path or message.tool_call_id}:"))
            waiting += [_named(block, path) for block in message.content if media_kind(block)]
            text = f"{message.text}\n[The attachment follows these results.]".lstrip()
            message = message.model_copy(update={"content": text})
        moved.append(message)
    return [*moved, HumanMessage(waiting)] if waiting else moved


def _named(block: Any, path: str | None) -> Any:
    """OpenAI wants a name with each file."""
    if block["type"] == "file" and "base64" in block and path:
        return {"filename": path.rpartition("/")[2], **block}
    return block
