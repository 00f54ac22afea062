"""A project folder as the agent meets it: its backend, instructions, skills and subagents."""

import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from langgraph.runtime import Runtime

from benthic import SubAgent
from benthic._core.shell_commands import ShellCommand
from benthic._files.paths import ProjectPaths
from benthic.backends import CompositeBackend, FilesystemBackend, LocalShellBackend
from benthic.backends.protocol import SandboxBackendProtocol
from benthic.cli.common import Failure, home, warn
from benthic.cli.session.policy import USER_FILES, Policy
from benthic.cli.settings import Settings
from benthic.middleware import (
    FilesystemMiddleware,
    MemoryMiddleware,
    SkillsMiddleware,
    SyntaxCheckMiddleware,
    VerificationMiddleware,
)
from benthic.middleware.skills import SkillMetadata
from benthic.subagent_files import load_subagents

# Where two have the same name, the later one counts.
_SKILLS = (".claude/skills", ".agents/skills", ".benthic/skills")
_SUBAGENTS = (".claude/agents", ".benthic/agents")
_ATTACHED_CHARACTERS = 40_000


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
        if settings.sandbox == "none":
            shell = LocalShellBackend(folder, inherit_env=True)
            shell._path_map = paths = ProjectPaths(shell.cwd.as_posix())
            return cls(folder, shell, paths)
        from benthic.backends import BubblewrapSandbox, DockerSandbox

        options: dict[str, Any] = {"workdir": str(folder), "network": settings.sandbox_network}
        sandbox: BubblewrapSandbox | DockerSandbox
        try:
            if settings.sandbox == "docker":
                sandbox = DockerSandbox(image=settings.sandbox_image, root_dir=folder, **options)
            else:
                sandbox = BubblewrapSandbox(folder, **options)
        except (RuntimeError, OSError, ValueError) as error:
            raise Failure(f"Can't start the {settings.sandbox} sandbox: {error}") from None
        sandbox._path_map = paths = ProjectPaths(str(folder), partial(_exists_in, sandbox))
        return cls(folder, stack.enter_context(sandbox), paths, str(folder))

    def instructions(self) -> dict[str, Path]:
        """The AGENTS.md files that exist, by the agent's path. The user's may be a link to anywhere."""
        users, own = (home() / "AGENTS.md").resolve(), self.folder / "AGENTS.md"
        found = {USER_FILES + users.name: users, f"{self.root}/AGENTS.md": own}
        if not own.resolve().is_relative_to(self.folder):
            warn(f"{own} is left out: it is a link out of the project.")
            found.popitem()
        return {agent_path: real_path for agent_path, real_path in found.items() if real_path.is_file()}

    def skill_folders(self) -> dict[str, Path]:
        """The folders of skills that aren't empty, by the agent's path."""
        found = {f"{USER_FILES}skills/": home() / "skills"}
        found |= {f"{self.root}/{name}/": self.folder / name for name in _SKILLS}
        return {
            agent_path: real_path
            for agent_path, real_path in found.items()
            if real_path.is_dir() and any(real_path.iterdir())
        }

    def middleware(self) -> list[Any]:
        """The middleware that shows the model the skills and the AGENTS.md files.

        Of the user's own folder, the file tools can reach only those.
        """
        user_folders = {
            USER_FILES: (home() / "AGENTS.md").resolve().parent,
            f"{USER_FILES}skills/": home() / "skills",
        }
        files = CompositeBackend(
            self.backend,
            {agent_path: FilesystemBackend(real_path) for agent_path, real_path in user_folders.items()},
        )
        found: list[Any] = []
        skill_folders, instructions = list(self.skill_folders()), list(self.instructions())
        if skill_folders:
            found.append(SkillsMiddleware(backend=files, sources=skill_folders))
        if instructions:
            found.append(MemoryMiddleware(backend=files, sources=instructions))
        return found

    async def skills(self) -> list[SkillMetadata]:
        for middleware in self.middleware():
            if isinstance(middleware, SkillsMiddleware):
                loaded = await middleware.abefore_agent({"messages": []}, Runtime()) or {}
                return list(loaded.get("skills_metadata", ()))
        return []

    def subagents(self, *, trusted: bool) -> list[SubAgent]:
        """The user's subagents and the project's. Only a trusted project's may choose a model."""
        own = load_subagents(*(self.folder / name for name in _SUBAGENTS))
        for spec in own:
            if not trusted and "model" in spec:
                del spec["model"]
                warn(f"Subagent {spec['name']!r} keeps to your model until you run `benthic trust` here.")
        return list({spec["name"]: spec for spec in [*load_subagents(home() / "agents"), *own]}.values())

    def named_in(self, text: str) -> dict[str, str]:
        """The project's text files that a message names as `@path`, each cut to a bearable size."""
        files = {}
        for quoted, bare in re.findall(r'(?<!\S)@(?:"([^"\n]+)"|([^\s，。；：？！、]+))', text):
            name = (quoted or bare.rstrip(".,;:?!)")).removeprefix(f"{self.folder}/")
            path = f"{self.root}/{name.lstrip('/')}"
            read = self.backend.read(path)
            if read.file_data and read.file_data["encoding"] != "base64":
                content = read.file_data["content"]
                files[path] = content[:_ATTACHED_CHARACTERS]
                if read.next_offset or len(content) > _ATTACHED_CHARACTERS:
                    files[path] += "\n[It goes on: use read_file.]"
        return files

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
    if attended or policy.mode == "everything" or "execute" in policy.tools:
        return [SyntaxCheckMiddleware(), VerificationMiddleware()]
    allowed = [prefix for prefix in policy.commands.prefixes if ShellCommand(prefix).is_check]
    reminders = 2 if allowed else 0
    return [SyntaxCheckMiddleware(), VerificationMiddleware(max_reminders=reminders, checks=allowed)]
