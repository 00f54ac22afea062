"""Learning's part in a turn: adding memory and an engine's recall to the request, and recording messages."""

import asyncio
import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage

from benthic._core.checks import verification_of
from benthic._core.io import IO
from benthic._core.messages import is_user_turn
from benthic._core.middleware import Request, with_system
from benthic._langgraph.channels import delta_channel
from benthic.memory import _prompts
from benthic.memory._identity import Identity, configured_thread, current_thread
from benthic.memory._review.transcript import cut_middle
from benthic.memory._service import Service
from benthic.memory._storage.jobs import in_background
from benthic.memory._storage.replaced import Replacements
from benthic.memory._storage.screen import find_injection
from benthic.memory._storage.tables import reading, writing
from benthic.memory._tools.agent import own_skills
from benthic.memory.engines import Engine
from benthic.text.secrets import mask_secrets

KEY = "_learning"
VERSION = 1
_RECALLED = "recalled:"  # and a message's id
_RECALL_LIMIT = 5
_MAX_RECALLS = 64  # in flight, so that an engine that hangs can't use up the process's threads

log = logging.getLogger("benthic.memory")


def _merge_writes(value: Mapping[str, Any] | None, writes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The value with each write made in it. Writing None deletes a key."""
    merged = dict(value or {})
    for write in writes:
        merged.update(write)
    return {key: item for key, item in merged.items() if item is not None}


class LearningState(AgentState[Any]):
    # A delta channel, so that the frozen prompt is stored once and not in every checkpoint.
    _learning: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, delta_channel(_merge_writes)]]


class Recall:
    """Asks an engine what it remembers, without ever failing the run."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine, self._timeout = engine, timeout
        self._slots = threading.Semaphore(_MAX_RECALLS)

    async def __call__(self, io: IO, user: str, query: str) -> list[str]:
        """What the engine recalls in time."""
        if not query.strip():
            return []
        try:
            if not self._slots.acquire(blocking=False):
                raise RuntimeError(f"{_MAX_RECALLS} earlier calls haven't returned")
            answer: Future[list[str]] = Future()
            answer.set_running_or_notify_cancel()
            in_background(self._ask, answer, user, query)
            if io.sync:
                texts = answer.result(self._timeout)
            else:
                texts = await asyncio.wait_for(asyncio.wrap_future(answer), self._timeout)
        except Exception as error:
            cause = mask_secrets(str(error)) or f"no answer in {self._timeout:g} s"
            log.warning("The turn goes on without recall from %s: %s", type(self._engine).__name__, cause)
            return []
        return list(dict.fromkeys(texts))

    def _ask(self, answer: Future[list[str]], user: str, query: str) -> None:
        try:
            query = cut_middle(mask_secrets(query), 2000)
            found = self._engine.recall(user, query, _RECALL_LIMIT)[:_RECALL_LIMIT]
            texts = [cut_middle(" ".join(mask_secrets(text).split()), 600) for text in found]
            answer.set_result([text for text in texts if text and not find_injection(text)])
        except Exception as error:
            answer.set_exception(error)
        finally:
            self._slots.release()


class Turn:
    """One hook's view of a thread. Its changes to the thread's learning state gather in `update`.

    That state holds the frozen `prompt`; the `user`, `project`, `first_change` and `era` that it was written
    for; the id of the last message that was `recorded`; and what an engine recalled for each message.
    """

    def __init__(self, service: Service, identity: Identity, state: Mapping[str, Any]) -> None:
        self._service, self._state = service, state
        self.user, self._project = identity.user(), identity.project()
        self._messages: Sequence[AnyMessage] = state["messages"]
        self._saved: Mapping[str, Any] = state.get(KEY) or {}
        self.update: dict[str, Any] = {}
        if self._saved.get("version", VERSION) > VERSION:
            raise RuntimeError(
                "This thread's learning state was written by a newer Benthic. Upgrade Benthic."
            )

    async def prepare(self, io: IO, request: Request, recall: Recall | None, how_to_read: str) -> Request:
        """The request with memory in it. Only a new turn or a compaction reaches the database."""
        question = self._unanswered()
        era = self._era()
        compacted = self._saved.get("era", era) != era
        if question or compacted or "prompt" not in self._saved:
            await io.run(self._freeze_prompt, era, how_to_read)
            await io.run(self._record, starts=question is not None, review_now=compacted)
        if recall:
            if question:
                await self._recall_for(io, recall, question)
            request = request.override(
                messages=[self._with_recalled(message) for message in request.messages]
            )
        return with_system(request, self._current()["prompt"])

    def finish(self) -> None:
        self._record(finished=True)

    def _current(self) -> Mapping[str, Any]:
        return _merge_writes(self._saved, [self.update]) if self.update else self._saved

    def _unanswered(self) -> AnyMessage | None:
        """The user's latest message, if the model hasn't replied since."""
        for message in reversed(self._messages):
            if isinstance(message, AIMessage):
                break
            if is_user_turn(message):
                return message
        return None

    def _era(self) -> str:
        """A name for the stretch of the thread between two compactions."""
        # Benthic's summaries move a cut-off; LangChain's replace the first messages.
        cutoff = (self._state.get("_summarization_event") or {}).get("cutoff_index")
        first_id = self._messages[0].id if self._messages else ""
        return f"{first_id}/{cutoff}"

    def _freeze_prompt(self, era: str, how_to_read: str) -> None:
        """Write the prompt afresh, unless the saved one is for this user, project and era."""
        saved, service = self._saved, self._service
        written_for = {"user": self.user, "project": self._project, "era": era}
        with reading(service.database, self.user) as rows:
            first_change = rows.first_change()
            forgotten = saved.get("first_change", first_change) != first_change
            if not forgotten and all(saved.get(key) == value for key, value in written_for.items()):
                return
            heading = _prompts.SKILLS.format(how=how_to_read)
            sections = [_prompts.MEMORY, *_prompts.snapshot(rows, service.limits, self._project, heading)]
            pending = rows.count_pending()
        if pending:
            sections.append(_prompts.WAITING.format(count=pending))
        self.update = {key: None for key in saved if key.startswith(_RECALLED)}
        self.update.update(
            written_for, version=VERSION, first_change=first_change, prompt="\n\n".join(sections)
        )

    async def _recall_for(self, io: IO, recall: Recall, question: AnyMessage) -> None:
        key, current = f"{_RECALLED}{question.id}", self._current()
        if key in current:
            return
        texts = await recall(io, self.user, question.text)
        if texts:
            texts = await io.run(self._mark_replaced, texts)
        shown = {text for name, earlier in current.items() if name.startswith(_RECALLED) for text in earlier}
        new = [text for text in texts if text not in shown]
        if new:
            self.update[key] = new

    def _mark_replaced(self, recalled: list[str]) -> list[str]:
        with reading(self._service.database, self.user) as rows:
            replacements = Replacements(rows)
        notes = [replacements.note_on_recalled(text, self._project) for text in recalled]
        return [f"{text} [{note}]" if note else text for text, note in zip(recalled, notes, strict=True)]

    def _with_recalled(self, message: AnyMessage) -> AnyMessage:
        key = f"{_RECALLED}{message.id}"
        texts = self.update.get(key, self._saved.get(key))
        if not texts:
            return message
        note = "\n\n" + _prompts.RECALLED.format(items="\n".join(f"- {text}" for text in texts))
        if isinstance(message.content, str):
            return message.model_copy(update={"content": message.content + note})
        return message.model_copy(update={"content": [*message.content, {"type": "text", "text": note}]})

    def _record(self, *, starts: bool = False, finished: bool = False, review_now: bool = False) -> None:
        """Record the messages since the last time. After a failure, the next time takes them too."""
        service, user, thread = self._service, self.user, current_thread(self._state)
        try:
            if starts:
                present = {str(message.id) for message in self._messages}
                service.restore_rewound(user, thread, present, final=True)
            new = self._unrecorded(thread)
            own = own_skills(self._state)
            service.record(user, self._project, thread, new, own, finished=finished, review_now=review_now)
            with writing(service.database, user) as rows:
                if starts:
                    rows.clear_skill_reads(configured_thread())
                if finished:
                    rows.count_skill_reads(configured_thread(), verification_of(self._messages) == "passed")
        except Exception as error:
            log.warning("The latest messages of thread %r aren't recorded yet: %s", thread, error)
            return
        if new:
            self.update["recorded"] = new[-1].id

    def _unrecorded(self, thread: str) -> Sequence[AnyMessage]:
        messages, last = self._messages, self._current().get("recorded")
        if last:
            for position in reversed(range(len(messages))):
                if messages[position].id == last:
                    return messages[position + 1 :]
        elif not self._service.index.read(self.user, thread, limit=1):
            return messages
        # The thread was rewound or rewritten, or a client sent its history again: only this turn is new.
        turn_starts = [index for index, message in enumerate(messages) if is_user_turn(message)]
        return messages[max(turn_starts, default=0) :]
