"""Undoing turns: the conversation, and the files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.messages import is_user_turn
from benthic._files.state import FilesState, apply_writes
from benthic._langgraph.checkpoints import put_state
from benthic.journal._history import History
from benthic.journal._middleware import journal_middleware_of
from benthic.journal._records import Record, in_force
from benthic.journal._undo import CHANGED, new_mark, undo_files

Agent = CompiledStateGraph[Any, Any, Any, Any]


@dataclass(frozen=True)
class RewindResult:
    """What a rewind did. `str()` of it is a report for people.

    Attributes:
        message: The user's message that began the earliest turn undone.
        restored: The files put back or removed.
        conflicts: The files left alone, with the cause of each in `reasons`.
        commands: The shell commands of those turns, which are not undone.
        tools: The other tools called whose effects, if they had any, are not undone.
    """

    message: AnyMessage
    restored: list[str]
    conflicts: list[str]
    reasons: Mapping[str, str]
    commands: list[str]
    tools: list[str]

    def __str__(self) -> str:
        said = " ".join(self.message.text.split())
        lines = [f"Rewound to before: {said if len(said) <= 70 else said[:69] + '…'}"]
        lines += [f"Restored {path}" for path in self.restored]
        lines += [f"Left alone {path}: {self.reasons[path]}" for path in self.conflicts]
        if CHANGED in self.reasons.values():
            lines.append("To put those back too, rewind again now, with force.")
        lines.append("Shell commands are not undone" + (":" if self.commands else "."))
        lines += [f"  {command}" for command in self.commands]
        if self.tools:
            lines.append(f"Nor are the effects of: {', '.join(self.tools)}")
        return "\n".join(lines)


def rewind(
    agent: Agent,
    config: RunnableConfig,
    to: int | str | None = None,
    force: bool = False,
    *,
    context: Any = None,
) -> RewindResult:
    """Undo a thread's last user turn, or all its turns from `to` on. The thread must not be running.

    Args:
        agent: Made by `create_deep_agent`, with a checkpointer and a journal.
        config: Names the thread.
        to: A user message's id, or its number: 1 is the first turn and -1 the last.
        force: Also put back files that someone changed since. Straight after a rewind that left such
            files, and without `to`, it finishes that rewind and undoes no further turn.
        context: The run's context, if a backend needs it to find its files.
    """
    return drive(_rewind(SYNC, agent, config, to, force, context))


async def arewind(
    agent: Agent,
    config: RunnableConfig,
    to: int | str | None = None,
    force: bool = False,
    *,
    context: Any = None,
) -> RewindResult:
    """The async form of `rewind`."""
    return await _rewind(ASYNC, agent, config, to, force, context)


async def _rewind(
    io: IO, agent: Agent, config: RunnableConfig, to: int | str | None, force: bool, context: Any
) -> RewindResult:
    root = journal_middleware_of(agent)
    journal = root.journal if root else None
    if root is None or journal is None or not isinstance(agent.checkpointer, BaseCheckpointSaver):
        raise ValueError("rewind needs an agent made by create_deep_agent with checkpointer= and journal=.")
    if (thread_id := config.get("configurable", {}).get("thread_id")) is None:
        raise ValueError('rewind needs the thread: pass {"configurable": {"thread_id": ...}}.')
    head = await io.call(agent.checkpointer, "get_tuple", {"configurable": {"thread_id": str(thread_id)}})
    if head is None:
        raise ValueError(f"There is nothing to undo: thread {thread_id!r} doesn't exist.")

    history = History(io, agent, head)
    message, start, then = await _turn_to_undo(history, to, force)
    now, began = await history.values(0), history.checkpoints[start]
    calls = _calls_since(await io.run(journal._records, thread_id), began.checkpoint["id"])
    undone = {each.id for each in now.get("messages", ())} - {each.id for each in then["messages"]}

    async def undo_outside_the_state() -> tuple[list[str], dict[str, str]]:
        for feature in root.features:
            await io.run(feature._rewound, str(thread_id), undone | {str(message.id)})
        mark = new_mark(head.checkpoint["id"], began.checkpoint["id"])
        return await undo_files(io, root, journal, thread_id, calls, mark, force)

    restored, left = await _as_a_run(io, agent, config, context, undo_outside_the_state)

    old, new = then.get("files", {}), now.get("files", {})
    changed = {path for path in {**old, **new} if old.get(path) != new.get(path)}
    kept = set() if force else changed & await history.files_set_by_people(start)
    then["files"] = apply_writes(old, [{path: new.get(path) for path in kept}])
    restored += changed - kept
    left |= dict.fromkeys(kept, CHANGED)
    await put_state(io, agent, head, then, began, {"rewound_to": message.id, "left_alone": len(left)})

    effects = [call for call in calls if call.has_effects]
    commands = [call.command for call in effects if call.command is not None]
    tools = sorted({call.tool for call in effects if call.command is None})
    return RewindResult(message, sorted(restored), sorted(left), left, commands, tools)


async def _turn_to_undo(
    history: History, to: int | str | None, force: bool
) -> tuple[AnyMessage, int, dict[str, Any]]:
    """The turn's first message, the checkpoint at which it came, and the state without it."""
    newest, last = 0, history.checkpoints[0].metadata
    if force and to is None and last.get("left_alone"):  # finish the rewind that left files alone
        newest, to = 1, cast(str, last.get("rewound_to"))
        while await history.at(newest) and not await history.holds(newest, to):
            newest += 1
    message = _chosen((await history.values(newest)).get("messages", []), to)
    start = await history.first_with(message.id, newest)
    state = await history.values(start)
    messages = state["messages"]
    cut = next(index for index, each in enumerate(messages) if each.id == message.id)
    # Several user messages that came in one input are one turn.
    while to is None and cut and is_user_turn(messages[cut - 1]):
        if await history.holds(start + 1, messages[cut - 1].id):
            break
        cut -= 1
    return messages[cut], start, {**state, "messages": messages[:cut]}


def _calls_since(records: list[Record], checkpoint: str) -> list[Record]:
    if any(record.status == "pruned" and record.checkpoint >= checkpoint for record in records):
        raise ValueError("That turn can't be undone: the journal's copies of its files have been pruned.")
    return [call for call in in_force(records) if call.checkpoint >= checkpoint]


def _chosen(messages: list[AnyMessage], to: int | str | None) -> AnyMessage:
    turns = [message for message in messages if is_user_turn(message)]
    if not turns:
        raise ValueError("There is nothing to undo: the thread has no user turn.")
    if isinstance(to, str):
        if (found := next((turn for turn in turns if turn.id == to), None)) is None:
            raise ValueError(f"The thread has no user message with the id {to!r}.")
        return found
    number = -1 if to is None else to
    if not 1 <= abs(number) <= len(turns):
        raise ValueError(f"There is no turn {to}: the thread has {len(turns)}, numbered from 1.")
    return turns[number - 1 if number > 0 else number]


async def _as_a_run(io: IO, agent: Agent, config: RunnableConfig, context: Any, work: Any) -> Any:
    """Do `work` inside a graph, where backends find their store, context and namespace."""
    results = []

    async def node(state: FilesState) -> None:
        results.append(await work())

    builder = StateGraph(FilesState, context_schema=agent.context_schema)
    builder.add_node("rewind", (lambda state: drive(node(state))) if io.sync else node).add_edge(
        START, "rewind"
    )
    graph = builder.compile(store=agent.store, checkpointer=False).with_config(
        metadata=(agent.config or {}).get("metadata", {})
    )
    await io.call(graph, "invoke", {"messages": []}, config, context=context)
    return results[0]
