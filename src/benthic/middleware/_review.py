"""Pausing a run to ask a person about tool calls."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, cast

from langchain.agents.middleware.human_in_the_loop import Decision
from langgraph.types import interrupt
from pydantic import AfterValidator, WithJsonSchema

from benthic._langgraph.step import current_step

DECISIONS = ("approve", "edit", "reject", "respond")

# True while a call runs that a person approved or edited.
APPROVED: ContextVar[bool] = ContextVar("benthic_approved", default=False)
# The names of the subagents that the running code is inside, outermost first.
SUBAGENTS: ContextVar[tuple[str, ...]] = ContextVar("benthic_subagents", default=())

_ANSWER_SCHEMA = {
    "type": "object",
    "required": ["decisions"],
    "properties": {"decisions": {"type": "array", "items": {"type": "object", "required": ["type"]}}},
}


def ask(
    action_requests: Sequence[Mapping[str, Any]],
    allowed: Sequence[str] | Sequence[Mapping[str, Any]] = DECISIONS,
    *,
    approve_on_resume: bool = False,
    tools: Collection[str] | None = None,
) -> list[Decision]:
    """Interrupt, and return one decision for each request.

    `allowed` is the decision types, or one review config for each request. A malformed answer raises
    before it is stored, so a right one still works afterwards. An edit may name only one of `tools`.
    """
    requests = [_signed(request) for request in action_requests]
    if isinstance(allowed[0], str):
        configs = [{"action_name": r["name"], "allowed_decisions": list(allowed)} for r in requests]
    else:
        configs = [dict(cast(Mapping[str, Any], config)) for config in allowed]

    step = current_step()
    if step.question() is not None and step.resumed_with_none():
        if approve_on_resume and all("approve" in config["allowed_decisions"] for config in configs):
            return [{"type": "approve"} for _ in requests]
        warnings.warn(
            "The run still waits for approval: resuming with None approves nothing. Pass "
            'Command(resume={"decisions": [{"type": "approve"}]}), or build the agent with '
            "approve_on_resume=True.",
            stacklevel=2,
        )

    def check(answer: Any) -> Any:
        decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
        if not isinstance(decisions, list | tuple):
            raise ValueError('Resume with {"decisions": [{"type": "approve"}, ...]}, one for each request.')
        if len(decisions) != len(configs):
            raise ValueError(
                f"Number of human decisions ({len(decisions)}) does not match the {len(configs)} calls."
            )
        for decision, config in zip(decisions, configs, strict=True):
            _check(decision, config, tools)
        return decisions

    schema: Any = Annotated[Any, AfterValidator(check), WithJsonSchema(_ANSWER_SCHEMA)]
    return list(interrupt({"action_requests": requests, "review_configs": configs}, response_schema=schema))


def _signed(request: Mapping[str, Any]) -> dict[str, Any]:
    """The request, with the name of the subagent that makes it."""
    if not (names := SUBAGENTS.get()):
        return dict(request)
    description = f"{request.get('description', '')}\n\nAsked by subagent: {names[-1]}".lstrip()
    return {**request, "agent": names[-1], "description": description}


def _check(decision: Any, config: Mapping[str, Any], tools: Collection[str] | None) -> None:
    kind = decision.get("type") if isinstance(decision, Mapping) else None
    if kind not in config["allowed_decisions"]:
        raise ValueError(
            f"Unexpected human decision: {decision!r} is not allowed for tool {config['action_name']!r}. Its "
            f'"type" must be one of {config["allowed_decisions"]}.'
        )
    if kind == "edit":
        action = decision.get("edited_action")
        name, args = (action.get("name"), action.get("args")) if isinstance(action, Mapping) else (None, None)
        if not isinstance(name, str) or not isinstance(args, dict):
            raise ValueError('An edit needs "edited_action": {"name": ..., "args": {...}}.')
        if tools is not None and name != config["action_name"] and name not in tools:
            raise ValueError(f"The edit names {name!r}, which is not one of the agent's tools.")
    message = decision.get("message")
    if not isinstance(message, str) and (kind == "respond" or message is not None):
        raise ValueError(f'The "message" of a {kind} decision must be text.')
