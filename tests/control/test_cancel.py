import asyncio
import os
import threading
import time

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from benthic import acancel, cancel, create_deep_agent, steer, take_back_steers
from benthic._core.cancellation import on_cancel
from benthic.backends import BubblewrapSandbox, LocalShellBackend
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, results, task, thread
from tests.support.providers import ModelServer
from tests.support.services import program

LS = call("ls", path="/")
WRITE = call("write_file", file_path="/a", content="x")
SLEEP = call("execute", command="echo begun; echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600")


def cancel_when(ready, agent):
    def watch():
        while not ready():
            time.sleep(0.01)
        cancel(agent, thread())

    threading.Thread(target=watch, daemon=True).start()


def endings(events):
    return {each["description"]: each for each in events if each.get("type") == "subagent"}


@pytest.mark.parametrize("delegated", [False, True])
def test_it_ends_a_command_and_the_calls_that_wait_for_it(run, tmp_path, delegated):
    work = [[SLEEP, WRITE]]
    model = by_task({"go": [task("job")] if delegated else work, "job": work, "again": ["Back."]})
    project = tmp_path / "project"
    project.mkdir()
    agent = create_deep_agent(
        model, backend=LocalShellBackend(project), checkpointer=InMemorySaver(), journal=tmp_path / "journal"
    )
    cancel_when((project / "pid").exists, agent)
    state = run(agent, "go", "1")

    assert state["stop_reason"] == "cancelled" and "cancelled" in state["messages"][-1].text
    assert state["usage"]["model_calls"] == 1 + delegated
    assert state["usage"]["total_tokens"] == 110 * (1 + delegated)
    assert not (project / "a").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int((project / "pid").read_text()), 0)
    if not delegated:
        assert "begun" in results(state)[0].text and "cancelled" in results(state)[0].text
    state = run(agent, "again", "1")
    assert (state["messages"][-1].text, state["stop_reason"]) == ("Back.", None)


def test_it_ends_a_command_in_a_sandbox_which_stays_usable(run, tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    model = by_task({"go": [SLEEP], "again": [call("execute", command="echo alive"), "Back."]})
    with BubblewrapSandbox(tmp_path) as sandbox:
        agent = create_deep_agent(model, backend=sandbox)
        cancel_when((tmp_path / "pid").exists, agent)
        state = run(agent, "go", "1")
        assert state["stop_reason"] == "cancelled" and "begun" in results(state)[0].text
        assert "sleep" not in sandbox.execute("cat /proc/[0-9]*/comm").output
        assert "alive" in results(run(agent, "again", "1"))[0].text


def test_a_call_that_had_paused_is_dropped_by_the_next_message():
    @tool
    def stop() -> str:
        """Cancel once the other call has paused."""
        assert paused.wait(60)
        return str(cancel(agent, thread()))

    paused = threading.Event()
    model = by_task({"go": [[task("job"), call("stop")]], "job": [WRITE], "again": ["Back."]})
    agent = create_deep_agent(model, [stop], interrupt_on={"write_file": True}, checkpointer=InMemorySaver())
    for mode, data in agent.stream({"messages": "go"}, thread(), stream_mode=["custom", "values"]):
        if mode == "values":
            state = data
        elif data["status"] == "paused":
            paused.set()
    assert state["stop_reason"] == "cancelled"
    state = agent.invoke({"messages": "again"}, thread())
    assert (state["messages"][-1].text, state["stop_reason"], contents(state)) == ("Back.", None, {})


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_real_clients_accept_a_thread_that_was_steered_and_cancelled(api):
    script = [
        lambda _: steer(agent, thread(), "One.") or LS,
        lambda _: steer(agent, thread(), "Two.") or "Done.",
        lambda _: cancel(agent, thread()) and WRITE,
        "Back.",
    ]
    with ModelServer(script) as server:
        agent = create_deep_agent(server.client(api, max_retries=0), checkpointer=InMemorySaver())
        assert agent.invoke({"messages": "go"}, thread())["stop_reason"] == "cancelled"
        assert agent.invoke({"messages": "again"}, thread())["messages"][-1].text == "Back."
    assert [str(server.requests[-1].body).count(text) for text in ("One.", "Two.")] == [1, 1]


def test_a_subagents_work_and_spend_come_back(run):
    def cancels(_):
        cancel(agent, thread())
        return call("write_file", file_path="/b", content="x")

    agent = create_deep_agent(by_task({"go": [task("job")], "job": [WRITE, cancels]}))
    state = run(agent, "go", "1")
    assert contents(state) == {"/a": "x"}
    assert state["usage"]["agents"]["general-purpose"]["model_calls"] == 2


def test_a_reply_that_comes_after_it_asks_for_no_approval(run):
    def cancels(_):
        cancel(agent, thread())
        steer(agent, thread(), "Typed meanwhile.")
        return WRITE

    agent = create_deep_agent(
        ScriptedModel([cancels]), interrupt_on={"write_file": True}, checkpointer=InMemorySaver()
    )
    state = run(agent, "go", "1")
    assert state["stop_reason"] == "cancelled" and "__interrupt__" not in state and not contents(state)
    assert take_back_steers(agent, thread()) == ["Typed meanwhile."]


def test_it_cuts_a_sync_stream_short():
    agent = create_deep_agent(ScriptedModel([lambda _: cancel(agent, thread()) and "word " * 100]))
    chunks = list(agent.stream({"messages": "go"}, thread(), stream_mode="messages"))
    assert sum("word" in chunk.text for chunk, _ in chunks) <= 1
    assert "cancelled" in chunks[-1][0].text


def test_it_ends_the_wait_before_a_retry(run, monkeypatch):
    monkeypatch.setattr("benthic._core.retrying._retry_after", lambda _: 100)
    model = ScriptedModel([ConnectionError("reset"), "Late."])
    agent = create_deep_agent(model)
    cancel_when(lambda: model.requests, agent)
    assert run(agent, "go", "1")["stop_reason"] == "cancelled"
    assert len(model.requests) == 1


@pytest.mark.parametrize("where", ["model", "tool", "foreign subagent"])
async def test_it_interrupts_what_an_async_run_waits_for(where):
    begun = asyncio.Event()

    @tool
    async def wait() -> str:
        """Wait for ever."""
        begun.set()
        await asyncio.Event().wait()

    class Hanging(ScriptedModel):
        async def _agenerate(self, *args, **kwargs):
            await wait.coroutine()

    foreign = {"name": "plain", "description": "d", "runnable": create_agent(Hanging())}
    first = {"tool": call("wait"), "foreign subagent": task("job", "plain")}.get(where)
    agent = create_deep_agent(ScriptedModel([first]) if first else Hanging(), [wait], subagents=[foreign])
    running = asyncio.create_task(agent.ainvoke({"messages": "go"}, thread()))
    await begun.wait()
    assert not await acancel(agent, thread("other"))
    assert await acancel(agent, thread())
    assert (await running)["stop_reason"] == "cancelled"


def test_an_idle_thread_is_left_alone(run):
    agent = create_deep_agent(ScriptedModel(["Done."]))
    assert cancel(agent, thread()) is False
    assert run(agent, "go", "1")["stop_reason"] is None


def test_a_feature_hears_of_it_once(run):
    heard = []

    @tool
    def listen() -> str:
        """Listen for a cancel."""
        on_cancel(lambda: heard.append("kept"))
        on_cancel(lambda: heard.append("withdrawn"))()
        return "ok"

    agent = create_deep_agent(
        ScriptedModel(
            [call("listen"), lambda _: cancel(agent, thread()) and cancel(agent, thread()) and "x"]
        ),
        [listen],
    )
    run(agent, "go", "1")
    assert heard == ["kept"]


def test_subagents_events_tell_how_each_ended():
    scripts = {
        "go": [[task("ends"), task("fails"), task("pauses")]],
        "ends": [LS, "Done."],
        "fails": [LS, ValueError("down")],
        "pauses": [WRITE],
        "stop": [task("is cancelled")],
        "is cancelled": [lambda _: cancel(agent, thread()) and LS],
    }
    agent = create_deep_agent(
        by_task(scripts), interrupt_on={"write_file": True}, checkpointer=InMemorySaver()
    )
    events = [
        e for text in ("go", "stop") for e in agent.stream({"messages": text}, thread(), stream_mode="custom")
    ]
    assert {job: (e["status"], e["usage"]["total_tokens"]) for job, e in endings(events).items()} == {
        "ends": ("finished", 220),
        "fails": ("failed", 110),
        "pauses": ("paused", 110),
        "is cancelled": ("cancelled", 110),
    }
    assert endings(events)["fails"]["error"] == "ValueError: down"


async def test_a_subagents_spend_outlasts_the_cancelling_of_its_task():
    begun = asyncio.Event()

    @tool
    async def wait_once() -> str:
        """Hang the first time."""
        if not begun.is_set():
            begun.set()
            await asyncio.Event().wait()
        return "ok"

    model = by_task({"go": [task("job"), "Done."], "job": [LS, call("wait_once"), "Seen."]})
    agent = create_deep_agent(model, [wait_once], checkpointer=InMemorySaver())
    running = asyncio.create_task(agent.ainvoke({"messages": "go"}, thread()))
    await begun.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (await agent.ainvoke(None, thread()))["usage"]["model_calls"] == len(model.requests) == 5
