"""The sandbox in which auto mode runs commands: no network, and guarded files that can't be written."""

import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benthic._backend_core.rules import Pattern
from benthic.backends import BubblewrapSandbox, DockerSandbox, LocalShellBackend
from benthic.backends._shell.mounts import Mount, Placeholders, Restriction, bind_options, write_denial
from benthic.cli.common import Failure
from benthic.cli.session import git
from benthic.cli.session.approvals import toolchain
from benthic.cli.session.approvals.guarded import GUARDED, guarded_inside, guarded_places
from benthic.cli.session.saved_keys import secrets, secrets_in

Sandbox = BubblewrapSandbox | DockerSandbox


class AutoSandbox:
    """Starts when it is first needed, and lasts for the session, so that jobs outlive a change of mode.

    Args:
        image: The image of a container to use in place of bubblewrap.
    """

    def __init__(self, folder: Path, image: str | None = None) -> None:
        self._folder, self._image = folder, image
        self.host = LocalShellBackend(folder, inherit_env=True)
        """Runs the commands that the user lets out."""
        self.programs: list[Path] = []
        """Folders whose programs run outside the sandbox with no question, such as git's hooks."""
        self._sandbox: Sandbox | None = None
        self._folders: list[Path] = []
        self._mounted: object = None
        self._stack = ExitStack()
        self._lock = threading.Lock()

    def ready(self, folders: Sequence[Path], *, refresh: bool = True) -> Sandbox:
        """The sandbox, with `folders` writable but for their guarded files as they are now, if `refresh`.

        Raises Failure if it can't start. It blocks.
        """
        with self._lock:
            if self._sandbox is not None and not refresh:
                return self._sandbox
            try:
                sealed = self._sealed(folders)
                if self._image is None:
                    self._sandbox = self._bubblewrap(folders, sealed)
                else:
                    self._sandbox = self._container(folders, sealed)
            except (RuntimeError, OSError, ValueError) as error:
                hint = "" if self._image else "\n--sandbox docker uses a container instead."
                raise Failure(f"Auto mode needs a sandbox, and none can start: {error}{hint}") from None
            return self._sandbox

    def close(self) -> None:
        self._sandbox = self._mounted = None
        self._stack.close()

    def _sealed(self, folders: Sequence[Path]) -> list[str]:
        """The paths in the folders that no command may write, or create."""
        for path in (folder / name for folder in folders for name in GUARDED):
            if path.is_symlink():
                raise Failure(f"Auto mode can't guard {path}: it is a link, which a command could replace.")
        if self._folders != list(folders):
            hooks = [path for each in folders for path in git.paths(each, "--git-path", "hooks")]
            found = [path.resolve() for path in (*hooks, *toolchain.program_folders(), Path(sys.prefix))]
            self.programs = [path for path in found if any(each in path.parents for each in folders)]
            self._folders = list(folders)
        nested = [path.resolve() for folder in folders for path in guarded_inside(folder)]
        paths = {*guarded_places(folders), *nested, *self.programs}
        inside = {path for path in paths if any(map(path.is_relative_to, folders))}
        return sorted(str(path) for path in inside if inside.isdisjoint(path.parents))

    def _bubblewrap(self, folders: Sequence[Path], sealed: list[str]) -> BubblewrapSandbox:
        sandbox = self._sandbox
        if not isinstance(sandbox, BubblewrapSandbox):
            shown = [*toolchain.repository(self._folder, folders), *toolchain.toolchain(folders)]
            sandbox = BubblewrapSandbox(
                self._folder, workdir=self._folder, env=toolchain.variables(), read_only=shown
            )
            self._stack.enter_context(sandbox)
        sandbox._denials = [*map(_read_denial, secrets()), *map(write_denial, sealed)]
        for folder in folders[1:]:
            sandbox._add_folder(folder)
        return sandbox

    def _container(self, folders: Sequence[Path], sealed: list[str]) -> Sandbox:
        """A container's mounts are fixed, and replacing a file lifts the one on it: then a new one starts."""
        hidden = secrets_in(folders)
        if self._sandbox is not None and self._mounted == _identities([*folders, *sealed, *hidden]):
            return self._sandbox
        self.close()
        writable = [Mount(str(folder), str(folder), "write") for folder in folders]
        restriction = Restriction(writable, [write_denial(path) for path in sealed])
        self._stack.enter_context(Placeholders().standing(restriction))
        options = []
        for mount in restriction.mounts()[1:]:
            if Path(mount.target) not in hidden:
                options += bind_options(mount.target, mount.target, read_only=mount.access != "write")
        empty = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="benthic-empty-"))
        for secret in hidden:
            options += bind_options(empty if secret.is_dir() else os.devnull, str(secret), read_only=True)
        container = DockerSandbox(
            image=self._image, root_dir=self._folder, workdir=self._folder, run_args=options
        )
        self._mounted = _identities([*folders, *sealed, *hidden])
        return self._stack.enter_context(container)


def _read_denial(path: Path) -> Pattern:
    """For a `Restriction`, a rule that hides one file or folder."""
    pattern = write_denial(str(path))
    pattern.operations = ["read"]
    return pattern


def _identities(paths: Sequence[Path | str]) -> dict[str, int]:
    return {str(path): os.stat(path).st_ino for path in paths if os.path.exists(path)}
