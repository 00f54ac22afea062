"""The real langsmith client against a stand-in on loopback. The service itself was not in reach."""

import asyncio
import uuid
from contextlib import closing, nullcontext

import pytest

from benthic.backends import LangSmithSandbox
from benthic.testing import BackendConformance
from tests.support.file_model import check_against_dict
from tests.support.sandboxes import alive, rooted
from tests.support.services import wait_for
from tests.support.storage import SandboxServer


@pytest.fixture(scope="module")
def sandbox_server():
    with closing(SandboxServer()) as server:
        yield server


@pytest.fixture
def sandbox(sandbox_server):
    return LangSmithSandbox(sandbox_server.sandbox())


class TestSandboxConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, sandbox, tmp_path):
        return rooted(sandbox, tmp_path)


def test_random_operations_agree_with_a_dict(sandbox, tmp_path):
    check_against_dict(lambda: nullcontext(rooted(sandbox, tmp_path / uuid.uuid4().hex)), examples=5)


def test_commands_and_time_outs(sandbox):
    result = sandbox.execute("printf out; printf err >&2; exit 3")
    assert (sandbox.id, result.output, result.exit_code) == ("test", "out\nerr", 3)
    result = sandbox.execute("echo so far; sleep 300", timeout=2)
    assert (result.output[:6], result.exit_code) == ("so far", 124)


async def test_cancelling_kills_the_command(sandbox, tmp_path):
    task = asyncio.create_task(sandbox.aexecute(f"cd {tmp_path}; echo $$ >p; mv p pid; sleep 300"))
    await asyncio.to_thread(wait_for, (tmp_path / "pid").exists, "the command to start")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_for(lambda: not alive(int((tmp_path / "pid").read_text())), "the command to end", 30)


def test_large_files_go_through_the_services_own_transfer(sandbox, sandbox_server, tmp_path):
    before = len(sandbox_server.commands)
    assert sandbox.write(f"{tmp_path}/a", "x" * 3_000_000 + "y").error is None
    assert sandbox.edit(f"{tmp_path}/a", "y", "z").error is None
    assert (tmp_path / "a").read_text() == "x" * 3_000_000 + "z"
    assert len(sandbox_server.commands) - before < 15
    errors = [one.error for one in sandbox.download_files([f"{tmp_path}/none", str(tmp_path), "relative"])]
    assert errors == ["file_not_found", "is_directory", "invalid_path"]
