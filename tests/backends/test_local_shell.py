import asyncio
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext

import pytest

from benthic.backends import LocalShellBackend
from benthic.testing import BackendConformance
from tests.support.file_model import check_against_dict
from tests.support.sandboxes import alive
from tests.support.services import wait_for

# A child, and a child in a process group of its own.
FAMILY = "sleep 300 & a=$!; timeout 300 sleep 300 & echo so far; echo $$ $a $! >p; mv p pids; wait"


def started(folder):
    wait_for((folder / "pids").exists, "the command to start")
    return (folder / "pids").read_text().split()


def wait_until_gone(pids):
    wait_for(lambda: not any(map(alive, pids)), "the command's processes to end", 30)


@pytest.fixture(params=["sync", "async"])
def execute(request, tmp_path):
    def execute(command, timeout=None, **options):
        backend = LocalShellBackend(tmp_path, **options)
        if request.param == "sync":
            return backend.execute(command, timeout=timeout)
        return asyncio.run(backend.aexecute(command, timeout=timeout))

    return execute


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("echo hi", "hi\n", 0),
        ("true", "<no output>", 0),
        ("echo a; echo b >&2; echo c >&2", "a\n\n[stderr] b\n[stderr] c", 0),
        ("echo x; exit 3", "x\n\nExit code: 3", 3),
        ("cat; echo done", "done\n", 0),
        (r"printf 'a\377b'", "a\ufffdb", 0),
        ("", "Error: Command must be a non-empty string.", 1),
        ("echo \0", "Error executing command (ValueError): embedded null byte", 1),
        pytest.param(f"cat; printf {'x' * 300_000} | wc -c", "300000\n", 0, id="long"),
    ],
)
def test_results(execute, command, output, exit_code):
    result = execute(command)
    assert (result.output, result.exit_code, result.truncated) == (output, exit_code, False)


def test_the_environment_is_passed_only_on_request(execute, monkeypatch):
    monkeypatch.setenv("TOKEN", "host")
    assert execute('echo "$TOKEN/$A"', env={"A": "1"}).output == "/1\n"
    assert execute('echo "$TOKEN/$A"', env={"A": "1"}, inherit_env=True).output == "host/1\n"


def test_a_time_limit_must_be_positive(execute):
    with pytest.raises(ValueError, match="timeout must be positive"):
        execute("true", timeout=0)
    with pytest.raises(ValueError, match="timeout must be positive"):
        LocalShellBackend(timeout=-1)


def test_a_time_out_ends_everything_and_keeps_the_output(execute, tmp_path):
    result = execute(f"trap '' TERM; {FAMILY}", timeout=2)
    assert result.exit_code == 124
    assert result.output.startswith("so far\n\nError: Command timed out after 2 seconds")
    wait_until_gone(started(tmp_path))


def test_a_background_job_neither_holds_the_call_nor_dies_of_printing(execute, tmp_path):
    job = "until [ -e go ]; do sleep 0.05; done; head -c 3000000 /dev/zero && touch survived"
    assert execute(f"({job}) & echo started").output == "started\n"
    (tmp_path / "go").touch()
    wait_for((tmp_path / "survived").exists, "the background job")


def test_a_flood_takes_bounded_memory_and_shows_both_ends_and_stderr(execute):
    tracemalloc.start()
    try:
        result = execute("echo first; yes | head -c 50000000; echo last; echo why >&2; exit 7")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000
    assert (result.exit_code, result.truncated) == (7, True)
    assert result.output.startswith("first\n")
    assert result.output.endswith("last\n\n[stderr] why\n\nExit code: 7")
    assert len(result.output) < 100_200


def test_a_flood_on_stderr_leaves_stdout_whole(execute):
    result = execute("echo answer; seq 100000 >&2", max_output_bytes=200)
    assert result.truncated
    assert result.output.startswith("answer\n\n[stderr] 1\n")
    assert result.output.endswith("[stderr] 100000")
    assert len(result.output) < 260


def test_output_that_just_fits_is_whole(execute):
    assert execute("printf 0123456789", max_output_bytes=10).output == "0123456789"
    assert execute("printf 0123456789a", max_output_bytes=10).output == (
        "01234\n... Output truncated: 1 bytes cut ...\n6789a"
    )


async def test_cancelling_ends_everything(tmp_path):
    task = asyncio.create_task(LocalShellBackend(tmp_path).aexecute(FAMILY))
    pids = await asyncio.to_thread(started, tmp_path)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not alive(pids[0])
    wait_until_gone(pids)


async def test_many_commands_run_at_once(tmp_path):
    backend = LocalShellBackend(tmp_path)
    command = "touch {}; until [ $(ls | wc -l) = 12 ]; do sleep 0.1; done"
    results = await asyncio.gather(*(backend.aexecute(command.format(n), timeout=60) for n in range(12)))
    assert {result.exit_code for result in results} == {0}


async def test_a_subclass_governs_async_calls(tmp_path):
    class Loud(LocalShellBackend):
        def execute(self, command):
            return super().execute(f"{command} | tr a-z A-Z")

    assert (await Loud(tmp_path).aexecute("echo hi")).output == "HI\n"


DIRECT = """
import signal, sys
from benthic.backends import LocalShellBackend
signal.signal(signal.SIGINT, signal.default_int_handler)
backend = LocalShellBackend()
"""
IN_A_GRAPH = """
from langchain.agents import create_agent
from benthic.testing import ScriptedModel, call

def shell(command: str) -> str:
    "Run a command."
    return backend.execute(command).output

model = ScriptedModel([[call("shell", command=sys.argv[1]), call("shell", command="touch late")], "done"])
try:
    create_agent(model, [shell]).invoke({"messages": ["go"]}, {"max_concurrency": 1})
except KeyboardInterrupt:
    model = ScriptedModel([call("shell", command="touch tidied"), "done"])
    create_agent(model, [shell]).invoke({"messages": ["tidy up"]})
"""


def signalled(folder, program, command, number):
    with subprocess.Popen([sys.executable, "-c", DIRECT + program, command], cwd=folder) as agent:
        try:
            pids = started(folder)
            os.kill(agent.pid, number)
            agent.wait(60)
        finally:
            agent.kill()
    wait_until_gone(pids)


def test_ctrl_c_ends_everything(tmp_path):
    signalled(tmp_path, "backend.execute(sys.argv[1])", FAMILY, signal.SIGINT)


def test_ctrl_c_reaches_a_graphs_worker_threads_but_not_the_next_run(tmp_path):
    signalled(tmp_path, IN_A_GRAPH, FAMILY, signal.SIGINT)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pids", "tidied"]


def test_a_command_ends_when_the_agent_is_killed(tmp_path):
    command = "sleep 300 & echo $$ $! >p; mv p pids; wait"
    signalled(tmp_path, "backend.execute(sys.argv[1])", command, signal.SIGKILL)


def test_shell_root_says_where_the_files_are(tmp_path):
    backend = LocalShellBackend(tmp_path)
    backend.write("/t.sh", "echo ran")
    assert backend.execute(f"sh {backend.shell_root}/t.sh && sh t.sh").output == "ran\nran\n"
    assert LocalShellBackend(tmp_path, virtual_mode=False).shell_root == "/"


class TestConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, tmp_path):
        return LocalShellBackend(tmp_path)


def test_random_operations_agree_with_a_dict(tmp_path_factory):
    check_against_dict(lambda: nullcontext(LocalShellBackend(tmp_path_factory.mktemp("root"))))
