"""Learned skills: what makes one valid, and edits to its folder."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Literal

import yaml

from benthic.memory._storage.records import SKILLS, Entry, Items, Refused, Skill
from benthic.memory._storage.screen import screen
from benthic.memory._storage.tables import Rows
from benthic.memory._storage.writer import Draft
from benthic.text.front_matter import split_front_matter

MAIN = "SKILL.md"
STALE, ARCHIVED = timedelta(days=30), timedelta(days=90)
MAX_FILE, MAX_FILES = 100_000, 50

_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_SEGMENT = re.compile(r"\w(?:[\w. -]*\w)?")
_FILLER = frozenset("a an and for from how in it of on or the to use when with".split())  # noqa: SIM905
_EXAMPLE = "---\nname: NAME\ndescription: What it does, and when to use it.\n---\nThe steps."


def listing(rows: Rows, *, whole: bool = False) -> list[Skill]:
    """The skills, latest use first. Their files are only SKILL.md unless `whole`."""
    skills = []
    for name, text, used_at, pinned in rows.skills():
        idle = datetime.now(UTC) - used_at
        status: Literal["active", "stale", "archived", "pinned"] = (
            "pinned" if pinned else "archived" if idle > ARCHIVED else "stale" if idle > STALE else "active"
        )
        files = {path: e.text for path, e in rows.items(SKILLS + name).items()} if whole else {MAIN: text}
        skills.append(Skill(name, _parts(text)[0], status, used_at, files))
    return skills


def folder(rows: Rows, name: str) -> dict[str, Entry]:
    """The files of a skill that must exist."""
    if items := rows.items(SKILLS + name):
        return items
    names = ", ".join(name for name, *_ in rows.skills()) or "none"
    raise Refused(f"There is no learned skill {name!r}, and no other kind can be changed. Learned: {names}.")


def created(rows: Rows, name: str, content: str, thread_id: str | None, own: Collection[str]) -> Draft:
    """A new skill. If a learned one is nearly the same, what that one lacks is added to it instead."""
    if name in {other.replace("_", "-") for other in own}:
        raise Refused(f"{name!r} is one of the user's own skills, which are never changed or shadowed.")
    new = with_file({}, name, MAIN, content, thread_id)
    text = new[MAIN].text
    known = {other: old for other, old, *_ in rows.skills()}
    twin = name if name in known else next((n for n in known if _alike(name, text, n, known[n])), None)
    if twin is None:
        return Draft(SKILLS + name, new)
    return Draft(
        SKILLS + twin, with_file(folder(rows, twin), twin, MAIN, _grown(known[twin], text), thread_id)
    )


def with_file(items: Items, name: str, path: str, text: str, thread_id: str | None) -> dict[str, Entry]:
    """The folder with this file written."""
    if not (len(name) <= 64 and _NAME.fullmatch(name) and name == name.lower()):
        raise Refused(f"A skill's name is up to 64 lower-case letters, digits and hyphens, not {name!r}.")
    if len(path) > 200 or not all(_SEGMENT.fullmatch(part) for part in path.split("/")):
        raise Refused(f"{path!r} isn't a plain path inside the skill's folder, like references/api.md.")
    for other in {MAIN, *items} - {path}:
        short, long = sorted((f"{other.lower()}/", f"{path.lower()}/"), key=len)
        if long.startswith(short):
            raise Refused(f"{path!r} clashes with {other!r} in the skill's folder.")
    if len(text) > MAX_FILE or len({*items, path}) > MAX_FILES:
        raise Refused(f"A skill holds at most {MAX_FILES} files of {MAX_FILE:,} characters.")
    if path == MAIN:
        text = _standard(name, text)
    screen(f"{path}\n{text}")
    return {**items, path: Entry(text, datetime.now(UTC), thread_id)}


def file_of(items: Items, path: str) -> str:
    if path not in items:
        raise Refused(f"The skill has no file {path!r}. It has: {', '.join(sorted(items))}.")
    return items[path].text


def patched(text: str, old: str, new: str, replace_all: bool) -> str:
    count = text.count(old) if old else 0
    if count == 0:
        raise Refused(f"old_string is not in the file, which reads:\n{text[:4000]}")
    if count > 1 and not replace_all:
        raise Refused(f"old_string stands {count} times. Give more of its text, or set replace_all.")
    if len(text) + count * (len(new) - len(old)) > MAX_FILE:
        raise Refused(f"A skill's file holds at most {MAX_FILE:,} characters.")
    return text.replace(old, new)


def _standard(name: str, text: str) -> str:
    """A SKILL.md that any reader of the format accepts."""
    try:
        fields, body = split_front_matter(text)
    except ValueError as error:
        raise Refused(f"SKILL.md can't be read: {error}. Write it as:\n{_EXAMPLE}") from None
    description = fields.get("description")
    if not (isinstance(description, str) and 0 < len(description.strip()) <= 1024 and body.strip()):
        raise Refused(f"SKILL.md needs a description of up to 1,024 characters, and steps:\n{_EXAMPLE}")
    head = {"name": name, **fields, "description": " ".join(description.split())} | {"name": name}
    screen(head["description"])  # YAML escapes could hide it from a scan of the file
    return (
        f"---\n{yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=2000)}---\n{body.strip()}\n"
    )


def _parts(text: str) -> tuple[str, str]:
    fields, body = split_front_matter(text)
    return fields["description"], body


def _words(text: str) -> set[str]:
    """Rough stems, and pairs of characters for scripts that use no spaces."""
    words = {
        word[:5].rstrip("s")
        for word in re.findall(r"[^\W_\u3040-\u9fff]+", text.lower())
        if word not in _FILLER
    }
    return words | set(re.findall(r"(?=([\u3040-\u9fff]{2}))", text))


def _alike(name: str, text: str, other_name: str, other_text: str) -> bool:
    # deploy-staging and deploy-production may share nearly every word, but each names what the other lacks.
    if _words(name) - _words(other_text) and _words(other_name) - _words(text):
        return False
    (about, body), (other_about, other_body) = _parts(text), _parts(other_text)
    purpose = _overlap(f"{name} {about}", f"{other_name} {other_about}")
    return purpose >= 0.6 or (purpose >= 0.3 and _overlap(body, other_body) >= 0.6)


def _overlap(one: str, other: str) -> float:
    ours, theirs = _words(one), _words(other)
    return len(ours & theirs) / (len(ours | theirs) or 1)


def _grown(old: str, new: str) -> str:
    """`old`, then what `new` adds to it. A block of code is kept whole."""
    about, body = _parts(new)
    pieces = re.findall(r"(?ms)^[ \t]*```.*?^[ \t]*```[^\n]*|[^\n]+", body)
    known = f"\n{old}\n"
    fresh = [piece for piece in pieces if piece.strip() and f"\n{piece}\n" not in known]
    return f"{old}\n## Added later: {about}\n\n" + "\n".join(fresh) if fresh else old
