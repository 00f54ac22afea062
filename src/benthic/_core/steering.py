"""Puts the words that wait in a thread's inbox before an agent's next request.

A text leaves the inbox only once the thread's stored messages hold it, and it is known there by its id. So a
crash at any point neither loses it nor repeats it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.middleware import Request, Response, emit
from benthic._core.runs import LOCK, current_run
from benthic._langgraph.step import current_step

_NOTE = (
    "[While you work, the user has told the agent that delegated to you:]\n{text}\n"
    "[Follow this if it bears on your job. Your last reply must still be your whole report.]"
)


@dataclass
class _Delivery:
    """What one invocation of one agent has still to be told."""

    due: dict[str, HumanMessage] = field(default_factory=dict)
    goes_on: bool = False


def _delivery() -> _Delivery:
    shared = current_step().run_shared
    delivery: _Delivery = shared.get(_Delivery) or shared.setdefault(_Delivery, _Delivery())
    return delivery


async def steers_for(io: IO, request: Request) -> list[HumanMessage]:
    """The messages to add to this request. The main agent gets the user's words, and a subagent a note."""
    steers = await _collect(io, request.state["messages"])
    for each in steers:
        if keys.STEER in each.additional_kwargs:
            emit(request.runtime, {"type": "steer", "id": each.id, "text": each.content})
    return steers


def mark_delivered(steers: Sequence[HumanMessage]) -> None:
    """Say that this step adds these messages to the state."""
    run = current_run()
    if run is None or not steers:
        return
    for each in steers:
        del _delivery().due[str(each.id)]
        if keys.STEER in each.additional_kwargs:
            run.delivered.add(str(each.id))


async def go_on_if_steered(io: IO, request: Request, response: Response, sent: list[HumanMessage]) -> None:
    """If the run would end on this response while the user's words wait, go back to the model."""
    reply = next((each for each in reversed(response.result) if isinstance(each, AIMessage)), None)
    if reply is not None and reply.tool_calls and response.structured_response is None:
        return
    due = await _collect(io, request.state["messages"])
    if any(each not in sent for each in due):
        _delivery().goes_on = True
        repeat_jump()


def repeat_jump() -> None:
    """Write the jump that `go_on_if_steered` asked for. A jump lasts only to the end of its node."""
    step = current_step()
    if _delivery().goes_on and not step.written("jump_to"):
        step.send("jump_to", "model")


def forget_jump() -> None:
    _delivery().goes_on = False


async def _collect(io: IO, messages: Sequence[AnyMessage]) -> list[HumanMessage]:
    """Take what waits and isn't among `messages`. Returns all that this agent has taken and not delivered."""
    run = current_run()
    if run is None:
        return []
    due, waiting = _delivery().due, await run.waiting(io)
    if not waiting:
        return list(due.values())
    present = {message.id for message in messages}
    if not run.is_main_agent():
        for steer in waiting:
            note_id = f"{steer.id}-note"
            if steer.id not in run.taken and note_id not in present:
                source = {keys.SOURCE: "steer_note"}
                due[note_id] = HumanMessage(
                    _NOTE.format(text=steer.text), id=note_id, additional_kwargs=source
                )
        return list(due.values())

    with LOCK:
        for steer in waiting:
            if steer.id not in run.taken and steer.id not in present:
                due[steer.id] = HumanMessage(steer.text, id=steer.id, additional_kwargs={keys.STEER: True})
            run.taken.add(steer.id)
    stored = [steer.id for steer in waiting if steer.id in present or steer.id in run.delivered]
    if stored:
        await current_step().saved()
        await run.clear(io, stored)
    return list(due.values())
