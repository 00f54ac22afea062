"""One user's memory, for the people in charge of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from benthic.memory._service import Core
from benthic.memory._storage import portable as _portable
from benthic.memory._storage import skills as _skills
from benthic.memory._storage.entries import Operation, edited, rewritten
from benthic.memory._storage.jobs import cancel, settle
from benthic.memory._storage.portable import Imported
from benthic.memory._storage.records import SKILLS, TARGETS, Change, Entry, Skill, Target
from benthic.memory._storage.tables import Rows, reading, writing
from benthic.memory._storage.writer import Draft, rebased, undoing
from benthic.memory.index import Hit

_UPLOAD_PATIENCE = 120


class UserMemory:
    """Get one from `Learning.of`. Its methods block, and its writes need no approval.

    A write returns its `Change`, or None if there was nothing to change. One that can't be made raises
    `Refused`.
    """

    def __init__(self, core: Core, user_id: str) -> None:
        self.user_id = user_id
        self._core, self._database, self._writer = core, core.database, core.writer(user_id)

    def entries(self, target: Target) -> list[Entry]:
        """The profile (`"user"`) or the agent's notes (`"memory"`), oldest first."""
        with reading(self._database, self.user_id) as rows:
            return list(rows.items(_checked(target)).values())

    def add(self, target: Target, content: str) -> Change | None:
        return self._edit(target, Operation(action="add", content=content))

    def replace(self, target: Target, old_text: str, content: str) -> Change | None:
        """Replace the one entry that holds `old_text`."""
        return self._edit(target, Operation(action="replace", old_text=old_text, content=content))

    def remove(self, target: Target, old_text: str) -> Change | None:
        """Remove the one entry that holds `old_text`."""
        return self._edit(target, Operation(action="remove", old_text=old_text))

    def rewrite(self, target: Target, old: Sequence[str], new: Sequence[str]) -> Change | None:
        """Turn the entries `old` into `new` as one change, leaving alone any written since `old` was read."""

        def plan(rows: Rows) -> Draft:
            current = rows.items(target)
            read = {key: entry for key, entry in current.items() if entry.text in old}
            return Draft(target, rebased(current, target, read, rewritten(read, new, None)))

        _checked(target)
        return self._writer.write(plan)

    def skills(self) -> list[Skill]:
        """The learned skills, archived ones too, latest use first."""
        with reading(self._database, self.user_id) as rows:
            return _skills.listing(rows, whole=True)

    def write_skill(self, name: str, content: str, path: str = "SKILL.md") -> Change | None:
        """Create a learned skill, or replace one of its files."""

        def plan(rows: Rows) -> Draft:
            files = rows.items(SKILLS + name) if path == _skills.MAIN else _skills.folder(rows, name)
            return Draft(SKILLS + name, _skills.with_file(files, name, path, content, None))

        return self._writer.write(plan)

    def delete_skill(self, name: str) -> Change | None:
        def plan(rows: Rows) -> Draft:
            _skills.folder(rows, name)
            return Draft(SKILLS + name, {})

        return self._writer.write(plan)

    def pin(self, name: str, pinned: bool = True) -> None:
        """A pinned skill is never archived, and no review changes it. Either way it counts as used now."""
        with writing(self._database, self.user_id) as rows:
            _skills.folder(rows, name)
            rows.use_skill(name, pinned)

    def history(self, limit: int | None = None) -> list[Change]:
        """The changes to memory and skills, latest first."""
        with reading(self._database, self.user_id) as rows:
            return rows.changes("status != 'pending'", limit=limit)

    def undo(self, change_id: int | None = None) -> Change:
        """Take back a change, by default the latest. The undo is a change too, and can be undone."""
        change = self._writer.write(undoing(change_id))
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

    def search(self, query: str, limit: int = 10) -> list[Hit]:
        """Search past conversations and the archive, whose hits have the thread id "memory-archive"."""
        return self._core.index.search(self.user_id, query, limit)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write all that is held about the user into a new or empty folder."""
        _portable.export(self._writer, Path(folder).expanduser())

    def import_files(self, path: str | os.PathLike[str]) -> Imported:
        """Add Hermes' `USER.md` or `MEMORY.md`, or those of a folder. It is safe to repeat."""
        return _portable.import_files(self._writer, Path(path).expanduser())

    def forget_thread(self, thread_id: str) -> None:
        """Take a conversation out of search and of the review's queue. What was learned from it stays."""
        cancel(self._database, self.user_id, thread_id)
        self._core.index.forget_thread(self.user_id, thread_id)

    def forget(self) -> None:
        """Erase the user's memory, skills, history and conversations, here and in the engine.

        What is stored here goes even if the engine fails. Then this raises, and can be called again.
        """
        user, engine = self.user_id, self._core.engine
        settled = settle(self._database, user, "upload", _UPLOAD_PATIENCE)
        with writing(self._database, user) as rows:
            engines = rows.engines()
            rows.erase()
        self._core.index.forget(user)
        if engine is not None:
            engine.forget(user)
            if not settled:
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
        _checked(target)
        return self._writer.write(lambda rows: Draft(target, edited(rows.items(target), [operation], None)))


def _checked(target: Target) -> Target:
    if target not in TARGETS:
        raise ValueError(f'target must be "user" or "memory", not {target!r}.')
    return target
