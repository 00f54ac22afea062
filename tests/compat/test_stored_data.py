"""What deepagents 0.7.32 stored opens, and goes on."""

import sqlite3
import subprocess
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

from benthic import create_deep_agent
from benthic.backends import CompositeBackend, StateBackend, StoreBackend
from benthic.testing import ScriptedModel, call
from tests.support.agents import contents, decide, results, thread


@pytest.fixture(scope="module")
def reopen(real_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    subprocess.run([real_python, Path(__file__).with_name("deepagents_threads.py"), folder], check=True)

    def reopen(model):
        return create_deep_agent(
            model,
            backend=CompositeBackend(
                StateBackend(), {"/kept/": StoreBackend(namespace=lambda runtime: ("ann",))}
            ),
            checkpointer=SqliteSaver(sqlite3.connect(folder / "threads", check_same_thread=False)),
            store=SqliteStore(
                sqlite3.connect(folder / "store", check_same_thread=False, isolation_level=None)
            ),
            interrupt_on={"edit_file": True},
        )

    return reopen


def test_a_thread_paused_at_an_approval_and_its_store(reopen):
    agent = reopen(ScriptedModel([call("read_file", file_path="/kept/b"), "done"]))
    assert agent.get_state(thread("paused")).interrupts
    state = agent.invoke(decide("approve"), thread("paused"))
    assert contents(state) == {"/a": "edit of /a"} and "text of /kept/b" in results(state)[-1].text


def test_a_thread_paused_inside_a_subagent(reopen):
    state = reopen(ScriptedModel(["edited", "done"])).invoke(decide("approve"), thread("inside"))
    assert contents(state) == {"/a": "edit of /a"} and results(state)[-1].text == "edited"


def test_a_long_thread_is_whole(reopen):
    state = reopen(ScriptedModel(["hello"])).invoke({"messages": "more"}, thread("long"))
    assert len(state["messages"]) == 126 and set(contents(state)) == {f"/{n}" for n in range(60) if n != 7}


def test_a_summarized_thread_keeps_its_summary(reopen):
    model = ScriptedModel(["hello"])
    state = reopen(model).invoke({"messages": "more"}, thread("summarized"))
    sent = [message.text for message in model.requests[0]]
    assert "THE SUMMARY" in sent[0] and "turn 0" not in sent[1:] and sent[-3:] == ["turn 3", "ok", "more"]
    assert len(state["messages"]) == 10
