"""Records each tool call before it starts, so that a resumed run repeats none."""

import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from benthic._core.io import IO
from benthic._core.messages import is_user_turn
from benthic._core.middleware import FatalError, Middleware, ToolHandler, ToolResult, tool_error
from benthic._core.scope import current_scope, in_scope, step_local
from benthic._core.setup import parts_of
from benthic._core.traits import CHANGES, Args, ToolTraits, holds, traits_of_call
from benthic._files.files import Files
from benthic._langgraph.checkpoints import saves_only_at_exit
from benthic._langgraph.step import Step, current_step
from benthic.journal._commands import BACKGROUND, ELSEWHERE, CommandWatch
from benthic.journal._places import Workspace, workspace_of
from benthic.journal._records import Record, digest_of
from benthic.journal._store import Journal, pack, unpack
from benthic.journal._watch import Watch

_UNKNOWN_OUTCOME = (
    "Error: the run was cut short during this call, so its outcome is unknown: it may have taken effect "
    "wholly, partly or not at all. It was not run again. Check before you repeat it."
)
_NEEDS_CHECKPOINTS = (
    'A journal can\'t recover or rewind a run with durability="exit", which saves no steps. '
    'Use "async" or "sync".'
)
_SERIALIZER = JsonPlusSerializer()
_TOUCHES_FILES = CHANGES | {"execute"}


@dataclass(frozen=True)
class _Origin:
    """Where in the main agent's thread a call happens, however deep in subagents it runs."""

    journal: Journal
    thread_id: str
    checkpoint: str
    turn: str | None
    files_lock: threading.Lock


@dataclass
class _Begun:
    """The calls that this process began in this step. One that comes again is a retry, and not a resume."""

    keys: set[str] = field(default_factory=set)


class _Recording:
    """Stores one call's record as it starts and ends, with what it changes in files."""

    def __init__(self, io: IO, origin: _Origin, files: Files, record: Record) -> None:
        self._io, self._files, self._record = io, files, record
        self._journal, self._thread_id = origin.journal, origin.thread_id
        self._watch: Watch | None = None
        self._commands: CommandWatch | None = None
        self._has_begun = False
        self.scope: list[object] = []

    async def start(self, traits: ToolTraits, args: Args, workspace: Workspace | None) -> str | None:
        """Returns the reason if the call must not run."""
        io, record, journal = self._io, self._record, self._journal
        if workspace is not None:
            record.folder = str(workspace.folder)
            with suppress(OSError):
                record.inode = workspace.folder.stat().st_ino
        if traits.effect in CHANGES:
            self._watch = Watch(self._files, record, self._save, journal._limits.store_bytes)
            self.scope.append(self._watch.recorder)
            try:
                await self._watch.start(io, traits, args)
            except OSError as error:
                self._has_begun = True
                return f"nothing was changed, as it could not be saved for undo: {error.strerror or error}"
        elif traits.effect == "execute" and journal.commands and workspace is None:
            record.uncovered = ELSEWHERE
        elif traits.effect == "execute" and journal.commands and workspace is not None:
            self._commands = CommandWatch(journal, self._thread_id, self._files, workspace)
            journal._running.add(record.key)
            await io.run(self._commands.begin, record)
            if args.get("background") and record.uncovered is None:
                record.uncovered = BACKGROUND
        await io.run(self._save, ())
        self._has_begun = True
        return None

    async def finish(self, state_writes: Sequence[Any]) -> None:
        """A call that was cancelled stays "started", but what it had changed by then is recorded."""
        io, record = self._io, self._record
        cut_short = record.status == "started"
        try:
            if not self._has_begun:
                return
            if self._watch is not None:
                await self._watch.finish(io, state_writes, cut_short=cut_short)
            elif self._commands is not None:
                await _stored(io, self._commands.end, record)
            elif not cut_short:
                await io.run(self._save, ())
        except FatalError:
            if not cut_short:  # or it would hide the cancellation
                raise
        finally:
            self._journal._running.discard(record.key)

    def _save(self, contents: Iterable[bytes]) -> None:
        with _fatal():
            self._journal._put(self._thread_id, self._record, contents)


class JournalMiddleware(Middleware):
    """Innermost, so that it sees calls as they run. A subagent uses its parent's journal."""

    def __init__(
        self, journal: Journal | None, files: Files, features: Sequence[Middleware], *, raises: bool
    ) -> None:
        self.journal, self.files = journal, files
        self.features = features  # the agent's other middleware, which a rewind must tell or ask
        self._raises = raises

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        origin = current_scope().get(_Origin)
        if origin is None and self.journal is not None:
            origin = _origin_of(self.journal, request.state, request.runtime)
        if origin is None or request.tool is None:
            return await handler(request)
        traits = traits_of_call(request)
        with in_scope(origin):
            async with _holding(io, origin.files_lock if traits.effect in CHANGES else None):
                return await self._run(io, origin, request, handler, traits)

    async def _run(
        self, io: IO, origin: _Origin, request: ToolCallRequest, handler: ToolHandler, traits: ToolTraits
    ) -> ToolResult:
        call, step = request.tool_call, current_step()
        key = digest_of(f"{step.task_id} {call['id']}".encode())[:32]
        repeatable = holds(traits.idempotent, call["args"])
        if saves_only_at_exit(request.runtime.config):
            raise FatalError(_NEEDS_CHECKPOINTS)
        # Were the reply lost in a crash, the model would make this call anew.
        try:
            await step.saved()
        except Exception as error:
            raise FatalError(f"The thread can't be saved, so the run stops: {error}") from error
        workspace = workspace_of(self.files) if traits.effect in _TOUCHES_FILES else None
        if workspace is not None and origin.journal.commands:
            commands = CommandWatch(origin.journal, origin.thread_id, self.files, workspace)
            await _stored(io, commands.end_abandoned)
        earlier = None if repeatable else await _stored(io, origin.journal._get, origin.thread_id, key)
        begun = step_local(_Begun).keys
        if earlier is not None and key not in begun:
            outcome = self._recover(step, request, earlier)
            if outcome is not None:
                begun.add(key)
                return outcome
        begun.add(key)

        record = Record(
            key,
            "started",
            origin.checkpoint,
            time.time(),
            origin.turn,
            list(current_scope().subagents),
            call["name"],
            command=str(call["args"].get("command")) if traits.effect == "execute" else None,
            has_effects=not repeatable and traits.effect not in CHANGES,
        )
        if earlier is not None:
            record.changes, record.spare, record.size = earlier.changes, earlier.spare, earlier.size
        recording = _Recording(io, origin, self.files, record)
        sent = len(step.written("files"))
        try:
            refusal = await recording.start(traits, call["args"], workspace)
            if refusal is not None:
                record.status, record.result = "failed", refusal
                return tool_error(request, f"Error: {refusal}")
            with in_scope(*recording.scope):
                result = await handler(request)
            record.status = "done"
            record.result = None if repeatable else _encode([result, step.written("files")[sent:]])
            return result
        except Exception as error:
            is_pause = isinstance(error, GraphBubbleUp) or is_invalid_resume(error)
            record.status = "paused" if is_pause else "failed"
            record.result = None if is_pause else f"{type(error).__name__}: {error}"[:4000]
            raise
        finally:
            await recording.finish(step.written("files")[sent:])

    @asynccontextmanager
    async def _recording_program(
        self, io: IO, state: Mapping[str, Any], runtime: Any, name: str
    ) -> AsyncIterator[None]:
        """Record what the block changes in the workspace as a command's changes, for a rewind to undo.

        It is for a program that no tool call starts, such as a formatter that follows an edit.
        """
        origin = current_scope().get(_Origin)
        if origin is None and self.journal is not None:
            origin = _origin_of(self.journal, state, runtime)
        if origin is None:
            yield
            return
        agents = list(current_scope().subagents)
        record = Record(
            uuid.uuid4().hex, "started", origin.checkpoint, time.time(), origin.turn, agents, name, name
        )
        recording = _Recording(io, origin, self.files, record)
        try:
            await recording.start(ToolTraits(effect="execute"), {}, workspace_of(self.files))
            yield
            record.status = "done"
        finally:
            await recording.finish(())

    def _recover(self, step: Step, request: ToolCallRequest, earlier: Record) -> ToolResult | None:
        """The result of a call that an earlier process began. None if it should run."""
        if earlier.status == "paused" or (earlier.status == "failed" and self._raises):
            return None
        if earlier.status == "failed":
            return tool_error(request, f"Error: {earlier.result}")
        if earlier.result is None:
            return tool_error(request, _UNKNOWN_OUTCOME)
        kind, _, data = earlier.result.partition(":")
        result, writes = _SERIALIZER.loads_typed((kind, unpack(data)))
        for write in writes:
            step.send("files", write)
        return result  # type: ignore[no-any-return]


def journal_middleware_of(agent: Any) -> JournalMiddleware | None:
    """None for anything but a graph that `create_deep_agent` built."""
    parts = parts_of(agent) if hasattr(agent, "builder") else None
    if parts is None:
        return None
    return next(each for each in parts.middleware if isinstance(each, JournalMiddleware))


def _origin_of(journal: Journal, state: Mapping[str, Any], runtime: Any) -> _Origin:
    shared, info = current_step().run_shared, runtime.execution_info
    if _Origin not in shared:
        turn = next((m.id for m in reversed(state["messages"]) if is_user_turn(m)), None)
        shared.setdefault(_Origin, (turn, threading.Lock()))
    return _Origin(
        journal, (info and info.thread_id) or "", info.checkpoint_id if info else "", *shared[_Origin]
    )


def _encode(value: Any) -> str | None:
    try:
        kind, data = _SERIALIZER.dumps_typed(value)
    except (TypeError, ValueError):
        return None
    return f"{kind}:{pack(data)}"


async def _stored(io: IO, operation: Callable[..., Any], *args: Any) -> Any:
    with _fatal():
        return await io.run(operation, *args)


@contextmanager
def _fatal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise FatalError(f"The journal can't be used, so the run stops: {error}") from error


@asynccontextmanager
async def _holding(io: IO, lock: "threading.Lock | None") -> AsyncIterator[None]:
    """Parallel subagents change files one at a time, so that each change's before and after are exact."""
    while lock is not None and not lock.acquire(blocking=io.sync):
        await io.sleep(0.002)
    try:
        yield
    finally:
        if lock is not None:
            lock.release()
