"""What the model sees of a conversation, and what a thread stores to decide that.

A view follows from the stored messages, event and trims alone, so any process builds the same one. While
the event and the trims stay as they are, it only grows at its end. To "shelve" an old tool result is to
move it to a file and show a pointer; to "clip" a message is to show only its start and end.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, NotRequired

from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
from typing_extensions import TypedDict

from benthic._backend_core.state import FilesState
from benthic._core import keys
from benthic.middleware.summarization._limits import (
    KEEP_MESSAGES,
    Limits,
    RequestCounter,
    TruncateArgsSettings,
)
from benthic.middleware.summarization._text import (
    as_json,
    clip,
    digest,
    map_arguments,
    message_tokens,
    without_thinking,
)

_REPEAT = "[Unchanged: exactly the text that this same call last returned, above.]"
_SHELVED = "[Old result ({lines} lines) moved to {path}]"
_CLIPPED = "\n[... Too long to show whole. {where} ...]\n"
_CLIPPED_TO = "The full text is in {path}"
_CLIPPED_UNSAVED = "The middle is left out."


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
    """The record under `key`, or None. Raises ValueError if a newer Benthic wrote it."""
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
    for position, message in enumerate(messages):
        if message.id == anchor:
            return position + 1
    return None


BULKY_TOKENS = 150  # tokens; a smaller result isn't worth a pointer
# A result is old once this many tokens and this many replies have come after it.
RECENT_TOKENS = 12_000
RECENT_REPLIES = 10
BATCH_TOKENS = 20_000
# Text that the agent has fetched this many times is its working set, and stays.
WORKING_SET_FETCHES = 3

_INSTRUCTIONS = ("SKILL.md", "AGENTS.md")


class _RecentResult(NamedTuple):
    position: int
    tokens_to_end: int  # the view's size with it
    replies: int


def key_of(message: AnyMessage) -> str:
    """What names a message in the trims: its id or, without one, a digest of its text."""
    return message.id or digest(message.text)


class View:
    """`shown[i]`, of `sizes[i]` tokens, stands for `sources[i]`. A summary comes first in each."""

    def __init__(
        self,
        summary: HumanMessage | None,
        messages: Sequence[AnyMessage],
        trims: Trims,
        earlier: int,
        shelf: Callable[[str], str] | None,
    ) -> None:
        """Start a view, to which `messages` will be added. The first `earlier` came before its last change.

        `shelf(text)` gives the path to which an old result moves. With None, no result gets a pointer.
        """
        self.sources: list[AnyMessage] = []
        self.shown: list[AnyMessage] = []
        self.sizes: list[int] = []
        self.tokens = 0
        self.first = int(summary is not None)
        self.changed_at = self.first + earlier
        self._shelf = shelf
        self._clipped = trims.get("clipped", {})
        self._batch_ends = trims.get("shelved", [])
        self._shelving = bool(self._batch_ends) and any(m.id == self._batch_ends[-1] for m in messages)
        self._calls: dict[str | None, ToolCall] = {}
        self._last_shown: dict[str, str | None] = {}  # for each distinct call, its last result if in view
        self._fetches: Counter[str] = Counter()
        self._replies = 0
        self._recent: deque[_RecentResult] = deque()
        self._old: list[int] = []
        self._old_tokens = 0
        self._settled_tokens = 0
        if summary is not None:
            self.add(summary)

    def add(self, message: AnyMessage) -> None:
        shown, size = message, message_tokens(message)
        cut = self._clipped.get(key_of(message)) if self._clipped else None
        if cut:
            where = _CLIPPED_TO.format(path=cut["path"]) if cut["path"] else _CLIPPED_UNSAVED
            shown = clip(message, cut["tokens"], _CLIPPED.format(where=where))
        if isinstance(message, AIMessage):
            if len(self.sources) < self.changed_at:
                shown = without_thinking(shown)
            self._replies += 1
            self._calls = {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and self._shelf is not None:
            shown = self._result(message, shown, size, self._shelf)
        if shown is not message:
            size = message_tokens(shown)
        self.sources.append(message)
        self.shown.append(shown)
        self.sizes.append(size)
        self.tokens += size
        if self._shelving and message.id == self._batch_ends[-1]:
            self._shelving, self._settled_tokens = False, self.tokens

    def _result(
        self, result: ToolMessage, shown: AnyMessage, size: int, shelf: Callable[[str], str]
    ) -> AnyMessage:
        """What to show for a tool's result: a pointer if it is old or a repeat, and otherwise `shown`."""
        call, text = self._calls.get(result.tool_call_id), result.content
        if call is None:
            return shown
        call_digest = digest(as_json([call["name"], sorted(call["args"].items())]))
        previous, self._last_shown[call_digest] = self._last_shown.get(call_digest), None
        if size < BULKY_TOKENS or not isinstance(text, str):
            return shown
        repeated = text == previous and result.status != "error"
        self._fetches[text] += 1
        movable = (
            shown is result
            and result.id
            and self._fetches[text] < WORKING_SET_FETCHES
            and not _always_needed(call)
        )
        if movable and self._shelving:
            metadata = dict(result.response_metadata)
            if result.id in self._batch_ends:
                metadata[keys.CACHE_POINT] = True
            pointer = _SHELVED.format(lines=text.count("\n") + 1, path=shelf(text))
            return result.model_copy(update={"content": pointer, "response_metadata": metadata})
        if shown is result:
            self._last_shown[call_digest] = text
        if repeated:
            return result.model_copy(update={"content": _REPEAT})
        if movable:
            self._recent.append(_RecentResult(len(self.sources), self.tokens + size, self._replies))
        return shown

    def reported_tokens(self) -> int:
        """The provider's count at the last reply, with what came after; 0 if the view has changed since."""
        for index in reversed(range(self.changed_at, len(self.sources))):
            reply = self.sources[index]
            if isinstance(reply, AIMessage):
                if not reply.usage_metadata or "model_provider" not in reply.response_metadata:
                    return 0
                return reply.usage_metadata["input_tokens"] + sum(self.sizes[index:])
        return 0

    def due_batch(self) -> list[AnyMessage]:
        """The bulky results up to the last old one, once moving them pays.

        Moving them makes the provider cache the rest of the prompt anew, at about twelve times the price of
        reading it. So wait until they outweigh that rest: then the move pays for itself in twelve steps.
        """
        while self._recent:
            result = self._recent[0]
            if (
                self.tokens - result.tokens_to_end < RECENT_TOKENS
                or self._replies - result.replies < RECENT_REPLIES
            ):
                break
            self._old.append(self._recent.popleft().position)
            self._old_tokens += self.sizes[result.position]
        rest = self.tokens - self._settled_tokens - self._old_tokens
        if self._old_tokens < max(BATCH_TOKENS, rest):
            return []
        return [self.sources[index] for index in self._old]

    def postpone_batch(self) -> None:
        """Wait for another batch's worth of tokens before trying again. The results stay in that batch."""
        self._old_tokens = 0


def _always_needed(call: ToolCall) -> bool:
    """Instructions apply, and a subagent's report is already a summary, for as long as they are in view."""
    return call["name"] == "task" or str(call["args"].get("file_path")).endswith(_INSTRUCTIONS)


def safe_cut(messages: Sequence[AnyMessage], cut: int) -> int:
    """The latest index, at or before `cut`, that has no call before it with a result after it."""
    called_at: dict[str | None, int] = {}
    spans = []
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage):
            called_at.update(
                (call["id"], index) for call in (*message.tool_calls, *message.invalid_tool_calls)
            )
        elif isinstance(message, ToolMessage) and message.tool_call_id in called_at:
            spans.append((called_at[message.tool_call_id], index))
    for call, result in reversed(spans):
        if call < cut <= result:
            cut = call
    return cut


class Truncation:
    """Shortens the arguments of old file writes, as `truncate_args_settings` asks."""

    def __init__(self, settings: TruncateArgsSettings, counter: RequestCounter) -> None:
        self._counter = counter
        self._limits = Limits(settings.get("trigger"), settings.get("keep", KEEP_MESSAGES))
        self._longest = settings.get("max_length", 2000)
        self._ending = settings.get("truncation_text", "...(argument truncated)")

    def apply(self, view: View, tokens: int, window: int | None) -> list[AnyMessage] | None:
        """The view's messages with shorter arguments, or None if nothing is to change."""
        if not self._limits.reached(tokens, len(view.shown), window):
            return None
        kept = self._limits.first_kept(view.shown, view.sizes, window, self._counter)
        old = [map_arguments(m, self._cut) if isinstance(m, AIMessage) else m for m in view.shown[:kept]]
        if old == view.shown[:kept]:
            return None
        return [without_thinking(message) for message in (*old, *view.shown[kept:])]

    def _cut(self, tool: str, text: str) -> str:
        too_long = tool in ("write_file", "edit_file", "apply_patch") and len(text) > self._longest
        return text[:20] + self._ending if too_long else text
