"""Mending a model's reply, so that the graph runs only the calls that are whole."""

import uuid
from collections.abc import Callable, Sequence

from langchain.agents.middleware.types import ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage

from benthic._core.endings import ending_of
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import (
    Request,
    Response,
)
from benthic.middleware.guard._repairs import repaired_call, tools_by_name
from benthic.middleware.guard._streamed import StreamedCalls
from benthic.text.replies import whole_characters

_NOT_JSON = "Error: not run, because its arguments were not a valid JSON object: {args}\nSend the call again."
_CUT_OFF = "Error: not run, because the reply hit the output token limit. Send it again in smaller parts."


class BadReplyError(RuntimeError):
    """The model kept giving replies that can't be used. The thread can go on."""


def refuse_broken_calls(
    request: Request, response: Response, streamed: StreamedCalls, retries: int
) -> Response:
    """Answer the calls that must not run. The graph then runs the rest, and asks the model again."""
    before, reply, after = split(response)
    if reply is None or not (reply.tool_calls or reply.invalid_tool_calls):
        return response
    calls = list(reply.tool_calls)
    broken = streamed.broken(calls)
    for call in reply.invalid_tool_calls:
        broken[len(calls)] = str(call.get("args"))
        calls.append(ToolCall(name=call["name"] or "unknown", args={}, id=call["id"], type="tool_call"))
    refusals = {place: _NOT_JSON.format(args=whole_characters(sent[:200])) for place, sent in broken.items()}
    is_cut_off = ending_of(reply) == "output_limit"
    if is_cut_off:
        refusals[len(calls) - 1] = _CUT_OFF
    tools = tools_by_name(request.tools)
    calls = _with_distinct_ids([repaired_call(call, tools) for call in calls])
    if not refusals and calls == reply.tool_calls:
        return response

    earlier = (result.response_metadata.get("bad_replies", 0) for result in last_results(request.messages))
    count = 1 + max(earlier, default=0) if len(refusals) == len(calls) else 0
    if count > retries:
        cause = "cut off by the output token limit" if is_cut_off else "not valid JSON"
        raise BadReplyError(f"The model's tool call was {cause} {count} times in a row.")
    answers = {
        calls[place]["id"]: ToolMessage(
            text,
            name=calls[place]["name"],
            tool_call_id=calls[place]["id"],
            status="error",
            response_metadata={"bad_replies": count},
        )
        for place, text in refusals.items()
    }
    # A call that gives the structured response has been answered already. If refused, it gives none.
    kept = [each for each in after if getattr(each, "tool_call_id", None) not in answers]
    structured = response.structured_response if kept == after else None
    reply = reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
    return ModelResponse([*before, reply, *kept, *answers.values()], structured)


def _with_distinct_ids(calls: list[ToolCall]) -> list[ToolCall]:
    """Some local servers give no ids, or the same one twice."""
    ids = [call["id"] for call in calls]
    return [
        call
        if call["id"] and call["id"] not in ids[:place]
        else {**call, "id": f"call_{uuid.uuid4().hex[:24]}"}
        for place, call in enumerate(calls)
    ]


def as_new_message(request: Request, response: Response) -> Response:
    """Some servers give every reply one id. The state would take each for an edit of the first."""
    before, reply, after = split(response)
    if reply is None or reply.id not in scan_new_messages(_Ids, request.messages, _Ids).seen:
        return response
    reply = reply.model_copy(update={"id": str(uuid.uuid4())})
    return ModelResponse([*before, reply, *after], response.structured_response)


class _Ids:
    def __init__(self) -> None:
        self.seen: set[str] = set()

    def add(self, message: AnyMessage) -> None:
        if message.id is not None:
            self.seen.add(message.id)


def last_results(messages: Sequence[AnyMessage]) -> list[ToolMessage]:
    results = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.append(message)
    return results


def split(response: Response) -> tuple[list[BaseMessage], AIMessage | None, list[BaseMessage]]:
    """The reply, with the messages that inner middleware put before and after it."""
    for index, message in reversed(list(enumerate(response.result))):
        if isinstance(message, AIMessage):
            return response.result[:index], message, response.result[index + 1 :]
    return response.result, None, []


def with_reply(response: Response, change: Callable[[AIMessage], AIMessage]) -> Response:
    """The response with `change` applied to its reply."""
    before, reply, after = split(response)
    if reply is None or (changed := change(reply)) is reply:
        return response
    return ModelResponse([*before, changed, *after], response.structured_response)


def is_empty(response: Response) -> bool:
    _, reply, after = split(response)
    if reply is None or after or reply.tool_calls or reply.invalid_tool_calls:
        return False
    if response.structured_response is not None or reply.text.strip():
        return False
    return all(block["type"] in ("text", "reasoning") for block in reply.content_blocks)
