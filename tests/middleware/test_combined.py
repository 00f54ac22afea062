"""Approvals, budgets, the loop guard and subagents, beside each other and LangChain's middleware."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain.tools import tool
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from benthic import Budget, FilesystemMiddleware, FilesystemPermission, create_deep_agent
from benthic.middleware.approvals import ApprovalMiddleware
from benthic.middleware.budget import BudgetMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, decide, given, results, task, thread
from tests.support.providers import ModelServer


def write(content="x"):
    return call("write_file", file_path="/a", content=content)


def asked(state):
    return [request["name"] for request in state["__interrupt__"][0].value["action_requests"]]


def helper(**spec):
    return [{"name": "helper", "description": "Helps.", **spec}]


@pytest.mark.parametrize("kind", [HumanInTheLoopMiddleware, ApprovalMiddleware])
def test_a_users_approval_middleware_adds_to_interrupt_on(run, kind):
    agent = create_deep_agent(
        ScriptedModel([write(), call("ls"), "done"]),
        interrupt_on={"write_file": True},
        middleware=[kind({"ls": True})],
        checkpointer=InMemorySaver(),
    )
    assert asked(run(agent, "go", "1")) == ["write_file"]
    assert asked(run(agent, decide("approve"), "1")) == ["ls"]
    assert contents(run(agent, decide("approve"), "1")) == {"/a": "x"}


def test_approving_a_task_approves_nothing_inside_it(run):
    rule = FilesystemPermission(operations=["write"], paths=["/**"], mode="interrupt")
    inner = create_agent(ScriptedModel([write()]), middleware=[FilesystemMiddleware(permissions=[rule])])
    agent = create_deep_agent(
        ScriptedModel([task("job", "helper")]),
        subagents=helper(runnable=inner),
        interrupt_on={"task": True},
        checkpointer=InMemorySaver(),
    )
    run(agent, "go", "1")
    assert asked(run(agent, decide("approve"), "1")) == ["write_file"]


def test_two_budgets_are_refused():
    with pytest.raises(ValueError, match="would replace budget="):
        create_deep_agent(ScriptedModel(), budget=Budget(max_tokens=1), middleware=[BudgetMiddleware()])


def test_a_budget_that_ends_inside_a_tool_stops_cleanly_though_errors_are_raised(run):
    @tool
    def think() -> str:
        """Asks a model."""
        return ScriptedModel(["idea"]).invoke("think").text

    budget = Budget(max_model_calls=1)
    agent = create_deep_agent(ScriptedModel([call("think")]), [think], budget=budget, tool_errors="raise")
    assert run(agent, "go")["stop_reason"] == "max_model_calls"


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("end", ['"hal', '"half"', '"half", "x": [1,'])
def test_streamed_arguments_that_are_not_whole_are_not_run(sync, end):
    sent = {"name": "write_file", "args": '{"file_path": "/b", "content": ' + end, "id": "cut", "error": None}

    async def stream():
        return [chunk async for chunk in agent.astream(given(), stream_mode=["messages", "values"])]

    with ModelServer([AIMessage("", tool_calls=[write()], invalid_tool_calls=[sent]), "done"]) as server:
        agent = create_deep_agent(server.client("openai"))
        chunks = agent.stream(given(), stream_mode=["messages", "values"]) if sync else asyncio.run(stream())
        *_, state = (chunk for mode, chunk in chunks if mode == "values")
    assert contents(state) == {"/a": "x"}
    assert [r.tool_call_id for r in results(state) if "not a valid JSON" in r.text] == ["cut"]


def test_a_subagent_that_ends_on_a_tool_answers_with_its_result(run):
    @tool(return_direct=True)
    def look() -> str:
        """Has the last word."""
        return "42"

    model = by_task(
        {"go": [task("job"), "done"], "job": [AIMessage("I'll look.", tool_calls=[call("look")])]}
    )
    assert results(run(create_deep_agent(model, [look]), "go"))[0].text == "42"


@pytest.mark.parametrize("messages", ["42", ["42"], AIMessage("42"), [("ai", "42"), ("ai", "")]])
def test_a_function_may_answer_in_any_form_and_keep_keys_of_its_own(run, messages):
    runnable = RunnableLambda(lambda state: {"messages": messages, "own": state["messages"][0].text})
    model = ScriptedModel([[task("one", "helper"), task("two", "helper")], "done"])
    state = run(create_deep_agent(model, subagents=helper(runnable=runnable)), "go")
    assert [result.text for result in results(state)] == ["42", "42"]


def test_a_subagent_that_is_tried_again_goes_on_from_its_files(run):
    tries = [write("first"), ValueError("once"), call("read_file", file_path="/a"), write("second"), "fine"]
    model = ScriptedModel([task("job"), *tries, "done"])
    state = run(create_deep_agent(model, middleware=[ToolRetryMiddleware(initial_delay=0)]), "go")
    assert (results(state)[0].text, contents(state)) == ("fine", {"/a": "second"})


def test_a_failed_subagents_conflict_is_told():
    scripts = {"one": [write("one"), "fine"], "two": [write("two"), ValueError("broke")]}
    agent = create_deep_agent(by_task({"go": [[task("one"), task("two")], "done"], **scripts}))
    state = agent.invoke(given(), {"max_concurrency": 1})
    assert contents(state) == {"/a": "one", "/a.conflict-1": "two"}
    assert "broke" in results(state)[1].text and "/a.conflict-1" in results(state)[1].text


def test_a_subagents_own_middleware_replaces_shared_middleware_of_its_name(run):
    agent = create_deep_agent(
        by_task({"go": [task("job", "helper"), "done"], "job": [call("ls"), "too far"]}),
        shared_middleware=[ModelCallLimitMiddleware(run_limit=9)],
        subagents=helper(middleware=[ModelCallLimitMiddleware(run_limit=1)]),
    )
    assert "run limit (1/1)" in results(run(agent, "go"))[0].text


def test_replies_that_share_an_id_are_all_kept(run):
    replies = [AIMessage("", tool_calls=[call("ls")], id="chatcmpl-1")] * 2
    agent = create_deep_agent(ScriptedModel([*replies, AIMessage("done", id="chatcmpl-1")]))
    assert [m.type for m in run(agent, "go")["messages"]] == ["human", "ai", "tool", "ai", "tool", "ai"]


def test_a_structured_response_that_was_cut_off_is_asked_for_again(run):
    class Found(BaseModel):
        names: list[str]

    cut = AIMessage(
        "", tool_calls=[call("Found", names=["a"])], response_metadata={"finish_reason": "length"}
    )
    state = run(
        create_deep_agent(ScriptedModel([cut, call("Found", names=["a", "b"])]), response_format=Found), "go"
    )
    assert state["structured_response"].names == ["a", "b"]
    assert [result.status for result in results(state)] == ["error", "success"]


def test_paused_subagents_cannot_spend_each_others_share_again(run):
    scripts = {"one": [write(), *[call("ls")] * 20], "two": [*[call("ls")] * 4, write(), "done"]}
    model = by_task({"go": [[task("one"), task("two")]], **scripts})
    agent = create_deep_agent(
        model,
        interrupt_on={"write_file": True},
        budget=Budget(max_model_calls=9),
        checkpointer=InMemorySaver(),
    )
    config = {**thread(), "max_concurrency": 1}
    answers = {each.id: decide("approve").resume for each in run(agent, "go", config=config)["__interrupt__"]}
    state = run(agent, Command(resume=answers), config=config)
    assert state["usage"]["model_calls"] == len(model.requests) == 9


@pytest.mark.parametrize("kind", ["plain", "nested"])
def test_what_any_subagent_spent_before_its_pauses_counts_once(run, kind):
    @tool
    def ask() -> str:
        """Pauses."""
        return interrupt("May I?")

    model = ScriptedModel(
        [task("job", "helper"), *[task("job")] * (kind == "nested"), call("ask"), call("ask"), *["done"] * 3]
    )
    inner = (create_agent if kind == "plain" else create_deep_agent)(model, [ask])
    agent = create_deep_agent(model, subagents=helper(runnable=inner), checkpointer=InMemorySaver())
    for each in ("go", Command(resume="yes"), Command(resume="yes")):
        usage = run(agent, each, "1")["usage"]
    assert (usage["model_calls"], usage["total_tokens"]) == (len(model.requests), 110 * len(model.requests))
