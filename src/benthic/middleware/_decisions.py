"""What a person's decisions make of a reply and its results."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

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
    metadata = {**reply.response_metadata, "decisions": kinds}
    return [reply.model_copy(update={"tool_calls": calls, "response_metadata": metadata}), *answers]


def rejection(name: str, reason: str | None) -> str:
    more = f"Their reason: {reason}" if reason else "Do not retry it unless they ask."
    return f"User rejected the tool call for `{name}`, so it was not executed. {more}"


def _answer_instead(call: ToolCall, decision: Mapping[str, Any]) -> ToolMessage:
    kind, text = decision["type"], decision.get("message") or ""
    if kind == "reject":
        text = rejection(call["name"], text)
    return ToolMessage(
        _UNASKED if kind == "unasked" else text,
        name=call["name"],
        tool_call_id=call["id"],
        status="success" if kind == "respond" else "error",
        response_metadata={"decision": kind},
        additional_kwargs={"lc_source": "hitl_interrupt_decision", "lc_data": {"decision": kind}},
    )
