"""Rewinding together with compaction, learning and messages that are sent again."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from benthic import create_deep_agent, redo, rewind
from benthic.memory import Learning
from benthic.memory.index import SessionIndex
from benthic.middleware.summarization import compact
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, given, thread

WRITE = call("write_file", file_path="/a", content="x")


def build(model=None, **options):
    model = model or ScriptedModel(lambda _: "OK")
    return create_deep_agent(model, checkpointer=InMemorySaver(), journal=InMemoryStore(), **options)


def said(agent):
    return [m.text for m in agent.get_state(thread()).values["messages"] if m.type == "human"]


def test_compacting_and_rewinding_can_alternate():
    agent = build()
    for turn in range(12):
        agent.invoke({"messages": f"{turn} " + "word " * 600}, thread())
    for _ in range(2):
        assert compact(agent, thread()).messages > 0
        assert agent.get_state(thread()).next == ()
        assert rewind(agent, thread()).conflicts == []
    assert (len(said(agent)), contents(agent.get_state(thread()).values)) == (10, {})


@pytest.mark.parametrize("steps", range(5))
def test_a_message_that_was_sent_again_goes_back_to_its_second_sending(steps):
    agent = build(by_task({"1": ["OK"], "2": ["OK"], "3": [*[call("ls")] * steps, "OK"]}))
    for text in "123":
        third = agent.invoke({"messages": text}, thread())["messages"][4:5]
    rewind(agent, thread(), to=2)
    agent.invoke({"messages": third}, thread())
    rewind(agent, thread())
    assert said(agent) == ["1"]


def test_a_file_given_with_an_approval_is_the_persons():
    agent = build(by_task({"go": [WRITE, "done"]}), interrupt_on={"write_file": True})
    agent.invoke(given(), thread())
    files = given(mine="m")["files"]
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}, update={"files": files}), thread())
    result = rewind(agent, thread())
    assert (result.restored, result.conflicts) == (["/a"], ["/mine"])


def test_a_run_that_saves_no_steps_starts_no_tool(run):
    agent = build(by_task({"go": [WRITE, "done"]}))
    with pytest.raises(RuntimeError, match='durability="exit"'):
        run(agent, "go", "1", durability="exit")
    assert contents(run(agent, None, "1")) == {"/a": "x"}


def test_an_undone_turn_is_neither_found_nor_reviewed(tmp_path):
    reviewer = ScriptedModel(lambda _: "Nothing to save.")
    with Learning(tmp_path, review_model=reviewer) as learning:
        agent = build(learning=learning)
        for text in ("I keep bees", "I keep wasps"):
            agent.invoke({"messages": text}, thread())
        rewind(agent, thread())
        agent.invoke({"messages": "I keep ants"}, thread())
        assert learning.flush()
    index = SessionIndex(tmp_path)
    assert [m.text for m in index.read("default", "1")] == ["I keep bees", "OK", "I keep ants", "OK"]
    assert index.search("default", "wasps") == []
    index.close()
    reviewed = reviewer.requests[0][-1].text
    assert "bees" in reviewed and "ants" in reviewed and "wasps" not in reviewed


def test_a_redone_turn_is_found_again(tmp_path):
    with Learning(tmp_path, review_model=ScriptedModel(lambda _: "Nothing to save.")) as learning:
        agent = build(learning=learning)
        agent.invoke({"messages": "I keep wasps"}, thread())
        rewind(agent, thread())
        redo(agent, thread())
    index = SessionIndex(tmp_path)
    assert [m.text for m in index.read("default", "1")] == ["I keep wasps", "OK"]
    index.close()
