import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import tool
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.middleware.guard import BadReplyError, LoopGuardMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import contents, results
from tests.support.providers import ModelServer

BROKEN = AIMessage("", invalid_tool_calls=[{"name": "ls", "args": "{path: /}", "id": None, "error": None}])


def write(name):
    return call("write_file", file_path=f"/{name}", content=name)


@tool
def fail() -> str:
    """Fail."""
    raise OSError("no route")


def test_an_exception_is_a_result_and_siblings_are_kept(run):
    state = run(create_deep_agent(ScriptedModel([[call("fail"), write("a")], "done"]), [fail]), "go")
    assert (results(state)[0].status, results(state)[0].text) == ("error", "Error: OSError: no route")
    assert contents(state) == {"/a": "a"}


def test_it_can_be_raised_instead(run):
    with pytest.raises(OSError, match="no route"):
        run(create_deep_agent(ScriptedModel([call("fail")]), [fail], tool_errors="raise"), "go")


def test_a_guard_of_the_users_own_keeps_the_agents_choice_to_raise(run):
    guard = LoopGuardMiddleware(stop_after=5)
    agent = create_deep_agent(ScriptedModel([call("fail")]), [fail], tool_errors="raise", middleware=[guard])
    with pytest.raises(OSError, match="no route"):
        run(agent, "go")
    assert guard.tool_errors == "report"  # it may join another agent


def test_retry_middleware_still_sees_the_exception(run, tmp_path):
    tries = []

    @tool
    def flaky() -> str:
        """Fail twice."""
        tries.append(1)
        return "ok" if len(tries) == 3 else 1 / 0

    retry = ToolRetryMiddleware(max_retries=2, initial_delay=0)
    agent = create_deep_agent(
        ScriptedModel([call("flaky"), "done"]), [flaky], middleware=[retry], journal=tmp_path
    )
    assert results(run(agent, "go"))[0].text == "ok"


@pytest.mark.parametrize(("bad", "told"), [(BROKEN, "not a valid JSON"), (AIMessage(" \n"), "was empty")])
def test_a_bad_reply_is_explained_and_retried(run, bad, told):
    model = ScriptedModel([bad, bad, "done"])
    assert run(create_deep_agent(model), "go")["messages"][-1].text == "done"
    assert told in model.requests[1][-1].text


@pytest.mark.parametrize(
    ("bad", "cause"), [(BROKEN, "not valid JSON 4 times"), (AIMessage(""), "empty 4 times")]
)
def test_retries_are_bounded_and_the_thread_goes_on(run, bad, cause):
    agent = create_deep_agent(ScriptedModel([*[bad] * 4, "better"]), checkpointer=InMemorySaver())
    with pytest.raises(BadReplyError, match=cause):
        run(agent, "go", "1")
    assert run(agent, "again", "1")["messages"][-1].text == "better"


def test_a_real_client_can_send_back_a_broken_call(run):
    broken = AIMessage(
        "", invalid_tool_calls=[{"name": "ls", "args": "{path: /}", "id": "c1", "error": None}]
    )
    with ModelServer([broken, "done"]) as server:
        assert run(create_deep_agent(server.client("openai")), "go")["messages"][-1].text == "done"


@pytest.mark.parametrize("reason", [{"finish_reason": "length"}, {"stop_reason": "max_tokens"}])
def test_the_last_call_of_a_cut_off_reply_is_not_run(run, reason):
    reply = AIMessage("", tool_calls=[write("whole"), write("cut")], response_metadata=reason)
    state = run(create_deep_agent(ScriptedModel([reply, "done"])), "go")
    assert list(contents(state)) == ["/whole"]
    assert sum("token limit" in message.text for message in results(state)) == 1


def test_calls_that_share_an_id_both_run(run):
    reply = AIMessage("", tool_calls=[{**write(name), "id": "same"} for name in "ab"])
    state = run(create_deep_agent(ScriptedModel([reply, "done"])), "go")
    assert len(contents(state)) == len({message.tool_call_id for message in results(state)}) == 2


@pytest.mark.parametrize("beside", [[], [call("ls", path="/")]])
@pytest.mark.parametrize(
    "failing", [call("fail"), call("read_file", file_path="/none"), call("no_such_tool")]
)
def test_a_failing_loop_is_warned_then_stopped(run, failing, beside):
    model = ScriptedModel(lambda messages: "fine" if messages[-1].text == "stop" else [failing, *beside])
    agent = create_deep_agent(model, [fail], checkpointer=InMemorySaver())
    state = run(agent, "go", "1")
    warned = ["Warning" in message.text for message in results(state) if message.name != "ls"]
    assert warned == [False] * 2 + [True] * 8 and state["stop_reason"] == "repeated_failure"
    state = run(agent, "stop", "1")
    assert (state["messages"][-1].text, state["stop_reason"]) == ("fine", None)


def test_polling_and_trying_again_after_a_change_are_no_loop(run):
    script = [step for n in range(12) for step in (call("ls", path="/"), call("fail"), write(str(n)))]
    state = run(create_deep_agent(ScriptedModel([*script, "done"]), [fail]), "go")
    assert state["stop_reason"] is None and not any("Warning" in message.text for message in results(state))
