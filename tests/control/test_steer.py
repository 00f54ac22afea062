import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.store.sqlite import SqliteStore
from langgraph.store.sqlite.aio import AsyncSqliteStore
from pydantic import BaseModel

import benthic
from benthic import Budget, create_deep_agent, steer, take_back_steers, waiting_steers
from benthic._core.inbox import StoreInbox
from benthic.middleware import SummarizationMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import decide, task, thread

LS = call("ls", path="/")


class Steered:
    """An agent whose script can steer it: `after("text", reply)` does so while the model replies."""

    def build(self, script, **options):
        self.model = ScriptedModel(script)
        self.agent = create_deep_agent(self.model, **{"checkpointer": InMemorySaver(), **options})
        return self.agent

    def after(self, text, reply):
        def respond(_):
            steer(self.agent, thread(), text)
            return reply

        return respond


@pytest.fixture
def it():
    return Steered()


def said(messages):
    return [each.text for each in messages if each.type == "human"]


@pytest.mark.parametrize("checkpointer", [InMemorySaver, lambda: None])
def test_words_come_before_the_next_request_once(it, run, checkpointer):
    agent = it.build([it.after("Use tabs.", LS), LS, "Done."], checkpointer=checkpointer())
    state = run(agent, "Go.", "1")
    assert [m.type for m in state["messages"]] == ["human", "ai", "tool", "human", "ai", "tool", "ai"]
    assert it.model.requests[1][-1].text == "Use tabs."
    assert said(it.model.requests[2]) == said(state["messages"]) == ["Go.", "Use tabs."]
    assert waiting_steers(agent, thread()) == []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interrupt_on": {"write_file": True}},
        {"middleware": [ToolCallLimitMiddleware(run_limit=5)], "interrupt_on": {"write_file": True}},
    ],
)
def test_words_during_the_last_reply_keep_the_run_going(it, run, options):
    agent = it.build([it.after("And in French.", "Hello."), "Bonjour."], **options)
    state = run(agent, "Greet.", "1")
    assert [m.text for m in state["messages"]] == ["Greet.", "Hello.", "And in French.", "Bonjour."]
    assert state["usage"]["model_calls"] == 2


def test_a_structured_answer_is_a_last_reply_too(it, run):
    class Count(BaseModel):
        n: int

    script = [it.after("Make it two.", call("Count", n=1)), call("Count", n=2)]
    assert run(it.build(script, response_format=Count), "Count.", "1")["structured_response"].n == 2


def test_an_idle_thread_keeps_them_in_order_for_its_next_run(it, run):
    agent = it.build(["Other.", "One.", "Two."])
    for text in "abc":
        steer(agent, thread(), text)
    assert said(run(agent, "Hi.", "other")["messages"]) == ["Hi."]
    assert waiting_steers(agent, thread()) == list("abc")
    run(agent, "Go.", "1")
    assert said(run(agent, "Again.", "1")["messages"]) == ["Go.", *"abc", "Again."]


def test_a_subagent_gets_a_note_and_the_main_agent_the_words(it, run):
    agent = it.build([task("Look."), it.after("Skip /tmp.", LS), LS, "Seen.", "Done."])
    state = run(agent, "Go.", "1")
    job, note = said(it.model.requests[3])
    assert job == "Look." and "Skip /tmp." in note and "the user" in note
    assert said(state["messages"]) == ["Go.", "Skip /tmp."]


def test_a_subagent_gets_no_note_of_what_its_parent_has_heard(it, run):
    agent = it.build([task("Look."), "Seen.", "Done."])
    steer(agent, thread(), "Be brief.")
    run(agent, "Go.", "1")
    assert said(it.model.requests[1]) == ["Look."]


def test_waiting_text_can_be_taken_back_until_the_agent_has_it(it, run):
    taken = []

    def take_back(_):
        taken.append(take_back_steers(it.agent, thread()))
        return LS

    @tool
    def regret() -> str:
        """Steer, and think better of it."""
        steer(it.agent, thread(), "No, wait.")
        taken.append(take_back_steers(it.agent, thread()))
        return "ok"

    agent = it.build([it.after("Keep this.", LS), take_back, call("regret"), "Done."], tools=[regret])
    assert said(run(agent, "Go.", "1")["messages"]) == ["Go.", "Keep this."]
    assert taken == [[], ["No, wait."]]


def test_a_failed_request_neither_loses_nor_repeats_them(it, run):
    agent = it.build([ValueError("down"), LS, ValueError("down"), "Done."])
    steer(agent, thread(), "Mind this.")
    with pytest.raises(ValueError, match="down"):
        run(agent, "Go.", "1")
    assert waiting_steers(agent, thread()) == ["Mind this."]
    with pytest.raises(ValueError, match="down"):
        run(agent, None, "1")
    assert said(run(agent, None, "1")["messages"]) == ["Go.", "Mind this."]


def test_they_wait_through_approvals_and_skip_none(it, run):
    agent = it.build([LS, "Done."], interrupt_on={"ls": {"interrupt_after": True}})
    run(agent, "Go.", "1")
    steer(agent, thread(), "Hurry.")
    assert "result" in run(agent, decide("approve"), "1")["__interrupt__"][0].value["action_requests"][0]
    assert said(run(agent, decide("approve"), "1")["messages"]) == ["Go.", "Hurry."]


def test_they_dont_stretch_a_budget(it, run):
    agent = it.build([it.after("More.", "Done.")], budget=Budget(max_model_calls=1))
    assert run(agent, "Go.", "1")["messages"][-1].text == "Done."
    assert waiting_steers(agent, thread()) == ["More."]


def test_a_rewind_undoes_the_whole_turn(it, run, tmp_path):
    write = [call("write_file", file_path=f"/{name}", content="x") for name in "ab"]
    agent = it.build([it.after("And b.", write[0]), write[1], "Done."], journal=tmp_path)
    run(agent, "Write a.", "1")
    benthic.rewind(agent, thread())
    values = agent.get_state(thread()).values
    assert not values.get("messages") and not values.get("files")


def test_the_stream_says_when_they_arrive(it):
    agent = it.build([it.after("Now.", LS), "Done."])
    (event,) = agent.stream({"messages": "Go."}, thread(), stream_mode="custom")
    assert (event["type"], event["text"]) == ("steer", "Now.")


def test_a_checkpointer_keeps_them_over_a_restart(tmp_path):
    def restarted():
        saver = SqliteSaver(sqlite3.connect(tmp_path / "db", check_same_thread=False))
        return create_deep_agent(ScriptedModel(["Done."]), checkpointer=saver)

    steer(restarted(), thread(), "Dropped.")
    assert take_back_steers(restarted(), thread()) == ["Dropped."]
    steer(restarted(), thread(), "Kept.")
    assert list(restarted().get_state_history(thread())) == []
    assert said(restarted().invoke({"messages": "Go."}, thread())["messages"]) == ["Go.", "Kept."]
    assert said(restarted().invoke({"messages": "On."}, thread())["messages"]) == ["Go.", "Kept.", "On."]


def test_a_crash_after_they_are_stored_doesnt_repeat_them(tmp_path):
    def crash() -> str:
        """End the run before its inbox is cleared."""
        raise RuntimeError("crashed")

    def restarted(*script):
        saver = SqliteSaver(sqlite3.connect(tmp_path / "db", check_same_thread=False))
        return create_deep_agent(ScriptedModel(script), [crash], checkpointer=saver, tool_errors="raise")

    steer(restarted(), thread(), "Once.")
    with pytest.raises(RuntimeError, match="crashed"):
        restarted(call("crash")).invoke({"messages": "Go."}, thread())
    assert waiting_steers(restarted(), thread()) == []
    state = restarted("Done.").invoke({"messages": "On."}, thread())
    assert said(state["messages"]) == ["Go.", "Once.", "On."]


def test_a_summary_keeps_the_request_and_what_was_added_to_it(it):
    compact = SummarizationMiddleware(
        ScriptedModel(lambda _: "So far, so good."), trigger=("messages", 6), keep=("messages", 2)
    )
    agent = it.build([it.after("Use tabs.", LS), LS, LS, LS, "Done."], middleware=[compact])
    agent.invoke({"messages": "Format it."}, thread())
    (summary,) = said(it.model.requests[-1])
    assert "Format it.\n\nUse tabs." in summary


def test_an_agent_that_is_a_node_of_another_graph_can_be_steered(it, run):
    agent = it.build([it.after("More.", "One."), "Two."], checkpointer=None)
    outer = StateGraph(MessagesState).add_node("agent", agent).set_entry_point("agent")
    assert said(run(outer.compile(InMemorySaver()), "Go.", "1")["messages"]) == ["Go.", "More."]


def test_a_shared_store_carries_them_from_another_process(it, tmp_path):
    other = f"""
import benthic, benthic.testing
from langgraph.store.sqlite import SqliteStore
with SqliteStore.from_conn_string({str(tmp_path / "db")!r}) as store:
    agent = benthic.create_deep_agent(benthic.testing.ScriptedModel(), store=store)
    benthic.steer(agent, {thread("a.b/c")}, "From afar.")
"""

    def last_reply(_):
        subprocess.run([sys.executable, "-c", other], check=True)
        return "Done."

    with SqliteStore.from_conn_string(str(tmp_path / "db")) as store:
        agent = it.build([last_reply, "Heard."], store=store)
        assert said(agent.invoke({"messages": "Go."}, thread("a.b/c"))["messages"]) == ["Go.", "From afar."]
        assert store.list_namespaces() == []


@pytest.mark.parametrize(("name", "kind"), [("checkpointer", AsyncSqliteSaver), ("store", AsyncSqliteStore)])
async def test_steer_may_be_called_on_the_loop_of_an_async_database(it, tmp_path, name, kind):
    async with kind.from_conn_string(str(tmp_path / "db")) as storage:
        agent = it.build([it.after("Second.", "One."), "Two.", "Three."], **{name: storage})
        await benthic.asteer(agent, thread(), "First.")
        assert await benthic.awaiting_steers(agent, thread()) == ["First."]
        await agent.ainvoke({"messages": "Go."}, thread())
        await asyncio.gather(*benthic._control._SAVING)
        state = await agent.ainvoke({"messages": "On."}, thread())
        assert said(state["messages"]) == ["Go.", "First.", "Second.", "On."]
        assert await benthic.atake_back_steers(agent, thread()) == []


async def test_text_that_is_taken_back_while_it_is_saved_doesnt_return(it, tmp_path, monkeypatch):
    add, remove, removed = StoreInbox.add, StoreInbox.remove, asyncio.Event()

    async def late_add(*args):
        await removed.wait()
        await add(*args)

    async def slow_remove(*args):
        await remove(*args)
        if not removed.is_set():
            removed.set()
            await asyncio.gather(*benthic._control._SAVING)

    monkeypatch.setattr(StoreInbox, "add", late_add)
    monkeypatch.setattr(StoreInbox, "remove", slow_remove)
    async with AsyncSqliteStore.from_conn_string(str(tmp_path / "db")) as store:
        agent = it.build([], store=store)
        steer(agent, thread(), "Never mind.")
        assert await benthic.atake_back_steers(agent, thread()) == ["Never mind."]
        assert await benthic.awaiting_steers(agent, thread()) == []


@pytest.mark.parametrize("name", ["checkpointer", "store"])
def test_the_first_format_of_an_inbox_opens(it, name):
    with closing(sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)) as database:
        database.executescript((Path(__file__).parent / f"inbox_v1_{name}.sql").read_text())
        storage = SqliteSaver(database) if name == "checkpointer" else SqliteStore(database)
        state = it.build(["Done."], **{name: storage}).invoke({"messages": "Go."}, thread())
    assert said(state["messages"]) == ["Go.", "Kept."]


def test_bad_arguments_are_named(it):
    agent = it.build([])
    with pytest.raises(ValueError, match="thread_id"):
        steer(agent, {}, "Hi.")
    with pytest.raises(ValueError, match="no text"):
        steer(agent, thread(), " ")
    with pytest.raises(TypeError, match="not list"):
        steer(agent, thread(), ["Hi."])
    with pytest.raises(TypeError, match="create_deep_agent"):
        benthic.cancel(object(), thread())
