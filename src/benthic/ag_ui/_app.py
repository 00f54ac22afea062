"""The routes: who may reach which thread, and one run at a time in each."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from ag_ui.core import BaseEvent, CustomEvent, RunAgentInput
from langchain_core.runnables import RunnableConfig
from langgraph.errors import is_invalid_resume
from langgraph.types import Command
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from benthic._control import acancel, asteer, atake_back_steers, awaiting_steers, cancel
from benthic._files.files import PRIVATE_ARTIFACTS
from benthic._langgraph.graph import DeepAgentGraph, Graph
from benthic.ag_ui._events import STREAM_MODES, Translator, as_json, interrupts_of, messages_of
from benthic.ag_ui._input import graph_input, ignored_fields

logger = logging.getLogger("benthic.ag_ui")

Model = TypeVar("Model", bound=BaseModel)

_MAX_THREAD_ID = 200  # characters
_PING_SECONDS = 15  # proxies close a connection that stays silent


def create_app(
    agent: Graph | Callable[[Request], Graph],
    *,
    user: Callable[[Request], str | Awaitable[str | None] | None],
    context: Callable[[str, RunAgentInput], Any] | None = None,
    on_disconnect: Literal["cancel", "continue"] = "cancel",
    max_body_bytes: int = 20 * 2**20,
) -> Starlette:
    """An AG-UI endpoint, to mount in a FastAPI or Starlette app or to serve by itself.

    Args:
        agent: A deep agent with a checkpointer, or a function that finds it, such as in `request.state`.
        user: Says who sent a request, or None to refuse it. It may be async. Each user has their own threads.
        context: Makes the run's `context` from the user and the request's body.
        on_disconnect: What becomes of a run whose client closes the stream.
        max_body_bytes: A larger request is refused.
    """
    if on_disconnect not in ("cancel", "continue"):
        raise ValueError(f'on_disconnect must be "cancel" or "continue", not {on_disconnect!r}.')
    if not callable(agent):
        _check(agent)
    endpoint = _Endpoint(agent, user, context, on_disconnect == "cancel", max_body_bytes)
    return Starlette(
        routes=[
            Route("/", endpoint.run, methods=["POST"]),
            Route("/threads/{thread:path}/steer", endpoint.steer, methods=["POST"]),
            Route("/threads/{thread:path}/steer", endpoint.take_back, methods=["DELETE"]),
            Route("/threads/{thread:path}/cancel", endpoint.cancel, methods=["POST"]),
            Route("/threads/{thread:path}", endpoint.read, methods=["GET"]),
        ]
    )


def thread_config(user: str, thread_id: str) -> RunnableConfig:
    """The config of a user's thread, for `get_state`, `rewind` and the like. No two users share one."""
    thread = f"{quote(user, safe='')}/{thread_id}"
    return {"configurable": {"thread_id": thread, "user_id": user, PRIVATE_ARTIFACTS: True}}


class _Steering(BaseModel):
    text: str = Field(pattern=r"\S")


@dataclass
class _Endpoint:
    agent: Graph | Callable[[Request], Graph]
    user: Callable[[Request], str | Awaitable[str | None] | None]
    context: Callable[[str, RunAgentInput], Any] | None
    cancels_on_disconnect: bool
    max_body_bytes: int
    _busy: set[str] = field(default_factory=set)  # the ids of the threads that have a run
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)  # the event loop holds them only weakly

    async def run(self, request: Request) -> Response:
        user = await self._user(request)
        body = await self._body(request, RunAgentInput)
        agent, config = self._agent(request), _config(user, body.thread_id)
        thread = _id(config)
        if thread in self._busy:
            raise HTTPException(409, "This thread has a run under way. Steer it, cancel it, or wait.")
        self._busy.add(thread)
        try:
            state = await agent.aget_state(config)
            given = graph_input(body, state, steered=bool(await awaiting_steers(agent, config)))
            context = self.context(user, body) if self.context else None
        except BaseException:
            self._busy.remove(thread)
            raise

        # The run has a task of its own, so that a closed connection can't break it off in mid-step.
        translator = Translator(body, state.values, resumes=isinstance(given, Command))
        outbox = _Outbox()
        outbox.send([translator.started()])
        ignored = ignored_fields(body)
        if ignored:
            outbox.send([CustomEvent(name="ignored", value={"fields": ignored})])
        task = asyncio.create_task(self._drive(agent, config, given, context, translator, outbox))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

        async def stream() -> AsyncIterator[str]:
            try:
                while text := await outbox.receive():
                    yield text
            finally:
                if self.cancels_on_disconnect and not task.done():
                    cancel(agent, config)

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(stream(), media_type="text/event-stream", headers=headers)

    async def _drive(
        self,
        agent: Any,
        config: RunnableConfig,
        given: Any,
        context: Any,
        translator: Translator,
        outbox: "_Outbox",
    ) -> None:
        try:
            chunks = agent.astream(given, config, context=context, stream_mode=STREAM_MODES, subgraphs=True)
            async with aclosing(chunks):
                async for chunk in chunks:
                    outbox.send(translator.translate(*chunk))
            outbox.send(translator.finished())
        except Exception as error:
            if is_invalid_resume(error):
                outbox.send(translator.failed(str(error), "invalid_resume"))
            else:  # its text may hold the server's paths or keys
                logger.exception("The run of thread %r failed.", _id(config))
                outbox.send(translator.failed(f"The run failed: {type(error).__name__}.", "run_failed"))
        finally:
            self._busy.remove(_id(config))
            outbox.close()

    async def steer(self, request: Request) -> Response:
        agent, config = await self._thread(request)
        await asteer(agent, config, (await self._body(request, _Steering)).text)
        return JSONResponse({"running": _id(config) in self._busy})

    async def take_back(self, request: Request) -> Response:
        return JSONResponse({"texts": await atake_back_steers(*await self._thread(request))})

    async def cancel(self, request: Request) -> Response:
        agent, config = await self._thread(request)
        # There is no body, so only a browser must name a type, and not for a page of our own.
        if "origin" in request.headers and request.headers.get("sec-fetch-site") != "same-origin":
            _require_json(request)
        return JSONResponse({"cancelled": await acancel(agent, config)})

    async def read(self, request: Request) -> Response:
        agent, config = await self._thread(request)
        state = await agent.aget_state(config)
        found = {
            "running": _id(config) in self._busy,
            "messages": messages_of(state.values),
            "interrupts": interrupts_of(state.interrupts, state.values),
            "waiting": await awaiting_steers(agent, config),
        }
        return JSONResponse(as_json(found))

    async def _thread(self, request: Request) -> tuple[Graph, RunnableConfig]:
        config = _config(await self._user(request), request.path_params["thread"])
        return self._agent(request), config

    def _agent(self, request: Request) -> Graph:
        if callable(self.agent):
            return _check(self.agent(request))
        return self.agent

    async def _user(self, request: Request) -> str:
        user = self.user(request)
        if isawaitable(user):
            user = await user
        if not user:
            raise HTTPException(401, "Unknown user.")
        if not isinstance(user, str):
            raise TypeError(f"`user` must return a string or None, not {type(user).__name__}.")
        return user

    async def _body(self, request: Request, kind: type[Model]) -> Model:
        _require_json(request)
        data = bytearray()
        async for piece in request.stream():
            data += piece
            if len(data) > self.max_body_bytes:
                raise HTTPException(413, f"The body is larger than {self.max_body_bytes} bytes.")
        try:
            return kind.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "The body"
            raise HTTPException(400, f"{where}: {first['msg']}") from None


class _Outbox:
    """The events of one run, on their way to its client."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[str] = asyncio.Queue()

    def send(self, events: Iterable[BaseEvent]) -> None:
        # AG-UI's own encoder fails on half a surrogate pair, which a token may end with.
        text = "".join(f"data: {json.dumps(event.model_dump(by_alias=True))}\n\n" for event in events)
        if text:
            self._queue.put_nowait(text)

    def close(self) -> None:
        self._queue.put_nowait("")

    async def receive(self) -> str:
        """Empty once the run has ended."""
        try:
            async with asyncio.timeout(_PING_SECONDS):
                return await self._queue.get()
        except TimeoutError:
            return ": ping\n\n"


def _require_json(request: Request) -> None:
    # Another site's page can send a form with the user's cookies, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the request as application/json.")


def _check(agent: Any) -> Graph:
    if not isinstance(agent, DeepAgentGraph):
        raise TypeError(f"Serve an agent that create_deep_agent built, not {type(agent).__name__}.")
    if not agent.checkpointer:
        raise ValueError("An agent that is served needs a checkpointer, to keep its threads.")
    return agent


def _config(user: str, thread_id: str) -> RunnableConfig:
    if not 0 < len(thread_id) <= _MAX_THREAD_ID or not thread_id.isprintable():
        raise HTTPException(400, f"A thread's id must be 1 to {_MAX_THREAD_ID} printable characters.")
    return thread_config(user, thread_id)


def _id(config: RunnableConfig) -> str:
    return str(config["configurable"]["thread_id"])
