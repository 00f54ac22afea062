"""Asking an engine what it remembers, without ever failing the run."""

import asyncio
import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage

from benthic._core.io import IO
from benthic._core.messages import is_user_turn
from benthic._core.middleware import Request, with_system
from benthic._langgraph.channels import delta_channel
from benthic.memory import _prompts
from benthic.memory._identity import current_thread
from benthic.memory._prompts import snapshot
from benthic.memory._review.transcript import cut
from benthic.memory._service import Core
from benthic.memory._storage.jobs import in_background
from benthic.memory._storage.screen import planted
from benthic.memory._storage.tables import reading
from benthic.memory._tools.agent import own_skills
from benthic.memory.engines import Engine
from benthic.text.secrets import mask_secrets

LIMIT = 5
MAX_CALLS = 64  # in flight, so that an engine that hangs can't use up the process's threads

log = logging.getLogger("benthic.memory")


class Recall:
    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine, self._timeout = engine, timeout
        self._slots = threading.Semaphore(MAX_CALLS)

    async def __call__(self, io: IO, user: str, query: str, shown: Collection[str]) -> list[str]:
        """What the engine recalls in time, apart from the texts already `shown`."""
        if not query.strip():
            return []
        try:
            if not self._slots.acquire(blocking=False):
                raise RuntimeError(f"{MAX_CALLS} earlier calls haven't returned")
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
        return [text for text in dict.fromkeys(texts) if text not in shown]

    def _ask(self, answer: Future[list[str]], user: str, query: str) -> None:
        try:
            found = self._engine.recall(user, cut(mask_secrets(query), 2000), LIMIT)[:LIMIT]
            texts = [cut(" ".join(mask_secrets(text).split()), 600) for text in found]
            answer.set_result([text for text in texts if text and not planted(text)])
        except Exception as error:
            answer.set_exception(error)
        finally:
            self._slots.release()


def with_recall(message: AnyMessage, texts: list[str]) -> AnyMessage:
    note = "\n\n" + _prompts.RECALLED.format(items="\n".join(f"- {text}" for text in texts))
    content = message.content
    grown = content + note if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    return message.model_copy(update={"content": grown})


# Following a conversation: the frozen part of its prompt, what an engine recalled, what is recorded.


KEY = "_learning"
VERSION = 1
_RECALLED = "recalled:"  # and a message's id


def _merged(value: Mapping[str, Any] | None, writes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged = dict(value or {})
    for write in writes:
        merged.update(write)
    return {key: item for key, item in merged.items() if item is not None}


class LearningState(AgentState[Any]):
    # A delta channel, so that the frozen prompt is stored once and not in every checkpoint.
    _learning: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, delta_channel(_merged)]]


class Turn:
    """One hook's view of a thread. What it learns of the thread gathers in `update`."""

    def __init__(self, core: Core, user: str, state: Mapping[str, Any]) -> None:
        self._core, self._user, self._state = core, user, state
        self._messages: Sequence[AnyMessage] = state["messages"]
        self._saved: Mapping[str, Any] = state.get(KEY) or {}
        self.update: dict[str, Any] = {}
        if self._saved.get("version", VERSION) > VERSION:
            raise RuntimeError(
                "This thread's learning state was written by a newer Benthic. Upgrade Benthic."
            )

    async def prepare(self, io: IO, request: Request, recall: Recall | None, how_to_read: str) -> Request:
        """The request with memory in it. Only a new turn or a compaction reaches the database."""
        asked = self._question()
        # Benthic's summaries move a cut-off; LangChain's replace the first messages.
        cutoff = (self._state.get("_summarization_event") or {}).get("cutoff_index")
        era = f"{self._messages[0].id if self._messages else ''}/{cutoff}"
        compacted = self._saved.get("era", era) != era
        if asked or compacted or "prompt" not in self._saved:
            await io.run(self._freeze, era, how_to_read)
            await io.run(self.record, finished=False, review_now=compacted)
        if recall and asked and _RECALLED + str(asked.id) not in self._now():
            shown = {
                text for key, texts in self._now().items() if key.startswith(_RECALLED) for text in texts
            }
            if texts := await recall(io, self._user, asked.text, shown):
                self.update[_RECALLED + str(asked.id)] = texts
        now = self._now()
        if recall:
            messages = [
                with_recall(message, found) if (found := now.get(f"{_RECALLED}{message.id}")) else message
                for message in request.messages
            ]
            request = request.override(messages=messages)
        return with_system(request, now["prompt"])

    def record(self, *, finished: bool, review_now: bool = False) -> None:
        """Record the messages since the last time. After a failure, the next time takes them too."""
        thread = current_thread(self._state)
        try:
            new = self._unrecorded(thread)
            own = own_skills(self._state)
            self._core.record(self._user, thread, new, own, finished=finished, review_now=review_now)
        except Exception as error:
            log.warning("The latest messages of thread %r aren't recorded yet: %s", thread, error)
            return
        if new:
            self.update["recorded"] = new[-1].id

    def _now(self) -> Mapping[str, Any]:
        return _merged(self._saved, [self.update]) if self.update else self._saved

    def _question(self) -> AnyMessage | None:
        """The user's latest message, if the model hasn't replied since."""
        for message in reversed(self._messages):
            if isinstance(message, AIMessage):
                break
            if is_user_turn(message):
                return message
        return None

    def _freeze(self, era: str, how_to_read: str) -> None:
        saved = self._saved
        with reading(self._core.database, self._user) as rows:
            first = rows.first_change()
            same_user = saved.get("user") == self._user and saved.get("first_change", first) == first
            if same_user and saved.get("era") == era:
                return
            sections = snapshot(rows, self._core.limits, _prompts.SKILLS.format(how=how_to_read))
            if waiting := rows.waiting():
                sections.append(_prompts.WAITING.format(count=waiting))
        self.update = dict.fromkeys(key for key in saved if key.startswith(_RECALLED))
        self.update |= {"version": VERSION, "user": self._user, "first_change": first, "era": era}
        self.update["prompt"] = "\n\n".join([_prompts.MEMORY, *sections])

    def _unrecorded(self, thread: str) -> Sequence[AnyMessage]:
        messages, last = self._messages, self._now().get("recorded")
        for place in reversed(range(len(messages)) if last else ()):
            if messages[place].id == last:
                return messages[place + 1 :]
        if not last and not self._core.index.read(self._user, thread, limit=1):
            return messages
        # The thread was rewound or rewritten, or a client sent its history again: only this turn is new.
        return messages[max((place for place, m in enumerate(messages) if is_user_turn(m)), default=0) :]
