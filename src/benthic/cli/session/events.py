"""An agent's stream, turned into the few events that a frontend shows; and the user's own messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, HumanMessage, ToolCall, ToolMessage

from benthic._core import keys
from benthic.text.replies import StreamedWords

ASK_USER = "ask_user"  # the name of the tool, and of the questions that it pauses with
_STOP_NOTICE = "Stopped early: "


@dataclass(frozen=True)
class Words:
    """A piece of the main agent's reply. `is_stop_notice` marks what the library says when it ends a run."""

    text: str
    is_stop_notice: bool = False


@dataclass(frozen=True)
class Reasoning:
    """A piece of what the main agent's model shows of its reasoning."""

    text: str


@dataclass(frozen=True)
class Steered:
    """Words that the user added to the turn, as the agent takes them."""

    text: str


@dataclass(frozen=True)
class Replied:
    """A whole reply. `agent` is None for the main agent, else the id of the `task` call that it serves."""

    message: AIMessage
    agent: str | None


@dataclass(frozen=True)
class Call:
    """A tool call: first as asked for, then again with its result."""

    id: str
    name: str
    args: Mapping[str, Any]
    agent: str | None = None
    result: ToolMessage | None = None


@dataclass(frozen=True)
class Output:
    """A piece of what a command prints while it runs. `job_id` is None unless it runs in the background."""

    call_id: str
    text: str
    agent: str | None = None
    job_id: str | None = None


@dataclass(frozen=True)
class Subagent:
    """The subagent of the `task` call `call_id` has started, or has ended in the way that `status` names."""

    call_id: str
    name: str
    description: str
    status: str
    agent: str | None = None


@dataclass(frozen=True)
class Todos:
    items: list[Mapping[str, str]]


@dataclass(frozen=True)
class Spent:
    """The turn's usage so far, as in a run's result."""

    usage: Mapping[str, Any]


@dataclass(frozen=True)
class Notice:
    """A remark from the harness.

    `discards_reply` means that the text streamed so far must be thrown away. `reopens_turn` means that the
    reply which looked final was not.
    """

    text: str
    discards_reply: bool = False
    reopens_turn: bool = False


@dataclass(frozen=True, kw_only=True)
class Attached(Notice):
    """A file goes with the user's message."""

    name: str
    kind: str
    detail: str


@dataclass(frozen=True)
class NotAttached(Notice):
    """A warning that says which file the model doesn't get, and why."""


Event = Words | Reasoning | Steered | Replied | Call | Output | Subagent | Todos | Spent | Notice


@dataclass
class Reader:
    """Reads `astream(stream_mode=MODES, subgraphs=True)`, across the resumes of one turn."""

    MODES = ("messages", "updates", "values", "custom")

    interrupts: dict[str, Any] = field(default_factory=dict)
    _calls: dict[tuple[str | None, str], Call] = field(default_factory=dict)
    _tasks: dict[str, str] = field(default_factory=dict)
    _seen: set[str] = field(default_factory=set)
    _words: StreamedWords = field(default_factory=StreamedWords)
    _has_reasoned: bool = False  # whether the reply under way has streamed any reasoning

    def expect(self, messages: Sequence[AnyMessage], agent: str | None = None) -> Iterator[Call]:
        """Start the calls of the last reply that have no result yet."""
        waiting: list[ToolCall] = []
        for message in messages:
            if isinstance(message, ToolMessage):
                waiting = [asked for asked in waiting if asked["id"] != message.tool_call_id]
            elif isinstance(message, AIMessage):
                waiting = message.tool_calls
            else:
                waiting = []
        for asked in waiting:
            call = Call(asked["id"] or "", asked["name"], asked["args"], agent)
            self._calls[agent, call.id] = call
            yield call

    def read(self, namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[Event]:
        """The events in one part of the stream. Interrupts are collected in `interrupts` instead."""
        agent = None
        if namespace:
            agent = self._tasks.get(namespace[0], namespace[0])
        if mode == "messages":
            message, _ = data
            if agent is None and isinstance(message, AIMessageChunk):
                words = self._words.add(message.text)
                reasoning = _reasoning_in(message) + self._words.take_reasoning()
                if reasoning:
                    self._has_reasoned = True
                    yield Reasoning(reasoning)
                if words:
                    yield Words(words)
        elif mode == "custom" and isinstance(data, dict):
            for event in self._from_custom(data, agent):
                if isinstance(event, Notice) and event.discards_reply:
                    self._words, self._has_reasoned = StreamedWords(), False
                yield event
        elif mode == "values" and agent is None and data.get("usage"):
            yield Spent(data["usage"])
        elif mode == "updates":
            if agent is None:
                self.interrupts |= {each.id: each.value for each in data.get("__interrupt__", ())}
            for node, updates in data.items():
                yield from self._from_node(node, updates, agent)

    def _from_node(self, node: str, output: object, agent: str | None) -> Iterator[Event]:
        """A node's output is one update of the state, or a list of them."""
        listed = output if isinstance(output, list) else [output]
        updates = [update for update in listed if isinstance(update, dict)]
        stops = any(update.get("stop_reason") for update in updates)
        for update in updates:
            if agent is None and node == "model":
                yield from self._last_words(_messages_in(update), stops=stops)
            yield from self._from_update(update, agent)

    def _last_words(self, messages: list[Any], *, stops: bool) -> Iterator[Event]:
        """What a reply holds beyond the words shown as it streamed: all of it, if it didn't stream."""
        replies = [message for message in messages if isinstance(message, AIMessage)]
        if replies and replies[-1].id not in self._seen:
            reasoning = "" if self._has_reasoned else _reasoning_in(replies[-1])
            if reasoning:
                yield Reasoning(reasoning)
            words, self._words, self._has_reasoned = self._words, StreamedWords(), False
            rest = words.finish(replies[-1].text)
            if rest:
                yield Words(rest, is_stop_notice=stops and replies[-1].text.startswith(_STOP_NOTICE))

    def _from_update(self, update: dict[str, Any], agent: str | None) -> Iterator[Event]:
        for message in _messages_in(update):
            if isinstance(message, AIMessage):
                # A reply comes a second time when an approval has edited its calls.
                if message.id not in self._seen:
                    self._seen.add(message.id or "")
                    yield Replied(message, agent)
                yield from self.expect([message], agent)
            elif isinstance(message, ToolMessage) and (agent, message.tool_call_id) in self._calls:
                yield replace(self._calls.pop((agent, message.tool_call_id)), result=message)
        if agent is None and isinstance(update.get("todos"), list):
            yield Todos(update["todos"])

    def _from_custom(self, data: dict[str, Any], agent: str | None) -> Iterator[Event]:
        match data:
            case {"type": "subagent", "status": status, "tool_call_id": call_id}:
                self._tasks[data["namespace"]] = call_id
                yield Subagent(call_id, data["name"], data["description"], status, agent)
            case {"type": "media_rejected", "paths": paths, "error": error}:
                yield NotAttached(
                    f"The provider refused {', '.join(paths)}, so the model goes without: {error}"
                )
            case {"type": "steer", "text": text}:
                yield Steered(text)
            case {"type": "command_output", "text": text}:
                gap = "\n" if data["skipped"] else ""
                yield Output(data["call_id"], gap + text, agent, data["job_id"])
            case {"type": "job", "status": "exited" | "timed_out" as status}:
                how = f"exited with {data['exit_code']}" if status == "exited" else "ran out of time"
                yield Notice(f"{data['job_id']} {how}: {data['command']}")
            case {"type": "retry"}:
                yield Notice(
                    f"Trying again in {data['seconds']:.0f} s: {data['error']}", discards_reply=agent is None
                )
            case {"type": "call_as_text"} if agent is None:
                yield Notice("The model wrote a tool call as text. Asking it again.", discards_reply=True)
            case {"type": "compaction", "status": "started"} if agent is None:
                yield Notice("Summarizing the earlier conversation to make room.")
            case {"type": "verification", "status": "sent_back"} if agent is None:
                yield Notice("Sent back: code changed, and no check has passed since.", reopens_turn=True)
            case {"type": "hook"}:
                yield Notice(data["text"], reopens_turn=data["reopens_turn"])
            case {"type": "learning", "pending": count}:
                yield Notice(f"{count} change(s) to memory await your approval: benthic memory pending")


def _reasoning_in(message: AIMessage) -> str:
    beside_content = message.additional_kwargs.get("reasoning_content")
    if isinstance(beside_content, str) and beside_content:
        return beside_content
    if isinstance(message.content, str):
        return ""
    parts = [block.get("reasoning") for block in message.content_blocks if block["type"] == "reasoning"]
    # OpenAI opens each part of a summary with an empty piece.
    return "".join(part or "\n\n" for part in parts if isinstance(part, str))


def _messages_in(update: dict[str, Any]) -> list[Any]:
    messages = update.get("messages")
    return messages if isinstance(messages, list) else []


def is_question(action: Mapping[str, Any]) -> bool:
    """Whether a pause is the agent's own question, as opposed to the approval of a call."""
    return action["name"] == ASK_USER and "question" in action["args"]


def is_typed(message: AnyMessage) -> bool:
    """Whether the user wrote this message, as opposed to an attachment or a note from the harness."""
    return isinstance(message, HumanMessage) and keys.SOURCE not in message.additional_kwargs


def turns(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """The message that began each turn."""
    return list(filter(is_typed, messages))


class Frontend(Protocol):
    """Where a turn is shown, and who answers its questions."""

    async def show(self, event: Event) -> None: ...

    async def ask(self, action: Mapping[str, Any]) -> dict[str, Any] | None:
        """Decide on a tool call. None leaves the thread paused."""
