"""Benthic graphs on a real `langgraph dev` server."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_sdk import get_sync_client

from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call
from tests.support.agents import results
from tests.support.services import TOOLS, free_port, listening, missing, wait_for


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not (program := TOOLS / "server/bin/langgraph").exists():
        missing("langgraph-cli", "run .ci/install server")
    folder, port, served = (
        tmp_path_factory.mktemp("server"),
        free_port(),
        Path(__file__).with_name("served.py"),
    )
    graphs = {name: f"{served}:{name}_graph" for name in ("boss", "worker")}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
    options = f"dev --host 127.0.0.1 --port {port} --no-browser --no-reload --n-jobs-per-worker 8".split()
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(
            [program, *options],
            cwd=folder,
            env=os.environ | quiet,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        wait_for(lambda: server.poll() is not None or listening(port), "the server")
        assert server.poll() is None, (folder / "log").read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_it_streams_and_pauses_for_approval(url):
    client = get_sync_client(url=url)
    thread = client.threads.create()["thread_id"]
    events = list(client.runs.stream(thread, "boss", input=say("write"), stream_mode="updates"))
    assert events[-1].data["__interrupt__"][0]["value"]["action_requests"][0]["name"] == "write_file"
    resume = {"resume": {"decisions": [{"type": "approve"}]}}
    events = list(
        client.runs.stream(thread, "boss", command=resume, stream_mode=["messages-tuple", "values"])
    )
    words = [e.data[0]["content"] for e in events if e.event == "messages" and e.data[0]["type"] != "tool"]
    assert "seen: " in words and "".join(words) == "seen: Updated file /a"
    assert events[-1].data["files"]["/a"]["content"] == "x" and events[-1].data["usage"]["model_calls"] == 2
    assert (
        "messages"
        in client.assistants.get_schemas(client.assistants.search(graph_id="boss")[0]["assistant_id"])[
            "input_schema"
        ]["properties"]
    )


def test_a_finished_task_wakes_its_idle_parent(url, tmp_path):
    client = get_sync_client(url=url)
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "boss", input=say(f"start {tmp_path}/go"))
    wait_for(lambda: client.threads.get(thread)["status"] == "idle", "the parent to rest")
    (tmp_path / "go").touch()

    def values():
        return client.threads.get_state(thread)["values"]

    wait_for(
        lambda: (last := values()["messages"][-1])["type"] == "ai" and "it came" in last["content"],
        "a notice",
    )
    events = [m["additional_kwargs"].get("deepagents_notification") for m in values()["messages"]]
    assert [event["status"] for event in events if event] == ["success"]
    assert [task["status"] for task in values()["async_tasks"].values()] == ["success"]


def test_the_five_tools(run, url, tmp_path):
    remote = {
        "name": "worker",
        "description": "Works.",
        "graph_id": "worker",
        "url": url,
        "notify_parent": False,
    }
    replies = []
    model = ScriptedModel(lambda messages: replies.pop() if replies else "ok")
    agent = create_deep_agent(model, subagents=[remote], checkpointer=InMemorySaver())

    def use(name, **args):
        replies.append(call(name, **args))
        return results(run(agent, "go", "1"))[-1].text

    def start(text):
        return use("start_async_task", description=text, subagent_type="worker").split()[-1]

    def until(task_id, text):
        wait_for(lambda: text in use("check_async_task", task_id=task_id), text)

    quick, risky, slow = start("this"), start("risky"), start(f"{tmp_path}/never")
    until(quick, "did: this")
    use("update_async_task", task_id=quick, message="that")
    until(quick, "did: that")
    until(risky, '"status": "waiting"')
    assert "Cancelled" in use("cancel_async_task", task_id=slow)
    (tmp_path / "never").touch()
    assert [line.split()[-1] for line in use("list_async_tasks").splitlines()[1:]] == [
        "success",
        "waiting",
        "cancelled",
    ]
    assert "No tracked task" in use("check_async_task", task_id="other")
