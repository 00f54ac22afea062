"""What one `Learning` and its copies share: settings, storage, and the recording of conversations."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool

from benthic._core.messages import is_user_turn
from benthic._core.model_size import uses_small_profile
from benthic.memory._review.reviewer import Review
from benthic.memory._review.transcript import for_engine, for_review, unique_records
from benthic.memory._storage.database import Database
from benthic.memory._storage.jobs import Job, Jobs, enqueue, withdraw
from benthic.memory._storage.records import Change, Source
from benthic.memory._storage.tables import reading, writing
from benthic.memory._storage.writer import Writer
from benthic.memory.engines import Engine
from benthic.memory.index import SessionIndex

ABANDONED_AFTER = 3600  # seconds after which a turn that never ended is reviewed as it is
# Their calls and results repeat what is stored, and would keep a removed entry alive in search.
_OWN_TOOLS = ("memory", "skill_manage", "session_search")

log = logging.getLogger("benthic.memory")


@dataclass(kw_only=True)
class Service:
    database: Database
    index: SessionIndex
    limits: Mapping[str, int]
    review_model: BaseChatModel | str | None
    review_profile: str
    review_every: int
    review_after: float
    needs_approval: bool
    engine: Engine | None
    on_change: Callable[[Change], object] | None
    review_tools: list[BaseTool] = field(default_factory=list)
    agent_model: BaseChatModel | None = None

    def __post_init__(self) -> None:
        self.reviews = Jobs(self.database, "review", self._review, self.review_every)
        self.uploads = Jobs(self.database, "upload", self._upload)

    @property
    def model(self) -> BaseChatModel | None:
        """The model that reviews and consolidates."""
        return self.agent_model if self.review_model is None else self._review_model

    def writer(
        self, user: str, project: str | None, source: Source = "person", thread_id: str | None = None
    ) -> Writer:
        needs_approval = self.needs_approval and source != "person"
        return Writer(
            self.database, self.index, self.limits, user, project, source, thread_id, needs_approval
        )

    def record(
        self,
        user: str,
        project: str | None,
        thread: str,
        messages: Sequence[BaseMessage],
        own_skills: list[str],
        *,
        finished: bool,
        review_now: bool = False,
    ) -> None:
        """Index new messages, and queue them for the review and the engine."""
        self.index.add(user, thread, _messages_to_index(messages), project=project, tools=True)
        turns = int(finished)
        if self.review_every:
            records = for_review(messages)
            if records and own_skills:
                records.append({"own_skills": own_skills})
            delay = self.review_after if finished else ABANDONED_AFTER
            self.reviews.add(user, thread, project, records, turns, 0 if review_now else delay)
        if self.engine is not None:
            self.uploads.add(user, thread, project, for_engine(messages, project), turns, ABANDONED_AFTER)

    def set_aside_rewound(self, user: str, thread: str, message_ids: set[str]) -> None:
        """Take these messages out of the job queue, and the thread from the first of them on out of search.

        What is taken is kept until the thread's next turn, in case the rewind is redone.
        """
        indexed = self.index.read(user, thread)
        positions = [message.position for message in indexed if message.message_id in message_ids]
        start = min(positions, default=len(indexed))
        messages = [{**asdict(message), "at": message.at.isoformat()} for message in indexed[start:]]
        with writing(self.database, user) as rows:
            jobs = withdraw(rows.tx, user, thread, message_ids)
            if messages or jobs:
                rows.add_rewind(thread, {"ids": sorted(message_ids), "messages": messages, "jobs": jobs})
        if messages:
            self.index.forget_thread(user, thread, start=start)

    def restore_rewound(self, user: str, thread: str, message_ids: Collection[str], *, final: bool) -> None:
        """Put back, with their dates, the rewinds whose messages are in the thread again.

        If `final`, the other rewinds can no longer be redone, and what they set aside is deleted.
        """
        with reading(self.database, user) as rows:
            rewinds = rows.rewinds(thread)
        for number, taken in rewinds.items():  # the latest rewind took the earliest messages
            redone = any(message_id in message_ids for message_id in taken["ids"])
            if redone:
                self.index.import_messages(user, taken["messages"])
            if not (redone or final):
                continue
            with writing(self.database, user) as rows:
                if rows.delete_rewind(number) and redone:
                    for job in taken["jobs"]:
                        enqueue(
                            rows.tx, job["kind"], user, thread, job["project"], job["records"], 1, time.time()
                        )

    def announce(self, change: Change) -> None:
        """Tell the application of a change that no tool result shows."""
        if self.on_change is not None:
            try:
                self.on_change(change)
            except Exception:
                log.exception("Learning's on_change function failed")
        elif change.status == "pending":
            log.warning("Change %d to the memory of %r waits for approval.", change.id, change.user_id)

    @cached_property
    def _review_model(self) -> BaseChatModel | None:
        if isinstance(self.review_model, str):
            from benthic._core.models import resolve_model

            return resolve_model(self.review_model)
        return self.review_model

    def _review(self, job: Job) -> None:
        if not unique_records(job.records):
            return
        model = self.model
        assert model is not None, "reviews start only once a model is known"
        review = Review(
            job, self.writer(job.user, job.project, "review", job.thread_id), model, self.announce
        )
        if uses_small_profile(self.review_profile, model):
            review.run_by_sentence()
        else:
            review.run_with_tools(self.review_tools)

    def _upload(self, job: Job) -> None:
        assert self.engine is not None
        with writing(self.database, job.user) as rows:
            job.check_lease(rows.tx)
            rows.note_engine(type(self.engine).__name__)
        self.engine.store(job.user, job.thread_id, convert_to_messages(unique_records(job.records)))


def _messages_to_index(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The conversation and its tools' work, without middleware's messages and learning's own tools."""
    kept: list[BaseMessage] = []
    for message in messages:
        if isinstance(message, AIMessage):
            calls = [call for call in message.tool_calls if call["name"] not in _OWN_TOOLS]
            kept.append(message.model_copy(update={"tool_calls": calls}))
        elif is_user_turn(message) or (isinstance(message, ToolMessage) and message.name not in _OWN_TOOLS):
            kept.append(message)
    return kept
