"""Calls of one reply that set the same state key, which has no reducer."""

import threading

import pytest
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benthic import DeepAgentState, create_deep_agent
from benthic._langgraph.step import current_step
from benthic.testing import call
from tests.support.agents import by_task, contents, results, task, thread
from tests.support.services import wait_for


class State(DeepAgentState):
    colour: str


@tool
def paint(colour: str, runtime: ToolRuntime, last: bool = False) -> Command:
    """Set the colour."""
    if last:
        step = current_step()
        wait_for(lambda: step.writes("colour"), "the other call")
    done = ToolMessage("Painted.", tool_call_id=runtime.tool_call_id)
    return Command(update={"colour": colour, "messages": [done]})


def test_a_tool_that_ends_after_a_subagent_fails_and_the_work_stays(run):
    model = by_task(
        {
            "go": [[task("sub"), call("paint", colour="red", last=True)], "Done."],
            "sub": [
                [call("write_file", file_path="/a", content="kept"), call("paint", colour="blue")],
                "Ok.",
            ],
            "again": ["Still here."],
        }
    )
    agent = create_deep_agent(model, [paint], state_schema=State, checkpointer=InMemorySaver())
    report, painted = results(run(agent, "go", "1"))
    assert (report.status, painted.status) == ("success", "error")
    assert "'colour'" in painted.text and "'red'" in painted.text
    state = agent.get_state(thread()).values
    assert (state["colour"], contents(state)) == ("blue", {"/a": "kept"})
    assert run(agent, "again", "1")["messages"][-1].text == "Still here."


@pytest.mark.parametrize(("second", "errors"), [("blue", 1), ("red", 0)])
def test_of_two_tools_that_end_together_one_sets_the_key(run, second, errors):
    together = threading.Barrier(2)

    @tool
    def paint_together(colour: str, runtime: ToolRuntime) -> Command:
        """Set the colour."""
        together.wait(60)
        return paint.func(colour, runtime)

    class Colour(AgentMiddleware):
        state_schema = State

    calls = [call("paint_together", colour=colour) for colour in ("red", second)]
    state = run(
        create_deep_agent(by_task({"go": [calls, "Done."]}), [paint_together], middleware=[Colour()]), "go"
    )
    statuses = [result.status for result in results(state)]
    assert statuses.count("error") == errors
    assert state["colour"] in [
        colour for colour, status in zip(("red", second), statuses, strict=True) if status == "success"
    ]
