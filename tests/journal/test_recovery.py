"""A real process is killed inside a tool call, and another resumes its thread."""

import subprocess
import sys

import pytest
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, results
from tests.support.services import ROOT

PROGRAM = """
import os, sqlite3, sys, time
from pathlib import Path
from langchain.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from benthic import create_deep_agent
from benthic.testing import call
from tests.support.agents import by_task, task, thread

folder, phase = Path(sys.argv[1]), sys.argv[2]

def log(name):
    with open(folder / "log", "a") as file:
        file.write(name + " ")
    while phase == "first" and name != "quick":
        time.sleep(0.5)
        if len((folder / "log").read_text().split()) == 4:
            time.sleep(1)
            os.kill(os.getpid(), 9)
    return name + " done"

@tool
def pay(name: str) -> str:
    "Has an effect."
    return log(name)

@tool
def look(name: str) -> str:
    "Has none."
    return log(name)

look.metadata = {"idempotent": True}
report = lambda messages: "|".join(m.text for m in messages if m.type == "tool")
calls = [call("pay", name="quick"), call("pay", name="slow"), call("look", name="look"), task("job")]
model = by_task({"go": [calls, report], "job": [call("pay", name="inner"), report]})
saver = SqliteSaver(sqlite3.connect(folder / "db", check_same_thread=False))
agent = create_deep_agent(model, [pay, look], checkpointer=saver, journal=folder)
print(agent.invoke({"messages": "go"} if phase == "first" else None, thread())["messages"][-1].text)
"""


def test_no_effect_is_repeated_after_kill_9(tmp_path):
    def start(phase):
        return subprocess.run(
            [sys.executable, "-c", PROGRAM, tmp_path, phase], cwd=ROOT, capture_output=True, text=True
        )

    assert start("first").returncode == -9
    quick, slow, look, inner = start("second").stdout.strip().split("|")
    assert sorted((tmp_path / "log").read_text().split()) == ["inner", "look", "look", "quick", "slow"]
    assert (quick, look) == ("quick done", "look done")
    assert "outcome is unknown" in slow and "outcome is unknown" in inner


def test_a_result_that_was_journaled_but_not_checkpointed_is_replayed(run):
    paid = []

    @tool
    def pay() -> str:
        """Has an effect."""
        paid.append(1)
        return "receipt"

    class LosesResults(InMemorySaver):
        broken = True

        def put_writes(self, config, writes, *args):
            if not (self.broken and "tool_call_id" in repr(writes)):
                super().put_writes(config, writes, *args)

        def put(self, config, checkpoint, metadata, versions):
            if self.broken and paid:
                raise OSError("disk gone")
            return super().put(config, checkpoint, metadata, versions)

    saver = LosesResults()
    model = by_task({"go": [[call("pay"), call("write_file", file_path="/a", content="x")], "done"]})
    agent = create_deep_agent(model, [pay], checkpointer=saver, journal=InMemoryStore())
    with pytest.raises(OSError, match="disk gone"):
        run(agent, "go", "1")
    saver.broken = False
    state = run(agent, None, "1")
    assert (paid, results(state)[0].text, contents(state)) == ([1], "receipt", {"/a": "x"})


def test_no_tool_starts_if_the_journal_cannot_be_written(run, tmp_path):
    (tmp_path / "taken").write_text("a file")
    model = ScriptedModel([call("write_file", file_path="/a", content="x")])
    with pytest.raises(RuntimeError, match="journal can't be used"):
        run(create_deep_agent(model, journal=tmp_path / "taken"), "go")
