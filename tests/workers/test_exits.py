import asyncio
import sys

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool

from benthic import create_deep_agent
from benthic._core.worker import survive_exits
from benthic.testing import ScriptedModel, call
from tests.support.agents import given, results


@tool
def leave() -> str:
    """Exit from a thread."""
    sys.exit(2)


@tool
async def leave_loop() -> str:
    """Exit from the event loop."""
    sys.exit("gone")


def test_outside_a_worker_an_exit_is_an_exit():
    with pytest.raises(SystemExit):
        create_deep_agent(ScriptedModel([call("leave")]), [leave]).invoke(given())


@pytest.mark.parametrize("middleware", [[], [ToolRetryMiddleware(tools=["ls"])]])
def test_on_a_workers_loop_it_is_the_tools_own_failure(middleware):
    model = ScriptedModel([[call("leave"), call("leave_loop")], "Done."])
    with asyncio.Runner() as runner:
        survive_exits(runner.get_loop())
        state = runner.run(
            create_deep_agent(model, [leave, leave_loop], middleware=middleware).ainvoke(given())
        )
    assert [(each.status, each.text.partition("called ")[2]) for each in results(state)] == [
        ("error", "sys.exit(2)."),
        ("error", "sys.exit('gone')."),
    ]
