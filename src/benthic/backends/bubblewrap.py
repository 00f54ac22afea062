"""A sandbox made of Linux namespaces, with this machine's programs and no container image."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benthic.backends._shell.confined import (
    FIND_SHELL,
    MAX_OUTPUT_BYTES,
    ConfinedSandbox,
    existing_folder,
    mount_point,
)
from benthic.backends._shell.process import NO_TERMINAL, Finished, positive, run

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Only what programs need to start: the rest of /etc holds this machine's accounts and keys.
_ETC = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "ssl/certs",
    "ssl/openssl.cnf",
    "pki/tls/certs",
    "pki/ca-trust",
)
_ETC_NETWORK = ("hosts", "resolv.conf", "nsswitch.conf")
_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "USER": "sandbox", "LANG": "C.UTF-8"}


class BubblewrapSandbox(ConfinedSandbox):
    """A read-only system, `root_dir` writable at `workdir`, and a `/tmp` of its own.

    File tools and commands see the same paths. Nothing that a command starts outlives it.

    Args:
        network: Share this machine's network, its loopback included.
        env: Variables for commands, on top of this process's own if `inherit_env`.
        read_only: More of this machine's paths to show, each where it is. A direct child of `root_dir`,
            such as its `.git`, becomes read-only in the workspace.
        memory_mb: The most memory that one process may allocate. None for no limit.
        file_size_mb: The largest file that a command may write. None for no limit.
        max_file_size_mb: The largest file that the file tools write, edit or transfer.

    Raises:
        RuntimeError: `bwrap` is missing, or this machine doesn't let it make a sandbox.
    """

    _unsearched = (*ConfinedSandbox._unsearched, *_SYSTEM, "/etc")

    def __init__(
        self,
        root_dir: str | Path,
        *,
        workdir: str | Path = "/workspace",
        network: bool = False,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = False,
        read_only: Sequence[str | Path] = (),
        timeout: int = 120,
        memory_mb: int | None = 4096,
        file_size_mb: int | None = 1024,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        max_file_size_mb: float = 100,
    ) -> None:
        super().__init__(timeout, max_output_bytes, max_file_size_mb)
        if (program := shutil.which("bwrap")) is None:
            raise RuntimeError(
                "BubblewrapSandbox needs Linux and the program bwrap: install the package bubblewrap."
            )
        self.root_dir, self.workdir = existing_folder(root_dir), mount_point(workdir)
        self._id = f"bubblewrap-{uuid.uuid4().hex[:8]}"
        self._env = {**_ENV, **(os.environ if inherit_env else {}), **NO_TERMINAL, **(env or {})}
        self._limits = _limits(memory_mb, file_size_mb)
        shown = [self._shown(path) for path in read_only]
        private = Path(tempfile.mkdtemp(prefix="benthic-sandbox-"))
        self._cleanup = weakref.finalize(self, shutil.rmtree, private, ignore_errors=True)
        self._argv = [
            *(program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1"),
            *("--cap-drop", "ALL", "--hostname", "sandbox", *(["--share-net"] if network else [])),
            *_system_mounts(private, network),
            *self._user_mounts(shown),
            *("--remount-ro", "/", "--chdir", self.workdir, "--"),
        ]
        trial = self._enter(["/bin/sh", "-c", FIND_SHELL], 60, 2000, None)
        if trial.exit_code:
            self.close()
            cause = trial.stderr.kept().decode(errors="replace").strip()
            raise RuntimeError(f"bubblewrap can't make a sandbox on this machine: {cause}")
        self._shell_program = os.fsdecode(trial.stdout.kept()).strip()

    @property
    def id(self) -> str:
        return self._id

    def close(self) -> None:
        super().close()
        self._cleanup()

    def _enter(self, argv: list[str], timeout: float, limit: int, stdin: bytes | None) -> Finished:
        # The variables are bwrap's own: with --clearenv, the host's would still show in /proc/1/environ.
        env = self._env if stdin is None else _ENV
        # This shell is process 1. bwrap never waits for its own, which would be left as a zombie.
        limited = ["/bin/sh", "-c", f'{self._limits} && "$@"; exit', "sh", *argv]
        return run([*self._argv, *limited], timeout=timeout, limit=limit, stdin=stdin or b"", env=env)

    def _shown(self, given: str | Path) -> tuple[str, str]:
        """A read-only path on the host, and in the sandbox."""
        path = Path(given).expanduser().absolute()
        real = path.resolve()
        if not real.exists():
            raise ValueError(f"read_only names {str(given)!r}, which doesn't exist.")
        if real.parent == self.root_dir:
            return str(real), f"{self.workdir}/{real.name}"
        if real.is_relative_to(self.root_dir):  # a command could swap a folder above it for a link
            raise ValueError(f"Inside root_dir, read_only takes only direct children, got {str(given)!r}.")
        return str(real), os.path.normpath(path)

    def _user_mounts(self, shown: list[tuple[str, str]]) -> Iterator[str]:
        mounts = [("--bind", str(self.root_dir), self.workdir), *(("--ro-bind", *pair) for pair in shown)]
        # /tmp lasts from one command to the next, so no folder in it may lie on the way to a mount point.
        deep = [Path(target).parts for _, _, target in mounts if target.startswith("/tmp/")]
        covers = sorted(
            {f"/tmp/{parts[2]}" for parts in deep if len(parts) > 3} - {mount[2] for mount in mounts}
        )
        for cover in covers:
            yield from ("--tmpfs", cover)
        for mount in sorted(mounts, key=lambda mount: mount[2].count("/")):
            yield from mount
        for cover in covers:
            yield from ("--remount-ro", cover)


def _system_mounts(private: Path, network: bool) -> Iterator[str]:
    for path in _SYSTEM:
        yield from (
            ("--symlink", os.readlink(path), path) if os.path.islink(path) else ("--ro-bind-try", path, path)
        )
    for name in (*_ETC, *(_ETC_NETWORK if network else ())):
        yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
    if not network:
        (private / "hosts").write_text("127.0.0.1 localhost sandbox\n")
        yield from ("--ro-bind", str(private / "hosts"), "/etc/hosts")
    (private / "tmp").mkdir()
    yield from ("--proc", "/proc", "--dev", "/dev", "--bind", str(private / "tmp"), "/tmp")


def _limits(memory_mb: int | None, file_size_mb: int | None) -> str:
    commands = ["ulimit -c 0"]
    if memory_mb is not None:
        positive("memory_mb", memory_mb)
        # Not -v: Node and Java reserve far more than they use.
        commands.append(f"ulimit -d {int(memory_mb * 1024)}")
    if file_size_mb is not None:
        positive("file_size_mb", file_size_mb)
        commands.append(f"ulimit -f {int(file_size_mb * 2048)}")
    return " && ".join(commands)
