"""One attempt at a run: drive the agent from wherever the run stands to an outcome."""

import asyncio
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from ._claim import Claim
from ._storage import FencedSaver

# Checkpoints carry the run's id under this key, so a step that has it proves that the task is in the thread.
RUN_KEY = "benthic_run"
_LINE = 160


async def attempt(
    agent: Pregel[Any, Any, Any, Any], saver: FencedSaver, claim: Claim, control: RunControl
) -> tuple[str, dict[str, Any]]:
    """Return the run's new state, "done" or "waiting", and its outcome."""
    thread = {"thread_id": claim.lease.thread_id}
    latest = await saver.aget_tuple({"configurable": thread})
    given = claim.request["input"]
    # An "update" is the agent keeping what an earlier run had finished, before it takes the task.
    if latest and latest.metadata.get(RUN_KEY) == claim.id and latest.metadata.get("source") != "update":
        # Not None, which an agent with `approve_on_resume` takes for an approval.
        given = Command(resume=await asyncio.to_thread(claim.answers))
    config = RunnableConfig(configurable=claim.request["configurable"] | thread, metadata={RUN_KEY: claim.id})

    state: dict[str, Any] = {}
    interrupts: dict[str, Any] | None = None
    events: Any = agent.astream(
        given,
        config,
        context=claim.request["context"],
        stream_mode=["updates", "values"],
        subgraphs=True,
        durability="sync",
        control=control,
    )
    async for namespace, mode, data in events:
        if mode == "values":
            state = state if namespace else data
        elif "__interrupt__" not in data:
            for line in _progress(data):
                claim.note("  " * len(namespace) + line)
        elif not namespace:
            interrupts = (interrupts or {}) | {each.id: each.value for each in data["__interrupt__"]}

    outcome = {"usage": state.get("usage")}
    if interrupts is not None:
        return "waiting", _plain(outcome | {"interrupts": interrupts})
    last = (state.get("messages") or [None])[-1]
    outcome["answer"] = str(last.text) if last is not None else ""
    return "done", _plain(outcome | {key: state.get(key) for key in ("stop_reason", "structured_response")})


def _progress(updates: dict[str, Any]) -> list[str]:
    """A line for each tool call that the model has just asked for."""
    calls = [
        call
        for update in updates.values()
        if isinstance(update, dict) and isinstance(update.get("messages"), list)
        for message in update["messages"]
        if isinstance(message, AIMessage)
        for call in message.tool_calls
    ]
    lines = [" ".join([call["name"], *(str(v)[:_LINE] for v in call["args"].values())]) for call in calls]
    return [" ".join(line.split())[:_LINE] for line in lines]


def _plain(outcome: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = to_jsonable_python(
        outcome, fallback=repr, bytes_mode="base64", inf_nan_mode="null"
    )
    return plain
