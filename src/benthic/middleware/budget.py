"""Decides at each step whether a run goes on: by its budget, a cancel, and the user's steering."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, ModelResponse, OmitFromInput, ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from benthic._core.cancellation import ended_by_cancel, is_cancelled, raise_if_cancelled
from benthic._core.io import IO
from benthic._core.metering import (
    CANCELLED,
    BudgetSpentError,
    RunCancelledError,
    keep_over_pause,
    metering,
    run_meter,
)
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    StopReason,
    ToolHandler,
    ToolResult,
    Update,
    map_result,
    tool_error,
    with_note,
    with_update,
)
from benthic._core.steering import forget_jump, go_on_if_steered, mark_delivered, steers_for
from benthic._core.traits import Effect, traits_of_call
from benthic._core.usage import AgentUsage, Budget, Usage, UsageChannel, update_usage, usage_of
from benthic._langgraph.step import current_step
from benthic._langgraph.undo import files_undone_on_failure

__all__ = ["AgentUsage", "Budget", "BudgetMiddleware", "Usage"]

_NOT_RUN = "Error: not run, because the user cancelled the run."
_CUT_SHORT = "Error: the user cancelled the run during this call, so it may or may not have taken effect."
_COMMAND_ENDED = "The user cancelled the run, which ends any command that is still running."
# How long a cancel waits for an async call. A command ends itself and returns its output so far, a change to
# a file is better finished, and a subagent stops itself and hands back its work.
_GRACE_SECONDS: dict[Effect, float | None] = {"execute": 2, "write": 2, "delete": 2, "delegate": None}


class _BudgetState(AgentState[Any]):
    usage: NotRequired[Annotated[dict[str, Any], OmitFromInput, UsageChannel(dict, update_usage)]]
    stop_reason: NotRequired[StopReason]


class BudgetMiddleware(Middleware):
    """Adds `usage` and `stop_reason` to each result. Put it first, so that it sees every model call.

    In a deep agent it also carries out `steer` and `cancel`.
    """

    state_schema = _BudgetState
    private_keys = ("usage", "stop_reason")

    def __init__(self, budget: Budget | None = None) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise TypeError(f"budget must be a benthic.Budget, not {type(budget).__name__}.")
        self.budget = budget

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        cleared = {"stop_reason": None} if state.get("stop_reason") else {}
        return {"usage": usage_of({}), **cleared}

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        run = run_meter(self.budget)
        update: dict[str, Any] = {}
        steers: list[HumanMessage] = []
        replies: list[BaseMessage] = []
        forget_jump()
        with metering(run) as meter, files_undone_on_failure():
            meter.cuts_streams = io.sync
            try:
                meter.admit()
                steers = await steers_for(io, request)
                if steers:
                    request = request.override(messages=[*request.messages, *steers])
                async with ended_by_cancel(io):
                    response = await handler(request)
                replies = response.result
                raise_if_cancelled()
                if not meter.spent():
                    await go_on_if_steered(io, request, response, steers)
            except BudgetSpentError as spent:
                notice = AIMessage(f"{spent} The work so far is kept, and the thread can go on.")
                response = ModelResponse([*replies, *_not_run(replies), notice])
                update["stop_reason"] = spent.limit
        if steers:
            response = ModelResponse([*steers, *response.result], response.structured_response)
            mark_delivered(steers)
        return with_update(response, {**update, "usage": {**meter.usage, "seconds": round(run.seconds, 3)}})

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call_id, effect = request.tool_call["id"], traits_of_call(request).effect
        started = False
        try:
            with metering(run_meter(self.budget), call_id=call_id) as meter, files_undone_on_failure():
                async with ended_by_cancel(io, _GRACE_SECONDS.get(effect, 0)):
                    started = True
                    result = await handler(request)
            if effect == "execute" and is_cancelled():
                result = map_result(result, lambda message: with_note(message, _COMMAND_ENDED))
        except RunCancelledError:
            result = tool_error(request, _CUT_SHORT if started else _NOT_RUN)
        except (GraphBubbleUp, asyncio.CancelledError, KeyboardInterrupt):
            await keep_over_pause(io, call_id, meter)
            raise
        usage, step = meter.usage, current_step()
        if usage and step.has("usage"):
            step.send("usage", usage)
        if is_cancelled() and step.has("stop_reason"):
            # The model's step won't follow if this tool ends the run, or if another call has paused.
            step.send("stop_reason", CANCELLED)
        return result


def _not_run(messages: Sequence[BaseMessage]) -> list[ToolMessage]:
    """A result for each call that has none."""
    answered = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
    calls = [call for each in messages if isinstance(each, AIMessage) for call in each.tool_calls]
    return [
        ToolMessage(_NOT_RUN, name=call["name"], tool_call_id=call["id"], status="error")
        for call in calls
        if call["id"] not in answered
    ]
