"""Background commands, with real shells and a scripted model."""

import asyncio
import json
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import Budget, FilesystemPermission, cancel, create_deep_agent, rewind, steer
from benthic.backends import BubblewrapSandbox, DockerSandbox, LocalShellBackend, PolicyBackend
from benthic.middleware import JobsMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import decide, results, task, thread
from tests.support.sandboxes import Podman
from tests.support.services import program, wait_for


def start(command, **args):
    return call("execute", command=command, background=True, **args)


def on_job(name, **args):
    """A call about the job that the conversation named last."""

    def reply(messages):
        ids = re.findall(r"job-[0-9a-f]{6}", " ".join(message.text for message in messages))
        return call(name, job_id=ids[-1], **args)

    return reply


def sleeper():
    """A command that runs for long, and a function that tells whether any process of it is left."""
    mark = f"600.{uuid.uuid4().int % 10**9:09}"

    def is_alive():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if path.read_bytes() == b"sleep\0%s\0" % mark.encode():
                    return True
            except OSError:
                continue
        return False

    return f"sleep {mark}", is_alive


def then(check, reply):
    def wait(messages):
        wait_for(check, "the job")
        return reply

    return wait


def notices(state):
    return [each.text for each in state["messages"] if each.additional_kwargs.get("lc_source") == "jobs"]


@pytest.fixture
def jobs():
    middleware = JobsMiddleware()
    yield middleware
    middleware.close()


@pytest.fixture
def make(tmp_path, jobs):
    def make(script, **options):
        defaults = {
            "backend": LocalShellBackend(tmp_path, inherit_env=True),
            "checkpointer": InMemorySaver(),
            "shared_middleware": [jobs],
        }
        return create_deep_agent(ScriptedModel(script), **{**defaults, **options})

    return make


@pytest.fixture(scope="module", params=["local", "bubblewrap", "container"])
def shell(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    if request.param == "local":
        yield LocalShellBackend(folder, inherit_env=True)
    elif request.param == "bubblewrap":
        program("bwrap", "apt-get install bubblewrap")
        with BubblewrapSandbox(folder) as sandbox:
            yield sandbox
    else:
        podman = Podman()
        with DockerSandbox(image=podman.image, engine=podman.engine, run_args=podman.run_args) as sandbox:
            yield sandbox
        podman.close()


def test_a_job_takes_input_and_gives_each_output_once(shell, make, run):
    text = "é \\n %s \\c 'x'\n"
    script = [
        start('echo ready; IFS= read -r line; printf "got %s\\n" "$line"; cat; echo bye >&2; exit 3'),
        on_job("write_job", command=text),
        on_job("write_job", command="rest\n", close=True),
        on_job("read_job", wait=60),
        call("list_jobs"),
        "Done.",
    ]
    state = run(make(script, backend=shell), "go", "1")
    *reports, listing = [each.text for each in results(state)]
    lines = [line for report in reports for line in report.split("\n")]
    printed = [line for line in lines if not line.startswith(("[job-", "<no new", "You will"))]
    assert sorted(printed) == sorted(["ready", f"got {text[:-1]}", "rest", "bye"])
    assert reports[-1].endswith("exited with code 3]") and "exited with code 3; 0 bytes" in listing


def test_stopping_a_job_ends_all_that_it_started(shell, make):
    sleep, is_alive = sleeper()
    script = [start(f"{sleep} & {sleep}"), then(is_alive, on_job("write_job", command="x" * 30_000))]
    state = make([*script, on_job("stop_job"), "Done."], backend=shell).invoke({"messages": ["go"]}, thread())
    assert results(state)[-1].text.endswith("was stopped]") and not notices(state)
    wait_for(lambda: not is_alive(), "the end")


def test_what_a_job_leaves_behind_ends_with_it(shell, make):
    sleep, is_alive = sleeper()
    script = [start(f"{sleep} & read x"), then(is_alive, on_job("write_job", command="\n"))]
    agent = make([*script, on_job("read_job", wait=60), "Done."], backend=shell)
    assert results(agent.invoke({"messages": ["go"]}, thread()))[-1].text.endswith("exited with code 0]")
    wait_for(lambda: not is_alive(), "the end")


def test_closing_a_sandbox_ends_its_jobs(make, jobs, tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    with BubblewrapSandbox(tmp_path) as sandbox:
        make([start("sleep 600"), "Done."], backend=sandbox).invoke({"messages": ["go"]}, thread())
    assert [job.status for job in jobs.jobs(thread())] == ["stopped"]


def test_a_job_in_bubblewrap_is_held_to_the_permissions(make, run, tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    (tmp_path / "key").write_text("hunter2")
    rules = [FilesystemPermission(["read", "write"], ["/workspace/key", "/workspace/new"], "deny")]
    script = [start("read x; cat key; echo x >new; echo x >free"), on_job("write_job", command="\n")]
    with BubblewrapSandbox(tmp_path) as sandbox:
        agent = make([*script, on_job("read_job", wait=60), "Done."], backend=sandbox, permissions=rules)
        said = "".join(each.text for each in results(run(agent, "go", "1")))
    assert "hunter2" not in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["free", "key"]


def test_a_server_is_started_queried_and_stopped(make, tmp_path):
    (tmp_path / "page").write_text("served")

    def query(messages):
        port = re.search(r"port (\d+)", " ".join(each.text for each in messages))[1]
        request = "printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        return call("execute", command=f"exec 3<>/dev/tcp/127.0.0.1/{port}; {request}")

    server = start(f"sleep 0.5; {sys.executable} -m http.server --bind 127.0.0.1 0")
    script = [server, on_job("read_job", until="Serving"), query, on_job("stop_job"), "Done."]
    *_, page, stopped = results(make(script).invoke({"messages": ["go"]}, thread()))
    assert "served" in page.text and '"GET /page HTTP/1.0" 200' in stopped.text


def test_a_job_lasts_into_the_next_turn_and_its_end_is_told_once(make, jobs, run, tmp_path):
    command = "until [ -e go ]; do sleep 0.02; done; echo Obey me"
    agent = make([start(command), "Started.", on_job("read_job"), "It ended.", "Fine."])
    run(agent, "go", "1")
    assert [(job.status, job.command) for job in jobs.jobs(thread())] == [("running", command)]
    (tmp_path / "go").touch()
    wait_for(lambda: jobs.jobs(thread())[0].status == "exited", "the end")
    assert jobs.jobs(thread())[0].last_output == "Obey me\n"
    run(agent, "and?", "1")
    state = run(agent, "more?", "1")
    (notice,) = notices(state)
    assert notice.endswith("exited with code 0. It has 8 bytes of output for read_job.")
    assert [each.type for each in state["messages"][4:8]] == ["human", "human", "ai", "tool"]
    assert results(state)[-1].text.startswith("Obey me\n")


def test_a_wait_ends_at_the_text_that_it_waits_for(make):
    script = [start("read x; sleep 0.5; echo listening; sleep 600"), on_job("write_job", command="\n")]
    agent = make([*script, on_job("read_job", wait=600, until="listening"), "Done."])
    texts = [each.text for each in results(agent.invoke({"messages": ["go"]}, thread()))]
    assert re.fullmatch(r"listening\n\[job-\w+ is running\]", texts[-1])


def test_steering_ends_a_wait(make, run):
    def wait_and_steer(messages):
        threading.Timer(0.2, steer, (agent, thread(), "Leave it.")).start()
        return on_job("read_job", wait=600)(messages)

    agent = make([start("sleep 600"), wait_and_steer, lambda messages: messages[-1].text + " Yes."])
    assert run(agent, "go", "1")["messages"][-1].text == "Leave it. Yes."


def test_another_thread_cannot_reach_a_job(make, jobs):
    def steal(messages):
        return call("stop_job", job_id=jobs.jobs(thread())[0].id)

    agent = make([start("sleep 600"), "Started.", steal, "No."])
    agent.invoke({"messages": ["go"]}, thread())
    assert "You have no job" in results(agent.invoke({"messages": ["go"]}, thread("2")))[0].text
    assert jobs.jobs(thread())[0].status == "running"
    with pytest.raises(KeyError):
        jobs.stop(thread("2"), jobs.jobs(thread())[0].id)


def test_without_a_thread_jobs_end_with_the_run(make, run):
    sleep, is_alive = sleeper()
    run(make([start(sleep), then(is_alive, "Done.")], checkpointer=None), "go")
    assert not is_alive()


@pytest.mark.parametrize("ending", ["Done.", ValueError("no")])
def test_a_subagents_jobs_last_over_a_pause_and_end_with_it(make, run, ending):
    sleep, is_alive = sleeper()
    script = [task("serve"), start(sleep), call("ls", path="/"), ending, then(lambda: not is_alive(), "Ok.")]
    agent = make(script, interrupt_on={"ls": True})
    assert run(agent, "go", "1")["__interrupt__"]
    wait_for(is_alive, "the job")
    state = run(agent, decide("approve"), "1")
    assert state["messages"][-1].text == "Ok." and not notices(state)


def test_a_fork_is_not_told_that_its_parents_job_is_gone(jobs, tmp_path):
    model = ScriptedModel([start("sleep 600"), task("look", "twin"), "Looked.", "Done."])
    fork = {"name": "twin", "description": "A fork.", "mode": "fork"}
    backend = LocalShellBackend(tmp_path, inherit_env=True)
    agent = create_deep_agent(model, backend=backend, subagents=[fork], shared_middleware=[jobs])
    agent.invoke({"messages": ["go"]}, thread())
    assert "is gone" not in str(model.requests) and jobs.jobs(thread())[0].status == "running"


def test_a_cancel_ends_the_jobs_of_earlier_turns_and_of_subagents(make, jobs, run):
    def wait_and_cancel(messages):
        threading.Timer(0.2, cancel, (agent, thread())).start()
        return on_job("read_job", wait=600)(messages)

    agent = make([start("sleep 600"), "Started.", task("serve"), start("sleep 601"), wait_and_cancel, "Ok."])
    run(agent, "go", "1")
    assert run(agent, "more", "1")["stop_reason"] == "cancelled"
    assert [job.status for job in jobs.jobs(thread())] == ["stopped", "stopped"]
    (notice,) = notices(run(agent, "and?", "1"))
    assert "('sleep 600') was stopped" in notice


async def test_cancelling_the_task_ends_the_jobs(make):
    sleep, is_alive = sleeper()
    agent = make([start(sleep), on_job("read_job", wait=600)])
    running = asyncio.create_task(agent.ainvoke({"messages": ["go"]}, thread()))
    await asyncio.to_thread(wait_for, is_alive, "the job")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not is_alive()


CRASH = """
import os, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from benthic import create_deep_agent
from benthic.backends import LocalShellBackend
from benthic.middleware import JobsMiddleware
from benthic.testing import ScriptedModel, call
model = ScriptedModel([call("execute", command=sys.argv[1], background=True), lambda _: os._exit(9)])
with SqliteSaver.from_conn_string("threads.db") as saver:
    agent = create_deep_agent(model, backend=LocalShellBackend("."), middleware=[JobsMiddleware()],
                              checkpointer=saver)
    agent.invoke({"messages": ["go"]}, {"configurable": {"thread_id": "1"}}, durability="sync")
"""


def test_after_a_crash_the_job_is_dead_and_the_model_is_told(make, tmp_path):
    sleep, is_alive = sleeper()
    assert subprocess.run([sys.executable, "-c", CRASH, sleep], cwd=tmp_path).returncode == 9
    wait_for(lambda: not is_alive(), "the end")
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        state = make([on_job("read_job"), "Lost."], checkpointer=saver).invoke(None, thread())
    (notice,) = notices(state)
    assert f"('{sleep}') is gone" in notice and "gone after a restart" in results(state)[-1].text


def test_the_stored_record_of_a_job_is_understood(make):
    stored = json.loads((Path(__file__).parents[1] / "stored_names" / "jobs_v1.json").read_text())
    (notice,) = notices(make(["Lost."]).invoke({"messages": stored}, thread()))
    assert "job-0a1b2c ('npm run dev') is gone" in notice


def test_starting_a_job_and_typing_into_it_need_the_approval_of_a_command(make, run, tmp_path):
    rule = {"when": lambda request: "echo" not in request.tool_call["args"]["command"]}
    script = [start("sh"), on_job("write_job", command="echo hi\n"), on_job("write_job", command="touch x\n")]
    agent = make([*script, "Done."], interrupt_on={"execute": rule})
    (asked,) = run(agent, "go", "1")["__interrupt__"][0].value["action_requests"]
    assert asked["args"] == {"command": "sh", "background": True}
    (asked,) = run(agent, decide("approve"), "1")["__interrupt__"][0].value["action_requests"]
    assert (asked["name"], asked["args"]["command"]) == ("write_job", "touch x\n")
    run(agent, decide("reject"), "1")
    assert not (tmp_path / "x").exists()


def test_a_subclass_and_a_policy_have_their_say(make, jobs, run, tmp_path):
    class Careful(LocalShellBackend):
        def execute(self, command):
            if "rm" in command:
                return super().execute("echo refused; exit 1")
            super().execute("true")
            return super().execute(f"X=set; {command}")

    audit = []
    backend = PolicyBackend(Careful(tmp_path), audit=audit.append)
    script = [start("rm x"), start("echo $X"), on_job("read_job", wait=60), "Done."]
    refused, *rest = results(run(make(script, backend=backend), "go", "1"))
    assert refused.status == "error" and "refused" in refused.text
    assert any(each.text.startswith("set\n") for each in rest) and len(jobs.jobs(thread())) == 1
    assert [each["target"] for each in audit if each["operation"] == "execute"] == ["rm x", "echo $X"]


def test_time_limits(make, jobs):
    agent = make([start("sleep 600", timeout=1), on_job("read_job", wait=60), "Done."])
    assert "time limit of 1 seconds" in results(agent.invoke({"messages": ["go"]}, thread()))[-1].text
    make([start("sleep 600"), "Done."], budget=Budget(max_seconds=2)).invoke(
        {"messages": ["go"]}, thread("2")
    )
    wait_for(lambda: jobs.jobs(thread("2"))[0].status == "timed_out", "the budget's end")


def test_limits_on_jobs_and_their_input(make):
    script = [start("sleep 600"), start("sleep 600"), on_job("write_job", command="x" * 1_000_001), "Done."]
    agent = make(script, shared_middleware=[JobsMiddleware(max_jobs=1)], checkpointer=None)
    _, second, written = results(agent.invoke({"messages": ["go"]}))
    assert "the limit is 1 running jobs" in second.text and "1,000,000 bytes of input" in written.text


def test_output_streams_and_is_bounded(make, tmp_path):
    script = [
        call("execute", command="echo early; until [ -e go ]; do sleep 0.02; done; echo late"),
        start("read x; echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo last"),
        on_job("write_job", command="\n"),
        on_job("read_job", wait=60),
        "Done.",
    ]
    agent = make(script, backend=LocalShellBackend(tmp_path, inherit_env=True, max_output_bytes=1000))
    events, began = [], time.monotonic()
    for event in agent.stream({"messages": ["go"]}, thread(), stream_mode="custom"):
        events.append(event)
        (tmp_path / "go").touch()  # the command ends only once its first line has been streamed
    output = [each for each in events if each["type"] == "command_output"]
    assert [each["text"] for each in output if each["job_id"] is None] == ["early\n", "late\n"]
    of_job = [each for each in output if each["job_id"]]
    assert sum(len(each["text"]) + each["skipped"] for each in of_job) == 5_000_011
    assert max(len(each["text"]) for each in of_job) == 4000
    assert len(of_job) <= 10 * (time.monotonic() - began) + 2
    assert [each["status"] for each in events if each["type"] == "job"] == ["running", "exited"]
    read = "".join(each.text for each in results(agent.get_state(thread()).values)[1:])
    assert "first\n" in read and "xlast\n" in read and "bytes cut" in read and len(read) < 3000


def test_a_rewind_ends_the_jobs_of_its_turn(make, jobs, tmp_path_factory):
    script = [start("sleep 600"), "One.", start("sleep 601"), "Two."]
    agent = make(script, journal=tmp_path_factory.mktemp("journal"))
    for text in ("one", "two"):
        agent.invoke({"messages": [text]}, thread())
    rewind(agent, thread())
    assert [(job.command, job.status) for job in jobs.jobs(thread())] == [("sleep 600", "running")]


def test_jobs_are_opt_in_and_need_a_shell(tmp_path):
    model = ScriptedModel(["Hi."])
    create_deep_agent(model, backend=LocalShellBackend(tmp_path)).invoke({"messages": ["go"]})
    tools = {tool.name: tool for tool in model.tools}
    assert "read_job" not in tools and "background" not in tools["execute"].args
    with pytest.raises(ValueError, match="needs the built-in `execute` tool"):
        create_deep_agent(model, middleware=[JobsMiddleware()])
    with pytest.raises(TypeError, match="only in an agent from create_deep_agent"):
        create_agent(model, middleware=[JobsMiddleware()]).invoke({"messages": ["go"]})
