"""The middleware: reports a failed tool to the model, and ends a run that repeats a failing call."""

import logging
from typing import Any, Literal, NotRequired

from langchain.agents.middleware.types import AgentState, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from benthic._core import keys
from benthic._core.final_errors import is_final
from benthic._core.io import IO
from benthic._core.metering import BudgetSpentError
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    StopReason,
    ToolHandler,
    ToolResult,
    map_result,
    tool_error,
    with_note,
    with_update,
)
from benthic._core.parallel_calls import without_second_writes
from benthic._core.worker import exit_as_error
from benthic.middleware.guard._replies import (
    as_new_message,
    last_results,
    refuse_broken_calls,
    watching_calls,
    with_reply,
    with_whole_characters,
)
from benthic.middleware.guard._requests import Asker

logger = logging.getLogger(__package__)

_REPEATING = (
    "Warning: this same call has now failed {count} times. Change your approach, or say what blocks you."
)
_STUCK = "Stopped early: the same `{name}` call failed {count} times. Its last result was:\n{result}"
_LOOK_BACK = 200  # messages
_MAX_ERROR = 4000  # characters


class _GuardState(AgentState[Any]):
    stop_reason: NotRequired[StopReason]


class LoopGuardMiddleware(Middleware):
    """Put it before retry middleware, which then still sees a tool's exception.

    Args:
        tool_errors: "report" gives the model a tool's exception as an error result; "raise" ends the run.
            An exception by which your own middleware ends the run is never reported.
        max_reply_retries: How often in a row the model may retry an empty, malformed or cut-off reply.
        warn_after: The model is warned when one call has failed this often with no progress between.
        stop_after: The run stops when it has failed this often.
        max_continuations: How often a reply that is paused, or whose text is cut off, is continued.
    """

    state_schema = _GuardState
    private_keys = ("stop_reason",)

    def __init__(
        self,
        *,
        tool_errors: Literal["report", "raise"] = "report",
        max_reply_retries: int = 3,
        warn_after: int = 3,
        stop_after: int = 10,
        max_continuations: int = 3,
    ) -> None:
        if tool_errors not in ("report", "raise"):
            raise ValueError(f'tool_errors must be "report" or "raise", not {tool_errors!r}.')
        self.tool_errors = tool_errors
        self.max_reply_retries = max_reply_retries
        self.warn_after = warn_after
        self.stop_after = stop_after
        self.max_continuations = max_continuations

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        for result in last_results(request.messages):
            count = result.response_metadata.get(keys.FAILURES, 0)
            if count >= self.stop_after:
                notice = AIMessage(_STUCK.format(name=result.name, count=count, result=result.text[:500]))
                return with_update(ModelResponse([notice]), {"stop_reason": "repeated_failure"})
        asker = Asker(request, handler, self.max_reply_retries, self.max_continuations)
        with watching_calls() as streamed:
            response = await asker.ask()
        response = refuse_broken_calls(request, response, streamed, self.max_reply_retries)
        response = as_new_message(request, with_reply(response, with_whole_characters))
        if asker.stop_reason == request.state.get("stop_reason"):
            return response
        return with_update(response, {"stop_reason": asker.stop_reason})

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        try:
            with exit_as_error():
                result = await handler(request)
        except GraphBubbleUp:
            raise
        except BudgetSpentError as spent:  # no fault of the tool's: the next step stops the run cleanly
            result = tool_error(request, f"Error: {spent}")
        except Exception as error:
            if self.tool_errors == "raise" or is_final(error) or is_invalid_resume(error):
                raise
            logger.info("Tool %s raised", request.tool_call["name"], exc_info=True)
            text = f"Error: {type(error).__name__}: {error}"[:_MAX_ERROR]
            conflicts = [note for note in getattr(error, "__notes__", ()) if note.startswith("Conflict:")]
            result = tool_error(request, "\n\n".join([text, *conflicts]))  # from a subagent that failed

        def count_failures(message: ToolMessage) -> ToolMessage:
            count = 0
            if _failed(message):
                count = 1 + _earlier_failures(request)
            if count < min(self.warn_after, self.stop_after):
                return message
            message = with_note(message, _REPEATING.format(count=count))
            message.response_metadata = {**message.response_metadata, keys.FAILURES: count}
            return message

        return map_result(without_second_writes(result), count_failures)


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
        if not isinstance(message, AIMessage):
            continue
        for call in reversed(message.tool_calls):
            if call["id"] not in failed:  # it has no result
                continue
            succeeded = not failed.pop(call["id"])
            same = (call["name"], call["args"]) == (this["name"], this["args"])
            if succeeded and (same or call["name"] not in harmless):
                return count
            if same:
                count += 1
    return count
