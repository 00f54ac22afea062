"""BubblewrapSandbox, and DockerSandbox on a real rootless podman container."""

import asyncio
import gc
import os
import shutil
import socket
import subprocess
import sys
import uuid

import pytest

from benthic import create_deep_agent
from benthic.backends import BubblewrapSandbox, DockerSandbox
from benthic.testing import BackendConformance, ScriptedModel, call
from tests.support.sandboxes import Podman, rooted
from tests.support.services import program, wait_for


@pytest.fixture(scope="module")
def podman():
    engine = Podman()
    yield engine
    engine.close()


def container(podman, **options):
    return DockerSandbox(image=podman.image, engine=podman.engine, run_args=podman.run_args, **options)


@pytest.fixture(scope="module")
def docker(podman):
    with container(podman, env={"GIVEN": "yes"}) as sandbox:
        yield sandbox


@pytest.fixture
def project(tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture(params=["bubblewrap", "docker"])
def sandbox(request):
    if request.param == "docker":
        shared = request.getfixturevalue("docker")
        yield shared
        shared.shell_root = "/"
    else:
        with BubblewrapSandbox(request.getfixturevalue("project"), env={"GIVEN": "yes"}) as own:
            yield own


class TestConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, sandbox):
        return rooted(sandbox, f"/workspace/{uuid.uuid4().hex}")


def test_an_agent_runs_the_file_that_it_wrote(sandbox, run):
    path = f"/workspace/{uuid.uuid4().hex}.sh"
    write = call("write_file", file_path=path, content="echo $((6 * 7))")
    model = ScriptedModel([write, call("execute", command=f"sh {path}"), "done"])
    assert run(create_deep_agent(model, backend=sandbox), "go")["messages"][-2].text.startswith("42")


def test_commands(sandbox, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    result = sandbox.execute(r"cat; pwd; printf '\377'; echo $GIVEN$HOST_SECRET >&2; exit 3")
    assert (result.output, result.exit_code) == ("/workspace\n\ufffd\n[stderr] yes\n\nExit code: 3", 3)
    flood = sandbox.execute("echo first; head -c 5000000 /dev/zero; echo last")
    assert (flood.output[:5], flood.output[-5:], flood.truncated) == ("first", "last\n", True)
    assert sandbox.execute("sleep 300 & echo started").output == "started\n"
    assert sandbox.execute(f"printf {'x' * 200_000} | wc -c").output == "200000\n"


def holder():
    """A command whose process can be told from any other, and a test for whether it runs."""
    word = uuid.uuid4().hex
    command = f"echo so far; W={word[:16]}; sh -c 'sleep 300; :' $W''{word[16:]} & wait"

    def running():
        return subprocess.run(["pgrep", "-f", word], stdout=subprocess.DEVNULL).returncode == 0

    return command, running


def test_a_time_out_ends_the_command_inside(sandbox):
    command, running = holder()
    result = sandbox.execute(command, timeout=4)
    assert (result.output[:6], result.exit_code) == ("so far", 124)
    wait_for(lambda: not running(), "the command to end", 30)


async def test_cancelling_ends_the_command_inside(sandbox):
    command, running = holder()
    task = asyncio.create_task(sandbox.aexecute(command))
    await asyncio.to_thread(wait_for, running, "the command to start")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_for(lambda: not running(), "the command to end", 30)


def kill_during_a_command(constructor):
    command, running = holder()
    program = f"from benthic.backends import *; {constructor}.execute({command!r})"
    with subprocess.Popen([sys.executable, "-c", program]) as agent:
        try:
            wait_for(running, "the command to start")
        finally:
            agent.kill()
    wait_for(lambda: not running(), "the command to end", 30)


def test_a_killed_agent_leaves_no_command_and_no_container(project, podman, docker, monkeypatch, tmp_path):
    engine = f"engine={str(podman.engine)!r}"
    kill_during_a_command(f"DockerSandbox({docker.id!r}, {engine})")
    kill_during_a_command(f"DockerSandbox(image={podman.image!r}, {engine}, run_args={podman.run_args})")
    wait_for(lambda: podman("ps", "-a", "--format={{.Names}}").split() == [docker.id], "the removal")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    kill_during_a_command(f"BubblewrapSandbox({str(project)!r})")


def test_a_server_in_a_container_outlives_the_call_that_started_it(docker):
    job = "until [ -e /tmp/go ]; do sleep 0.1; done; seq 200000 && seq 200000 >&2 && touch /tmp/survived"
    assert docker.execute(f"({job}) & echo started").output == "started\n"
    assert (
        docker.execute("touch /tmp/go; until [ -e /tmp/survived ]; do sleep 0.1; done", timeout=30).exit_code
        == 0
    )


def test_a_created_container_is_removed_and_an_attached_one_is_not(podman, docker):
    folder = podman.owned("a project, mounted")
    made = container(podman, root_dir=folder)
    assert made.write("a.txt", "inside").error is None
    assert ((folder / "a.txt").read_text(), (folder / "a.txt").stat().st_uid) == (
        "inside",
        podman.user.pw_uid,
    )
    assert made.execute("ls /sys/class/net").output == "lo\n"
    with DockerSandbox(made.id, engine=podman.engine) as attached:
        assert attached.read("/workspace/a.txt").file_data["content"] == "inside"
    assert "closed" in attached.read("/workspace/a.txt").error
    assert made.execute("true").exit_code == 0
    del made
    gc.collect()
    assert podman("ps", "-a", "--format={{.Names}}").split() == [docker.id]


def test_what_is_missing_is_named_at_construction(podman, tmp_path, monkeypatch):
    with pytest.raises(RuntimeError, match="no such container"):
        DockerSandbox("absent", engine=podman.engine)
    with pytest.raises(RuntimeError, match="localhost/absent"):
        DockerSandbox(image="localhost/absent", engine=podman.engine, run_args=podman.run_args)
    with pytest.raises(ValueError, match="either container_id"):
        DockerSandbox()
    with pytest.raises(ValueError, match="existing folder"):
        container(podman, root_dir=tmp_path / "absent")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="docker or podman"):
        DockerSandbox(image="any")
    with pytest.raises(RuntimeError, match="install the package bubblewrap"):
        BubblewrapSandbox(tmp_path)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no user namespaces >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(RuntimeError, match="no user namespaces"):
        BubblewrapSandbox(tmp_path)


@pytest.mark.parametrize("same_path", [False, True])
def test_bubblewrap_reads_and_writes_only_its_binds(project, tmp_path, same_path):
    secret, shared = tmp_path / "secret.txt", tmp_path / "shared.txt"
    secret.write_text("hunter2")
    shared.write_text("shared")
    (project / "link").symlink_to(secret)
    (project / ".git").mkdir()
    workdir = project if same_path else "/workspace"
    with BubblewrapSandbox(project, workdir=workdir, read_only=[shared, project / ".git"]) as sandbox:
        assert sandbox.execute(f"cat {shared}").output == "shared"
        assert "hunter2" not in sandbox.execute(f"cat {secret} link ../secret.txt").output
        for path in (str(secret), f"{workdir}/link"):
            assert "not found" in sandbox.read(path).error
            assert sandbox.write(path, "changed", overwrite=True).error
        for path in (secret, shared, "/new", ".git/config"):
            assert sandbox.execute(f"echo changed >{path}").exit_code != 0
        assert sandbox.execute("test -w /usr/bin").exit_code == 1
        assert f"The workspace is {workdir}" in sandbox.write("/new", "x").error
        assert sandbox.execute("echo kept >out; echo scratch >/tmp/scratch").exit_code == 0
        assert sandbox.read("/tmp/scratch").file_data["content"] == "scratch\n"
        assert [one["path"] for one in sandbox.grep("kept", "/").matches] == [f"{workdir}/out"]
        assert "root" in sandbox.delete(str(workdir)).error
    assert (secret.read_text(), shared.read_text()) == ("hunter2", "shared")
    assert (project / "out").read_text() == "kept\n"


def test_bubblewrap_hides_the_environment_unless_asked(project, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    look = "env; cat /proc/[0-9]*/environ"
    assert "hunter2" not in BubblewrapSandbox(project).execute(look).output
    assert "hunter2" in BubblewrapSandbox(project, inherit_env=True).execute(look).output


def test_bubblewrap_connects_out_only_when_asked(project):
    shutil.copy(program("busybox", "apt-get install busybox-static"), project)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        connect = f"./busybox timeout 2 ./busybox nc 127.0.0.1 {listener.getsockname()[1]}"
        assert "can't connect" in BubblewrapSandbox(project).execute(connect).output
        with pytest.raises(BlockingIOError):
            listener.accept()
        BubblewrapSandbox(project, network=True).execute(connect)
        listener.accept()[0].close()


def test_bubblewrap_limits_memory_and_file_size(project):
    allocate = "dd if=/dev/zero of=/dev/null bs=100M count=1"
    with BubblewrapSandbox(project, memory_mb=50, file_size_mb=1) as sandbox:
        assert "memory exhausted" in sandbox.execute(allocate).output
        assert sandbox.execute("head -c 2000000 /dev/zero >big").exit_code != 0
    assert os.path.getsize(project / "big") == 1024 * 1024
    assert BubblewrapSandbox(project).execute(allocate).exit_code == 0
