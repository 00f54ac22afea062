"""The compact_conversation tool, and compacting from outside a run."""

import asyncio

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from benthic import create_deep_agent
from benthic.backends import StateBackend, StoreBackend
from benthic.middleware.summarization import (
    SummarizationMiddleware,
    SummarizationToolMiddleware,
    acompact,
    acontext_usage,
    compact,
    context_usage,
    create_summarization_tool_middleware,
)
from benthic.testing import ScriptedModel, call
from tests.support.conversations import THREAD, chat, saved, texts

COMPACT = call("compact_conversation")
LONG = chat(10, " word" * 200)


@pytest.mark.parametrize("order", ["tool alone", "tool first", "tool last"])
def test_the_model_can_compact(run, order):
    summarization = SummarizationMiddleware(
        ScriptedModel(["Short."]), trigger=("messages", 16), keep=("messages", 2)
    )
    tool, model = SummarizationToolMiddleware(summarization), ScriptedModel([[COMPACT, COMPACT], "Done."])
    stack = {"tool alone": [tool], "tool first": [tool, summarization], "tool last": [summarization, tool]}[
        order
    ]
    result = run(create_agent(model, middleware=stack), {"messages": chat(4)})
    summary, question, _, first, second = texts(model.requests[-1])
    assert "Short." in summary
    assert (question, first) == ("question 4", "Conversation compacted. Summarized 8 messages.")
    assert second.startswith("Nothing to compact")
    assert saved(result)


@pytest.mark.parametrize(("turns", "answer"), [(1, "Nothing to compact"), (10, "Compaction failed")])
def test_the_tool_changes_nothing_if_it_is_too_early_or_the_summary_fails(turns, answer):
    writer = ScriptedModel([RuntimeError("down")], profile={"max_input_tokens": 12_000})
    model = ScriptedModel([COMPACT, "Done."])
    agent = create_deep_agent(model, middleware=[create_summarization_tool_middleware(writer, None)])
    agent.invoke({"messages": chat(turns, " word" * 200)})
    assert texts(model.requests[-1])[-1].startswith(answer)
    assert model.requests[-1][:-2] == model.requests[0]


def test_a_thread_is_measured_and_compacted_between_runs():
    model = ScriptedModel(["Done.", "Short.", "Again."], profile={"max_input_tokens": 100_000})
    agent = create_deep_agent(model, checkpointer=InMemorySaver())
    assert compact(agent, THREAD) is None
    assert context_usage(agent, THREAD).tokens > 500  # the tools
    agent.invoke({"messages": LONG}, THREAD)
    before = context_usage(agent, THREAD)
    assert (before.window, before.compacts_at, before.messages, before.summarized) == (100_000, 85_000, 22, 0)
    assert sum(before.by_kind.values()) == before.tokens

    done, after = compact(agent, THREAD), context_usage(agent, THREAD)
    assert (done.tokens_before, done.tokens_after, done.messages) == (
        before.tokens,
        after.tokens,
        after.summarized,
    )
    assert after.tokens < before.tokens / 2
    assert agent.get_state(THREAD).next == ()
    result = agent.invoke({"messages": "more"}, THREAD)
    assert "question 0" in saved(result)[done.file_path]
    assert "Short." in texts(model.requests[-1])[0]


async def test_compacting_saves_the_history_where_the_agents_backend_would():
    store, backend = InMemoryStore(), StoreBackend(namespace=lambda runtime: (runtime.context["user"],))
    model = ScriptedModel(["Done.", "Short."])
    agent = create_deep_agent(model, backend=backend, store=store, checkpointer=InMemorySaver())
    await agent.ainvoke({"messages": LONG}, THREAD, context={"user": "u"})
    done = await acompact(agent, THREAD, context={"user": "u"})
    assert "question 0" in store.get(("u",), done.file_path).value["content"]
    assert (await acontext_usage(agent, THREAD)).summarized == done.messages


def test_compacting_is_refused_in_the_middle_of_a_turn_and_a_failure_changes_nothing():
    model = ScriptedModel(["Done.", "", call("ls", path="/")])
    agent = create_deep_agent(model, interrupt_on={"ls": True}, checkpointer=InMemorySaver())
    agent.invoke({"messages": LONG}, THREAD)
    with pytest.raises(ValueError, match="empty"):
        compact(agent, THREAD)
    assert context_usage(agent, THREAD).summarized == 0
    agent.invoke({"messages": "list"}, THREAD)
    with pytest.raises(ValueError, match="middle of a turn"):
        compact(agent, THREAD)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_plain_agents_thread_is_measured_and_compacted(is_async):
    def do(sync, async_):
        return asyncio.run(async_(agent, THREAD)) if is_async else sync(agent, THREAD)

    model = ScriptedModel(["Done.", "Short."], profile={"max_input_tokens": 100_000})
    middleware = [SummarizationMiddleware(model, backend=StateBackend())]
    agent = create_agent(
        model, system_prompt="word " * 900, middleware=middleware, checkpointer=InMemorySaver()
    )
    assert do(context_usage, acontext_usage).by_kind["prompt and tools"] > 800
    agent.invoke({"messages": LONG}, THREAD)
    assert do(compact, acompact).messages == do(context_usage, acontext_usage).summarized > 0
    assert len(model.requests) == 2
    with pytest.raises(ValueError, match="no SummarizationMiddleware"):
        compact(create_agent(model, checkpointer=InMemorySaver()), THREAD)
