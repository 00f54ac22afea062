"""Memory and learned skills as a part of a prompt."""

from collections.abc import Mapping

from benthic.memory._entries import joined
from benthic.memory._skills import listing
from benthic.memory._tables import Rows

MAX_SKILLS = 50
_TAGS = {"user": "user_profile", "memory": "agent_notes"}


def snapshot(rows: Rows, limits: Mapping[str, int], skills_heading: str) -> list[str]:
    """A section for each of the profile, the notes and the skills that isn't empty."""
    sections = []
    for target, tag in _TAGS.items():
        entries = list(rows.items(target).values())
        while len(joined(entries)) > limits[target]:  # written under a higher limit
            del entries[0]
        if entries:
            sections.append(f"<{tag}>\n{joined(entries)}\n</{tag}>")
    if skills := [skill for skill in listing(rows) if skill.status != "archived"]:
        shown = sorted(skills, key=lambda skill: skill.status != "pinned")[:MAX_SKILLS]
        lines = sorted(
            f"- {s.name}{'' if s.status == 'active' else f' ({s.status})'}: {s.description}" for s in shown
        )
        if len(skills) > len(shown):
            lines.append(f"And {len(skills) - len(shown)} more: view with no name lists them.")
        sections.append("\n".join(["<learned_skills>", skills_heading, *lines, "</learned_skills>"]))
    return sections
