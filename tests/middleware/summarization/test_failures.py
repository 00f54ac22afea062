import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import create_deep_agent
from benthic.backends import StateBackend
from benthic.backends.protocol import WriteResult
from benthic.middleware import SummarizationMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.conversations import THREAD, chat, is_summary_request, saved, texts
from tests.support.providers import HttpError, ModelServer


def build(replies, summaries, checkpointer=None, **options):
    model, writer = ScriptedModel(replies), ScriptedModel(summaries)
    middleware = SummarizationMiddleware(
        writer, **{"trigger": ("messages", 7), "keep": ("messages", 2), **options}
    )
    return create_deep_agent(model, middleware=[middleware], checkpointer=checkpointer), model, writer


def oblige(messages):
    return "Short." if is_summary_request(messages) else "Done."


@pytest.mark.parametrize("failure", [RuntimeError("down"), "", " \n"])
def test_without_a_summary_the_goal_the_todos_and_the_history_stay_in_view(run, failure):
    todos = [{"content": "Polish the brass", "status": "pending"}]
    replies = [call("write_todos", todos=todos), *(call("ls", path="/") for _ in range(6)), "Done."]
    agent, model, writer = build(replies, lambda _: failure)
    result = run(agent, "Clean the ship")
    [path] = saved(result)
    assert len(writer.requests) > 1
    assert all(kept in texts(model.requests[-1])[0] for kept in ("Clean the ship", "Polish the brass", path))
    assert result["messages"][-1].text == "Done."


def test_a_failed_summary_keeps_the_one_before_it():
    agent, model, _ = build(
        lambda _: "Done.", ["The ship is the Argo.", RuntimeError("down")], InMemorySaver()
    )
    agent.invoke({"messages": chat(3)}, THREAD)
    agent.invoke({"messages": chat(2)}, THREAD)
    assert "The ship is the Argo." in texts(model.requests[-1])[0]


def test_a_history_that_cannot_be_saved_is_not_promised(caplog):
    class Full(StateBackend):
        def write(self, *args, **kwargs):
            return WriteResult(error="disk full")

    agent, model, _ = build(["Done."], ["Short."], backend=Full())
    agent.invoke({"messages": chat(3)})
    assert "conversation_history" not in texts(model.requests[0])[0]
    assert "disk full" in caplog.text


@pytest.mark.parametrize("then", [None, "Are you there?"])
def test_a_summary_outlives_a_failed_model_call(run, then):
    agent, model, writer = build([RuntimeError("down")] * 2 + ["Done."], ["Paid for."], InMemorySaver())
    for given in ({"messages": chat(3)}, then):
        with pytest.raises(RuntimeError, match="down"):
            run(agent, given, "t")
    result = run(agent, then, "t")
    assert len(writer.requests) == 1
    assert "Paid for." in texts(model.requests[-1])[0]
    assert [history.count("question 0") for history in saved(result).values()] == [1]
    assert agent.get_state(THREAD).values["messages"] == result["messages"]


def test_a_reply_is_stored_though_the_try_before_it_compacted_and_failed(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        replies = [ContextOverflowError(), RuntimeError("down"), "Done."]
        agent, _, _ = build(replies, ["Short."], saver, trigger=None)
        with pytest.raises(RuntimeError, match="down"):
            agent.invoke({"messages": chat(3)}, THREAD)
        agent.invoke(None, THREAD)
        assert agent.get_state(THREAD).values["messages"][-1].text == "Done."


def test_a_summary_is_reused_when_an_empty_reply_is_retried(run):
    agent, _, writer = build(["", "", "Done."], ["Paid for."])
    result = run(agent, {"messages": chat(3)})
    assert len(writer.requests) == len(saved(result)) == 1


def test_a_run_that_compacted_and_then_gave_up_on_empty_replies_resumes():
    agent, _, writer = build([""] * 4 + ["Done."], ["Paid for."], InMemorySaver())
    with pytest.raises(RuntimeError, match="empty"):
        agent.invoke({"messages": chat(3)}, THREAD)
    assert agent.invoke(None, THREAD)["messages"][-1].text == "Done."
    assert len(writer.requests) == 1


DIES = """
import os, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from benthic import create_deep_agent
from benthic.middleware import SummarizationMiddleware
from benthic.testing import ScriptedModel
model, writer = ScriptedModel(lambda _: os._exit(9)), ScriptedModel(["Paid for."])
summarization = SummarizationMiddleware(writer, trigger=("messages", 7), keep=("messages", 2))
with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
    agent = create_deep_agent(model, middleware=[summarization], checkpointer=saver)
    agent.invoke({"messages": ["hello"] * 7}, {"configurable": {"thread_id": "t"}}, durability="sync")
"""


def test_a_summary_outlives_its_process(tmp_path):
    assert subprocess.run([sys.executable, "-c", DIES, tmp_path / "db"], check=False).returncode == 9
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent, model, writer = build(["Done."], [], saver)
        assert saved(agent.invoke(None, THREAD))
    assert "Paid for." in texts(model.requests[0])[0]
    assert not writer.requests


def test_a_summary_outlives_a_failure_on_postgres(postgres_url):
    from langgraph.checkpoint.postgres import PostgresSaver

    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        agent, _, writer = build([RuntimeError("down"), "Done."], ["Paid for."], saver)
        with pytest.raises(RuntimeError, match="down"):
            agent.invoke({"messages": chat(3)}, THREAD)
        agent.invoke(None, THREAD)
        assert agent.get_state(THREAD).values["messages"][-1].text == "Done."
    assert len(writer.requests) == 1


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("turns", [6, 100])
def test_a_window_smaller_than_the_model_claims_is_found_by_compacting(run, api, turns):
    with ModelServer(oblige, window=4000) as server:
        result = run(create_deep_agent(server.client(api)), {"messages": chat(turns, " word" * 400)})
    assert result["messages"][-1].text == "Done."
    assert server.requests[-1].messages[-1].text.endswith(f"question {turns}" + " word" * 400)
    assert "question 0" in "".join(saved(result).values())


def test_an_overflow_that_nothing_can_cure_is_raised():
    with (
        ModelServer(oblige, window=5) as server,
        pytest.raises(Exception, match="exceeds the available context"),
    ):
        create_deep_agent(server.client("openai"), system_prompt="word " * 50).invoke({"messages": "go"})
    assert len(server.requests) == 1


def test_the_summary_call_is_retried_too():
    with ModelServer([HttpError(429, headers={"retry-after": 0}), "Short.", "Done."]) as server:
        model = server.client("openai", max_retries=0)
        middleware = SummarizationMiddleware(model, trigger=("messages", 7), keep=("messages", 2))
        create_agent(model, middleware=[middleware]).invoke({"messages": chat(3)})
    assert "Short." in server.requests[-1].messages[0].text


HUGE = "START " + "海底" * 30_000 + " END"
ASKS = AIMessage("", tool_calls=[{"name": "fetch", "args": {}, "id": "a"}])
WRITES = AIMessage("", tool_calls=[{"name": "fetch", "args": {"body": [HUGE]}, "id": "a"}])


@pytest.mark.parametrize(
    "profile", [{"max_input_tokens": 30_000}, {}], ids=["known window", "unknown window"]
)
@pytest.mark.parametrize(
    "messages",
    [
        [HumanMessage(HUGE)],
        [HumanMessage([{"type": "text", "text": HUGE}]), *chat(2)[1:]],
        [HumanMessage("go"), AIMessage(HUGE), HumanMessage("and?")],
        [HumanMessage("go"), ASKS, ToolMessage(HUGE, tool_call_id="a")],
        [HumanMessage("go"), WRITES, ToolMessage("ok", tool_call_id="a")],
    ],
    ids=["only", "first", "reply", "result", "arguments"],
)
def test_a_huge_message_anywhere_moves_to_a_file_with_no_summary(messages, profile):
    with ModelServer(["Done.", "Still here."], window=30_000) as server:
        model = server.client("anthropic", profile=profile)
        agent = create_agent(model, middleware=[SummarizationMiddleware(model)], checkpointer=InMemorySaver())
        agent.invoke({"messages": messages}, THREAD)
        result = agent.invoke({"messages": "more"}, THREAD)
    [(path, text)] = saved(result, "/large_tool_results/").items()
    assert HUGE in text
    assert len(server.requests) == (2 if profile else 3)
    assert all(part in str(server.requests[-1].body) for part in ("START", "END", path))
