"""Pairs every tool call with one result, as providers require."""

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from benthic._io import IO
from benthic.middleware._base import Middleware, ModelHandler, ModelResult, Request
from benthic.middleware._reading import follow


class PatchToolCallsMiddleware(Middleware):
    """Repairs each request, and leaves the stored history as it is.

    A call without a result gets an error result. A result that came late moves up to its call, a second
    one for the same call is left out, and one without a call is shown as plain text.
    """

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        pairing = follow(self, request.messages, _Pairing)
        if pairing.reordered or pairing.waiting:
            request = request.override(messages=pairing.messages.copy())
        return await handler(request)


class _Pairing:
    """Keeps a place after each call for its result, with a stand-in there until the result comes."""

    def __init__(self) -> None:
        self.messages: list[AnyMessage] = []
        self.waiting: dict[str, int] = {}
        self.reordered = False
        self._called: set[str] = set()

    def add(self, message: AnyMessage) -> None:
        if isinstance(message, ToolMessage):
            self._add_result(message)
        else:
            self.reordered |= bool(self.waiting)
            self.messages.append(message)
        if isinstance(message, AIMessage):
            calls = {call["id"]: call["name"] for call in (*message.tool_calls, *message.invalid_tool_calls)}
            for call_id, name in calls.items():
                if call_id is not None:
                    self._called.add(call_id)
                    self.waiting[call_id] = len(self.messages)
                    self.messages.append(_stand_in(call_id, name))

    def _add_result(self, result: ToolMessage) -> None:
        place = self.waiting.pop(result.tool_call_id, None)
        if place is not None:
            self.messages[place] = result
            return
        self.reordered = True
        if result.tool_call_id not in self._called:
            label = f"[Output of an earlier call to {result.name or 'a tool'}, not written by the user]"
            self.messages.append(HumanMessage(f"{label}\n{result.text}", id=result.id))


def _stand_in(call_id: str, name: str | None) -> ToolMessage:
    text = (
        f"Tool call {name} with id {call_id} did not complete: it was cancelled or interrupted, and its "
        "outcome is unknown."
    )
    return ToolMessage(text, name=name, tool_call_id=call_id, status="error", id=f"missing-{call_id}")
