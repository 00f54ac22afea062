"""Memory as files: exporting all that is held about a user, and importing that or Hermes' files."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from benthic.memory._storage import skills
from benthic.memory._storage.database import identifier
from benthic.memory._storage.entries import check_entry, fingerprint, join_entries, split_entries
from benthic.memory._storage.records import (
    ARCHIVE,
    SKILL_FILE,
    SKILLS,
    TARGETS,
    Change,
    Entry,
    Refused,
    Skill,
    Target,
    texts_of,
)
from benthic.memory._storage.tables import Rows, reading, writing
from benthic.memory._storage.writer import Draft, Writer, archive_id
from benthic.text.encodings import decode, is_binary

VERSION = 2
EXPORT_FILE = "export.json"
MAX_BYTES = 1_000_000  # of a USER.md or MEMORY.md
MAX_EXPORT_BYTES = 1_000_000_000
_STRAYS = str.maketrans("\xa0", " ", "\ufeff\u200b\x1a")  # left behind by editors, pasting and `copy /a`


@dataclass
class Imported:
    """How many entries were new, how many went to the archive, and why anything was left out.

    `skills`, `messages` and `changes` count what else was new in an export.
    """

    added: int = 0
    archived: int = 0
    refused: list[str] = field(default_factory=list)
    skills: int = 0
    messages: int = 0
    changes: int = 0


class _Export(BaseModel):
    """export.json. Version 1 had no projects, pins of entries or counts of use."""

    entries: dict[Target, list[Entry]]
    project_notes: dict[str, list[Entry]] = {}
    skills: list[Skill]
    changes: list[Change]
    messages: list[dict[str, Any]]


def export(writer: Writer, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not an empty folder.")
    with reading(writer.database, writer.user) as rows:
        projects = rows.projects()
        entries = {target: list(rows.items(target, None).values()) for target in TARGETS}
        notes = {project: list(rows.items("memory", project).values()) for project in projects}
        learned = [
            skill for scope in (None, *projects) for skill in skills.in_project(rows, scope, all_files=True)
        ]
        changes = rows.changes("TRUE")
    contents = {
        "version": VERSION,
        "user_id": writer.user,
        "entries": {target: list(map(asdict, found)) for target, found in entries.items()},
        "project_notes": {project: list(map(asdict, found)) for project, found in notes.items()},
        "skills": list(map(asdict, learned)),
        "changes": list(map(asdict, reversed(changes))),
        "messages": writer.index.export(writer.user),
    }
    files = {f"{target.upper()}.md": join_entries(found) for target, found in entries.items()}
    for project, found in notes.items():
        files[f"{_folder_of(project)}MEMORY.md"] = join_entries(found)
    for skill in learned:
        for path, text in skill.files.items():
            files[f"{_folder_of(skill.project)}skills/{skill.name}/{path}"] = text
    files[EXPORT_FILE] = json.dumps(contents, ensure_ascii=False, indent=1, default=datetime.isoformat)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def _folder_of(project: str | None) -> str:
    """A project's name may hold anything, so its folder has a plain part of it and a hash."""
    if project is None:
        return ""
    plain = "".join(c if c.isalnum() else "-" for c in project)[-40:].strip("-")
    return f"projects/{plain}-{hashlib.sha256(project.encode()).hexdigest()[:8]}/"


def import_files(writer: Writer, path: Path) -> Imported:
    """Add an export, or Hermes' files. All is read before any is stored, so a bad file changes nothing."""
    if not path.exists():
        raise FileNotFoundError(f"{path} doesn't exist.")
    importer = _Importer(writer, Imported())
    export_file = path / EXPORT_FILE if path.is_dir() else path
    if export_file.suffix.lower() == ".json" and export_file.exists():
        contents = _read_export(export_file)
        if path.is_dir():
            _apply_file_edits(contents, path)
        importer.add_export(contents)
        return importer.result
    found = {file: (target, _read_entries(file)) for file, target in _hermes_files(path).items()}
    for file, (target, entries) in found.items():
        importer.add_entries(file.name, target, writer.project if target == "memory" else None, entries)
    return importer.result


def _read_export(file: Path) -> _Export:
    try:
        data = json.loads(_read_bytes(file, MAX_EXPORT_BYTES))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(f"{file} isn't valid JSON: {error}") from None
    version = data.get("version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise Refused(f"{file} isn't an export of Benthic's memory.")
    if version > VERSION:
        raise Refused(
            f"{file} has version {version}, and this Benthic reads up to {VERSION}. Upgrade Benthic."
        )
    try:
        contents = _Export.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refused(f"{file} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    named = [skill.project for skill in contents.skills] + [change.project for change in contents.changes]
    for project in {*contents.project_notes, *named} - {None}:
        identifier(project, f"A project in {file}")
    return contents


def _apply_file_edits(contents: _Export, folder: Path) -> None:
    """Take the entries from an export's USER.md and MEMORY.md files, if a person has edited those."""

    def with_edits(name: str, entries: list[Entry]) -> list[Entry]:
        file = folder / name
        if not file.exists() or _read_bytes(file, MAX_BYTES) == join_entries(entries).encode():
            return entries
        known = {fingerprint(entry.text): entry for entry in entries}
        return [known.get(fingerprint(entry.text), entry) for entry in _read_entries(file)]

    for target, entries in contents.entries.items():
        contents.entries[target] = with_edits(f"{target.upper()}.md", entries)
    for project, entries in contents.project_notes.items():
        contents.project_notes[project] = with_edits(f"{_folder_of(project)}MEMORY.md", entries)


def _hermes_files(path: Path) -> dict[Path, Target]:
    folder = path / "memories" if (path / "memories").is_dir() else path
    files = sorted(folder.iterdir()) if folder.is_dir() else [path]
    found = {file: target for file in files for target in TARGETS if file.name.lower() == f"{target}.md"}
    if not found:
        raise FileNotFoundError(
            f"{path} is not an export, a USER.md, a MEMORY.md or a folder that holds one."
        )
    return found


def _read_entries(file: Path) -> list[Entry]:
    data = _read_bytes(file, MAX_BYTES)
    if is_binary(data):
        raise Refused(f"{file} is not a text file.")
    decoded = decode(data)
    if not decoded.sure:
        raise Refused(f"The encoding of {file} is unclear. Save it as UTF-8.")
    now = datetime.now(UTC)
    texts = split_entries(decoded.text.translate(_STRAYS))
    return [Entry(text, now + timedelta(microseconds=position)) for position, text in enumerate(texts)]


def _read_bytes(file: Path, limit: int) -> bytes:
    if not file.is_file():
        raise Refused(f"{file} is not a file.")
    if file.stat().st_size > limit:
        raise Refused(f"{file} is over the limit of {limit:,} bytes.")
    return file.read_bytes()


@dataclass
class _Importer:
    """Adds to what the user has, and overwrites nothing. Every text is checked as in any write."""

    writer: Writer
    result: Imported

    def add_export(self, contents: _Export) -> None:
        self.result.messages = self.writer.index.import_messages(self.writer.user, contents.messages)
        self._add_history(contents.changes)
        for target, entries in contents.entries.items():
            self.add_entries(f"{target.upper()}.md", target, None, entries, skip_archived=False)
        for project, entries in contents.project_notes.items():
            self.add_entries(f"The notes of {project}", "memory", project, entries, skip_archived=False)
        for skill in contents.skills:
            try:
                self._add_skill(skill)
            except Refused as refusal:
                self.result.refused.append(f"The skill {skill.name}: {refusal}")

    def add_entries(
        self,
        source: str,
        target: Target,
        project: str | None,
        entries: Sequence[Entry],
        skip_archived: bool = True,
    ) -> None:
        """Add entries with their dates and pins. Skipping the archived makes it safe to repeat."""
        writer, result = self.writer, self.result

        def plan(rows: Rows) -> Draft:
            items = rows.items(target, project)
            archived = set()
            if skip_archived:
                archived = {message.message_id for message in writer.index.read(writer.user, ARCHIVE)}
            for number, entry in enumerate(entries, 1):
                try:
                    check_entry(entry.text)
                except Refused as refusal:
                    result.refused.append(f"{source}, entry {number}: {refusal}")
                    continue
                key = fingerprint(entry.text)
                if key not in items and archive_id(key, project) not in archived:
                    items[key] = replace(entry, at=entry.at.astimezone(UTC))
                    result.added += 1
            return Draft(target, project, items)

        change = writer.write(plan)
        if change:
            result.archived += len(change.archived)

    def _add_skill(self, skill: Skill) -> None:
        subject = SKILLS + skill.name
        if SKILL_FILE not in skill.files:
            raise Refused("It has no SKILL.md.")
        files = _checked_files(skill.name, skill.files)
        with writing(self.writer.database, self.writer.user) as rows:
            present = rows.items(subject, skill.project)
            if present and texts_of(present) != texts_of(files):
                raise Refused("One of that name is here already, and differs. Delete it to import this one.")
            if present:
                return
            self.writer.write(lambda _: Draft(subject, skill.project, files))
            rows.update_skill(
                skill.name,
                skill.project,
                used_at=skill.used_at.timestamp(),
                pinned=int(skill.status == "pinned"),
                uses=skill.uses,
                passed=skill.passed,
            )
        self.result.skills += 1

    def _add_history(self, changes: Sequence[Change]) -> None:
        """Add the changes that aren't here yet, under new numbers."""
        with writing(self.writer.database, self.writer.user) as rows:
            present = {_identity(change): change.id for change in rows.changes("TRUE")}
            numbers: dict[int | None, int] = {}
            for change in sorted(changes, key=lambda change: change.id):
                if _identity(change) in present:
                    numbers[change.id] = present[_identity(change)]
                    continue
                try:
                    _check_change(change)
                except Refused as refusal:
                    self.result.refused.append(f"Change {change.id} of the history: {refusal}")
                    continue
                numbers[change.id] = rows.save(replace(change, id=0, undoes=numbers.get(change.undoes))).id
                self.result.changes += 1


def _identity(change: Change) -> tuple[object, ...]:
    """What tells a change from others in any database, since its number differs in each."""
    return change.at, change.subject, change.project, change.diff


def _check_change(change: Change) -> None:
    """Check a change's texts like any write, since an undo or an approval would store them."""
    if change.subject not in TARGETS and not change.subject.startswith(SKILLS):
        raise Refused(f"{change.subject!r} is neither memory nor a skill.")
    for side in (change.before, change.after):
        if change.subject in TARGETS:
            for entry in side.values():
                check_entry(entry.text)
        else:
            _checked_files(change.subject.removeprefix(SKILLS), texts_of(side))


def _checked_files(name: str, texts: Mapping[str, str]) -> dict[str, Entry]:
    files: dict[str, Entry] = {}
    for path, text in texts.items():
        files = skills.with_file(files, name, path, text, None)
    return files
