"""A sandbox made of Linux namespaces, with this machine's programs and no container image."""

import os
import shutil
import subprocess
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from benthic._backend_core.rules import Pattern, Rules
from benthic._core.scope import current_scope
from benthic.backends._shell.confined import (
    FIND_SHELL,
    MAX_OUTPUT_BYTES,
    ConfinedSandbox,
    existing_folder,
    mount_point,
)
from benthic.backends._shell.mounts import Mount, Placeholders, Restriction, open_exactly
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
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_FIX = (
    "\nAppArmor restricts user namespaces here, as on Ubuntu 24.04. To allow bwrap alone, put "
    "`abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}` in /etc/apparmor.d/bwrap, and "
    "run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)
_OWN_NETWORK = (
    " Each command here has its own network, so others reach this job only by a Unix socket or a file. To "
    "test a TCP server, start it and query it in one command."
)


class BubblewrapSandbox(ConfinedSandbox):
    """A read-only system, `root_dir` writable at `workdir`, and a `/tmp` of its own.

    File tools and commands see the same paths. Nothing that a command starts outlives it. An agent's
    permissions that deny a file or a folder hold for that agent's commands too.

    Args:
        network: Share this machine's network, its loopback included. Otherwise the sandbox's commands
            share a loopback of their own.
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
        self._loopback: _Loopback | None = None
        if not network:
            with suppress(OSError):  # then each command has its own, and the model is told
                self._loopback = _Loopback(program)
        self._job_note = "" if network or self._loopback else _OWN_NETWORK
        self._denials: list[Pattern] = []  # for every command, before any agent's rules
        self._limits = _limits(memory_mb, file_size_mb)
        shown = [self._shown(path) for path in read_only]
        private = Path(tempfile.mkdtemp(prefix="benthic-sandbox-")).resolve()
        self._cleanup = weakref.finalize(self, shutil.rmtree, private, ignore_errors=True)
        self._argv = [
            *(program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1"),
            *("--cap-drop", "ALL", "--hostname", "sandbox", *(["--share-net"] if network else [])),
            *("--proc", "/proc", "--dev", "/dev", *_system_links()),
        ]
        self._mounts = [*_system_mounts(private, network), *self._user_mounts(private, shown)]
        self._unreadable = private / "unreadable"
        self._unreadable.touch(mode=0)
        self._placeholders = Placeholders()
        trial = self._enter(["/bin/sh", "-c", FIND_SHELL], 60, 2000, None)
        if trial.exit_code:
            self.close()
            cause = trial.stderr.kept().decode(errors="replace").strip()
            if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
                cause += _APPARMOR_FIX.format(program=os.path.realpath(program))
            raise RuntimeError(f"bubblewrap can't make a sandbox on this machine: {cause}")
        self._shell_program = os.fsdecode(trial.stdout.kept()).strip()

    @property
    def id(self) -> str:
        return self._id

    def close(self) -> None:
        super().close()
        self._cleanup()
        if self._loopback is not None:
            self._loopback.close()

    def _add_folder(self, folder: Path) -> None:
        """Show another folder, writable, where it is."""
        mount = Mount(str(folder), str(folder), "write")
        if mount not in self._mounts:
            mounts = [*(each for each in self._mounts if each.target != mount.target), mount]
            self._mounts = [*_covers(mounts), *mounts]

    def _enter(self, argv: list[str], timeout: float, limit: int, stdin: bytes | None) -> Finished:
        # The variables are bwrap's own: with --clearenv, the host's would still show in /proc/1/environ.
        env = self._env if stdin is None else _ENV
        # This shell is process 1. bwrap never waits for its own, which would be left as a zombie.
        limited = ["/bin/sh", "-c", f'{self._limits} && "$@"; exit', "sh", *argv]
        with ExitStack() as stack:
            mounts = self._mounts
            rules = current_scope().get(Rules)
            # The file tools have been held to the rules already, wildcards included.
            if stdin is None and (self._denials or (rules is not None and rules.patterns)):
                restriction = Restriction(mounts, [*self._denials, *(rules.patterns if rules else ())])
                stack.enter_context(self._placeholders.standing(restriction))
                mounts = restriction.mounts()
            options, descriptors = self._mount_options(mounts, stack)
            start = self._argv
            if stdin is None and self._loopback is not None:
                start = [*self._loopback.enter(), *start, "--share-net"]
            argv = [*start, *options, "--chdir", self.workdir, "--", *limited]
            return run(argv, timeout=timeout, limit=limit, stdin=stdin or b"", env=env, pass_fds=descriptors)

    def _unenforced(self, rules: Rules) -> dict[str, str]:
        """The paths of the rules that don't fully hold for commands, each with the reason."""
        return Restriction(self._mounts, rules.patterns).unenforced

    def _mount_options(self, mounts: Sequence[Mount], stack: ExitStack) -> tuple[list[str], list[int]]:
        """bwrap's options, and the descriptors that they name."""
        options: list[str] = []
        descriptors, sealed = [], ["/"]  # those are made read-only last, once they hold their mount points
        for mount in sorted(mounts, key=lambda mount: mount.target.count("/")):
            bind = "--bind" if mount.access == "write" else "--ro-bind"
            if mount.source is None:
                if not mount.is_system:
                    options += ["--tmpfs", mount.target]
                    sealed.append(mount.target)
            elif mount.access == "none" and os.path.isdir(mount.source):
                options += ["--perms", "0111", "--tmpfs", mount.target]
                sealed.append(mount.target)
            elif mount.access == "none":
                options += ["--ro-bind", str(self._unreadable), mount.target]
            elif mount.is_nested:
                descriptors.append(open_exactly(mount.source, stack))
                options += [f"{bind}-fd", str(descriptors[-1]), mount.target]
            else:
                options += [f"{bind}-try" if mount.is_system else bind, mount.source, mount.target]
        for target in sealed:
            options += ["--remount-ro", target]
        return options, descriptors

    def _shown(self, given: str | Path) -> Mount:
        """The mount for a path in `read_only`."""
        path = Path(given).expanduser().absolute()
        real = path.resolve()
        if not real.exists():
            raise ValueError(f"read_only names {str(given)!r}, which doesn't exist.")
        if real.parent == self.root_dir:
            return Mount(f"{self.workdir}/{real.name}", str(real))
        if real.is_relative_to(self.root_dir):  # a command could swap a folder above it for a link
            raise ValueError(f"Inside root_dir, read_only takes only direct children, got {str(given)!r}.")
        return Mount(os.path.normpath(path), str(real))

    def _user_mounts(self, private: Path, shown: list[Mount]) -> list[Mount]:
        (private / "tmp").mkdir()
        mounts = [Mount(self.workdir, str(self.root_dir), "write"), *shown]
        return [Mount("/tmp", str(private / "tmp"), "write"), *_covers(mounts), *mounts]


def _covers(mounts: Sequence[Mount]) -> list[Mount]:
    """/tmp lasts from one command to the next, so no folder in it may lie on the way to a mount point."""
    deep = [Path(mount.target).parts for mount in mounts if mount.target.startswith("/tmp/")]
    covers = {f"/tmp/{parts[2]}" for parts in deep if len(parts) > 3} - {each.target for each in mounts}
    return [Mount(cover, None) for cover in sorted(covers)]


def _system_links() -> Iterator[str]:
    for path in filter(os.path.islink, _SYSTEM):
        yield from ("--symlink", os.readlink(path), path)


def _system_mounts(private: Path, network: bool) -> Iterator[Mount]:
    for path in ("/proc", "/dev", *filter(os.path.islink, _SYSTEM)):
        yield Mount(path, None, is_system=True)
    for path in _SYSTEM:
        if not os.path.islink(path):
            yield Mount(path, path, is_system=True)
    for name in (*_ETC, *(_ETC_NETWORK if network else ())):
        yield Mount(f"/etc/{name}", os.path.realpath(f"/etc/{name}"), is_system=True)
    if not network:
        (private / "hosts").write_text("127.0.0.1 localhost sandbox\n")
        yield Mount("/etc/hosts", str(private / "hosts"), is_system=True)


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


class _Loopback:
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
