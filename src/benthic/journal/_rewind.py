"""Undoing turns, and taking that back: the conversation, and the files."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from benthic._backend_core.state import FilesState, apply_writes
from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.messages import is_user_turn
from benthic._core.traits import CHANGES, traits_of
from benthic._langgraph.checkpoints import put_state
from benthic.backends.state import StateBackend
from benthic.journal._commands import CommandWatch
from benthic.journal._history import FORKED_FROM, LEFT_ALONE, REDO_LEFT, REDO_OF, REWOUND_TO, History
from benthic.journal._middleware import JournalMiddleware, journal_middleware_of
from benthic.journal._places import workspace_of
from benthic.journal._records import Record, in_force
from benthic.journal._results import RedoResult, RewindResult
from benthic.journal._store import Journal
from benthic.journal._undo import CHANGED, CHANGED_SINCE_REWIND, FileUndo, Outcome, files_of, new_record

_NEW_TURN = "There is nothing to redo: the thread has gone on since its last rewind."

Agent = CompiledStateGraph[Any, Any, Any, Any]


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


def redo(agent: Agent, config: RunnableConfig, force: bool = False, *, context: Any = None) -> RedoResult:
    """Take back a thread's last rewind, conversation and files, unless a new turn has begun since.

    Args:
        agent: Made by `create_deep_agent`, with a checkpointer and a journal.
        config: Names the thread.
        force: Also bring back files that someone changed since the rewind. Straight after a redo that left
            such files, it finishes that redo. The next rewind puts their versions back.
        context: The run's context, if a backend needs it to find its files.
    """
    return drive(_redo(SYNC, agent, config, force, context))


async def aredo(
    agent: Agent, config: RunnableConfig, force: bool = False, *, context: Any = None
) -> RedoResult:
    """The async form of `redo`."""
    return await _redo(ASYNC, agent, config, force, context)


@dataclass
class _Thread:
    """A thread that isn't running, and the agent's means of changing it."""

    io: IO
    agent: Agent
    config: RunnableConfig
    context: Any
    id: str
    root: JournalMiddleware
    journal: Journal
    history: History

    @classmethod
    async def open(cls, io: IO, agent: Agent, config: RunnableConfig, context: Any, verb: str) -> "_Thread":
        root = journal_middleware_of(agent)
        if root is None or root.journal is None or not isinstance(agent.checkpointer, BaseCheckpointSaver):
            raise ValueError(
                f"{verb} needs an agent made by create_deep_agent with checkpointer= and journal=."
            )
        thread_id = config.get("configurable", {}).get("thread_id")
        if thread_id is None:
            raise ValueError(verb + ' needs the thread: pass {"configurable": {"thread_id": ...}}.')
        head = await io.call(agent.checkpointer, "get_tuple", {"configurable": {"thread_id": str(thread_id)}})
        if head is None:
            action = "undo" if verb == "rewind" else verb
            raise ValueError(f"There is nothing to {action}: thread {thread_id!r} doesn't exist.")
        return cls(io, agent, config, context, str(thread_id), root, root.journal, History(io, agent, head))

    @property
    def head(self) -> str:
        return self.history.checkpoints[0].checkpoint["id"]

    async def as_a_run(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do `work` inside a graph, where backends find their store, context and namespace."""

        async def node(state: FilesState) -> None:
            await work()

        builder = StateGraph(FilesState, context_schema=self.agent.context_schema)
        builder.add_node("rewind", (lambda state: drive(node(state))) if self.io.sync else node)
        builder.add_edge(START, "rewind")
        graph = builder.compile(store=self.agent.store, checkpointer=False).with_config(
            metadata=(self.agent.config or {}).get("metadata", {})
        )
        await self.io.call(graph, "invoke", {"messages": []}, self.config, context=self.context)

    def prepare(self, calls: Sequence[Record]) -> None:
        """Refuse to write into another folder than these calls changed, and end those that a crash left."""
        for call in calls:
            if call.folder is None or not (call.changes or call.snapshot == "open"):
                continue
            files = files_of(self.root, call.agents)
            workspace = workspace_of(files)
            if workspace is None or not workspace.folder.is_dir():
                raise ValueError(f"Nothing was changed: those turns worked in {call.folder}, which is gone.")
            if call.folder != str(workspace.folder) and call.inode != workspace.folder.stat().st_ino:
                raise ValueError(
                    f"Nothing was changed: those turns worked in {call.folder}, not in {workspace.folder}."
                )
            if call.snapshot == "open":
                CommandWatch(self.journal, self.id, files, workspace).end(call, after_crash=True)

    async def put_values(
        self, number: int, values: Mapping[str, Any], undo: FileUndo, reason: str, marks: Callable[[], Any]
    ) -> None:
        """Go on from `values`, those of checkpoint `number`, but keep the files that people set since."""
        old, new = values.get("files", {}), (await self.history.values(0)).get("files", {})
        changed = {path for path in {**old, **new} if old.get(path) != new.get(path)}
        kept = set() if undo.force else await self.history.files_set_by_people(number, changed)
        values = {**values, "files": apply_writes(old, [{path: new.get(path) for path in kept}])}
        undo.outcome.restored |= changed - kept
        undo.outcome.removed |= changed - kept - old.keys()
        undo.outcome.left |= dict.fromkeys(kept, reason)
        head, like = self.history.checkpoints[0], self.history.checkpoints[number]
        await put_state(self.io, self.agent, head, values, like, marks())

    def shown(self, names: Sequence[str]) -> list[str]:
        """The names as people know them. Only the command's paths differ from the journal's."""
        return self.root.files.shown(list(names)) if workspace_of(self.root.files) else list(names)

    def removed(self, outcome: Outcome) -> list[str]:
        return sorted(self.shown(list(outcome.removed - outcome.left.keys())))

    def report(self, outcome: Outcome) -> tuple[list[str], list[str], dict[str, str]]:
        left = dict(zip(self.shown(list(outcome.left)), outcome.left.values(), strict=True))
        return sorted(self.shown(list(outcome.restored - outcome.left.keys()))), sorted(left), left


async def _rewind(
    io: IO, agent: Agent, config: RunnableConfig, to: int | str | None, force: bool, context: Any
) -> RewindResult:
    thread = await _Thread.open(io, agent, config, context, "rewind")
    history, journal = thread.history, thread.journal
    now = (await history.values(0)).get("messages", [])
    message, start, then = await _turn_to_undo(history, to, force)
    kept_ids = {each.id for each in then["messages"]}
    undone = [each for each in now if each.id not in kept_ids]
    began = history.checkpoints[start].checkpoint["id"]
    records = await io.run(journal._records, thread.id)
    _check_records(thread, records, began, [] if force else undone)
    records = [record for record in records if record.checkpoint >= began]
    was_tried = any(record.status == "rewinding" and record.checkpoint == thread.head for record in records)
    mark, undo = new_record(thread.head, began), FileUndo(io, thread.root, journal, thread.id, force)
    mark.turn = message.id

    async def undo_outside_the_state() -> None:
        await io.run(thread.prepare, records)
        await undo.rewind(list(in_force(records)), mark)
        if not undo.outcome.has_failures or (force and was_tried):
            mark.status = "rewound"
            for feature in thread.root.features:
                await io.run(feature._rewound, thread.id, {str(each.id) for each in (message, *undone)})
        await io.run(journal._put, thread.id, mark)

    await thread.as_a_run(undo_outside_the_state)
    finished = mark.status == "rewound"
    if finished:
        left = undo.outcome.left
        await thread.put_values(
            start, then, undo, CHANGED, lambda: {REWOUND_TO: message.id, LEFT_ALONE: len(left)}
        )

    effects = [call for call in in_force(records) if call.has_effects]
    commands = [call for call in effects if call.command is not None]
    return RewindResult(
        message,
        *thread.report(undo.outcome),
        [str(call.command) for call in commands],
        sorted({call.tool for call in effects if call.command is None}),
        uncovered=_uncovered(thread, commands),
        finished=finished,
        removed=thread.removed(undo.outcome),
    )


async def _redo(io: IO, agent: Agent, config: RunnableConfig, force: bool, context: Any) -> RedoResult:
    thread = await _Thread.open(io, agent, config, context, "redo")
    history, journal = thread.history, thread.journal
    records = await io.run(journal._records, thread.id)
    marks, number = await _rewind_to_redo(history, records, force)
    now, then = (await history.values(0)).get("messages", []), await history.values(number)
    ids_now, ids_then = {each.id for each in now}, {each.id for each in then["messages"]}
    if any(is_user_turn(each) and each.id not in ids_then for each in now):
        raise ValueError(_NEW_TURN)
    back = [each for each in then["messages"] if each.id not in ids_now]
    turns = [each for each in then["messages"] if is_user_turn(each)]
    message = next((each for each in (*turns, *back) if each.id == marks[0].turn), None)
    calls = [record for record in records if record.checkpoint >= (marks[0].back_to or "")]
    forced, undo = new_record(thread.head), FileUndo(io, thread.root, journal, thread.id, force)
    forced.turn = turns[-1].id if turns else None

    async def redo_outside_the_state() -> None:
        await io.run(thread.prepare, calls)
        for mark in reversed(marks):
            await undo.redo(mark, calls, forced)
        await io.run(journal._put, thread.id, forced)
        for feature in thread.root.features:
            await io.run(feature._redone, thread.id, {str(each.id) for each in back})

    def metadata() -> dict[str, str]:
        left = " ".join(mark.key for mark in marks) if undo.outcome.left else ""
        return {REDO_OF: history.checkpoints[number].checkpoint["id"], REDO_LEFT: left}

    await thread.as_a_run(redo_outside_the_state)
    if number > 0:  # a rewind that didn't finish left the conversation as it was
        await thread.put_values(number, then, undo, CHANGED_SINCE_REWIND, metadata)
    for mark in marks:  # last, so that a redo that was cut short can be run again
        if number > 0 or not undo.outcome.left:
            mark.status = "redone"
        await io.run(journal._put, thread.id, mark)
    return RedoResult(
        message or (back or turns)[0], *thread.report(undo.outcome), removed=thread.removed(undo.outcome)
    )


async def _rewind_to_redo(history: History, records: list[Record], force: bool) -> tuple[list[Record], int]:
    """The last rewind's records, one for each try at it, and the checkpoint from before the first."""
    numbers: dict[str, int] = {}  # of the checkpoints since which nothing has run
    while (found := await history.at(len(numbers))) is not None:
        numbers[found.checkpoint["id"]] = len(numbers)
        if found.metadata.get("source") != "update":
            break
    unfinished = str(history.checkpoints[0].metadata.get(REDO_LEFT) or "").split() if force else []
    if unfinished:
        marks = [record for record in records if record.key in unfinished]
    else:
        marks = [record for record in records if record.status in ("rewinding", "rewound")]
    if not marks:
        raise ValueError("There is nothing to redo: the journal has no rewind of this thread to take back.")
    marks = [mark for mark in marks if mark.checkpoint in numbers or mark.key in unfinished]
    if not marks:
        raise ValueError(_NEW_TURN)
    marks = [mark for mark in marks if mark.back_to == marks[-1].back_to]
    return marks, numbers[marks[0].checkpoint]


async def _turn_to_undo(
    history: History, to: int | str | None, force: bool
) -> tuple[AnyMessage, int, dict[str, Any]]:
    """The turn's first message, the checkpoint at which it came, and the state without it."""
    newest, last = 0, history.checkpoints[0].metadata
    if force and to is None and last.get(LEFT_ALONE):  # finish the rewind that left files alone
        newest, to = 1, cast(str, last.get(REWOUND_TO))
        while await history.at(newest) and not await history.holds(newest, to):
            newest += 1
    message = _chosen((await history.values(newest)).get("messages", []), to)
    start = await history.first_with(message.id, newest)
    original = history.checkpoints[start].metadata.get(FORKED_FROM)
    if original is not None:  # the journal has that turn's changes under the other thread
        raise ValueError(
            f"Nothing was changed: that turn came before this thread was forked from {original!r}, "
            "and only that thread can undo it."
        )
    state = await history.values(start)
    messages = state["messages"]
    cut = next(index for index, each in enumerate(messages) if each.id == message.id)
    # Several user messages that came in one input are one turn.
    while to is None and cut and is_user_turn(messages[cut - 1]):
        if await history.holds(start + 1, messages[cut - 1].id):
            break
        cut -= 1
    return messages[cut], start, {**state, "messages": messages[:cut]}


def _check_records(thread: _Thread, records: list[Record], began: str, undone: list[AnyMessage]) -> None:
    """Refuse if the journal lacks what the `undone` messages did to files."""
    pruned = [record for record in records if record.status == "pruned"]
    if any(record.checkpoint >= began for record in pruned):
        raise ValueError("That turn can't be undone: the journal's copies of its files have been pruned.")
    if pruned or isinstance(thread.root.files.backend, StateBackend):
        return
    effects = {*CHANGES, "delegate", *(["execute"] if thread.journal.commands else [])}
    results = [each for each in undone if isinstance(each, ToolMessage) and each.status != "error"]
    called = Counter(each.name for each in results if traits_of(each.name or "").effect in effects)
    recorded = Counter(each.tool for each in records if each.checkpoint >= began and not each.agents)
    missing = called - Counter[str | None](recorded)
    if missing:
        raise ValueError(
            f"That turn can't be undone: the journal has no record of its call of {next(iter(missing))}. "
            "Was the journal moved or deleted? With force, the conversation is rewound anyway."
        )


def _uncovered(thread: _Thread, commands: list[Record]) -> dict[str, str] | None:
    if not any(call.snapshot or call.uncovered for call in commands):
        return None
    found: dict[str, str] = {}
    for call in commands:
        found |= dict(zip(thread.shown(list(call.skipped)), call.skipped.values(), strict=True))
        if call.uncovered or not call.snapshot:
            found[str(call.command)] = call.uncovered or "it ran before commands were recorded"
    return found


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
