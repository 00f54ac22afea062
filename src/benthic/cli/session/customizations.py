"""The instructions, skills and subagents that the user and the project have written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph.runtime import Runtime

from benthic import SubAgent
from benthic.backends import CompositeBackend, FilesystemBackend
from benthic.cli.common import home, warn
from benthic.cli.session.policy import USER_FILES
from benthic.cli.session.project import Project
from benthic.middleware import MemoryMiddleware, SkillsMiddleware
from benthic.middleware.skills import SkillMetadata
from benthic.subagent_files import load_subagents

# Where two have the same name, the later one counts.
_SKILLS = (".claude/skills", ".agents/skills", ".benthic/skills")
_SUBAGENTS = (".claude/agents", ".benthic/agents")


@dataclass(frozen=True)
class Customizations:
    project: Project
    trusted: bool

    def instructions(self) -> dict[str, Path]:
        """The AGENTS.md files that exist, by the agent's path. The user's may be a link to anywhere."""
        users, own = (home() / "AGENTS.md").resolve(), self.project.folder / "AGENTS.md"
        found = {USER_FILES + users.name: users, f"{self.project.root}/AGENTS.md": own}
        if not own.resolve().is_relative_to(self.project.folder):
            warn(f"{own} is left out: it is a link out of the project.")
            found.popitem()
        return {agent_path: real_path for agent_path, real_path in found.items() if real_path.is_file()}

    def skill_folders(self) -> dict[str, Path]:
        """The folders of skills that aren't empty, by the agent's path."""
        found = {f"{USER_FILES}skills/": home() / "skills"}
        found |= {f"{self.project.root}/{name}/": self.project.folder / name for name in _SKILLS}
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
            self.project.backend,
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

    def subagents(self) -> list[SubAgent]:
        """The user's subagents and the project's. Only a trusted project's may choose a model."""
        own = load_subagents(*(self.project.folder / name for name in _SUBAGENTS))
        for spec in own:
            if not self.trusted and "model" in spec:
                del spec["model"]
                warn(f"Subagent {spec['name']!r} keeps to your model until you run `benthic trust` here.")
        return list({spec["name"]: spec for spec in [*load_subagents(home() / "agents"), *own]}.values())
