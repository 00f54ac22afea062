"""Skills: folders with a SKILL.md, listed in the prompt and read when they are needed."""

from benthic.middleware.skills._loading import (
    MAX_SKILL_COMPATIBILITY_LENGTH,
    MAX_SKILL_DESCRIPTION_LENGTH,
    MAX_SKILL_FILE_SIZE,
    MAX_SKILL_LOAD_WARNING_LENGTH,
    MAX_SKILL_NAME_LENGTH,
    MAX_SKILLS_LOAD_WARNINGS,
    SKILLS_SYSTEM_PROMPT,
    SkillMetadata,
)
from benthic.middleware.skills._middleware import (
    SkillsMiddleware,
    SkillSource,
    SkillsState,
    SkillsStateUpdate,
    SkillToolResolver,
    disclosed_skill_tool_names,
)

__all__ = [
    "MAX_SKILLS_LOAD_WARNINGS",
    "MAX_SKILL_COMPATIBILITY_LENGTH",
    "MAX_SKILL_DESCRIPTION_LENGTH",
    "MAX_SKILL_FILE_SIZE",
    "MAX_SKILL_LOAD_WARNING_LENGTH",
    "MAX_SKILL_NAME_LENGTH",
    "SKILLS_SYSTEM_PROMPT",
    "SkillMetadata",
    "SkillSource",
    "SkillToolResolver",
    "SkillsMiddleware",
    "SkillsState",
    "SkillsStateUpdate",
    "disclosed_skill_tool_names",
]
