"""What BubblewrapSandbox and DockerSandbox must both do."""

import asyncio
import subprocess
import sys
import uuid
from contextlib import nullcontext

import pytest

from benthic import create_deep_agent
from benthic.testing import BackendConformance, ScriptedModel, call
from tests.support.file_model import check_against_dict
from tests.support.rewinding import check_a_turn_and_its_rewind
from tests.support.sandboxes import rooted
from tests.support.services import wait_for


def holder():
    """A command whose process can be told from any other, and a test for whether it runs."""
    word = uuid.uuid4().hex
    command = f"echo so far; W={word[:16]}; sh -c 'sleep 300; :' $W''{word[16:]} & wait"

    def running():
        return subprocess.run(["pgrep", "-f", word], stdout=subprocess.DEVNULL).returncode == 0

    return command, running


def kill_during_a_command(constructor):
    command, running = holder()
    program = (
        f"from benthic.backends import BubblewrapSandbox, DockerSandbox; {constructor}.execute({command!r})"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as agent:
        try:
            wait_for(running, "the command to start")
        finally:
            agent.kill()
    wait_for(lambda: not running(), "the command to end", 30)


class ConfinedChecks(BackendConformance):
    """A subclass supplies `sandbox`, with the variable GIVEN set to "yes"."""

    strict = True

    @pytest.fixture
    def backend(self, sandbox):
        yield rooted(sandbox, f"/workspace/{uuid.uuid4().hex}")
        sandbox.shell_root = "/"

    def test_random_operations_agree_with_a_dict(self, backend):
        check_against_dict(
            lambda: nullcontext(rooted(backend, f"/workspace/{uuid.uuid4().hex}")), examples=5, steps=15
        )

    def test_a_turn_and_its_rewind(self, sandbox, run, tmp_path):
        check_a_turn_and_its_rewind(sandbox, run, tmp_path, f"/workspace/{uuid.uuid4().hex}")

    def test_an_agent_runs_the_file_that_it_wrote(self, sandbox, run):
        path = f"/workspace/{uuid.uuid4().hex}.sh"
        write = call("write_file", file_path=path, content="echo $((6 * 7))")
        model = ScriptedModel([write, call("execute", command=f"sh {path}"), "done"])
        assert run(create_deep_agent(model, backend=sandbox), "go")["messages"][-2].text.startswith("42")

    def test_commands(self, sandbox, monkeypatch):
        monkeypatch.setenv("HOST_SECRET", "hunter2")
        result = sandbox.execute(r"cat; pwd; printf '\377'; echo $GIVEN$HOST_SECRET >&2; exit 3")
        assert (result.output, result.exit_code) == ("/workspace\n\ufffd\n[stderr] yes\n\nExit code: 3", 3)
        flood = sandbox.execute("echo first; head -c 5000000 /dev/zero; echo last")
        assert (flood.output[:5], flood.output[-5:], flood.truncated) == ("first", "last\n", True)
        assert sandbox.execute("sleep 300 & echo started").output == "started\n"
        assert sandbox.execute(f"printf {'x' * 200_000} | wc -c").output == "200000\n"

    def test_a_time_out_ends_the_command_inside(self, sandbox):
        command, running = holder()
        result = sandbox.execute(command, timeout=4)
        assert (result.output[:6], result.exit_code) == ("so far", 124)
        wait_for(lambda: not running(), "the command to end", 30)

    async def test_cancelling_ends_the_command_inside(self, sandbox):
        command, running = holder()
        task = asyncio.create_task(sandbox.aexecute(command))
        await asyncio.to_thread(wait_for, running, "the command to start")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        wait_for(lambda: not running(), "the command to end", 30)
