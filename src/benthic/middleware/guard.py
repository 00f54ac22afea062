"""Keeps the loop going past failing tools and malformed replies, and stops it when it is stuck."""

import logging
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware.types import AgentState, ModelResponse, OmitFromInput, ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from benthic._io import IO
from benthic.middleware._base import (
    FatalError,
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    Response,
    ToolHandler,
    ToolResult,
    map_result,
    tool_error,
    with_note,
    with_update,
)
from benthic.middleware._ledger import BudgetSpentError
from benthic.middleware._streamed import StreamedCalls, watching_calls

logger = logging.getLogger(__name__)

_EMPTY = "Your last reply was empty. Call a tool, or answer in words."
_NOT_JSON = "Error: not run, because its arguments were not a valid JSON object: {args}\nSend the call again."
_CUT_OFF = "Error: not run, because the reply hit the output token limit. Send it again in smaller parts."
_REPEATING = (
    "Warning: this same call has now failed {count} times. Change your approach, or say what blocks you."
)
_STUCK = "Stopped early: the same `{name}` call failed {count} times. Its last result was:\n{result}"
_LOOK_BACK = 200  # messages
_MAX_ERROR = 4000  # characters


class BadReplyError(RuntimeError):
    """The model kept giving replies that can't be used. The thread can go on."""


class _GuardState(AgentState[Any]):
    stop_reason: NotRequired[Annotated[str | None, OmitFromInput]]


class LoopGuardMiddleware(Middleware):
    """Put it before retry middleware, which then still sees a tool's exception.

    Args:
        tool_errors: "report" gives the model a tool's exception as an error result; "raise" ends the run.
        max_reply_retries: How often in a row the model may retry an empty, malformed or cut-off reply.
        warn_after: The model is warned when one call has failed this often with no progress between.
        stop_after: The run stops when it has failed this often.
    """

    state_schema = _GuardState

    def __init__(
        self,
        *,
        tool_errors: Literal["report", "raise"] = "report",
        max_reply_retries: int = 3,
        warn_after: int = 3,
        stop_after: int = 10,
    ) -> None:
        if tool_errors not in ("report", "raise"):
            raise ValueError(f'tool_errors must be "report" or "raise", not {tool_errors!r}.')
        self.tool_errors = tool_errors
        self.max_reply_retries = max_reply_retries
        self.warn_after = warn_after
        self.stop_after = stop_after

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        for result in _last_results(request.messages):
            if (count := result.response_metadata.get("failures", 0)) >= self.stop_after:
                notice = AIMessage(_STUCK.format(name=result.name, count=count, result=result.text[:500]))
                return with_update(ModelResponse([notice]), {"stop_reason": "repeated_failure"})
        with watching_calls() as streamed:
            response = await handler(request)
            for _ in range(self.max_reply_retries):
                if _is_empty(response):
                    reminded = request.override(messages=[*request.messages, HumanMessage(_EMPTY)])
                    response = await handler(reminded)
        if _is_empty(response):
            raise BadReplyError(f"The model's reply was empty {self.max_reply_retries + 1} times in a row.")
        return self._refuse_broken_calls(request, response, streamed)

    def _refuse_broken_calls(self, request: Request, response: Response, streamed: StreamedCalls) -> Response:
        """Answer the calls that must not run. The graph then runs the rest, and asks the model again."""
        earlier_messages, reply, others = _split(response)
        if reply is None or not (reply.tool_calls or reply.invalid_tool_calls):
            return response
        calls = list(reply.tool_calls)
        refusals = {
            place: _NOT_JSON.format(args=sent[:200]) for place, sent in streamed.broken(calls).items()
        }
        for broken in reply.invalid_tool_calls:
            refusals[len(calls)] = _NOT_JSON.format(args=str(broken.get("args"))[:200])
            calls.append(
                ToolCall(name=broken["name"] or "unknown", args={}, id=broken["id"], type="tool_call")
            )
        if _was_cut_off(reply) and not others:
            refusals[len(calls) - 1] = _CUT_OFF
        # Some local servers give no ids, or the same one twice.
        ids = [call["id"] for call in calls]
        for index, call in enumerate(calls):
            if not call["id"] or call["id"] in ids[:index]:
                calls[index] = {**call, "id": f"call_{uuid.uuid4().hex[:24]}"}
        if not refusals and calls == reply.tool_calls:
            return response

        earlier = (
            result.response_metadata.get("bad_replies", 0) for result in _last_results(request.messages)
        )
        count = 1 + max(earlier, default=0) if len(refusals) == len(calls) else 0
        if count > self.max_reply_retries:
            cause = "cut off by the output token limit" if _was_cut_off(reply) else "not valid JSON"
            raise BadReplyError(f"The model's tool call was {cause} {count} times in a row.")
        answers = [
            ToolMessage(
                text,
                name=calls[index]["name"],
                tool_call_id=calls[index]["id"],
                status="error",
                response_metadata={"bad_replies": count},
            )
            for index, text in refusals.items()
        ]
        reply = reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
        return ModelResponse([*earlier_messages, reply, *others, *answers], response.structured_response)

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        try:
            result = await handler(request)
        except (GraphBubbleUp, FatalError):
            raise
        except BudgetSpentError as spent:  # no fault of the tool's: the next step stops the run cleanly
            result = tool_error(request, f"Error: {spent}")
        except Exception as error:
            if self.tool_errors == "raise" or is_invalid_resume(error):
                raise
            logger.info("Tool %s raised", request.tool_call["name"], exc_info=True)
            text = f"Error: {type(error).__name__}: {error}"[:_MAX_ERROR]
            conflicts = [note for note in getattr(error, "__notes__", ()) if note.startswith("Conflict:")]
            result = tool_error(request, "\n\n".join([text, *conflicts]))  # from a subagent that failed

        def count_failures(message: ToolMessage) -> ToolMessage:
            count = 1 + _earlier_failures(request) if _failed(message) else 0
            if count < min(self.warn_after, self.stop_after):
                return message
            message = with_note(message, _REPEATING.format(count=count))
            message.response_metadata = {**message.response_metadata, "failures": count}
            return message

        return map_result(result, count_failures)


def _last_results(messages: Sequence[AnyMessage]) -> list[ToolMessage]:
    results = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.append(message)
    return results


def _split(response: Response) -> tuple[list[BaseMessage], AIMessage | None, list[BaseMessage]]:
    """The reply, with the messages that inner middleware put before and after it."""
    for index, message in reversed(list(enumerate(response.result))):
        if isinstance(message, AIMessage):
            return response.result[:index], message, response.result[index + 1 :]
    return response.result, None, []


def _is_empty(response: Response) -> bool:
    _, reply, after = _split(response)
    if reply is None or after or reply.tool_calls or reply.invalid_tool_calls:
        return False
    if (
        response.structured_response is not None
        or reply.text.strip()
        or reply.additional_kwargs.get("refusal")
    ):
        return False
    return all(block["type"] in ("text", "reasoning") for block in reply.content_blocks)


def _was_cut_off(reply: AIMessage) -> bool:
    details = reply.response_metadata
    reasons = [details.get(key) for key in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
    reasons.append((details.get("incomplete_details") or {}).get("reason"))
    limits = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
    return any(str(reason).lower() in limits for reason in reasons)


def _failed(result: ToolMessage) -> bool:
    if isinstance(result.artifact, dict) and "exit_code" in result.artifact:
        return bool(result.artifact["exit_code"] != 0)
    return result.status == "error" or (
        isinstance(result.content, str) and result.content.startswith("Error:")
    )


def _earlier_failures(request: ToolCallRequest) -> int:
    """How often this call has failed since it last worked, something changed, or the user spoke."""
    this = request.tool_call
    harmless = {tool.name for tool in request.runtime.tools if (tool.metadata or {}).get("idempotent")}
    count, failed = 0, dict[str | None, bool]()
    for message in reversed(request.state["messages"][-_LOOK_BACK:]):
        if isinstance(message, HumanMessage):
            break
        if isinstance(message, ToolMessage):
            failed[message.tool_call_id] = _failed(message)
        for call in reversed(message.tool_calls) if isinstance(message, AIMessage) else ():
            if (outcome := failed.pop(call["id"], None)) is None:
                continue
            same = (call["name"], call["args"]) == (this["name"], this["args"])
            if not outcome and (same or call["name"] not in harmless):
                return count
            count += same
    return count
