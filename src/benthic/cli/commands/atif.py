"""A stored thread in Harbor's Agent Trajectory Interchange Format (ATIF)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.types import StateSnapshot

from benthic import create_deep_agent
from benthic._core.usage import add_usage
from benthic._langgraph.checkpoints import for_reading
from benthic._version import __version__
from benthic.cli.session.events import is_typed, turns
from benthic.middleware.summarization import SUMMARIZATION_EVENT_KEY

Json = dict[str, Any]


async def trajectory(saver: BaseCheckpointSaver[Any], thread_id: str, model: str | None) -> Json:
    """The thread as it stands, with its subagents embedded. Turns that were rewound are left out."""
    runs: dict[str, list[CheckpointTuple]] = defaultdict(list)
    async for saved in saver.alist({"configurable": {"thread_id": thread_id}}):
        runs[saved.config["configurable"]["checkpoint_ns"]].append(saved)
    if not runs:
        raise ValueError(f"Thread {thread_id!r} has no step yet.")
    document, _ = await _Exporter(saver, runs).export("")
    if model:
        document["agent"]["model_name"] = model
    return {**document, "session_id": thread_id, "trajectory_id": thread_id}


class _Exporter:
    """Reads a thread's checkpoints, which are grouped by namespace: "" or one for each run of a subagent."""

    def __init__(self, saver: BaseCheckpointSaver[Any], runs: Mapping[str, list[CheckpointTuple]]) -> None:
        self.saver, self.runs = saver, runs
        self.reader = create_deep_agent(checkpointer=saver)

    async def export(self, namespace: str) -> tuple[Json, Json]:
        """One agent's trajectory, and its usage."""
        history = _lineage(self.runs[namespace])
        state = await self._state(history[-1])
        messages = state.values.get("messages", ())
        steps = _steps(messages, _compactions(history))
        usage = await self._usage(history, messages)
        results = {
            result.get("source_call_id"): result
            for step in steps
            for result in step.get("observation", {}).get("results", ())
        }
        answered = _answered_calls(history)
        kept = [task_id for task_id, call_id in answered.items() if call_id in results]
        running = [task.id for task in state.tasks if task.id not in kept]
        subagents = []
        for task_id in [*kept, *running]:
            for inner in self._started_by(namespace, task_id):
                subagent, used = await self.export(inner)
                subagents.append(subagent)
                if task_id not in answered:  # its usage reaches its parent's only when it returns
                    usage = add_usage(usage, used)
                elif task_id in kept:
                    references = results[answered[task_id]].setdefault("subagent_trajectory_ref", [])
                    references.append({"trajectory_id": inner})
        name = history[-1].metadata.get("lc_agent_name") if namespace else None
        ending = _without_none({key: state.values.get(key) for key in ("stop_reason", "verification")})
        document = {
            "schema_version": "ATIF-v1.8",
            "trajectory_id": namespace,
            "agent": {"name": name or "benthic", "version": __version__},
            "steps": steps,
            "final_metrics": _final_metrics(usage, len(steps)),
            "subagent_trajectories": subagents or None,
            "extra": ending or None,
        }
        return _without_none(document), usage

    async def _state(self, saved: CheckpointTuple) -> StateSnapshot:
        return await self.reader.aget_state(for_reading(saved, self.saver))

    async def _usage(self, history: Sequence[CheckpointTuple], messages: Sequence[AnyMessage]) -> Json:
        """The sum of each remaining turn's last count, since `usage` starts afresh with every turn."""
        by_turn: dict[str | None, Json] = {}
        for saved, following in zip(history, [*history[1:], None], strict=True):
            if following is None or following.metadata.get("source") == "input":
                values = (await self._state(saved)).values
                for opening in turns(values.get("messages", ()))[-1:]:
                    by_turn.setdefault(opening.id, values.get("usage") or {})
        used = [by_turn.get(opening.id, {}) for opening in turns(messages)]
        return reduce(add_usage, used, add_usage({}, {}))

    def _started_by(self, namespace: str, task_id: str) -> list[str]:
        """The namespaces of the subagents that a tool call ran. A second try has a number after its name."""
        first = f"{namespace}|tools:{task_id}".removeprefix("|")
        tries = [name for name in self.runs if name.removeprefix(f"{first}|").isdigit()]
        return [first, *sorted(tries)] if first in self.runs else []


def _lineage(latest_first: Sequence[CheckpointTuple]) -> list[CheckpointTuple]:
    """The latest checkpoint and its ancestors, oldest first."""
    by_id = {saved.checkpoint["id"]: saved for saved in latest_first}
    lineage = [latest_first[0]]
    while True:
        parent = lineage[-1].parent_config
        if not parent or parent["configurable"]["checkpoint_id"] not in by_id:
            return lineage[::-1]
        lineage.append(by_id[parent["configurable"]["checkpoint_id"]])


def _answered_calls(history: Sequence[CheckpointTuple]) -> dict[str, str]:
    """The id of the tool call that each of LangGraph's tasks answered."""
    return {
        task_id: message.tool_call_id
        for saved in history
        for task_id, channel, written in saved.pending_writes or ()
        if channel == "messages" and isinstance(written, list)
        for message in written
        if isinstance(message, ToolMessage)
    }


def _compactions(history: Sequence[CheckpointTuple]) -> dict[int, Json]:
    """Each compaction, by how many messages the thread had then."""
    found: dict[int, Json] = {}
    for saved in history:
        event = saved.checkpoint["channel_values"].get(SUMMARIZATION_EVENT_KEY)
        if not event:
            found = {}
            continue
        # A rewind brings an earlier event back, which undoes those after it.
        index = event.get("created_at_index", event["cutoff_index"])
        found = {earlier: found[earlier] for earlier in found if earlier < index} | {index: event}
    return found


def _steps(messages: Sequence[AnyMessage], compactions: Mapping[int, Json]) -> list[Json]:
    steps: list[Json] = []
    callers: dict[str | None, Json] = {}
    for index, message in enumerate(messages):
        if index in compactions:
            steps.append(_compaction_step(compactions[index]))
        if isinstance(message, AIMessage):
            steps.append(_agent_step(message))
            callers |= {call["id"]: steps[-1] for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in callers:
            result = {"source_call_id": message.tool_call_id, "content": _text(message)}
            observation = callers[message.tool_call_id].setdefault("observation", {"results": []})
            observation["results"].append({**result, "extra": {"status": message.status}})
        else:
            steps.append({"source": "user" if is_typed(message) else "system", "message": _text(message)})
    steps += [_compaction_step(event) for index, event in compactions.items() if index >= len(messages)]
    if not steps:  # the format needs one
        steps.append({"source": "system", "message": "No message is stored."})
    return [{"step_id": number, **step} for number, step in enumerate(steps, 1)]


def _agent_step(message: AIMessage) -> Json:
    blocks: list[Any] = message.content_blocks
    reasoning = "\n".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
    calls = [
        {"tool_call_id": call["id"], "function_name": call["name"], "arguments": call["args"]}
        for call in message.tool_calls
    ]
    step: Json = {
        "source": "agent",
        "model_name": message.response_metadata.get("model_name"),
        "message": str(message.text),
        "reasoning_content": reasoning.strip() or None,
        "tool_calls": calls or None,
    }
    if message.invalid_tool_calls:
        step["extra"] = {"invalid_tool_calls": message.invalid_tool_calls}
    usage = message.usage_metadata
    if usage:
        step["metrics"] = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "cached_tokens": usage.get("input_token_details", {}).get("cache_read", 0),
        }
    return _without_none(step)


def _compaction_step(event: Json) -> Json:
    return {
        "source": "system",
        "message": f"A summary replaced the first {event['cutoff_index']} messages.",
        "observation": {"results": [{"content": str(event["summary_message"].text)}]},
        "extra": {"context_management": {"type": "compaction", "boundary": "replace"}},
    }


def _text(message: AnyMessage) -> str:
    """The message's text, with a mark for each image or file: ATIF holds those only as separate files."""
    blocks: list[Any] = message.content_blocks
    return "\n".join(block.get("text", f"[{block['type']}]") for block in blocks)


def _final_metrics(usage: Json, steps: int) -> Json:
    return _without_none(
        {
            "total_prompt_tokens": usage["input_tokens"],
            "total_completion_tokens": usage["output_tokens"],
            "total_cached_tokens": usage["cached_tokens"],
            "total_cost_usd": usage["cost_usd"],
            "total_steps": steps,
            "extra": {"model_calls": usage["model_calls"], "agents": usage["agents"]},
        }
    )


def _without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
