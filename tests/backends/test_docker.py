"""DockerSandbox on a real rootless podman container."""

import gc
import random

import pytest

from benthic.backends import DockerSandbox
from tests.support.confined import ConfinedChecks, kill_during_a_command
from tests.support.sandboxes import Podman
from tests.support.services import wait_for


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


class TestDocker(ConfinedChecks):
    @pytest.fixture
    def sandbox(self, docker):
        return docker


def test_a_killed_agent_leaves_no_command_and_no_container(podman, docker):
    engine = f"engine={str(podman.engine)!r}"
    kill_during_a_command(f"DockerSandbox({docker.id!r}, {engine})")
    kill_during_a_command(f"DockerSandbox(image={podman.image!r}, {engine}, run_args={podman.run_args})")
    wait_for(lambda: podman("ps", "-a", "--format={{.Names}}").split() == [docker.id], "the removal")


def test_a_server_in_a_container_outlives_the_call_that_started_it(docker):
    job = "until [ -e /tmp/go ]; do sleep 0.1; done; seq 200000 && seq 200000 >&2 && touch /tmp/survived"
    assert docker.execute(f"({job}) & echo started").output == "started\n"
    assert (
        docker.execute("touch /tmp/go; until [ -e /tmp/survived ]; do sleep 0.1; done", timeout=30).exit_code
        == 0
    )


def test_file_operations_share_one_way_in_and_get_over_its_loss(podman, tmp_path):
    engine, log = tmp_path / "engine", tmp_path / "log"
    engine.write_text(f'#!/bin/sh\necho $1 >>{log}\nexec {podman.engine} "$@"\n')
    engine.chmod(0o755)
    with DockerSandbox(image=podman.image, engine=engine, run_args=podman.run_args) as sandbox:
        log.write_text("")
        data = random.Random(0).randbytes(3_000_000)
        assert sandbox.upload_files([("/proc/refused", data)])[0].error  # its input is left unread
        assert sandbox.upload_files([("/workspace/a\n%b", data)])[0].error is None
        assert sandbox.download_files(["/workspace/a\n%b"])[0].content == data
        assert log.read_text() == "exec\n"
        podman("stop", sandbox.id)
        wait_for(lambda: "running" in sandbox.ls("/workspace").error, "the cause")
        podman("start", sandbox.id)
        assert len(sandbox.ls("/workspace").entries) == 1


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


def test_a_folder_that_selinux_hides_is_an_error_that_names_the_fix(tmp_path, monkeypatch):
    """The engine is a script that refuses as the container's `ls` would."""
    engine, enforce = tmp_path / "podman", tmp_path / "enforce"
    refuse = 'case $1 in exec) echo "ls: Permission denied" >&2; exit 2;; esac'
    engine.write_text(f'#!/bin/sh\necho "$1" >>"$0.calls"\n{refuse}\n')
    engine.chmod(0o755)
    enforce.write_text("1")
    monkeypatch.setattr("benthic.backends.docker._SELINUX", enforce)
    with pytest.raises(RuntimeError, match=r"SELinux.*Permission denied.*chcon.*label=disable"):
        DockerSandbox(image="any", engine=engine, root_dir=tmp_path)
    assert (tmp_path / "podman.calls").read_text().split()[-1] == "rm"
