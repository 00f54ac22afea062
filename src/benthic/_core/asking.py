"""Pausing a run to ask a person about tool calls, and what their decisions make of a reply."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, cast

from langchain.agents.middleware.human_in_the_loop import Decision
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langgraph.types import interrupt
from pydantic import AfterValidator, WithJsonSchema

from benthic._core import keys
from benthic._core.errors import Refusal
from benthic._core.scope import current_scope
from benthic._langgraph.step import current_step

DECISIONS = ("approve", "edit", "reject", "respond")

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
    requests = [_with_agent_name(request) for request in action_requests]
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


def _with_agent_name(request: Mapping[str, Any]) -> dict[str, Any]:
    """The request, with the name of the subagent that makes it."""
    names = current_scope().subagents
    if not names:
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


EDITED = "Note: the user edited this call before it ran. It is shown above as it ran; don't repeat your own."
_UNASKED = "Error: not run, because this call came to need approval while the run was paused. Send it again."
RESULT_NOTES = {"reject": "The call ran, but the user rejected its result.", "respond": "The user adds:"}


def last_reply(messages: list[AnyMessage]) -> tuple[AIMessage | None, dict[str | None, ToolMessage]]:
    """The model's last reply, and the results that it has so far by call id."""
    results: dict[str | None, ToolMessage] = {}
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, results
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = message
    return None, results


def decision_on(request: ToolCallRequest) -> str | None:
    """The kind of decision that a person gave on this call, if they were asked."""
    reply, _ = last_reply(request.state["messages"])
    if reply is None:
        return None
    kind: str | None = reply.response_metadata.get(keys.DECISIONS, {}).get(request.tool_call["id"])
    return kind


def approval_request(name: str, args: Mapping[str, Any], diff: str | None) -> dict[str, Any]:
    """What `ask` shows about one call."""
    heading = f"Tool execution requires approval\n\nTool: {name}\n"
    if diff:
        return {"name": name, "args": args, "diff": diff, "description": f"{heading}\n{diff}"}
    return {"name": name, "args": args, "description": f"{heading}Args: {args}"}


def shown_in(calls: list[ToolCall], question: Mapping[str, Any]) -> list[ToolCall]:
    """The calls that an earlier request listed."""
    listed = [(request["name"], request["args"]) for request in question.get("action_requests", ())]
    shown = []
    for call in calls:
        if (call["name"], call["args"]) in listed:
            listed.remove((call["name"], call["args"]))
            shown.append(call)
    return shown


def decided(reply: AIMessage, decisions: Mapping[str | None, Any]) -> list[AnyMessage]:
    """The reply with its edits made, so that all middleware sees what really runs, then the answers."""
    calls: list[ToolCall] = []
    answers: list[AnyMessage] = []
    for call in reply.tool_calls:
        decision = decisions.get(call["id"], {"type": "approve"})
        if decision["type"] == "edit":
            action = decision["edited_action"]
            call = {**call, "name": action["name"], "args": action["args"]}
        elif decision["type"] != "approve":
            answers.append(_answer_instead(call, decision))
        calls.append(call)
    kinds = {call_id: decision["type"] for call_id, decision in decisions.items()}
    metadata = {**reply.response_metadata, keys.DECISIONS: kinds}
    return [reply.model_copy(update={"tool_calls": calls, "response_metadata": metadata}), *answers]


def rejection(name: str, reason: str | None) -> str:
    more = f"Their reason: {reason}" if reason else "Do not retry it unless they ask."
    return f"User rejected the tool call for `{name}`, so it was not executed. {more}"


def with_user_words(result: ToolMessage, decision: Mapping[str, Any]) -> ToolMessage:
    """The result, marked with what a person wrote in their decision, so that it is told from a tool's output.

    A program that decides by a rule of its own says so with `"automatic": True`.
    """
    if not decision.get("message") or decision.get("automatic"):
        return result
    metadata = {**result.response_metadata, keys.USER_WORDS: decision["message"]}
    return result.model_copy(update={"response_metadata": metadata})


def rejected_result(name: str, call_id: str | None, decision: Mapping[str, Any]) -> ToolMessage:
    """The result of a call that a person rejected when the tool itself asked."""
    result = Refusal(rejection(name, decision.get("message")), "rejected").result(name, call_id)
    return with_user_words(result, decision)


def _answer_instead(call: ToolCall, decision: Mapping[str, Any]) -> ToolMessage:
    kind, text = decision["type"], decision.get("message") or ""
    if kind == "reject":
        text = rejection(call["name"], text)
    result = ToolMessage(
        _UNASKED if kind == "unasked" else text,
        name=call["name"],
        tool_call_id=call["id"],
        status="success" if kind == "respond" else "error",
        response_metadata={keys.DECISION: kind},
        additional_kwargs={keys.SOURCE: "hitl_interrupt_decision", keys.SOURCE_DATA: {"decision": kind}},
    )
    return with_user_words(result, decision)
