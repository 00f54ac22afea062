import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import afork, create_deep_agent, fork, redo, rewind
from benthic.backends import FilesystemBackend
from benthic.middleware.summarization import compact
from benthic.testing import ScriptedModel, call
from tests.support.agents import thread
from tests.support.rewinding import edit


@pytest.fixture(params=["sync", "async"])
def copy(request):
    return fork if request.param == "sync" else lambda *arguments: asyncio.run(afork(*arguments))


def agent_on(folder, script, **options):
    (folder / "disk").mkdir()
    (folder / "disk/a").write_text("old")
    model = ScriptedModel(script)
    options |= {"backend": FilesystemBackend(folder / "disk"), "journal": folder / "journal"}
    return create_deep_agent(model, checkpointer=InMemorySaver(), **options), model


def test_a_fork_has_the_summary_the_todos_and_the_offloaded_files(copy, tmp_path):
    def dump() -> str:
        """Give many rows."""
        return "\n".join(f"row {n}" for n in range(20_000))

    plan = call("write_todos", todos=[{"content": "Survey", "status": "completed"}])
    script = [[plan, {**call("dump"), "id": "big"}], "long " * 900, "Two.", "The summary."]
    read = call("grep", pattern="row 12345", path="/large_tool_results", output_mode="content")
    agent, model = agent_on(tmp_path, [*script, read, "Three."], tools=[dump])
    for text in ("one", "two"):
        agent.invoke({"messages": text}, thread())
    assert compact(agent, thread())
    before = agent.get_state(thread())

    forked = copy(agent, thread(), "copy")
    assert agent.get_state(forked).values == before.values and before.values["todos"]
    agent.invoke({"messages": "three"}, forked)
    assert "The summary." in model.requests[-1][0].text and "row 12345" in model.requests[-1][-1].text
    assert agent.get_state(thread()) == before
    agent.checkpointer.delete_thread(thread()["configurable"]["thread_id"])
    assert agent.get_state(forked).values["messages"][0].text == "one"


def test_a_fork_undoes_only_its_own_turns(copy, tmp_path):
    agent, _ = agent_on(tmp_path, [edit("/a", "old", "1"), "One.", edit("/a", "1", "2"), "Two."])
    file = tmp_path / "disk/a"
    agent.invoke({"messages": "one"}, thread())
    forked = copy(agent, thread(), "copy")
    agent.invoke({"messages": "two"}, forked)
    for arguments in ({"to": 1}, {"to": 1, "force": True}):
        with pytest.raises(ValueError, match="before this thread was forked"):
            rewind(agent, forked, **arguments)
    assert file.read_text() == "2"
    assert rewind(agent, forked).restored == ["/a"] and file.read_text() == "1"
    with pytest.raises(ValueError, match="before this thread was forked"):
        rewind(agent, forked)
    assert redo(agent, forked).restored == ["/a"] and file.read_text() == "2"
    assert rewind(agent, thread()).conflicts == ["/a"] and file.read_text() == "2"


def test_a_call_that_waits_stays_with_the_original(copy, tmp_path):
    agent, _ = agent_on(tmp_path, [edit("/a"), "Hello."], interrupt_on={"edit_file": True})
    agent.invoke({"messages": "one"}, thread())
    forked = copy(agent, thread(), "copy")
    assert not agent.get_state(forked).next
    assert agent.invoke({"messages": "hello"}, forked)["messages"][-1].text == "Hello."
    assert (tmp_path / "disk/a").read_text() == "old" and agent.get_state(thread()).interrupts


def test_a_fork_replaces_no_thread(copy, tmp_path):
    agent, _ = agent_on(tmp_path, ["One."])
    with pytest.raises(ValueError, match="nothing to fork"):
        copy(agent, thread(), "copy")
    agent.invoke({"messages": "one"}, thread())
    copy(agent, thread(), "copy")
    with pytest.raises(ValueError, match="exists already"):
        copy(agent, thread(), "copy")
