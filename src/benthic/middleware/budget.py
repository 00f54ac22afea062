"""Reports what each run uses, and stops it cleanly when its budget is spent."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, ModelResponse, OmitFromInput, ToolCallRequest
from langchain_core.messages import AIMessage
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime
from langgraph.types import Overwrite

from benthic._core.io import IO
from benthic._core.metering import BudgetSpentError, keep_over_pause, metering, run_meter
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    Update,
    with_update,
)
from benthic._core.state import StopReason
from benthic._core.usage import AgentUsage, Budget, Usage, UsageChannel, add_usage
from benthic._langgraph.step import current_step
from benthic._langgraph.undo import files_undone_on_failure

__all__ = ["AgentUsage", "Budget", "BudgetMiddleware", "Usage"]


class _BudgetState(AgentState[Any]):
    usage: NotRequired[Annotated[dict[str, Any], OmitFromInput, UsageChannel(dict, add_usage)]]
    stop_reason: NotRequired[StopReason]


class BudgetMiddleware(Middleware):
    """Adds `usage` and `stop_reason` to each result. Put it first, so that it sees every model call."""

    state_schema = _BudgetState
    private_keys = ("usage", "stop_reason")

    def __init__(self, budget: Budget | None = None) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise TypeError(f"budget must be a benthic.Budget, not {type(budget).__name__}.")
        self.budget = budget

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        cleared = {"stop_reason": None} if state.get("stop_reason") else {}
        return {"usage": Overwrite(add_usage({}, {})), **cleared}

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        run = run_meter(self.budget)
        update: dict[str, Any] = {}
        with metering(run) as meter, files_undone_on_failure():
            try:
                meter.admit()
                response = await handler(request)
            except BudgetSpentError as spent:
                notice = AIMessage(f"{spent} The work so far is kept, and the thread can go on.")
                response, update = ModelResponse([notice]), {"stop_reason": spent.limit}
        return with_update(response, {**update, "usage": {**meter.usage, "seconds": round(run.seconds, 3)}})

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call_id = request.tool_call["id"]
        try:
            with metering(run_meter(self.budget), call_id=call_id) as meter, files_undone_on_failure():
                result = await handler(request)
        except GraphBubbleUp:
            await keep_over_pause(io, call_id, meter)
            raise
        usage, step = meter.usage, current_step()
        if usage and step.has("usage"):
            step.send("usage", usage)
        return result
