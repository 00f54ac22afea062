import sqlite3

import pytest
from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benthic import create_deep_agent
from benthic.middleware import ApprovalMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, decide, given, results, task, thread


@pytest.fixture
def sent():
    return []


@pytest.fixture
def build(sent):
    @tool
    def send(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return f"sent to {to}"

    def build(model=None, rule=True, make=create_deep_agent, **options):
        model = model or by_task({"go": [call("send", to="ann"), "done"]})
        if make is create_deep_agent:
            options.setdefault("interrupt_on", {"send": rule})
        return make(model, [send], **{"checkpointer": InMemorySaver(), **options})

    return build


EDIT = {"type": "edit", "edited_action": {"name": "send", "args": {"to": "bob"}}}


@pytest.mark.parametrize(
    ("decision", "letters", "result", "status"),
    [
        ("approve", ["ann"], "sent to ann", "success"),
        (EDIT, ["bob"], "the user edited", "success"),
        ({"type": "reject", "message": "too soon"}, [], "too soon", "error"),
        ({"type": "respond", "message": "I sent it"}, [], "I sent it", "success"),
    ],
)
def test_each_decision(run, build, sent, decision, letters, result, status):
    agent = build()
    (pause,) = run(agent, "go", "1")["__interrupt__"]
    assert pause.value["action_requests"][0]["args"] == {"to": "ann"} and not sent
    state = run(agent, decide(decision), "1")
    assert sent == letters and state["messages"][-1].text == "done"
    assert result in results(state)[0].text and results(state)[0].status == status


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "answer",
    [
        "yes",
        {"decisions": []},
        {"decisions": ["approve"]},
        {"decisions": [{"type": "aprove"}]},
        {"decisions": [{"type": "edit"}]},
        {"decisions": [{"type": "respond"}]},
        {"decisions": [{**EDIT, "edited_action": {"name": "nothing", "args": {}}}]},
    ],
)
def test_a_malformed_answer_is_an_error_and_the_right_one_still_works(run, build, sent, answer, inside):
    letter = [call("send", to="ann"), "done"]
    agent = build(by_task({"go": [task("job"), "done"] if inside else letter, "job": letter}))
    run(agent, "go", "1")
    with pytest.raises(ValueError):
        run(agent, Command(resume=answer), "1")
    assert not sent and agent.get_state(thread()).next
    assert run(agent, decide("approve"), "1")["messages"][-1].text == "done"
    assert sent == ["ann"]


def test_a_subagents_request_names_it_shows_a_diff_and_survives_a_restart(build, tmp_path):
    edit = call("edit_file", file_path="/a", old_string="old", new_string="new")

    def restart():
        saver = SqliteSaver(sqlite3.connect(tmp_path / "db", check_same_thread=False))
        model = by_task({"go": [task("job"), "done"], "job": [edit, "ok"]})
        return build(model, checkpointer=saver, interrupt_on={"edit_file": True})

    (request,) = restart().invoke(given(a="old\n"), thread())["__interrupt__"][0].value["action_requests"]
    assert request["agent"] == "general-purpose" and "general-purpose" in request["description"]
    assert "-old\n+new" in request["diff"] and request["diff"] in request["description"]
    assert contents(restart().invoke(decide("approve"), thread())) == {"/a": "new\n"}


def test_parallel_requests_are_answered_by_id(run, build, sent):
    scripts = {name: [call("send", to=name), "ok"] for name in ("ann", "bob")}
    agent = build(by_task({"go": [[task("ann"), task("bob")], "done"], **scripts}), approve_on_resume=True)
    pauses = {
        p.value["action_requests"][0]["args"]["to"]: p.id for p in run(agent, "go", "1")["__interrupt__"]
    }
    state = run(agent, Command(resume={pauses["bob"]: decide("approve").resume}), "1")
    assert sent == ["bob"] and [pause.id for pause in state["__interrupt__"]] == [pauses["ann"]]
    run(agent, Command(resume={pauses["ann"]: decide("reject").resume}), "1")
    assert sent == ["bob"]


def test_none_approves_nothing_by_default(run, build, sent):
    agent = build()
    run(agent, "go", "1")
    with pytest.warns(UserWarning, match="Command.*approve_on_resume"):
        assert run(agent, None, "1")["__interrupt__"] and not sent


@pytest.mark.parametrize("inside", [False, True])
def test_none_approves_only_what_was_shown_when_asked_to(run, build, sent, inside):
    letters = [call("send", to="ann"), call("send", to="bob"), "done"]
    agent = build(
        by_task({"go": [task("job"), "done"] if inside else letters, "job": letters}), approve_on_resume=True
    )
    run(agent, "go", "1")
    assert run(agent, None, "1")["__interrupt__"] and sent == ["ann"]
    assert "__interrupt__" not in run(agent, None, "1") and sent == ["ann", "bob"]


def test_an_answer_applies_to_what_was_shown_though_the_rules_changed(run, build, sent):
    watched = {"ann"}
    model = by_task({"go": [[call("send", to="ann"), call("send", to="bob")], "done"]})
    agent = build(model, {"when": lambda request: request.tool_call["args"]["to"] in watched})
    run(agent, "go", "1")
    watched.symmetric_difference_update({"ann", "bob"})
    run(agent, decide("approve"), "1")
    assert sent == ["ann"]


def test_interrupt_after_shows_the_result_and_does_not_rerun(run, build, sent):
    model = by_task({"go": [call("send", to="ann"), "done"]})
    agent = build(model, {"interrupt_before": True, "interrupt_after": True})
    run(agent, "go", "1")
    (pause,) = run(agent, decide("approve"), "1")["__interrupt__"]
    assert pause.value["action_requests"][0]["result"] == "sent to ann"
    state = run(agent, decide({"type": "respond", "message": "wrong street"}), "1")
    assert sent == ["ann"] and state["usage"]["model_calls"] == 2
    assert "wrong street" in model.requests[-1][-1].text and "wrong street" in results(state)[0].text


def test_a_new_message_drops_the_question(run, build, sent):
    agent = build(by_task({"go": [call("send", to="ann")], "stop": ["stopped"]}))
    run(agent, "go", "1")
    assert run(agent, "stop", "1")["messages"][-1].text == "stopped" and not sent


def test_likely_mistakes_warn(build):
    with pytest.warns(UserWarning, match="checkpointer"):
        build(checkpointer=None)
    with pytest.warns(UserWarning, match="'write_file'"):
        build(interrupt_on={"writefile": True})


def test_a_tool_that_is_not_offered_is_never_asked_about(run, build):
    agent = build(ScriptedModel([call("execute", command="ls"), "done"]), interrupt_on={"execute": True})
    state = run(agent, "go", "1")
    assert "__interrupt__" not in state and results(state)[0].status == "error"


def test_it_works_in_a_plain_agent(run, build, sent):
    agent = build(make=create_agent, middleware=[ApprovalMiddleware({"send": True})])
    run(agent, "go", "1")
    run(agent, decide(EDIT), "1")
    assert sent == ["bob"]
