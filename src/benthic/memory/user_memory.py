"""One user's memory, for the people in charge of it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benthic.memory._service import Service
from benthic.memory._storage import portable, skills
from benthic.memory._storage.database import identifier
from benthic.memory._storage.entries import (
    Operation,
    apply_operations,
    find_entry,
    project_holding,
    rewrite_entries,
    split_entries,
)
from benthic.memory._storage.jobs import drain
from benthic.memory._storage.portable import Imported
from benthic.memory._storage.records import SKILL_FILE, SKILLS, TARGETS, Change, Entry, Refused, Skill, Target
from benthic.memory._storage.replaced import Replacements
from benthic.memory._storage.tables import Rows, reading, writing
from benthic.memory._storage.writer import Draft, draft_undo, latest_change, rebase
from benthic.memory.index import Hit

_UPLOAD_TIMEOUT = 120  # seconds that forgetting waits for an upload in flight


@dataclass(frozen=True)
class MemoryHit(Hit):
    """A search hit. If it tells a fact that memory has since replaced or removed, `replaced` says so."""

    replaced: str | None = None


class UserMemory:
    """Get one from `Learning.of`. Its methods block, and its writes need no approval.

    New notes and skills go to `project`, or with None to the user, who has them in every project. A write
    returns its `Change`, or None if there was nothing to change. One that can't be made raises `Refused`.
    """

    def __init__(self, core: Service, user_id: str, project: str | None = None) -> None:
        self.user_id = user_id
        self.project = project
        self._service, self._database = core, core.database
        self._writer = core.writer(user_id, project)

    def in_project(self, project: str | None) -> "UserMemory":
        """The same user's memory, seen from another project, or with None from no project."""
        if project is not None:
            project = identifier(project, "project")
        return UserMemory(self._service, self.user_id, project)

    def projects(self) -> list[str]:
        """The projects that have notes or skills."""
        with reading(self._database, self.user_id) as rows:
            return rows.projects()

    def rename_project(self, old: str, new: str) -> None:
        """Give a project's notes, skills, history and conversations to `new`, which may have some already."""
        self._writer.rename_project(identifier(old, "old"), identifier(new, "new"))

    def entries(self, target: Target) -> list[Entry]:
        """The profile (`"user"`) or the notes of exactly this project (`"memory"`), oldest first."""
        with reading(self._database, self.user_id) as rows:
            return list(rows.items(target, self._scope(target)).values())

    def add(self, target: Target, content: str) -> Change | None:
        return self._edit(target, Operation(action="add", content=content))

    def replace(self, target: Target, old_text: str, content: str) -> Change | None:
        """Replace the one entry that holds `old_text`. The project's notes are tried before the user's."""
        return self._edit(target, Operation(action="replace", old_text=old_text, content=content))

    def remove(self, target: Target, old_text: str) -> Change | None:
        """Remove the one entry that holds `old_text`."""
        return self._edit(target, Operation(action="remove", old_text=old_text))

    def pin_entry(self, target: Target, old_text: str, pinned: bool = True) -> Change | None:
        """Keep the one entry that holds `old_text` in view when memory fills, or stop doing so."""

        def plan(rows: Rows) -> Draft:
            project = self._scope_of(rows, target, Operation(action="replace", old_text=old_text))
            items = rows.items(target, project)
            key = find_entry(items, old_text)
            items[key] = replace(items[key], pinned=pinned)
            return Draft(target, project, items)

        return self._writer.write(plan)

    def rewrite(self, target: Target, old: Sequence[str], new: Sequence[str]) -> Change | None:
        """Turn the entries `old` into `new` as one change, leaving alone any written since `old` was read.

        In a text of `new`, a line that holds only `§` ends an entry.
        """
        project = self._scope(target)
        texts = [entry for text in new for entry in split_entries(text)]

        def plan(rows: Rows) -> Draft:
            current = rows.items(target, project)
            read = {key: entry for key, entry in current.items() if entry.text in old}
            return Draft(target, project, rebase(current, target, read, rewrite_entries(read, texts, None)))

        return self._writer.write(plan)

    def skills(self) -> list[Skill]:
        """The project's learned skills and then the user's, archived ones too, each by latest use."""
        with reading(self._database, self.user_id) as rows:
            return skills.visible(rows, self.project, all_files=True)

    def write_skill(self, name: str, content: str, path: str = "SKILL.md") -> Change | None:
        """Create a learned skill, or replace one of its files."""

        def plan(rows: Rows) -> Draft:
            try:
                project, files = skills.locate(rows, name, self.project)
            except Refused:
                if path != SKILL_FILE:
                    raise
                project, files = self.project, {}
            return Draft(SKILLS + name, project, skills.with_file(files, name, path, content, None))

        return self._writer.write(plan)

    def delete_skill(self, name: str) -> Change | None:
        def plan(rows: Rows) -> Draft:
            project, _ = skills.locate(rows, name, self.project)
            return Draft(SKILLS + name, project, {})

        return self._writer.write(plan)

    def pin(self, name: str, pinned: bool = True) -> None:
        """A pinned skill is never archived, and no review changes it. Either way it doesn't go stale yet."""
        with writing(self._database, self.user_id) as rows:
            project, _ = skills.locate(rows, name, self.project)
            rows.touch_skill(name, project)
            rows.update_skill(name, project, pinned=int(pinned))

    def history(self, limit: int | None = None) -> list[Change]:
        """The changes to memory and skills in all projects, latest first."""
        with reading(self._database, self.user_id) as rows:
            return rows.changes("status != 'pending'", limit=limit)

    def undo(self, change_id: int | None = None) -> Change:
        """Take back a change, by default the latest. The undo is a change too, and can be undone."""

        def plan(rows: Rows) -> Draft:
            return draft_undo(latest_change(rows) if change_id is None else rows.change(change_id), rows)

        change = self._writer.write(plan)
        assert change is not None
        return change

    def pending(self) -> list[Change]:
        """The changes that wait for approval, oldest first."""
        with reading(self._database, self.user_id) as rows:
            return rows.changes("status = 'pending'")[::-1]

    def approve(self, change_id: int) -> Change:
        """Apply a waiting change. If it no longer fits what is stored, it becomes stale and is refused."""
        return self._writer.approve(change_id)

    def reject(self, change_id: int) -> Change:
        return self._writer.reject(change_id)

    def review_errors(self) -> list[str]:
        """Why the reviews that wait for another try failed, latest conversation first."""
        return self._service.reviews.errors(self.user_id)

    def search(self, query: str, limit: int = 10) -> list[MemoryHit]:
        """Search past conversations, this project's first, and the archive (thread id "memory-archive")."""
        hits = self._service.index.search(self.user_id, query, limit, project=self.project)
        with reading(self._database, self.user_id) as rows:
            replacements = Replacements(rows)
        return [
            MemoryHit(**vars(hit), replaced=replacements.note_on_message(hit, hit.excerpt)) for hit in hits
        ]

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write all that is held about the user, in all projects, into a new or empty folder."""
        portable.export(self._writer, Path(folder).expanduser())

    def import_files(self, path: str | os.PathLike[str]) -> Imported:
        """Add an export, or Hermes' `USER.md` or `MEMORY.md`, or those of a folder. It is safe to repeat."""
        return portable.import_files(self._writer, Path(path).expanduser())

    def forget_thread(self, thread_id: str) -> None:
        """Take a conversation out of search and of the review's queue. What was learned from it stays."""
        with writing(self._database, self.user_id) as rows:
            rows.erase_thread(identifier(thread_id, "thread_id"))
        self._service.index.forget_thread(self.user_id, thread_id)

    def forget(self) -> None:
        """Erase the user's memory, skills, history and conversations, here and in the engine.

        What is stored here goes even if the engine fails. Then this raises, and can be called again.
        """
        user, engine = self.user_id, self._service.engine
        drained = drain(self._database, user, "upload", _UPLOAD_TIMEOUT)
        with writing(self._database, user) as rows:
            engines = rows.engines()
            rows.erase()
        self._service.index.forget(user)
        if engine is not None:
            engine.forget(user)
            if not drained:
                raise TimeoutError("An upload to the engine is still running. Forget the user again later.")
            with writing(self._database, user) as rows:
                engines = rows.drop_engine(type(engine).__name__)
            self._database.scrub()
        if engines:
            raise RuntimeError(
                f"{user!r} is erased here, but their turns were also sent to {' and '.join(engines)}. "
                "Forget them again with that engine given."
            )

    def _edit(self, target: Target, operation: Operation) -> Change | None:
        def plan(rows: Rows) -> Draft:
            project = self._scope_of(rows, target, operation)
            return Draft(target, project, apply_operations(rows.items(target, project), [operation], None))

        return self._writer.write(plan)

    def _scope(self, target: Target) -> str | None:
        if target not in TARGETS:
            raise ValueError(f'target must be "user" or "memory", not {target!r}.')
        return self.project if target == "memory" else None

    def _scope_of(self, rows: Rows, target: Target, operation: Operation) -> str | None:
        project = self._scope(target)
        if project is None:
            return None
        return project_holding(rows, project, [operation])
