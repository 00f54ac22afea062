import os
import shutil
import socket
import subprocess
import sys

import pytest

from benthic.backends import BubblewrapSandbox
from tests.support.confined import ConfinedChecks, kill_during_a_command
from tests.support.services import program


@pytest.fixture
def project(tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


class TestBubblewrap(ConfinedChecks):
    @pytest.fixture
    def sandbox(self, project):
        with BubblewrapSandbox(project, env={"GIVEN": "yes"}) as sandbox:
            yield sandbox


def test_a_killed_agent_leaves_no_command(project, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    kill_during_a_command(f"BubblewrapSandbox({str(project)!r})")


NEVER_REAPS = """
import ctypes, os, sys
from benthic.backends import BubblewrapSandbox
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # orphans come here, as they do to a container's first process
BubblewrapSandbox(sys.argv[1]).execute("sleep 300 & echo started")
try:
    print(os.wait())
except ChildProcessError:
    print("no child")
"""


def test_it_leaves_no_zombie(project):
    assert subprocess.check_output([sys.executable, "-c", NEVER_REAPS, project]) == b"no child\n"


def test_what_is_missing_is_named_at_construction(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="install the package bubblewrap"):
        BubblewrapSandbox(tmp_path)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no user namespaces >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(RuntimeError, match="no user namespaces"):
        BubblewrapSandbox(tmp_path)
    (tmp_path / "restricted").write_text("1\n")
    monkeypatch.setattr("benthic.backends.bubblewrap._APPARMOR_SWITCH", tmp_path / "restricted")
    with pytest.raises(RuntimeError, match=r"namespaces\nAppArmor.*/bwrap flags.*apparmor_parser"):
        BubblewrapSandbox(tmp_path)


@pytest.mark.parametrize("same_path", [False, True])
def test_it_reads_and_writes_only_its_binds(project, tmp_path, same_path):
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


def test_it_hides_the_environment_unless_asked(project, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    look = "env; cat /proc/[0-9]*/environ"
    assert "hunter2" not in BubblewrapSandbox(project).execute(look).output
    assert "hunter2" in BubblewrapSandbox(project, inherit_env=True).execute(look).output


def test_it_connects_out_only_when_asked(project):
    shutil.copy(program("busybox", "apt-get install busybox-static"), project)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        connect = f"./busybox timeout 2 ./busybox nc 127.0.0.1 {listener.getsockname()[1]}"
        assert "can't connect" in BubblewrapSandbox(project).execute(connect).output
        with pytest.raises(BlockingIOError):
            listener.accept()
        BubblewrapSandbox(project, network=True).execute(connect)
        listener.accept()[0].close()


def test_it_limits_memory_and_file_size(project):
    allocate = "dd if=/dev/zero of=/dev/null bs=100M count=1"
    with BubblewrapSandbox(project, memory_mb=50, file_size_mb=1) as sandbox:
        assert "memory exhausted" in sandbox.execute(allocate).output
        assert sandbox.execute("head -c 2000000 /dev/zero >big").exit_code != 0
    assert os.path.getsize(project / "big") == 1024 * 1024
    assert BubblewrapSandbox(project).execute(allocate).exit_code == 0
