"""Grading the agent's work against a rubric."""

from benthic.middleware.rubric._middleware import (
    GRADER_SYSTEM_PROMPT,
    RUBRIC_GRADER_MESSAGE_SOURCE,
    CriterionEval,
    CriterionFail,
    CriterionPass,
    GraderResponse,
    GraderVerdict,
    RubricEvaluation,
    RubricMiddleware,
    RubricResult,
    RubricState,
)

__all__ = [
    "GRADER_SYSTEM_PROMPT",
    "RUBRIC_GRADER_MESSAGE_SOURCE",
    "CriterionEval",
    "CriterionFail",
    "CriterionPass",
    "GraderResponse",
    "GraderVerdict",
    "RubricEvaluation",
    "RubricMiddleware",
    "RubricResult",
    "RubricState",
]
