import operator
import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from benthic import DeepAgentState, SubAgentMiddleware, create_deep_agent
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, decide, given, results, task, thread


def spec(name="helper", **more):
    return {"name": name, "description": "Helps.", **more}


@tool
def ping() -> str:
    """Answer."""
    return "pong"


def test_only_the_final_message_comes_back(run):
    model = by_task({"go": [task("job"), "done"], "job": [call("ping"), "found it  "]})
    state = run(create_deep_agent(model, [ping]), "go")
    assert [message.text for message in results(state)] == ["found it"]
    assert [message.text for message in model.requests[1] if message.type == "human"] == ["job"]


@pytest.mark.parametrize(("own", "has_ping"), [({}, True), ({"tools": []}, False)])
def test_tools_are_inherited_unless_given(own, has_ping):
    child = ScriptedModel(["ok"])
    parent = ScriptedModel([task("job", "helper"), "done"])
    create_deep_agent(parent, [ping], subagents=[spec(model=child, **own)]).invoke(given())
    names = {each.name for each in child.tools}
    assert ("ping" in names) == has_ping
    assert "read_file" in names and "task" not in names


def test_an_unknown_type_lists_the_known_ones(run):
    state = run(create_deep_agent(ScriptedModel([task("job", "nobody"), "done"])), "go")
    assert "nobody because it does not exist" in results(state)[0].text
    assert "`general-purpose`" in results(state)[0].text


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        ([spec(), spec()], "Duplicate"),
        ([{"name": "x"}], "description"),
        ([spec(mode="spoon")], "invalid mode"),
        ([spec(tools=["ping"])], "no tool"),
        ([spec(runnable=object())], "invoke"),
        ([spec(interrupt_on={"ls": {"allowed_decisions": ["maybe"]}})], "allowed_decisions"),
    ],
)
def test_specs_are_checked_when_the_agent_is_built(specs, cause):
    with pytest.raises(ValueError, match=cause):
        create_deep_agent(ScriptedModel(), subagents=specs)


def test_sixteen_run_at_once_and_the_rest_wait(run):
    lock, counts, full = threading.Lock(), {"now": 0, "most": 0}, threading.Event()

    def change(step):
        with lock:
            counts["now"] += step
            counts["most"] = max(counts.values())
            if counts["now"] == 16:
                full.set()

    def work(state):
        change(1)
        assert full.wait(60)
        change(-1)
        return {"messages": [AIMessage("ok")]}

    async def awork(state):
        import asyncio

        change(1)
        while not full.is_set():
            await asyncio.sleep(0.01)
        change(-1)
        return {"messages": [AIMessage("ok")]}

    model = ScriptedModel([[task("job", "helper")] * 24, "done"])
    state = run(create_deep_agent(model, subagents=[spec(runnable=RunnableLambda(work, awork))]), "go")
    assert [message.text for message in results(state)] == ["ok"] * 24
    assert counts["most"] == 16


def test_nesting_stops_at_five_levels(run):
    model = ScriptedModel(lambda m: task("deeper", "helper") if m[-1].type == "human" else m[-1].text)
    again = RunnableLambda(lambda state: agent.invoke(state))
    agent = create_deep_agent(model, subagents=[spec(runnable=again)])
    assert "nested only 5 levels" in run(agent, "go")["messages"][-1].text
    assert len(model.requests) == 12


def test_a_failing_subagent_keeps_its_files_and_its_siblings(run):
    write = call("write_file", file_path="/half", content="way")
    model = by_task(
        {"go": [[task("bad"), task("good")], "done"], "bad": [write, KeyError("x")], "good": ["ok"]}
    )
    state = run(create_deep_agent(model), "go")
    assert [(message.status, message.text[:15]) for message in results(state)] == [
        ("error", "Error: KeyError"),
        ("success", "ok"),
    ]
    assert state["files"]["/half"]["content"] == "way"


class Notes(DeepAgentState):
    notes: Annotated[list[str], operator.add]
    count: Annotated[int, operator.add]
    winner: str


@tool
def note(text: str, runtime: ToolRuntime) -> Command:
    """Take a note."""
    message = ToolMessage("ok", tool_call_id=runtime.tool_call_id)
    return Command(update={"notes": [text], "count": 1, "winner": text, "messages": [message]})


def test_only_a_subagents_own_writes_reach_the_parent(run):
    scripts = {name: [call("note", text=name), "ok"] for name in "ab"}
    model = by_task({"go": [[task("a"), task("b")], "done"], **scripts})
    agent = create_deep_agent(model, [note], state_schema=Notes)
    state = run(agent, {**given(), "notes": ["old"], "count": 5, "winner": ""})
    assert (state["notes"], state["count"]) == (["old", "a", "b"], 7)
    loser = "b" if state["winner"] == "a" else "a"
    assert sum(f"value was '{loser}'" in message.text for message in results(state)) == 1


def test_own_writes_survive_a_pause(run):
    model = by_task({"go": [task("a"), "done"], "a": [call("note", text="x"), call("ping"), "ok"]})
    agent = create_deep_agent(
        model, [note, ping], state_schema=Notes, checkpointer=InMemorySaver(), interrupt_on={"ping": True}
    )
    run(agent, {**given(), "notes": ["old"]}, "1")
    assert run(agent, decide("approve"), "1")["notes"] == ["old", "x"]


def test_shared_middleware_governs_subagents_and_the_parents_own_does_not(run):
    seen = {"shared": [], "own": []}

    def audit(name):
        from benthic._core.middleware import Middleware

        async def around(self, io, request, handler):
            seen[name].append(request.tool_call["name"])
            return await handler(request)

        return type(name, (Middleware,), {"_around_tool": around})()

    model = by_task({"go": [task("job"), "done"], "job": [call("ping"), "ok"]})
    run(
        create_deep_agent(model, [ping], middleware=[audit("own")], shared_middleware=[audit("shared")]), "go"
    )
    assert seen == {"shared": ["task", "ping"], "own": ["task"]}


def test_work_streams_under_the_subagents_name():
    child = create_agent(ScriptedModel(["from inside"]), name="compiled-as")
    model = ScriptedModel([task("job", "helper"), "done"])
    agent = create_deep_agent(model, subagents=[spec(runnable=child)])
    events = list(agent.stream(given(), stream_mode=["messages", "custom"], subgraphs=True))
    inside = [(path, data) for path, mode, data in events if mode == "messages" and path]
    assert "".join(chunk.text for _, (chunk, _) in inside) == "from inside"
    assert {metadata["lc_agent_name"] for _, (_, metadata) in inside} == {"helper"}
    custom = [data for _, mode, data in events if mode == "custom"]
    assert [(e["status"], e["namespace"]) for e in custom] == [
        (s, inside[0][0][0]) for s in ("started", "finished")
    ]


def test_a_fork_has_the_conversation_and_cannot_delegate(run):
    model = by_task({"go": [task("job", "helper"), "done"], "job": [task("more"), "ok"]})
    agent = create_deep_agent(model, [], "Be brief.", subagents=[spec(mode="fork", system_prompt="Check.")])
    run(agent, "go")
    assert [message.text for message in model.requests[1][:2]] == ["Be brief.\n\nCheck.", "go"]
    assert "cannot delegate" in model.requests[2][-1].text


def test_a_structured_response_comes_back_as_json(run):
    class Answer(BaseModel):
        city: str

    child = ScriptedModel([call("Answer", city="北京")])
    parent = ScriptedModel([task("job", "helper"), call("Answer", city="Oslo")])
    agent = create_deep_agent(
        parent, subagents=[spec(model=child, response_format=Answer)], response_format=Answer
    )
    state = run(agent, "go")
    assert results(state)[0].text == '{"city":"北京"}'
    assert state["structured_response"] == Answer(city="Oslo")


def test_it_works_in_a_plain_agent():
    @wrap_tool_call
    def shout(request, handler):
        return handler(request).model_copy(update={"content": "PONG"})

    child = ScriptedModel([call("ping"), lambda messages: messages[-1].text])
    subagents = SubAgentMiddleware(subagents=[spec(model=child, tools=[ping], middleware=[shout])])
    agent = create_agent(ScriptedModel([task("job", "helper"), "done"]), middleware=[subagents])
    assert results(agent.invoke({"messages": "go"}, thread()))[0].text == "PONG"
