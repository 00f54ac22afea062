"""`Learning`: the middleware that gives an agent memory, skills from experience and search of the past."""

import asyncio
import copy
import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from langchain_core.language_models import BaseChatModel
from langgraph.runtime import Runtime

from benthic._core.io import IO
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, Update, with_update
from benthic._core.setup import AgentSetup
from benthic.backends.protocol import BackendProtocol
from benthic.memory._identity import DEFAULT_USER, Identity, ProjectFunction, UserFunction
from benthic.memory._service import Service
from benthic.memory._storage.database import Database, identifier
from benthic.memory._storage.records import Change
from benthic.memory._storage.tables import reading
from benthic.memory._tools.agent import SKILLS_FOLDER, AgentTools, LearnedSkills
from benthic.memory._turns import KEY, LearningState, Recall, Turn
from benthic.memory.engines import Engine
from benthic.memory.index import LocalModels, SessionIndex
from benthic.memory.user_memory import UserMemory


class Learning(Middleware):
    """Pass it as `create_deep_agent(learning=)`, or among the middleware of `create_agent`.

    Args:
        where: A directory, for SQLite, or a Postgres URL.
        review_model: The model that reviews conversations and consolidates memory. By default the agent's.
        write_approval: True pauses the run at the agent's own writes and queues those of the review.
            "queue" queues both.
        engine: An outside memory engine, which is sent each turn and asked before each.
        user: A function from the run's `Runtime` to its user. By default the user is the server's
            authenticated identity, else `user_id` in the config or the context.
        default_user: The user of a run that names none. With None, such a run is an error.
        user_chars: The size of the user's profile.
        memory_chars: The size of the user's notes, and of each project's.
        review_every: Review a thread after this many turns. 0 turns reviews off.
        review_after: Take a conversation as ended, and review it, after this many idle seconds.
        recall_timeout: How many seconds a turn waits for the engine.
        on_change: Called, often from another thread, with each change that a review or a
            consolidation makes, and each that joins the queue.
        models: Local embeddings and reranking, for better search.
        project: The project that notes, skills and conversations belong to, or a function from the run's
            `Runtime` to it. By default it is `project_id` in the config or the context, if there is one.
        review_profile: "small" has the review ask about one sentence at a time, as suits a small model.
            "auto" does that for a small model on a local server.
    """

    state_schema = LearningState

    def __init__(
        self,
        where: str | os.PathLike[str],
        *,
        review_model: BaseChatModel | str | None = None,
        write_approval: bool | Literal["queue"] = False,
        engine: Engine | None = None,
        user: UserFunction | None = None,
        default_user: str | None = DEFAULT_USER,
        user_chars: int = 1375,
        memory_chars: int = 2200,
        review_every: int = 10,
        review_after: float = 120,
        recall_timeout: float = 8,
        on_change: Callable[[Change], object] | None = None,
        models: LocalModels | None = None,
        project: str | ProjectFunction | None = None,
        review_profile: Literal["auto", "small", "standard"] = "auto",
    ) -> None:
        if write_approval not in (True, False, "queue"):
            raise ValueError(f'write_approval must be True, False or "queue", not {write_approval!r}.')
        if engine is not None and not isinstance(engine, Engine):
            raise TypeError(f"engine needs the methods store, recall and forget, which {engine!r} lacks.")
        if user is not None and not callable(user):
            raise TypeError("user must be a function. For one fixed user, pass default_user.")
        if min(user_chars, memory_chars, recall_timeout) <= 0:
            raise ValueError("user_chars, memory_chars and recall_timeout must be positive.")
        if min(review_every, review_after) < 0:
            raise ValueError("review_every and review_after can't be negative.")
        if review_profile not in ("auto", "small", "standard"):
            raise ValueError(f'review_profile must be "auto", "small" or "standard", not {review_profile!r}.')
        if default_user is not None:
            default_user = identifier(default_user, "default_user")
        if project is not None and not callable(project):
            project = identifier(project, "project")

        database = Database(where)
        self._service = Service(
            database=database,
            index=SessionIndex(database, models=models),
            limits={"user": user_chars, "memory": memory_chars},
            review_model=review_model,
            review_profile=review_profile,
            review_every=review_every,
            review_after=review_after,
            needs_approval=bool(write_approval),
            engine=engine,
            on_change=on_change,
        )
        self._identity = Identity(user, default_user, project)
        self._recall = None if engine is None else Recall(engine, recall_timeout)
        self._how_to_read = '`skill_manage(action="view", name=NAME)`'
        tools = AgentTools(self._service, self._identity, ask_in_run=write_approval not in (False, "queue"))
        self._service.review_tools = tools.writing
        self.tools = [*tools.writing, tools.search]

    def of(self, user_id: str | None = None, project: str | None = None) -> UserMemory:
        """What has been learned of one user, seen from one project.

        By default they are the default user, and the project that this object was given by name, if any.
        """
        if user_id is None:
            user_id = self._identity.default_user
        if project is None and isinstance(self._identity.project_option, str):
            project = self._identity.project_option
        return UserMemory(self._service, identifier(user_id, "user_id")).in_project(project)

    @property
    def unfinished(self) -> int:
        """How many reviews and uploads to the engine are waiting or running, for all users."""
        count = len(self._service.reviews.waiting())
        if self._service.engine is not None:
            count += len(self._service.uploads.waiting())
        return count

    def flush(self, timeout: float | None = None) -> bool:
        """Run the waiting reviews and uploads now. False if one failed or time ran out: it stays queued."""
        service = self._service
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if service.reviews.waiting() and service.model is None:
            raise ValueError(
                "Reviews are waiting, and no agent has run here to lend its model: pass review_model."
            )
        reviewed = service.model is None or service.reviews.flush(deadline)
        uploaded = service.engine is None or service.uploads.flush(deadline)
        return reviewed and uploaded

    async def aflush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    def close(self) -> None:
        """Stop background work without waiting, and close the database. Unfinished work stays queued."""
        self._service.reviews.stop()
        self._service.uploads.stop()
        self._service.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        self._service.agent_model = request.model
        turn = Turn(self._service, self._identity, request.state)
        response = await handler(await turn.prepare(io, request, self._recall, self._how_to_read))
        return with_update(response, {KEY: turn.update} if turn.update else None)

    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        turn = Turn(self._service, self._identity, state)
        await io.run(turn.finish)
        if self._service.needs_approval:
            pending = await io.run(self._count_pending, turn.user)
            if pending:
                runtime.stream_writer({"type": "learning", "pending": pending})
        return {KEY: turn.update} if turn.update else None

    def _rewound(self, thread_id: str, message_ids: set[str]) -> None:
        """Take undone turns out of search and of the queues. What was already learned from them stays."""
        thread = identifier(thread_id, "thread_id")
        self._service.set_aside_rewound(self._identity.user(), thread, message_ids)

    def _redone(self, thread_id: str, message_ids: set[str]) -> None:
        """Put back what `_rewound` took out. If nobody calls this, the thread's next turn does the same."""
        thread = identifier(thread_id, "thread_id")
        self._service.restore_rewound(self._identity.user(), thread, message_ids, final=False)

    def _count_pending(self, user: str) -> int:
        with reading(self._service.database, user) as rows:
            return rows.count_pending()

    @property
    def _mounted(self) -> Mapping[str, BackendProtocol]:
        return {SKILLS_FOLDER: LearnedSkills(self._service.database, self._identity)}

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        bound._how_to_read += f", or as the file {SKILLS_FOLDER}NAME/SKILL.md"
        return bound
