"""One run of a subagent: what it is given, and what comes back."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import BaseModel

from benthic._core.asking import APPROVED, SUBAGENTS
from benthic._core.call_order import WRITERS
from benthic._core.endings import EXPLANATIONS
from benthic._core.io import IO
from benthic._core.messages import fork_messages
from benthic._core.metering import BudgetSpentError, metering
from benthic._core.tools import Context
from benthic._files.state import apply_writes
from benthic._langgraph.channels import keeps_input
from benthic._langgraph.step import Step, current_step
from benthic.middleware.subagents._changes import return_fields, return_files

# State that belongs to one agent. `create_deep_agent` adds every key that is marked private.
_OWN_KEYS = frozenset(
    {"messages", "todos", "structured_response", "usage", "stop_reason", "rubric", "jump_to"}
    | {"skills_metadata", "skills_load_errors", "pinned_skills", "memory_contents", "hitl_edited_tool_calls"}
    | {"_summarization_event", "_summarization_session_id", "_context_trims", "_skill_tools_disclosed"}
    | {"_rubric_status", "_rubric_iterations", "_rubric_evaluations", "_rubric_criteria", "_active_rubric"}
    | {"_current_grading_run_id", "_learning", "verification"}
)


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
        return {k: v for k, v in state.items() if k not in _OWN_KEYS and k not in private}

    before = shared(runtime.state)
    if step.has("files"):
        before["files"] = apply_writes(before.get("files"), _earlier_file_writes(step))
    messages = fork_messages(runtime.state, task) if spec.get("mode") == "fork" else [HumanMessage(task)]

    latest: list[Any] = [{}]
    token = SUBAGENTS.set((*SUBAGENTS.get(), name))
    approval = APPROVED.set(False)  # approving a task approves none of the subagent's calls
    try:
        with metering(name=name):
            await _invoke(io, agent, {**before, "messages": messages}, name, latest)
        text = _answer(name, latest[0], messages[-1])
        if why := EXPLANATIONS.get(latest[0].get("stop_reason")):
            text += f"\n\nThis report is incomplete: {why}."
    except BudgetSpentError as spent:  # a graph that isn't ours has no way to stop cleanly
        text = str(spent)
    except Exception as error:
        if not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error):
            for note in _return_files(step, name, agent, before, latest[0]):  # its work so far is kept
                error.add_note(f"Conflict: {note}")
        raise
    finally:
        APPROVED.reset(approval)
        SUBAGENTS.reset(token)

    after = shared(latest[0])
    conflicts = _return_files(step, name, agent, before, after)
    if step.has("files"):
        after.pop("files", None)
    update, more = return_fields(step, name, before, after)
    text = "\n\n".join([text, *(f"Conflict: {note}" for note in (*conflicts, *more))])
    return Command(update={**update, "messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})


async def _invoke(io: IO, agent: Runnable[Any, Any], state: Any, name: str, latest: list[Any]) -> None:
    """Run the agent, keeping its latest state in `latest[0]`."""
    config: RunnableConfig = {
        "run_name": name,
        "metadata": {"lc_agent_name": name},
        "configurable": {"ls_agent_type": "subagent"},
    }
    if not isinstance(agent, Pregel):
        # A graph merges this with the parent's metadata; anything else would get it alone.
        config["metadata"] = {**ensure_config()["metadata"], **config["metadata"]}
        latest[0] = await io.call(agent, "invoke", state, config)
    elif io.sync:
        for values in agent.stream(state, config, stream_mode="values", output_keys=agent.output_channels):
            latest[0] = values
    else:
        async for values in agent.astream(
            state, config, stream_mode="values", output_keys=agent.output_channels
        ):
            latest[0] = values


def _earlier_file_writes(step: Step) -> list[Any]:
    """What file tools wrote earlier in the same reply. Unlike subagents' work, a resume finds it too.

    If middleware tries this call again, the subagent goes on from the files that its failed try left.
    """
    earlier = [write for sibling in step.earlier_calls(WRITERS) for write in sibling.writes("files")]
    return earlier + step.written("files")


def _return_files(
    step: Step, name: str, agent: Runnable[Any, Any], before: Mapping[str, Any], after: Any
) -> list[str]:
    files = after.get("files") if step.has("files") and isinstance(after, Mapping) else None
    if not isinstance(files, Mapping):
        return []
    # A graph that merges writes to `files` ends with all of them, so there a missing path was deleted.
    # Anything else may return only the files that it made.
    if not (isinstance(agent, Pregel) and keeps_input(agent, "files")):
        files = apply_writes(before["files"], [files])
    return return_files(name, before["files"], files)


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
