"""What one `Learning` and its copies share: storage, settings and background work."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.tools import BaseTool

from benthic.memory._review.reviewer import review
from benthic.memory._review.transcript import distinct, for_engine, for_review, spoken
from benthic.memory._storage.database import Database
from benthic.memory._storage.jobs import Job, Jobs
from benthic.memory._storage.records import Change, Source
from benthic.memory._storage.tables import writing
from benthic.memory._storage.writer import Writer
from benthic.memory.engines import Engine
from benthic.memory.index import SessionIndex

UNFINISHED = 3600  # seconds after which a turn that never ended is taken as it is

log = logging.getLogger("benthic.memory")


@dataclass
class Core:
    database: Database
    index: SessionIndex
    limits: Mapping[str, int]
    review_model: BaseChatModel | str | None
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

    def writer(self, user: str, source: Source = "person", thread_id: str | None = None) -> Writer:
        hold = self.needs_approval and source != "person"
        return Writer(self.database, self.index, self.limits, user, source, thread_id, hold)

    def record(
        self,
        user: str,
        thread: str,
        messages: Sequence[BaseMessage],
        own_skills: list[str],
        *,
        finished: bool,
        review_now: bool = False,
    ) -> None:
        """Index new messages, and queue them for the review and the engine."""
        self.index.add(user, thread, spoken(messages))
        if self.review_every:
            records = for_review(messages)
            if records and own_skills:
                records.append({"own_skills": own_skills})
            delay = 0 if review_now else self.review_after if finished else UNFINISHED
            self.reviews.add(user, thread, records, int(finished), delay)
        if self.engine is not None:
            self.uploads.add(user, thread, for_engine(messages), int(finished), UNFINISHED)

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
        model = self.model
        assert model is not None, "reviews start only once a model is known"
        review(job, self.writer(job.user, "review", job.thread_id), model, self.review_tools, self.announce)

    def _upload(self, job: Job) -> None:
        assert self.engine is not None
        with writing(self.database, job.user) as rows:
            job.fence(rows.tx)
            rows.note_engine(type(self.engine).__name__)
        self.engine.store(job.user, job.thread_id, convert_to_messages(distinct(job.records)))
