"""Pairs every tool call with one result, as providers require."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime

from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import Middleware, Request, Update
from benthic._core.setup import AgentSetup

_UNFINISHED = "did not complete: it was cancelled or interrupted, and its outcome is unknown"
_MALFORMED = "could not be executed: its arguments were malformed or truncated"


class _RequestRepair(Middleware):
    """Repairs each request, and leaves the stored history as it is.

    A call without a result gets an error result. A result that came late moves up to its call, a second
    one for the same call is left out, and one without a call is shown as plain text. A call id that an
    earlier reply used gets a suffix, since Anthropic refuses a history in which one comes twice.
    """

    @property
    def name(self) -> str:
        return "PatchToolCallsMiddleware" if type(self) is _RequestRepair else super().name

    def _edit_request(self, request: Request) -> Request:
        pairing = scan_new_messages(self, request.messages, _Pairing)
        if pairing.reordered or pairing.waiting:
            request = request.override(messages=pairing.repaired())
        return request


class PatchToolCallsMiddleware(_RequestRepair):
    """Repairs each request. In a plain `create_agent` it also stores the missing results as a run begins."""

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        stored: list[AnyMessage] = state.get("messages") or []
        answered = {message.tool_call_id for message in stored if isinstance(message, ToolMessage)}
        messages: list[AnyMessage] = []
        for message in stored:
            calls = _calls(message).items()
            messages += [message, *(_stand_in(call) for call_id, call in calls if call_id not in answered)]
        if len(messages) == len(stored):
            return None
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]}

    def bind(self, setup: AgentSetup) -> Any:
        # The hook is a graph node, and would cost every run and every subagent a checkpoint.
        return _RequestRepair() if type(self) is PatchToolCallsMiddleware else self


class _Pairing:
    """Keeps a place after each call for its result, with the call itself there until the result comes."""

    def __init__(self) -> None:
        self.messages: list[Any] = []
        self.waiting: dict[str, int] = {}
        self.reordered = False
        self._called: set[str] = set()
        self._renamed: dict[str, str] = {}  # for each id that was used again, its latest form

    def add(self, message: AnyMessage) -> None:
        if isinstance(message, ToolMessage):
            self._add_result(message)
        else:
            message = self._with_new_ids(message) if isinstance(message, AIMessage) else message
            self.reordered |= bool(self.waiting)
            self.messages.append(message)
        for call_id, call in _calls(message).items():
            self._called.add(call_id)
            self.waiting[call_id] = len(self.messages)
            self.messages.append(call)

    def repaired(self) -> list[AnyMessage]:
        return [_stand_in(each) if isinstance(each, dict) else each for each in self.messages]

    def _with_new_ids(self, reply: AIMessage) -> AIMessage:
        ids = (call["id"] for call in (*reply.tool_calls, *reply.invalid_tool_calls))
        new = {old: f"{old}_{len(self.messages)}" for old in ids if old in self._called}
        if not new:
            return reply
        self._renamed |= new
        self.reordered = True
        fields = {name: getattr(reply, name) for name in ("tool_calls", "invalid_tool_calls", "content")}
        lists = {name: value for name, value in fields.items() if isinstance(value, list)}
        return reply.model_copy(
            update={name: [_renamed(each, new) for each in lists[name]] for name in lists}
        )

    def _add_result(self, result: ToolMessage) -> None:
        if (call_id := self._renamed.get(result.tool_call_id)) is not None:
            result = result.model_copy(update={"tool_call_id": call_id})
        place = self.waiting.pop(result.tool_call_id, None)
        if place is not None:
            self.messages[place] = result
            return
        self.reordered = True
        if result.tool_call_id not in self._called:
            label = f"[Output of an earlier call to {result.name or 'a tool'}, not written by the user]"
            self.messages.append(HumanMessage(f"{label}\n{result.text}", id=result.id))


def _renamed(item: Any, new: Mapping[str, str]) -> Any:
    """A tool call, or the content block that repeats it, under its new id."""
    if not isinstance(item, dict):
        return item
    return {**item, **{key: new[item[key]] for key in ("id", "call_id") if item.get(key) in new}}


def _calls(message: AnyMessage) -> dict[str, Any]:
    calls = (*message.tool_calls, *message.invalid_tool_calls) if isinstance(message, AIMessage) else ()
    return {call_id: call for call in calls if (call_id := call["id"]) is not None}


def _stand_in(call: Mapping[str, Any]) -> ToolMessage:
    name, call_id = call["name"], call["id"]
    why = _UNFINISHED if isinstance(call["args"], dict) else _MALFORMED
    text = f"Tool call {name} with id {call_id} {why}."
    return ToolMessage(text, name=name, tool_call_id=call_id, status="error", id=f"missing-{call_id}")
