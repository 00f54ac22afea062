"""A sandbox in a Docker or Podman container."""

import os
import shlex
import shutil
import subprocess
import uuid
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from benthic.backends._shell.confined import (
    FIND_SHELL,
    MAX_OUTPUT_BYTES,
    ConfinedSandbox,
    ResidentShells,
    existing_folder,
    mount_point,
)
from benthic.backends._shell.mounts import bind_options
from benthic.backends._shell.process import NO_TERMINAL, Finished, current_job, run

_SELINUX = Path("/sys/fs/selinux/enforce")
_IDLE = "trap exit TERM; while :; do sleep 3600 & wait $!; done"

# Killing the engine's client leaves a command running, so a watcher inside ends its session when the
# client's input closes. Output passes through `pass`, which goes on reading after the client has left, so
# that a background job doesn't die of printing; such a job holds the call for half a second.
_END_SESSION = r"""end_session() {
  for f in /proc/[0-9]*/stat; do
    read -r l <"$f" && set -- ${l##*) } && [ "$4" = $$ ] && [ "$3" != $$ ] && kill -s KILL -- "-$3"
  done; kill -KILL -$$; }
"""
_SUPERVISE = r"""exec 3<&0 4>&1 </dev/null
( read _ <&3; end_session ) >/dev/null 2>&1 4>&- &
watcher=$!; exec 3<&-
pass() { cat 2>/dev/null; cat >/dev/null; }
{ { { "$@" 4>&- 5>&-; echo $? >&5; } | pass >&4; } 2>&1 | pass >&2 & } 5>&1 | {
  read -r status; exec 3<&0; cat <&3 >/dev/null & drained=$!
  (sleep 0.5; kill $drained) >/dev/null 2>&1 4>&- & timer=$!
  wait $drained; kill $timer; exit "${status:-1}"; } 2>/dev/null
status=$?; kill $watcher; exit $status"""

# A job's watcher also passes on its input, which comes as `process.feed` frames it. When the command exits,
# all else in its session is killed.
_SUPERVISE_JOB = r"""input=/tmp/.benthic-input-$$; rm -f $input; mkfifo -m 600 $input || exit 125
exec 3<&0 </dev/null
( trap '' PIPE; exec >$input; rm -f $input
  while IFS= read -r line <&3; do case $line in +*) printf %b "${line#+}";; *) exec >/dev/null;; esac; done
  end_session ) >/dev/null 2>&1 &
"$@" <$input 3<&-; status=$?; exec 2>/dev/null
for f in /proc/[0-9]*/stat; do
  read -r l <"$f" && set -- ${l##*) } && [ "$4" = $$ ] && [ "${l%% *}" != $$ ] && kill -s KILL "${l%% *}"
done; exit $status"""


class DockerSandbox(ConfinedSandbox):
    """A running container that you name, or a new one from `image` that is removed on `close()`.

    File tools and commands see the same paths. The image needs only `/bin/sh` and busybox's tools.

    Args:
        root_dir: A folder of this machine to mount, writable, at `workdir`.
        workdir: Where commands start: `/workspace` in a new container, else the container's own.
        engine: The program to use. By default `docker` if it is installed, else `podman`.
        network: Give a new container the engine's default network.
        env: Variables for commands. None of this process's own are passed.
        run_args: More arguments for `run`, such as `["--memory", "2g"]`.

    Raises:
        RuntimeError: The engine is missing or fails, or the container isn't running.
    """

    # What a pipe is sure to hold. Blocked on a full one, the watcher would miss the sign to stop.
    _max_job_input = 32_000

    def __init__(
        self,
        container_id: str | None = None,
        *,
        image: str | None = None,
        root_dir: str | Path | None = None,
        workdir: str | Path | None = None,
        engine: str | Path | None = None,
        network: bool = False,
        env: Mapping[str, str] | None = None,
        run_args: Sequence[str] = (),
        timeout: int = 120,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        max_file_size_mb: float = 100,
    ) -> None:
        super().__init__(timeout, max_output_bytes, max_file_size_mb)
        if bool(container_id) == bool(image):
            raise ValueError("Give either container_id, to attach to a container, or image=, to create one.")
        if container_id and (root_dir or network or run_args):
            raise ValueError("root_dir, network and run_args apply only to a new container, from image=.")
        self._engine = _find_engine(engine)
        self.root_dir = None if root_dir is None else existing_folder(root_dir)
        self._env = [f"--env={name}={value}" for name, value in {**NO_TERMINAL, **(env or {})}.items()]
        self.container_id = container_id or f"benthic-{uuid.uuid4().hex[:12]}"
        self._remove_container: weakref.finalize[..., DockerSandbox] | None = None
        self._shells = ResidentShells([self._engine, "exec", "--interactive", "--", self.id])
        start = None if workdir is None and container_id else mount_point(workdir or "/workspace")
        try:
            if image and start:
                self._create(image, root_dir, start, network, run_args)
            enter = f'mkdir -p "$1" && cd "$1" && pwd && ({FIND_SHELL})'
            found = self._call("exec", "--", self.container_id, "/bin/sh", "-c", enter, "sh", start or ".")
            self.workdir, _, self._shell_program = found.rpartition("\n")
        except BaseException:
            self.close()
            raise
        weakref.finalize(self, self._shells.close)

    @property
    def id(self) -> str:
        return self.container_id

    def close(self) -> None:
        super().close()
        self._shells.close()
        if self._remove_container:
            self._remove_container()

    def _create(
        self, image: str, root_dir: str | Path | None, workdir: str, network: bool, run_args: Sequence[str]
    ) -> None:
        options = ["--detach", "--name", self.container_id, "--security-opt", "no-new-privileges"]
        options += [] if network else ["--network", "none"]
        if root_dir is not None:
            options += bind_options(str(existing_folder(root_dir)), workdir)
            if "rootless" not in self._call("info").replace("rootless: false", ""):
                # Otherwise the files that it writes in your folder would be root's.
                options += ["--user", f"{os.getuid()}:{os.getgid()}", "--env=HOME=/tmp"]
        # A process of its own does the removal, so that it happens even if this one is killed.
        remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; exec "$@"', "sh", self._engine, "rm", "--force", "--volumes", self.id],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._remove_container = weakref.finalize(self, remover.communicate, b"\n")
        self._call("run", *options, *run_args, "--entrypoint", "/bin/sh", "--", image, "-c", _IDLE)
        if root_dir is not None and _SELINUX.exists() and _SELINUX.read_text().strip() == "1":
            self._check_label(workdir)

    def _check_label(self, workdir: str) -> None:
        """Relabelling changes the user's files for good, so it is theirs to choose."""
        try:
            self._call("exec", "--", self.id, "/bin/sh", "-c", 'ls "$1" >/dev/null', "sh", workdir)
        except RuntimeError as error:
            folder = shlex.quote(str(self.root_dir))
            raise RuntimeError(
                f"The container can't read {folder}, probably because of SELinux ({error}). Label the "
                f"folder for containers with `chcon -R -t container_file_t {folder}`, "
                "or pass run_args=['--security-opt', 'label=disable']."
            ) from None

    def _call(self, *args: str) -> str:
        done = run([self._engine, *args], timeout=900, limit=50_000)  # `run` may have to pull the image
        if done.exit_code:
            cause = (
                done.stderr.kept().decode(errors="replace").strip()[-1000:] or f"exit code {done.exit_code}"
            )
            raise RuntimeError(f"`{Path(self._engine).name} {args[0]}` failed: {cause}")
        return done.stdout.kept().decode().strip()

    def _enter(self, argv: list[str], timeout: float, limit: int, stdin: bytes | None) -> Finished:
        if stdin is not None:
            return self._shells.run(argv, timeout, limit, stdin)
        enter = [self._engine, "exec", "--interactive", "--workdir", self.workdir, *self._env, "--", self.id]
        script = _END_SESSION + (_SUPERVISE if current_job() is None else _SUPERVISE_JOB)
        return run([*enter, "/bin/sh", "-c", script, "sh", *argv], timeout=timeout, limit=limit, stdin=None)


def _find_engine(engine: str | Path | None) -> str:
    names = [str(engine)] if engine else ["docker", "podman"]
    for name in names:
        if found := shutil.which(name):
            return found
    raise RuntimeError(f"DockerSandbox needs the program {' or '.join(names)}, which isn't installed.")
