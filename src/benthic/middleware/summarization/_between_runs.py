"""Measuring and compacting a thread between runs."""

from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.config import get_config
from langgraph.graph import StateGraph

from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.middleware import Middleware, Request
from benthic._core.setup import parts_of
from benthic._langgraph.checkpoints import as_own_update
from benthic.middleware.summarization._context import Conversation
from benthic.middleware.summarization._middleware import PROBING, RequestReached, SummarizationMiddleware
from benthic.middleware.summarization._view import TRIMS, SummarizationState

_NO_MIDDLEWARE = "This agent has no SummarizationMiddleware."
_KINDS = {"human": "user", "ai": "assistant", "tool": "tool results"}


@dataclass(frozen=True)
class ContextUsage:
    """The size of a thread's next request: the provider's last count where there is one, else an estimate."""

    tokens: int
    window: int | None
    compacts_at: int | None
    messages: int  # in view
    summarized: int
    by_kind: dict[str, int]  # adds up to `tokens`


@dataclass(frozen=True)
class Compaction:
    messages: int  # newly summarized
    tokens_before: int
    tokens_after: int
    file_path: str | None


def context_usage(agent: Any, config: RunnableConfig, *, context: Any = None) -> ContextUsage:
    """How full the model's window is on the thread that `config` names."""
    return drive(_usage(SYNC, agent, config, context))


async def acontext_usage(agent: Any, config: RunnableConfig, *, context: Any = None) -> ContextUsage:
    return await _usage(ASYNC, agent, config, context)


def compact(
    agent: Any, config: RunnableConfig, *, context: Any = None, instructions: str = ""
) -> Compaction | None:
    """Summarize all but the end of a thread, or give None if it is too short. A failure changes nothing.

    `instructions` say what the summary should keep or leave out.
    """
    return drive(_compact(SYNC, agent, config, context, instructions))


async def acompact(
    agent: Any, config: RunnableConfig, *, context: Any = None, instructions: str = ""
) -> Compaction | None:
    return await _compact(ASYNC, agent, config, context, instructions)


async def _usage(io: IO, agent: Any, config: RunnableConfig, run_context: Any) -> ContextUsage:
    state = (await io.call(agent, "get_state", config)).values
    middleware, request = await _next_request(io, agent, config, run_context, state)
    conversation = middleware._conversation(io, request)

    async def look() -> None:
        conversation.refresh()

    await _in_graph(io, agent, config, run_context, state, look)
    view, tokens = conversation.view, middleware._prepare(conversation, request)[1]
    groups = {"summary": view.shown[: view.first], **{kind: [] for kind in _KINDS.values()}}
    for message in view.shown[view.first :]:
        groups[_KINDS.get(message.type, "user")].append(message)
    sizes = {kind: conversation.counter.messages(messages) for kind, messages in groups.items()}
    by_kind = {"prompt and tools": max(tokens - sum(sizes.values()), 0), **sizes}
    threshold = conversation.limits.threshold(conversation.window)
    return ContextUsage(tokens, conversation.window, threshold, len(view.shown), conversation.start, by_kind)


async def _compact(
    io: IO, agent: Any, config: RunnableConfig, run_context: Any, instructions: str
) -> Compaction | None:
    snapshot = await io.call(agent, "get_state", config)
    if snapshot.next:
        raise ValueError(
            "The thread is in the middle of a turn: resume it, or start a new turn, then compact."
        )
    middleware, request = await _next_request(io, agent, config, run_context, snapshot.values)
    conversation: Conversation = middleware._conversation(io, request)
    if instructions.strip():
        conversation.writer = conversation.writer.with_instructions(instructions.strip())
    done: list[Compaction] = []

    async def work() -> None:
        conversation.refresh()
        before, room = middleware._prepare(conversation, request)[1], middleware._room(conversation, request)
        if count := await conversation.compact(
            room, min(room // 2, conversation.view.tokens // 4), optional=True
        ):
            path = conversation.event["file_path"] if conversation.event else None
            done.append(Compaction(count, before, middleware._prepare(conversation, request)[1], path))

    files = await _in_graph(io, agent, config, run_context, snapshot.values, work)
    if not done:
        return None
    update = {**conversation.update, **({"files": files} if files else {})}
    await io.call(agent, "update_state", as_own_update(config), update)
    return done[0]


async def _next_request(
    io: IO, agent: Any, config: RunnableConfig, run_context: Any, state: Any
) -> tuple[SummarizationMiddleware, Request]:
    """The agent's summarization, and the request that the thread's next step would start from."""
    if not hasattr(agent, "builder") or "model" not in agent.builder.nodes:
        raise TypeError("This takes an agent from create_deep_agent or create_agent.")
    state = {"messages": [], **state}
    parts = parts_of(agent)
    if parts is None:
        return await _probe(io, agent, config, run_context, state)
    request: Request = ModelRequest(
        model=parts.model,
        messages=state["messages"],
        system_message=parts.system_message,
        tools=parts.tools,
        state=state,
    )
    for middleware in parts.middleware:
        if isinstance(middleware, SummarizationMiddleware):
            return middleware, request
        if isinstance(middleware, Middleware) and middleware._chooses_tools:
            request = middleware._edit_request(request)
    raise ValueError(_NO_MIDDLEWARE)


async def _probe(
    io: IO, agent: Any, config: RunnableConfig, run_context: Any, state: Any
) -> tuple[SummarizationMiddleware, Request]:
    """A plain `create_agent` has no record of its parts, so run its model node as far as the middleware."""
    if TRIMS not in agent.channels:  # nothing would stop the node before the model
        raise ValueError(_NO_MIDDLEWARE)
    found: list[RequestReached] = []

    async def work() -> None:
        token = PROBING.set(True)
        try:
            await io.call(agent.builder.nodes["model"].runnable, "invoke", state, get_config())
        except RequestReached as reached:
            found.append(reached)
        finally:
            PROBING.reset(token)

    await _in_graph(io, agent, config, run_context, state, work)
    if not found:
        raise ValueError(_NO_MIDDLEWARE)
    return found[0].middleware, found[0].request


async def _in_graph(
    io: IO, agent: Any, config: RunnableConfig, run_context: Any, state: Any, work: Any
) -> Any:
    """Run `work` where backends find a state, a store and a runtime, and return the files that it changed."""

    async def awork(_: object) -> None:
        await work()

    graph = StateGraph(SummarizationState, context_schema=agent.context_schema)
    graph.add_node("work", RunnableLambda(lambda _: drive(work()), awork)).set_entry_point("work")
    before = state.get("files", {})
    compiled = graph.compile(checkpointer=False, store=agent.store)
    after = await io.call(compiled, "invoke", {"files": before}, config, context=run_context)
    return {path: data for path, data in (after or {}).get("files", {}).items() if data != before.get(path)}
