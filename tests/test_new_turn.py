"""A new user message on a thread whose last step never ended."""

import asyncio
import sqlite3
from contextlib import ExitStack, closing
from typing import Annotated

import pytest
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import InvalidUpdateError
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from benthic import DeepAgentState, create_deep_agent, rewind
from benthic.testing import call
from tests.support.agents import by_task, contents, given, results, task, thread

KEPT = {"/quick": "x", "/own": "x"}


def write(name):
    return call("write_file", file_path=f"/{name}", content="x")


def scripted():
    first = [write("own"), task("quick"), task("slow")]
    return by_task({"go": [first], "quick": [write("quick"), "Q"], "slow": [call("pay")], "next": ["ok"]})


@tool
def pay() -> str:
    """Needs approval."""
    raise AssertionError("never approved")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def saver(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "memory":
            yield InMemorySaver()
        elif request.param == "sqlite":
            connection = sqlite3.connect(tmp_path / "db", check_same_thread=False)
            yield SqliteSaver(stack.enter_context(closing(connection)))
        else:
            url = request.getfixturevalue("postgres_url")
            opened = stack.enter_context(PostgresSaver.from_conn_string(url))
            opened.setup()
            yield opened


def test_finished_calls_outlive_a_paused_one_and_rewinds_know_whose_they_are(saver):
    model = scripted()
    agent = create_deep_agent(
        model, [pay], interrupt_on={"pay": True}, checkpointer=saver, journal=InMemoryStore()
    )
    agent.invoke(given(), thread())
    assert contents(agent.invoke({"messages": "next"}, thread())) == KEPT
    _, quick, slow = (message.text for message in model.requests[-1] if message.type == "tool")
    assert quick == "Q" and "did not complete" in slow

    assert rewind(agent, thread()).restored == []
    assert contents(agent.get_state(thread()).values) == KEPT
    undone = rewind(agent, thread())
    assert (undone.restored, undone.conflicts) == (sorted(KEPT), [])


def test_the_new_inputs_files_win(run):
    agent = create_deep_agent(scripted(), [pay], interrupt_on={"pay": True}, checkpointer=InMemorySaver())
    run(agent, "go", "1")
    assert contents(run(agent, given("next", own="mine"), "1")) == {**KEPT, "/own": "mine"}


def test_finished_calls_outlive_a_cancelled_run():
    @tool("pay")
    async def wait() -> str:
        """Never ends."""
        await asyncio.Event().wait()

    async def main():
        agent = create_deep_agent(scripted(), [wait], checkpointer=InMemorySaver())
        running = asyncio.create_task(agent.ainvoke(given(), thread()))
        while contents((await agent.aget_state(thread())).values) != KEPT:
            await asyncio.sleep(0.01)
        running.cancel()
        await asyncio.wait([running])
        return await agent.ainvoke({"messages": "next"}, thread())

    state = asyncio.run(asyncio.wait_for(main(), 60))
    assert (contents(state), len(results(state))) == (KEPT, 2)


def test_a_step_that_the_state_refused_does_not_block_the_thread(run):
    def set_once(old, new):
        if old:
            raise InvalidUpdateError("The note is set already.")
        return new

    class State(DeepAgentState):
        note: Annotated[str, set_once]

    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Sets a key that takes one value."""
        return Command(update={"note": "x", "messages": [ToolMessage("", tool_call_id=runtime.tool_call_id)]})

    model = by_task({"go": [[call("note"), call("note")]], "next": ["ok"]})
    agent = create_deep_agent(model, [note], state_schema=State, checkpointer=InMemorySaver())
    with pytest.raises(InvalidUpdateError):
        run(agent, "go", "1")
    assert run(agent, "next", "1")["messages"][-1].text == "ok"
