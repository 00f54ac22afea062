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
from benthic.memory._identity import DEFAULT_USER, UserFunction, current_user
from benthic.memory._service import Core
from benthic.memory._storage.database import Database, identifier
from benthic.memory._storage.jobs import withdraw
from benthic.memory._storage.records import Change
from benthic.memory._storage.tables import reading
from benthic.memory._tools.agent import AgentTools
from benthic.memory._tools.mount import FOLDER, LearnedSkills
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
        memory_chars: The size of the agent's notes.
        review_every: Review a thread after this many turns. 0 turns reviews off.
        review_after: Take a conversation as ended, and review it, after this many idle seconds.
        recall_timeout: How many seconds a turn waits for the engine.
        on_change: Called, often from another thread, with each change that a review or a
            consolidation makes, and each that joins the queue.
        models: Local embeddings and reranking, for better search.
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
        database = Database(where)
        self._core = Core(
            database,
            SessionIndex(database, models=models),
            {"user": user_chars, "memory": memory_chars},
            review_model,
            review_every,
            review_after,
            bool(write_approval),
            engine,
            on_change,
        )
        self._user_function = user
        self._default_user = None if default_user is None else identifier(default_user, "default_user")
        self._recall = None if engine is None else Recall(engine, recall_timeout)
        self._how_to_read = '`skill_manage(action="view", name=NAME)`'
        tools = AgentTools(self._core, self._user, inline=write_approval not in (False, "queue"))
        self._core.review_tools = tools.writing
        self.tools = [*tools.writing, tools.search]

    def of(self, user_id: str | None = None) -> UserMemory:
        """What has been learned of one user, by default the default user."""
        return UserMemory(
            self._core, identifier(self._default_user if user_id is None else user_id, "user_id")
        )

    @property
    def unfinished(self) -> int:
        """How many reviews and uploads to the engine are waiting or running, for all users."""
        uploads = self._core.uploads.waiting() if self._core.engine is not None else ()
        return len(self._core.reviews.waiting()) + len(uploads)

    def flush(self, timeout: float | None = None) -> bool:
        """Run the waiting reviews and uploads now. False if one failed or time ran out: it stays queued."""
        core, deadline = self._core, time.monotonic() + (math.inf if timeout is None else timeout)
        if core.reviews.waiting() and core.model is None:
            raise ValueError(
                "Reviews are waiting, and no agent has run here to lend its model: pass review_model."
            )
        reviewed = core.model is None or core.reviews.flush(deadline)
        return (core.engine is None or core.uploads.flush(deadline)) and reviewed

    async def aflush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    def close(self) -> None:
        """Stop background work without waiting, and close the database. Unfinished work stays queued."""
        self._core.reviews.stop()
        self._core.uploads.stop()
        self._core.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _user(self) -> str:
        return current_user(self._user_function, self._default_user)

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        self._core.agent_model = request.model
        turn = Turn(self._core, self._user(), request.state)
        response = await handler(await turn.prepare(io, request, self._recall, self._how_to_read))
        return with_update(response, {KEY: turn.update} if turn.update else None)

    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        user = self._user()
        turn = Turn(self._core, user, state)
        await io.run(turn.record, finished=True)
        if self._core.needs_approval and (waiting := await io.run(self._waiting, user)):
            runtime.stream_writer({"type": "learning", "pending": waiting})
        return {KEY: turn.update} if turn.update else None

    def _rewound(self, thread_id: str, message_ids: set[str]) -> None:
        """Take undone turns out of search and of the queues. What was already learned from them stays."""
        user, thread = self._user(), identifier(thread_id, "thread_id")
        withdraw(self._core.database, user, thread, message_ids)
        kept = self._core.index.read(user, thread)
        if undone := [message.position for message in kept if message.message_id in message_ids]:
            self._core.index.forget_thread(user, thread, start=undone[0])

    def _waiting(self, user: str) -> int:
        with reading(self._core.database, user) as rows:
            return rows.waiting()

    @property
    def _mounted(self) -> Mapping[str, BackendProtocol]:
        return {FOLDER: LearnedSkills(self._core.database, self._user)}

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        bound._how_to_read += f", or as the file {FOLDER}NAME/SKILL.md"
        return bound
