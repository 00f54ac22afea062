"""A project folder as the agent meets it: its backend, its paths and the tools that suit code."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from benthic._core.checks import ShellCommand
from benthic._files.paths import ProjectPaths
from benthic.backends import LocalShellBackend
from benthic.backends.protocol import SandboxBackendProtocol
from benthic.cli.common import Failure
from benthic.cli.session import toolchain
from benthic.cli.session.policy import Policy
from benthic.cli.settings import Settings
from benthic.middleware import (
    FilesystemMiddleware,
    SyntaxCheckMiddleware,
    VerificationMiddleware,
)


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
        from benthic.backends import BubblewrapSandbox, DockerSandbox
        from benthic.backends._shell.mounts import bind_options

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


def coding_file_tools(
    backend: SandboxBackendProtocol, descriptions: Mapping[str, str] | None = None
) -> FilesystemMiddleware:
    """The file tools as they suit code: long pages, with line numbers."""
    return FilesystemMiddleware(
        backend=backend, custom_tool_descriptions=descriptions, read_limit=1000, line_numbers=True
    )


def checks_of_work(policy: Policy, *, attended: bool) -> list[Any]:
    """The middleware that checks edits' syntax, and asks for a passing check after code has changed.

    With nobody to approve a check, the agent is asked only for one that may run unasked. Any other would
    leave a script's finished run paused.
    """
    if attended or policy.mode in ("auto", "everything") or "execute" in policy.tools:
        return [SyntaxCheckMiddleware(), VerificationMiddleware()]
    allowed = [prefix for prefix in policy.commands.prefixes if ShellCommand(prefix).is_check]
    reminders = 2 if allowed else 0
    return [SyntaxCheckMiddleware(), VerificationMiddleware(max_reminders=reminders, checks=allowed)]
