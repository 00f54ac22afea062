"""One private network for all the commands of a bubblewrap sandbox, so that they reach its servers."""

import os
import shutil
import subprocess
import weakref


class Loopback:
    """A network that has only a loopback, kept alive by descriptors and by no process.

    Raises:
        OSError: `nsenter` is missing, or this machine doesn't let it enter such a network.
    """

    def __init__(self, bwrap: str) -> None:
        nsenter = shutil.which("nsenter")
        if nsenter is None:
            raise OSError("nsenter is missing")
        self._nsenter = nsenter
        self._descriptors: dict[str, int] = {}
        self.close = weakref.finalize(self, _close_all, self._descriptors)
        system = [bwrap, "--unshare-user", "--ro-bind", "/", "/"]
        maker = [*system, "--unshare-net", "/bin/sh", "-c", "echo $$; read _"]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(maker, stdin=pipe, stdout=pipe, stderr=quiet) as process:
            assert process.stdout
            pid = process.stdout.readline().decode().strip()
            for kind in ("user", "net"):
                self._descriptors[kind] = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        if subprocess.run([*self.enter(), *system, "/bin/sh", "-c", ":"], stderr=quiet).returncode:
            raise OSError("bubblewrap can't start inside the network")

    def enter(self) -> list[str]:
        """What goes before a command to run it in this network."""
        options = [f"--{kind}=/proc/{os.getpid()}/fd/{each}" for kind, each in self._descriptors.items()]
        if not self.close.alive:  # the command would get this machine's network
            raise OSError("the sandbox is closed")
        return [self._nsenter, "--preserve-credentials", *options, "--"]


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in list(descriptors.values()):
        os.close(descriptor)
    descriptors.clear()
