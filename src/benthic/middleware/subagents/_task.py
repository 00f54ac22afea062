"""One run of a subagent: what it is given, and how its answer and its changes come back."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import BaseModel

from benthic._backend_core.state import apply_writes
from benthic._core.cancellation import ended_by_cancel
from benthic._core.io import IO
from benthic._core.messages import EXPLANATIONS, fork_messages
from benthic._core.metering import BudgetSpentError
from benthic._core.runs import current_run
from benthic._core.scope import current_scope, in_scope
from benthic._core.setup import parts_of
from benthic._core.tools import Context
from benthic._files.child_state import earlier_file_writes, merge_fields, return_files
from benthic._langgraph.step import current_step

_NO_LIMIT = 9_999  # the `recursion_limit` that `create_agent` gives every graph


@dataclass
class _Progress:
    """The subagent's latest state, which is still there if its run raises."""

    state: Any


async def run_task(
    io: IO,
    runtime: Context,
    agent: Runnable[Any, Any],
    spec: Mapping[str, Any],
    task: str,
    private: Collection[str],
) -> Command[Any]:
    name, step = spec["name"], current_step()

    def shared(state: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in state.items() if k not in private}

    before = shared(runtime.state)
    if step.has("files"):
        before["files"] = apply_writes(before.get("files"), earlier_file_writes(step, runtime))
    messages = fork_messages(runtime.state, task) if spec.get("mode") == "fork" else [HumanMessage(task)]

    progress = _Progress({})
    stops_itself = hasattr(agent, "builder") and parts_of(agent) is not None
    subagents = (*current_scope().subagents, name)
    try:
        # Approving a task approves none of the subagent's calls.
        with in_scope(approved=False, subagents=subagents):
            async with ended_by_cancel(io, None if stops_itself else 0):
                await _invoke(io, agent, {**before, "messages": messages}, name, progress)
        text = _answer(name, progress.state, messages[-1])
        if why := EXPLANATIONS.get(progress.state.get("stop_reason")):
            text += f"\n\nThis report is incomplete: {why}."
    except BudgetSpentError as spent:  # a graph that isn't ours has no way to stop cleanly
        text = str(spent)
    except Exception as error:
        if not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error):
            for note in return_files(step, name, agent, before, progress.state):  # its work so far is kept
                error.add_note(f"Conflict: {note}")
        raise

    after = shared(progress.state)
    conflicts = return_files(step, name, agent, before, after)
    if step.has("files"):
        after.pop("files", None)
    update, more = merge_fields(step, name, before, after)
    text = "\n\n".join([text, *(f"Conflict: {note}" for note in (*conflicts, *more))])
    return Command(update={**update, "messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})


async def _invoke(io: IO, agent: Runnable[Any, Any], state: Any, name: str, progress: _Progress) -> None:
    """Run the agent, keeping its latest state in `progress.state`."""
    config: RunnableConfig = {
        "run_name": name,
        "metadata": {"lc_agent_name": name},
        "configurable": {"ls_agent_type": "subagent"},
    }
    if not isinstance(agent, Pregel):
        # A graph merges this with the parent's metadata; anything else would get it alone.
        config["metadata"] = {**ensure_config()["metadata"], **config["metadata"]}
        progress.state = await io.call(agent, "invoke", state, config)
        return
    config["recursion_limit"] = _recursion_limit(agent)
    if io.sync:
        for values in agent.stream(state, config, stream_mode="values", output_keys=agent.output_channels):
            progress.state = values
    else:
        async for values in agent.astream(
            state, config, stream_mode="values", output_keys=agent.output_channels
        ):
            progress.state = values


def _recursion_limit(agent: Pregel[Any, Any, Any, Any]) -> int:
    """The caller's limit or the subagent's own, whichever is set and lower."""
    run = current_run()  # a script's graph has a limit of its own, which isn't the caller's
    callers = run.recursion_limit if run else ensure_config()["recursion_limit"]
    own = (agent.config or {}).get("recursion_limit", _NO_LIMIT)
    return min((limit for limit in (callers, own) if limit != _NO_LIMIT), default=_NO_LIMIT)


def _answer(name: str, state: Any, task: AnyMessage) -> str:
    if not isinstance(state, Mapping) or "messages" not in state:
        raise ValueError(
            f"CompiledSubAgent must return a state containing a 'messages' key; {name!r} didn't."
        )
    if (data := state.get("structured_response")) is not None:
        if isinstance(data, BaseModel):
            return data.model_dump_json()
        is_record = dataclasses.is_dataclass(data) and not isinstance(data, type)
        return json.dumps(dataclasses.asdict(data) if is_record else data, ensure_ascii=False, default=str)
    given = state["messages"]
    messages = convert_to_messages(given if isinstance(given, list | tuple) else [given])
    asked = [index for index, each in enumerate(messages) if each.type == "human" and each.text == task.text]
    said = messages[asked[-1] + 1 :] if asked else messages
    replies = [message for message in said if isinstance(message, AIMessage)]
    # A `return_direct` tool ends on its result, and a function may answer in plain text.
    if not replies or (replies[-1].tool_calls and isinstance(said[-1], ToolMessage)):
        return said[-1].text.rstrip() if said else ""
    return next(filter(None, (reply.text.rstrip() for reply in reversed(replies))), "")
