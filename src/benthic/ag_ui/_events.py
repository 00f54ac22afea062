"""Turns a run's stream, and a thread's messages, into AG-UI's."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ag_ui import core as ui
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall, ToolMessage
from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from benthic._core.messages import is_from_user
from benthic._core.metering import CANCELLED
from benthic.ag_ui._input import actions_in

Events = Iterator[ui.BaseEvent]

STREAM_MODES = ["messages", "updates", "custom", "values"]
# AG-UI's name for each count, and ours.
_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "total_tokens": "total_tokens",
    "cached_input_tokens": "cached_tokens",
    "cache_write_input_tokens": "cache_write_tokens",
}


@dataclass
class _Speaker:
    """The main agent or one subagent. It has at most one text and one piece of reasoning open."""

    subagent_run_id: str | None
    text_id: str | None = None
    reasoning_id: str | None = None
    streamed: list[str] = field(default_factory=list)  # the text since its last finished step
    streamed_ids: set[str | None] = field(default_factory=set)

    def event(self, kind: Any, **fields: Any) -> Any:
        return kind(subagent_run_id=self.subagent_run_id, **fields)

    def say(self, message_id: str, text: str, role: str = "assistant") -> Events:
        if self.text_id != message_id:
            yield from self.close()
            self.text_id = message_id
            yield self.event(ui.TextMessageStartEvent, message_id=message_id, role=role)
        yield self.event(ui.TextMessageContentEvent, message_id=message_id, delta=text)

    def reason(self, text: str) -> Events:
        if self.reasoning_id is None:
            self.reasoning_id = uuid.uuid4().hex
            yield self.event(ui.ReasoningStartEvent, message_id=self.reasoning_id)
            yield self.event(ui.ReasoningMessageStartEvent, message_id=self.reasoning_id)
        yield self.event(ui.ReasoningMessageContentEvent, message_id=self.reasoning_id, delta=text)

    def close(self) -> Events:
        if self.reasoning_id is not None:
            yield self.event(ui.ReasoningMessageEndEvent, message_id=self.reasoning_id)
            yield self.event(ui.ReasoningEndEvent, message_id=self.reasoning_id)
        if self.text_id is not None:
            yield self.event(ui.TextMessageEndEvent, message_id=self.text_id)
        self.text_id = self.reasoning_id = None


class Translator:
    """Follows one run.

    Args:
        before: The thread's state as the run begins.
        resumes: Whether the run goes on from a pause, so that its `usage` includes what was reported then.
    """

    def __init__(self, body: ui.RunAgentInput, before: Mapping[str, Any], *, resumes: bool) -> None:
        self._ids: dict[str, Any] = {"thread_id": body.thread_id, "run_id": body.run_id}
        self._state = before
        self._reported = (before.get("usage") or {}) if resumes else {}
        self._known = {message.id for message in before.get("messages", ())}
        self._speakers = {"": _Speaker(None)}  # by the last part of their namespace
        self._interrupts: dict[str, Interrupt] = {}

    def started(self) -> ui.BaseEvent:
        return ui.RunStartedEvent(**self._ids)

    def translate(self, namespace: tuple[str, ...], mode: str, data: Any) -> Events:
        speaker = self._speakers.get(namespace[-1] if namespace else "")
        if speaker is None:  # a graph that some tool runs for its own ends
            return
        if mode == "messages":
            yield from self._token(speaker, *data)
        elif mode == "custom":
            yield from self._custom(speaker, data)
        elif mode == "updates":
            yield from self._updates(speaker, data)
        elif not namespace:
            if data.get("todos") != self._state.get("todos"):
                yield ui.StateSnapshotEvent(snapshot={"todos": as_json(data.get("todos") or [])})
            self._state = data

    def finished(self) -> Events:
        yield from self._speakers[""].close()
        state, reason = self._state, self._state.get("stop_reason")
        yield ui.MessagesSnapshotEvent(messages=messages_of(state))
        outcome: Any = ui.RunFinishedSuccessOutcome()
        if reason == CANCELLED:
            outcome = ui.RunFinishedCancelledOutcome()
        elif self._interrupts:
            outcome = ui.RunFinishedInterruptOutcome(
                interrupts=interrupts_of(self._interrupts.values(), state)
            )
        result = {"stop_reason": reason, "structured_response": as_json(state.get("structured_response"))}
        yield ui.RunFinishedEvent(**self._ids, outcome=outcome, result=result, usage=self._usage())

    def failed(self, message: str, code: str) -> Events:
        for speaker in self._speakers.values():
            yield from speaker.close()
        yield ui.RunErrorEvent(message=message, code=code)

    def _usage(self) -> list[ui.TokenUsage]:
        usage = self._state.get("usage") or {}
        counts = {name: usage.get(key, 0) - self._reported.get(key, 0) for name, key in _TOKENS.items()}
        return [ui.TokenUsage.model_validate({name: max(count, 0) for name, count in counts.items()})]

    def _token(self, speaker: _Speaker, chunk: BaseMessage, metadata: Mapping[str, Any]) -> Events:
        if not isinstance(chunk, AIMessageChunk) or metadata.get("langgraph_node") != "model":
            return
        for block in chunk.content_blocks:
            if block["type"] == "reasoning" and block.get("reasoning"):
                yield from speaker.reason(block["reasoning"])
        if chunk.text:
            speaker.streamed.append(chunk.text)
            speaker.streamed_ids.add(chunk.id)
            yield from speaker.say(speaker.text_id or str(chunk.id), str(chunk.text))

    def _updates(self, speaker: _Speaker, updates: Mapping[str, Any]) -> Events:
        if speaker.subagent_run_id is None:
            self._interrupts.update((each.id, each) for each in updates.get("__interrupt__", ()))
        for node, update in updates.items():
            for message in _messages_in(update):
                if message.id is not None and message.id in self._known:
                    continue
                self._known.add(message.id)
                message_id = message.id or uuid.uuid4().hex
                if isinstance(message, ToolMessage):
                    fields = {"tool_call_id": message.tool_call_id, "content": str(message.text)}
                    yield speaker.event(ui.ToolCallResultEvent, message_id=message_id, role="tool", **fields)
                elif isinstance(message, AIMessage) and node == "model":
                    yield from self._reply(speaker, message_id, message)
        yield from speaker.close()
        speaker.streamed.clear()

    def _reply(self, speaker: _Speaker, message_id: str, reply: AIMessage) -> Events:
        """Its calls are sent only now, because middleware may have mended or refused what the model wrote."""
        if reply.id not in speaker.streamed_ids and reply.text not in "".join(speaker.streamed):
            yield from speaker.say(message_id, str(reply.text))
        yield from speaker.close()
        for call in reply.tool_calls:
            which = {"tool_call_id": call["id"]}
            yield speaker.event(
                ui.ToolCallStartEvent, **which, tool_call_name=call["name"], parent_message_id=message_id
            )
            yield speaker.event(ui.ToolCallArgsEvent, **which, delta=_arguments(call))
            yield speaker.event(ui.ToolCallEndEvent, **which)

    def _custom(self, speaker: _Speaker, data: Any) -> Events:
        match data:
            case {"type": "steer", "id": message_id, "text": text}:
                yield from speaker.say(message_id, text, role="user")
                yield from speaker.close()
            case {"type": "subagent", "status": "started", "namespace": namespace}:
                self._speakers[namespace] = _Speaker(namespace)
                yield ui.SubagentStartedEvent(
                    subagent_run_id=namespace,
                    name=data["name"],
                    description=data["description"],
                    parent_subagent_run_id=speaker.subagent_run_id,
                    parent_tool_call_id=data["tool_call_id"],
                )
            case {"type": "subagent", "status": status, "namespace": namespace}:
                yield from self._speakers.pop(namespace).close()
                yield _subagent_ended(namespace, status)
            case {"type": str(name)}:
                yield speaker.event(ui.CustomEvent, name=name, value=as_json(data))
            case _:
                yield speaker.event(ui.CustomEvent, name="custom", value=as_json(data))


def _subagent_ended(run_id: str, status: str) -> ui.BaseEvent:
    if status == "finished":
        return ui.SubagentFinishedEvent(subagent_run_id=run_id)
    if status == "paused":
        return ui.SubagentFinishedEvent(subagent_run_id=run_id, outcome=ui.SubagentFinishedSuspendedOutcome())
    return ui.SubagentErrorEvent(
        subagent_run_id=run_id, message=f"The subagent ended: {status}.", code=status
    )


def _messages_in(update: Any) -> Iterator[BaseMessage]:
    """A node's update is a dict, or a list of them if it wrote one key twice."""
    for part in update if isinstance(update, list) else [update]:
        messages = part.get("messages") if isinstance(part, dict) else None
        for each in messages if isinstance(messages, list) else [messages]:
            if isinstance(each, BaseMessage):
                yield each


def messages_of(state: Mapping[str, Any]) -> list[Any]:
    """The thread's text and tool calls, without the reminders that middleware wrote for the model."""
    found: list[Any] = []
    for message in state.get("messages", ()):
        message_id, text = message.id or uuid.uuid4().hex, str(message.text)
        if is_from_user(message):
            found.append(ui.UserMessage(id=message_id, content=_user_content(message)))
        elif isinstance(message, ToolMessage):
            error = text if message.status == "error" else None
            found.append(
                ui.ToolMessage(id=message_id, tool_call_id=message.tool_call_id, content=text, error=error)
            )
        elif isinstance(message, AIMessage):
            calls = [
                ui.ToolCall(
                    id=str(call["id"]),
                    function=ui.FunctionCall(name=call["name"], arguments=_arguments(call)),
                )
                for call in message.tool_calls
            ]
            found.append(ui.AssistantMessage(id=message_id, content=text, tool_calls=calls or None))
    return found


def _user_content(message: BaseMessage) -> Any:
    if isinstance(message.content, str):
        return message.content
    parts: list[Any] = []
    blocks: list[Any] = message.content_blocks
    for block in blocks:
        if block["type"] == "text":
            parts.append({"type": "text", "text": block["text"]})
        elif block["type"] in ("image", "audio", "video", "file") and "base64" in block:
            source = {"type": "data", "value": block["base64"], "mime_type": block["mime_type"]}
            parts.append({"type": "document" if block["type"] == "file" else block["type"], "source": source})
    return parts


def interrupts_of(interrupts: Iterable[Interrupt], state: Mapping[str, Any]) -> list[ui.Interrupt]:
    """`metadata.request` is the interrupt's own value."""
    replies = (each for each in reversed(state.get("messages", ())) if isinstance(each, AIMessage))
    calls = next((reply.tool_calls for reply in replies), [])
    found = []
    for each in interrupts:
        actions = actions_in(each.value)
        interrupt = ui.Interrupt(
            id=each.id, reason="input_required", metadata={"request": as_json(each.value)}
        )
        if actions:
            interrupt.message = "\n\n".join(action.get("description", "") for action in actions)
        elif isinstance(each.value, str):
            interrupt.message = each.value
        if actions and actions[0]["name"] != "ask_user":
            interrupt.reason = "tool_call"
        if len(actions) == 1 and "agent" not in actions[0]:
            wanted = actions[0]["name"], actions[0]["args"]
            interrupt.tool_call_id = next((c["id"] for c in calls if (c["name"], c["args"]) == wanted), None)
        found.append(interrupt)
    return found


def _arguments(call: ToolCall) -> str:
    return json.dumps(as_json(call["args"]), ensure_ascii=False)


def as_json(value: object) -> Any:
    return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="null")
