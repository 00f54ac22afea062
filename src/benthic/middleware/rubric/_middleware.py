"""Grades the agent's answer, and sends it back until it meets the rubric."""

import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NotRequired

from langchain.agents import create_agent
from langchain.agents.middleware.types import AgentMiddleware, AgentState, PrivateStateAttr, hook_config
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from benthic._core.io import IO
from benthic._core.metering import BudgetSpentError, metering, run_meter
from benthic._core.middleware import Middleware, Update
from benthic._core.models import resolve_model
from benthic._langgraph.step import current_step
from benthic.middleware.rubric._grading import (
    GRADER_SYSTEM_PROMPT,
    RUBRIC_GRADER_MESSAGE_SOURCE,
    GraderResponse,
    RubricEvaluation,
    RubricResult,
    grading_request,
    revision_request,
)

logger = logging.getLogger(__name__)

_UNVERIFIED = "The grader did not account for every criterion, so its pass is not accepted. It said: "


class RubricState(AgentState[Any]):
    """Pass `rubric` with the input. It stays on the thread until it is replaced or emptied."""

    rubric: NotRequired[str]
    _rubric_status: NotRequired[Annotated[RubricResult | None, PrivateStateAttr]]
    _rubric_iterations: NotRequired[Annotated[int, PrivateStateAttr]]
    _rubric_evaluations: NotRequired[Annotated[list[RubricEvaluation], PrivateStateAttr]]
    _current_grading_run_id: NotRequired[Annotated[str, PrivateStateAttr]]
    _active_rubric: NotRequired[Annotated[str, PrivateStateAttr]]
    _rubric_criteria: NotRequired[Annotated[list[str], PrivateStateAttr]]


class RubricMiddleware(Middleware):
    """Does nothing until the input has a `rubric`.

    Args:
        model: The grader's.
        system_prompt, tools, grader_middleware, grader_context_schema, grader_state_schema: For the grader.
        prepare_messages_for_grader: Changes the transcript before the grader sees it.
        build_grader_state: Gives further input for the grader, from the state and the iteration.
        max_iterations: How many gradings one run may have.
        on_evaluation: Called with each grading. Its exceptions are logged.
    """

    state_schema = RubricState

    def __init__(
        self,
        *,
        model: str | BaseChatModel,
        system_prompt: str | None = None,
        tools: Sequence[BaseTool] | None = None,
        grader_middleware: Sequence[AgentMiddleware[Any, Any, Any]] | None = None,
        grader_context_schema: type[Any] | None = None,
        grader_state_schema: type[AgentState[Any]] | None = None,
        prepare_messages_for_grader: Callable[[list[AnyMessage]], list[AnyMessage]] | None = None,
        build_grader_state: Callable[[RubricState, int], Mapping[str, Any]] | None = None,
        max_iterations: int = 3,
        on_evaluation: Callable[[RubricEvaluation], None] | None = None,
    ) -> None:
        if not model:
            raise ValueError("For grading, `model` is required.")
        if type(max_iterations) is not int:
            raise TypeError(f"`max_iterations` must be an int, got {type(max_iterations).__name__}.")
        if max_iterations < 1:
            raise ValueError(f"`max_iterations` must be positive, got {max_iterations}.")
        if build_grader_state is not None and grader_state_schema is None:
            raise ValueError("`grader_state_schema` is required with `build_grader_state`, to hold its keys.")
        for name, given in (
            ("prepare_messages_for_grader", prepare_messages_for_grader),
            ("build_grader_state", build_grader_state),
        ):
            if given is not None and not callable(given):
                raise TypeError(f"`{name}` must be callable, got {type(given).__name__}.")
        self.max_iterations = max_iterations
        self._model, self._tools = model, list(tools or ())
        self._options: dict[str, Any] = {
            "system_prompt": system_prompt or GRADER_SYSTEM_PROMPT,
            "middleware": grader_middleware or (),
            "context_schema": grader_context_schema,
            "state_schema": grader_state_schema,
        }
        self._prepare, self._more_state = prepare_messages_for_grader, build_grader_state
        self._on_evaluation = on_evaluation

    @cached_property
    def _grader(self) -> Runnable[Any, Any]:
        model, name = resolve_model(self._model), RUBRIC_GRADER_MESSAGE_SOURCE
        return create_agent(model, self._tools, response_format=GraderResponse, name=name, **self._options)

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        rubric = state.get("rubric")
        is_going_on = rubric == state.get("_active_rubric") and state.get("_rubric_status") in (
            None,
            "needs_revision",
        )
        if not rubric or is_going_on:
            return None
        return {
            "_rubric_iterations": 0,
            "_rubric_status": None,
            "_current_grading_run_id": str(uuid.uuid4()),
            "_active_rubric": rubric,
            "_rubric_criteria": [],
        }

    @hook_config(can_jump_to=["model"])
    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        if not state.get("rubric") or state.get("stop_reason"):
            return None
        iteration = state.get("_rubric_iterations", 0)
        which = {
            "grading_run_id": state.get("_current_grading_run_id") or str(uuid.uuid4()),
            "iteration": iteration,
        }
        emit = getattr(runtime, "stream_writer", None) or (lambda event: None)
        emit({"type": "rubric_evaluation_start", **which})
        update: dict[str, Any] = {}
        with metering(run_meter(), RUBRIC_GRADER_MESSAGE_SOURCE) as meter:
            try:
                verdict = await self._verdict(io, state, runtime)
            except GraphBubbleUp:
                raise
            except Exception as error:
                logger.warning("The rubric's grader failed: %s", error)
                explanation = f"Grader raised {type(error).__name__}: {error}"
                verdict = {
                    "result": "grader_error",
                    "explanation": explanation,
                    "criteria": [],
                    "unverified": False,
                }
                update = {"stop_reason": error.limit} if isinstance(error, BudgetSpentError) else {}
        if meter.usage and current_step().has("usage"):
            update["usage"] = meter.usage
        if verdict["result"] == "needs_revision" and iteration + 1 >= self.max_iterations:
            verdict["result"] = "max_iterations_reached"

        evaluation: Any = {**which, **verdict}
        emit({"type": "rubric_evaluation_end", **evaluation})
        if self._on_evaluation is not None:
            try:
                self._on_evaluation(evaluation)
            except Exception:
                logger.exception("on_evaluation raised")
        update["_rubric_evaluations"] = [*state.get("_rubric_evaluations", ()), evaluation]
        update.update(_rubric_iterations=iteration + 1, _rubric_status=verdict["result"])
        if verdict["criteria"] and not state.get("_rubric_criteria"):
            update["_rubric_criteria"] = [criterion["name"] for criterion in verdict["criteria"]]
        if verdict["result"] == "needs_revision":
            update.update(messages=[revision_request(evaluation)], jump_to="model")
        return update

    async def _verdict(self, io: IO, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        """The first grading fixes the criteria. A later one that leaves some out is asked for once more."""
        criteria = state.get("_rubric_criteria") or []
        messages = list(state.get("messages", ()))
        request = grading_request(
            state["rubric"], criteria, self._prepare(messages) if self._prepare else messages
        )
        given = dict(self._more_state(state, state.get("_rubric_iterations", 0))) if self._more_state else {}
        if "messages" in given:
            raise ValueError("build_grader_state cannot set `messages`; use prepare_messages_for_grader.")
        grader = await io.run(getattr, self, "_grader")
        for reminder in ("", "\nYour last answer left criteria out."):
            given["messages"] = [HumanMessage(request + reminder)]
            config = {"tags": ["nostream"]}
            result = await io.call(
                grader, "invoke", given, config=config, context=getattr(runtime, "context", None)
            )
            verdict = GraderResponse.model_validate(result.get("structured_response")).model_dump()
            if verdict["result"] == "failed" or len(verdict["criteria"]) >= max(1, len(criteria)):
                return {**verdict, "unverified": False}
        if verdict["result"] != "satisfied":
            return {**verdict, "unverified": False}
        explanation = _UNVERIFIED + verdict["explanation"]
        return {**verdict, "result": "needs_revision", "explanation": explanation, "unverified": True}
