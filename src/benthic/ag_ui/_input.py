"""What a client's request may give the agent: new user messages, or answers to what the run waits for.

The thread on the server is the record. A client can't write the agent's history, state, prompt or tools.
"""

from collections.abc import Mapping
from typing import Any

from ag_ui.core import DataSource, ResumeEntry, RunAgentInput, TextPart, UserMessage
from langchain_core.messages import HumanMessage
from langgraph.types import Command, StateSnapshot
from starlette.exceptions import HTTPException


def graph_input(body: RunAgentInput, state: StateSnapshot, *, steered: bool) -> Any:
    """The input of the run that `body` asks for. `steered` says whether the user's words wait already."""
    messages, entries = _new_messages(body, state), body.resume or []
    if messages:
        if any(entry.status == "resolved" for entry in entries):
            raise HTTPException(400, "Send either answers or a new message. To add words to answers, steer.")
        return {"messages": messages}
    asked = {each.id: each.value for each in state.interrupts}
    for entry in entries:
        if entry.interrupt_id not in asked:
            raise HTTPException(409, f"The thread doesn't wait for the interrupt {entry.interrupt_id!r}.")
    if state.next or asked:
        return Command(
            resume={each.interrupt_id: _answer(each, asked[each.interrupt_id]) for each in entries}
        )
    if steered:
        return {"messages": []}
    raise HTTPException(400, "There is nothing to run: `messages` must end with a new message of the user's.")


def ignored_fields(body: RunAgentInput) -> list[str]:
    """The fields that hold something which the agent doesn't get."""
    state = body.state
    if isinstance(state, dict):  # a client sends back what it was sent
        state = state.keys() - {"todos"}
    given = {"tools": body.tools, "context": body.context, "state": state}
    return [name for name, value in given.items() if value]


def actions_in(question: object) -> list[Mapping[str, Any]]:
    """The calls that an interrupt asks about. Empty unless it is an approval, or `ask_user`'s."""
    if isinstance(question, Mapping):
        return list(question.get("action_requests", ()))
    return []


def _answer(entry: ResumeEntry, question: object) -> Any:
    actions, payload = actions_in(question), entry.payload
    if not actions:
        if entry.status == "cancelled":
            raise HTTPException(400, "Only an approval can be cancelled. Answer, or send a new message.")
        return payload
    if entry.status == "cancelled" or payload == {"approved": False}:
        return {"decisions": [{"type": "reject"} for _ in actions]}
    if payload == {"approved": True}:
        return {"decisions": [{"type": "approve"} for _ in actions]}
    return payload


def _new_messages(body: RunAgentInput, state: StateSnapshot) -> list[HumanMessage]:
    known = {message.id for message in state.values.get("messages", ())}
    found = []
    for message in reversed(body.messages):
        if not isinstance(message, UserMessage) or message.id in known:
            break
        found.append(HumanMessage(_content(message), id=message.id))
    return found[::-1]


def _content(message: UserMessage) -> str | list[Any]:
    if isinstance(message.content, str):
        if not message.content.strip():
            raise HTTPException(400, "The message is empty.")
        return message.content
    blocks: list[Any] = []
    for part in message.content:
        if isinstance(part, TextPart):
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part.source, DataSource):
            kind = "file" if part.type == "document" else part.type
            blocks.append({"type": kind, "base64": part.source.value, "mime_type": part.source.mime_type})
        else:  # an address or a provider's file id would be opened with the server's rights
            raise HTTPException(400, "Send an attachment's data, not its address.")
    if not blocks:
        raise HTTPException(400, "The message is empty.")
    return blocks
