"""Learned skills: which ones a run sees, what makes one valid, and edits to its folder."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import yaml

from benthic.memory._storage.records import (
    SKILL_FILE,
    SKILLS,
    Entry,
    Items,
    Refused,
    Skill,
    SkillStatus,
    texts_of,
)
from benthic.memory._storage.screen import screen
from benthic.memory._storage.tables import Rows, SkillRow, scopes
from benthic.memory._storage.wording import overlap, words
from benthic.memory._storage.writer import Draft
from benthic.text.front_matter import split_front_matter

STALE_AFTER = timedelta(days=30)
ARCHIVED_AFTER = timedelta(days=90)
MAX_FILE = 100_000  # characters
MAX_FILES = 50

_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_SEGMENT = re.compile(r"\w(?:[\w. -]*\w)?")
_EXAMPLE = "---\nname: NAME\ndescription: What it does, and when to use it.\n---\nThe steps."


def in_project(rows: Rows, project: str | None, *, all_files: bool = False) -> list[Skill]:
    """The skills of exactly this project, latest use first. Without `all_files`, each has only SKILL.md."""
    skills = []
    for row in rows.skills(project):
        files = {SKILL_FILE: row.text}
        if all_files:
            files = texts_of(rows.items(SKILLS + row.name, project))
        description, _ = _description_and_body(row.text)
        skills.append(
            Skill(row.name, description, _status(row), row.used_at, files, project, row.uses, row.passed)
        )
    return skills


def visible(rows: Rows, project: str | None, *, all_files: bool = False) -> list[Skill]:
    """The project's skills and then the user's. Of two with one name, the project's counts."""
    by_name: dict[str, Skill] = {}
    for scope in scopes(project):
        for skill in in_project(rows, scope, all_files=all_files):
            by_name.setdefault(skill.name, skill)
    return list(by_name.values())


def locate(rows: Rows, name: str, project: str | None) -> tuple[str | None, dict[str, Entry]]:
    """The project and the files of the skill that a run in `project` knows by this name, or `Refused`."""
    for scope in scopes(project):
        files = rows.items(SKILLS + name, scope)
        if files:
            return scope, files
    names = ", ".join(skill.name for skill in visible(rows, project)) or "none"
    raise Refused(f"There is no learned skill {name!r}, and no other kind can be changed. Learned: {names}.")


def draft_new(
    rows: Rows, name: str, content: str, project: str | None, thread_id: str | None, own: Collection[str]
) -> Draft:
    """A new skill, or `Refused` if a learned one or one of the user's `own` has the name."""
    if name in {other.replace("_", "-") for other in own}:
        raise Refused(f"{name!r} is one of the user's own skills, which are never changed or shadowed.")
    new = with_file({}, name, SKILL_FILE, content, thread_id)
    old = rows.items(SKILLS + name, project)
    if old and old[SKILL_FILE].text != new[SKILL_FILE].text:
        raise Refused(
            f"Not created: the skill {name} exists. Patch it, or give yours another name. It reads:\n"
            + old[SKILL_FILE].text[:4000]
        )
    return Draft(SKILLS + name, project, old or new)


def refuse_near_duplicate(rows: Rows, draft: Draft, project: str | None) -> None:
    """Show the model a learned skill that is much like its new one, and let it judge if they differ."""
    name, text = draft.subject.removeprefix(SKILLS), draft.items[SKILL_FILE].text
    for other in visible(rows, project):
        if (other.name, other.project) == (name, draft.project):
            continue
        other_text = other.files[SKILL_FILE]
        if other.name == name or _alike(name, text, other.name, other_text):
            raise Refused(
                f"Not created: the skill {other.name} is much like it. If it is for the same job, patch it. "
                f"If not, create yours again with distinct=true. It reads:\n{other_text[:4000]}"
            )


def with_file(items: Items, name: str, path: str, text: str, thread_id: str | None) -> dict[str, Entry]:
    """The skill's files with this one written, or `Refused` if it may not be."""
    if not (len(name) <= 64 and _NAME.fullmatch(name) and name == name.lower()):
        raise Refused(f"A skill's name is up to 64 lower-case letters, digits and hyphens, not {name!r}.")
    if len(path) > 200 or not all(_SEGMENT.fullmatch(part) for part in path.split("/")):
        raise Refused(f"{path!r} isn't a plain path inside the skill's folder, like references/api.md.")
    for other in {SKILL_FILE, *items} - {path}:
        short, long = sorted((f"{other.lower()}/", f"{path.lower()}/"), key=len)
        if long.startswith(short):
            raise Refused(f"{path!r} clashes with {other!r} in the skill's folder.")
    if len(text) > MAX_FILE or len({*items, path}) > MAX_FILES:
        raise Refused(f"A skill holds at most {MAX_FILES} files of {MAX_FILE:,} characters.")
    if path == SKILL_FILE:
        text = _normalize_skill_file(name, text)
    screen(f"{path}\n{text}")
    return {**items, path: Entry(text, datetime.now(UTC), thread_id)}


def read_file(items: Items, path: str) -> str:
    if path not in items:
        raise Refused(f"The skill has no file {path!r}. It has: {', '.join(sorted(items))}.")
    return items[path].text


def patch_text(text: str, old: str, new: str, replace_all: bool) -> str:
    count = text.count(old) if old else 0
    if count == 0:
        raise Refused(f"old_string is not in the file, which reads:\n{text[:4000]}")
    if count > 1 and not replace_all:
        raise Refused(f"old_string stands {count} times. Give more of its text, or set replace_all.")
    if len(text) + count * (len(new) - len(old)) > MAX_FILE:
        raise Refused(f"A skill's file holds at most {MAX_FILE:,} characters.")
    return text.replace(old, new)


def _status(row: SkillRow) -> SkillStatus:
    idle = datetime.now(UTC) - row.used_at
    if row.pinned:
        return "pinned"
    if idle > ARCHIVED_AFTER:
        return "archived"
    if idle > STALE_AFTER:
        return "stale"
    return "active"


def _normalize_skill_file(name: str, text: str) -> str:
    """A SKILL.md that any reader of the format accepts."""
    try:
        fields, body = split_front_matter(text)
    except ValueError as error:
        raise Refused(f"SKILL.md can't be read: {error}. Write it as:\n{_EXAMPLE}") from None
    description = fields.get("description")
    if not (isinstance(description, str) and 0 < len(description.strip()) <= 1024 and body.strip()):
        raise Refused(f"SKILL.md needs a description of up to 1,024 characters, and steps:\n{_EXAMPLE}")
    head = {"name": name, **fields}  # the name comes first
    head.update(name=name, description=" ".join(description.split()))
    screen(head["description"])  # YAML escapes could hide it from a scan of the file
    return (
        f"---\n{yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=2000)}---\n{body.strip()}\n"
    )


def _description_and_body(text: str) -> tuple[str, str]:
    fields, body = split_front_matter(text)
    return fields["description"], body


def _alike(name: str, text: str, other_name: str, other_text: str) -> bool:
    # deploy-staging and deploy-production may share nearly every word, but each names what the other lacks.
    if words(name) - words(other_text) and words(other_name) - words(text):
        return False
    description, body = _description_and_body(text)
    other_description, other_body = _description_and_body(other_text)
    purpose = overlap(f"{name} {description}", f"{other_name} {other_description}")
    return purpose >= 0.6 or (purpose >= 0.3 and overlap(body, other_body) >= 0.6)
