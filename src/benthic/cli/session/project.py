"""A project folder as the agent meets it: its backend, its paths and the folders that are added to it."""

import os
import warnings
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from benthic import FilesystemPermission
from benthic._files.paths import ProjectPaths
from benthic.backends import BubblewrapSandbox, DockerSandbox, LocalShellBackend
from benthic.backends._shell.mounts import bind_options
from benthic.backends.protocol import SandboxBackendProtocol
from benthic.cli.common import Failure
from benthic.cli.session.approvals import toolchain
from benthic.cli.session.saved_keys import holds_keys, secrets_in
from benthic.cli.settings import Settings


@dataclass(frozen=True)
class Project:
    folder: Path
    backend: SandboxBackendProtocol
    paths: ProjectPaths
    root: str = ""
    """What the agent's paths start with: the folder's real path in a sandbox, and otherwise nothing."""

    @classmethod
    def open(cls, folder: Path, settings: Settings, stack: AsyncExitStack) -> "Project":
        """Open the folder in the settings' sandbox, if any. `stack` closes the sandbox."""
        added = list(settings.add_dir)
        if settings.sandbox == "none":
            shell = LocalShellBackend(folder, inherit_env=True)
            shell._path_map = paths = ProjectPaths(shell.cwd.as_posix(), added=added)
            return cls(folder, shell, paths)
        options: dict[str, Any] = {"workdir": str(folder), "network": settings.sandbox_network}
        sandbox: BubblewrapSandbox | DockerSandbox
        try:
            if settings.sandbox == "docker":
                options["run_args"] = [word for each in added for word in bind_options(each, each)]
                sandbox = DockerSandbox(image=settings.sandbox_image, root_dir=folder, **options)
            else:
                repository = toolchain.repository(folder, [folder, *map(Path, added)])
                sandbox = BubblewrapSandbox(folder, read_only=repository, **options)
                for each in added:
                    sandbox._add_folder(Path(each))
        except (RuntimeError, OSError, ValueError) as error:
            raise Failure(f"Can't start the {settings.sandbox} sandbox: {error}") from None
        sandbox._path_map = paths = ProjectPaths(str(folder), partial(_exists_in, sandbox), added)
        return cls(folder, stack.enter_context(sandbox), paths, str(folder))

    def add_folder(self, name: str) -> Path:
        """Add a folder in mid-session, and return its real path. Raises Failure if it can't be added."""
        folder = checked_folder(name, self.folder)
        if any(folder.is_relative_to(each) for each in (str(self.folder.resolve()), *self.paths.added)):
            raise Failure(f"The agent can already work in {folder}.")
        if isinstance(self.backend, DockerSandbox):
            raise Failure(
                "A running container can't take another folder. Start Benthic again with --add-dir."
            )
        if isinstance(self.backend, BubblewrapSandbox):
            self.backend._add_folder(folder)
        self.paths.added.append(str(folder))
        return folder

    def permissions(self, reached: Sequence[Path]) -> list[FilesystemPermission] | None:
        """A rule that keeps the file tools from the saved secrets, if the folders `reached` hold any."""
        secrets = secrets_in(reached)
        if not secrets:
            return None
        from wcmatch.glob import escape

        # Commands are kept from them by the approvals, and by auto mode's sandbox.
        warnings.filterwarnings("ignore", "Permissions bind the file tools only|These permissions don't")
        names = [self.paths.resolve(f"/{secret.as_posix()}") for secret in secrets]  # `//` is the machine's
        return [FilesystemPermission(["read"], [f"{escape(name, unix=True)}/**" for name in names], "deny")]

    def path_of(self, uri: str) -> str:
        """The agent's path for a `file:` URI in the project. Any other URI stays as it is."""
        if not uri.startswith("file:"):
            return uri
        real_path = Path(url2pathname(urlparse(uri).path)).resolve()
        if real_path.is_relative_to(self.folder):
            return f"{self.root}/{real_path.relative_to(self.folder).as_posix()}"
        return uri


def _exists_in(sandbox: SandboxBackendProtocol, path: str) -> bool:
    return "path_not_found" not in (sandbox.ls(path).error or "")


def checked_folder(name: str, project: Path) -> Path:
    """The real path of a folder to add. Raises Failure if it can't be added."""
    folder = Path(os.path.realpath(project / os.path.expanduser(name)))
    if not os.path.isdir(folder):
        raise Failure(f"Can't add {name}: there is no such folder.", 2)
    if Path.home().resolve().is_relative_to(folder) or folder == folder.parent:
        raise Failure(f"Can't add {name}: it holds your home folder, and so your keys. Add a smaller one.", 2)
    if holds_keys(folder):
        secret = secrets_in([folder])[0]
        raise Failure(f"Can't add {name}: it holds your saved keys, in {secret}. Add a smaller one.", 2)
    return folder
