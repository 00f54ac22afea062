"""The `ask_user` tool, which pauses the run until the user has answered."""

from typing import Any

from pydantic import BaseModel, Field

from benthic._core.asking import ask
from benthic._core.io import IO
from benthic._core.tools import Arguments, Context, make_tool

__all__ = ["ask_user"]

_DESCRIPTION = (
    "Ask the user, and wait for the answers. Use it only for a choice or a fact that is theirs and that you "
    "can't find out yourself. They can always answer in their own words, so offer no option such as 'Other'."
)
_DECLINED = "The user declined to answer."


class Question(BaseModel):
    question: str = Field(pattern=r"\S", description="One whole question.")
    options: list[str] = Field(
        default_factory=list, max_length=4, description="Short answers to pick from, the best first."
    )
    multi_select: bool = Field(default=False, description="Whether several options may be picked.")


class AskUserSchema(Arguments):
    questions: list[Question] = Field(min_length=1, max_length=4)


async def _ask_user(io: IO, runtime: Context, args: AskUserSchema) -> str:
    questions = [Question.model_validate(each) for each in args.questions]
    decisions: list[Any] = ask([_request(each) for each in questions], ("respond", "reject"))
    parts = []
    for question, decision in zip(questions, decisions, strict=True):
        answer = decision.get("message") or ""
        if decision["type"] == "reject":
            answer = f"{_DECLINED} {answer}".rstrip()
        parts.append(f"Question: {question.question}\nAnswer: {answer}")
    return "\n\n".join(parts)


def _request(question: Question) -> dict[str, Any]:
    """The question in the form of an approval, so that whatever shows approvals can show it."""
    lines = [question.question, *(f"- {option}" for option in question.options)]
    return {"name": "ask_user", "args": question.model_dump(), "description": "\n".join(lines)}


ask_user = make_tool("ask_user", _DESCRIPTION, AskUserSchema, _ask_user, idempotent=True)
"""Pass it in `tools=`. It pauses as an approval does, and takes a `respond` decision for each question."""
