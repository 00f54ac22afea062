"""Where the user and the project keep their instructions, skills, subagents and commands."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from langgraph.runtime import Runtime

from benthic import SubAgent
from benthic._files.sources import MAX_LEVELS, NOT_SEARCHED
from benthic.backends import CompositeBackend, FilesystemBackend, PolicyBackend
from benthic.cli.common import home, warn
from benthic.cli.session import git
from benthic.cli.session.approvals.guarded import USER_FILES
from benthic.cli.session.models import with_saved_key
from benthic.cli.session.project import Project
from benthic.middleware import MemoryMiddleware, SkillsMiddleware
from benthic.middleware.skills import SkillMetadata
from benthic.subagent_files import load_subagents

# Where two have the same name, the later one counts.
_SKILLS = (".claude/skills", ".agents/skills", ".benthic/skills")
_SUBAGENTS = (".claude/agents", ".benthic/agents")
_COMMANDS = (".claude/commands", ".benthic/commands")
# The agent's name for the repository's top, when that is above the project. Only its skills are there.
_REPOSITORY = f"{USER_FILES}repository/"


@dataclass(frozen=True)
class Customizations:
    """The files of the user's folder, and of each folder from the repository's top down to the project."""

    project: Project
    trusted: bool

    @cached_property
    def top(self) -> Path:
        return git.top(self.project.folder)

    def middleware(self) -> list[Any]:
        """The middleware that shows the model the skills and the instructions."""
        return [each for each in (self._skills_middleware(), self._memory_middleware()) if each is not None]

    async def instructions(self) -> list[Path]:
        """The files of instructions that every turn starts with."""
        loaded = await self._memory_middleware().abefore_agent({"messages": []}, Runtime()) or {}
        files = []
        for path in loaded.get("memory_contents", ()):
            if path.startswith(USER_FILES):
                files.append(_users_instructions().parent / path.removeprefix(USER_FILES))
            else:
                files.append(Path(path))
        return files

    def skills(self) -> list[SkillMetadata]:
        middleware = self._skills_middleware()
        if middleware is None:
            return []
        return list((middleware.before_agent({"messages": []}, Runtime()) or {}).get("skills_metadata", ()))

    def file_of(self, skill: SkillMetadata) -> Path:
        """Where a skill's SKILL.md is on this machine."""
        path, folders = skill["path"], self._skill_folders()
        return next(
            real / path.removeprefix(agent_path)
            for agent_path, real in folders.items()
            if path.startswith(agent_path)
        )

    def subagents(self) -> list[SubAgent]:
        """The user's subagents and the project's. Only a trusted project's may choose a model."""
        own = load_subagents(*self._folders(_SUBAGENTS))
        for spec in own:
            if not self.trusted and "model" in spec:
                del spec["model"]
                warn(f"Subagent {spec['name']!r} keeps to your model until you run `benthic trust` here.")
        found = list({spec["name"]: spec for spec in [*load_subagents(home() / "agents"), *own]}.values())
        for spec in found:
            model = spec.get("model")
            if isinstance(model, str):
                spec["model"] = with_saved_key(model)
        return found

    def command_folders(self) -> list[Path]:
        return [home() / "commands", *self._folders(_COMMANDS)]

    def _folders(self, names: tuple[str, ...]) -> list[Path]:
        """The project's folders of these names, the repository's top first."""
        return [level / name for level in git.folders_from_top(self.project.folder) for name in names]

    def _memory_middleware(self) -> MemoryMiddleware:
        """It reads the repository by its real paths. Of the user's folder, the file tools reach one file."""
        users, repository = _users_instructions(), FilesystemBackend(self.top)
        routes: dict[str, Any] = {
            USER_FILES: FilesystemBackend(users.parent),
            self.top.as_posix(): repository,
        }
        return MemoryMiddleware(
            backend=CompositeBackend(repository, routes),
            sources=[USER_FILES + users.name] if users.is_file() else [],
            project=self.top.as_posix(),
            working_folder=self.project.folder.resolve().as_posix(),
        )

    def _skill_folders(self) -> dict[str, Path]:
        """The folders of skills that aren't empty, by the agent's path."""
        found, project = {f"{USER_FILES}skills/": home() / "skills"}, self.project.folder.resolve()
        for folder in self._folders(_SKILLS):
            if folder.is_relative_to(project):
                found[f"{self.project.root}/{folder.relative_to(project).as_posix()}/"] = folder
            else:
                found[f"{_REPOSITORY}{folder.relative_to(self.top).as_posix()}/"] = folder
        return {agent_path: folder for agent_path, folder in found.items() if _names_in(folder)}

    def _skills_middleware(self) -> SkillsMiddleware | None:
        folders = self._skill_folders()
        if not folders:
            return None
        routes: dict[str, Any] = {}
        for agent_path, folder in folders.items():
            is_users = folder == home() / "skills"
            reached = self.project.folder.resolve()  # as far as the backend for this folder follows links
            if agent_path.startswith(USER_FILES) and (is_users or folder.resolve().is_relative_to(self.top)):
                routes[agent_path], reached = FilesystemBackend(folder), folder.resolve()
            for link, target in _links_out(folder, reached, MAX_LEVELS):
                # A cloned project's link must not open just any folder to the agent.
                if is_users or self.trusted or target.is_relative_to(self.top) or _skill_file(target):
                    inside = "".join(f"{name}/" for name in link.relative_to(folder).parts)
                    routes[agent_path + inside] = PolicyBackend(FilesystemBackend(target), read_only=["/"])
                else:
                    warn(f"{link} leads out of the project, and is left out until you run `benthic trust`.")
        return SkillsMiddleware(backend=CompositeBackend(self.project.backend, routes), sources=list(folders))


def _users_instructions() -> Path:
    """The user's own AGENTS.md or CLAUDE.md. It may be a link to anywhere."""
    found = [home() / name for name in ("AGENTS.md", "CLAUDE.md") if (home() / name).is_file()]
    return found[0].resolve() if found else home() / "AGENTS.md"


def _links_out(folder: Path, reached: Path, levels: int) -> Iterator[tuple[Path, Path]]:
    """Each skill, or folder of skills, that is a link out of `reached`, with the folder that it leads to."""
    file, real = _skill_file(folder), Path(os.path.realpath(folder))
    if file is not None:
        real_file = Path(os.path.realpath(file))
        if real_file.name.lower() == "skill.md":  # a manager of dotfiles may link each file
            real = real_file.parent
    if not real.is_relative_to(reached):
        yield folder, real
        reached = real
    if levels and file is None:
        for name in sorted(set(_names_in(folder)) - NOT_SEARCHED):
            if os.path.isdir(folder / name):
                yield from _links_out(folder / name, reached, levels - 1)


def _skill_file(folder: Path) -> Path | None:
    return next((folder / name for name in _names_in(folder) if name.lower() == "skill.md"), None)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
