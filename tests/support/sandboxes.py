"""Real shells and containers for the sandbox tests."""

import contextlib
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

from benthic.backends import BaseSandbox
from benthic.backends.protocol import ExecuteResponse
from tests.support.services import program


def busybox_folder(folder):
    """Fill `folder` with busybox and a link for each of its commands."""
    folder.mkdir(parents=True, exist_ok=True)
    busybox = shutil.copy(program("busybox", "apt-get install busybox-static"), folder)
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (folder / name).symlink_to("busybox")
    return folder


class Podman:
    """Rootless podman with a store of its own, which holds one image: busybox and nothing else."""

    image = "localhost/benthic-busybox"
    run_args = ("--pull=never", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024")

    def __init__(self):
        podman = program("podman", "apt-get install podman runc uidmap")
        self.folder = Path(tempfile.mkdtemp(prefix="benthic-podman-"))
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        home, runtime = self.owned("home"), self.owned("run")
        self.folder.chmod(0o755)
        # By default all of a user's stores number their locks in one piece of shared memory.
        (settings := home / ".config/containers").mkdir(parents=True)
        (settings / "containers.conf").write_text('[engine]\nlock_type = "file"\n')
        for folder in (settings, settings.parent):
            os.chown(folder, self.user.pw_uid, self.user.pw_gid)
        ids = [f"--reuid={self.user.pw_uid}", f"--regid={self.user.pw_gid}", "--clear-groups"]
        command = [
            *(["setpriv", *ids] if os.geteuid() == 0 else []),
            *[
                "env",
                "-u",
                "XDG_CONFIG_HOME",
                "-u",
                "XDG_DATA_HOME",
                f"HOME={home}",
                f"XDG_RUNTIME_DIR={runtime}",
            ],
            *[podman, "--runtime", "runc", "--events-backend", "none", "--cgroup-manager", "cgroupfs"],
            *["--storage-driver", "vfs"],
        ]
        self.engine = self.folder / "podman"
        self.engine.write_text(f'#!/bin/sh\ncd /\nexec {shlex.join(command)} "$@"\n')
        self.engine.chmod(0o755)
        busybox_folder(self.folder / "image/bin")
        (self.folder / "image/tmp").mkdir()
        with tarfile.open(self.folder / "image.tar", "w") as archive:
            archive.add(
                self.folder / "image", ".", filter=lambda entry: entry.replace(uid=0, gid=0, deep=False)
            )
        self("import", self.folder / "image.tar", self.image)

    def owned(self, name):
        """A new folder that belongs to the containers' user."""
        folder = self.folder / name
        folder.mkdir(0o700)
        os.chown(folder, self.user.pw_uid, self.user.pw_gid)
        return folder

    def __call__(self, *args):
        done = subprocess.run([self.engine, *args], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def close(self):
        self("rm", "--all", "--force", "--time", "0")
        self("rmi", "--all", "--force")
        for pause in self.folder.glob("run/**/pause.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pause.read_text()), signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)


class HostShell(BaseSandbox):
    """The least that a subclass supplies. It isolates nothing: it runs scripts on this machine."""

    def __init__(self, folder, tools=None):
        (folder / "tmp").mkdir()
        self.env = {"PATH": str(tools or os.environ["PATH"]), "TMPDIR": str(folder / "tmp")}
        self.shell = str(tools / "sh") if tools else "/bin/sh"
        self.sent = self.received = self.calls = 0

    @property
    def id(self):
        return "host"

    def execute(self, command):
        done = subprocess.run(
            [self.shell, "-c", command], env=self.env, capture_output=True, text=True, errors="replace"
        )
        self.calls += 1
        self.sent += len(command)
        self.received += len(done.stdout)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)


def rooted(sandbox, folder):
    """Make an empty folder the sandbox's `/`, as the conformance suite expects."""
    sandbox.execute(f"mkdir -p {folder}")
    sandbox.shell_root = str(folder)
    return sandbox


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
