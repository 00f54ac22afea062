"""Giving a project another name, as when its folder has moved or its repository has got a remote."""

from benthic.memory._storage.entries import overflow
from benthic.memory._storage.records import SKILLS, Refused
from benthic.memory._storage.tables import Rows, writing
from benthic.memory._storage.writer import Writer


def rename(writer: Writer, old: str, new: str) -> None:
    """Move all that `old` has to `new`, which keeps what it has too. It is one transaction."""
    with writing(writer.database, writer.user) as rows:
        known = rows.projects()
        messages = writer.index.rename_project(writer.user, old, new)
        if old not in known and not messages:
            raise Refused(f"Nothing is kept for {old!r}. The projects are: {', '.join(known) or 'none'}.")
        if old == new:
            return
        _drop_shared_skills(rows, old, new)
        notes, present = rows.items("memory", old), rows.items("memory", new)
        rows.put("memory", old, notes, {})
        # Of an entry that both have, the pinned one counts.
        rows.put("memory", new, {}, {key: e for key, e in notes.items() if e.pinned or key not in present})
        if notes and present:
            leaving = overflow(rows.items("memory", new), writer.limits["memory"], ())
            writer.archive(leaving, new)
            rows.put("memory", new, leaving, {})
        for table in ("learned", "skill_use", "changes", "jobs"):
            query = f"UPDATE benthic_{table} SET project = ? WHERE user_id = ? AND project = ?"
            rows.tx.run(query, new, writer.user, old)


def _drop_shared_skills(rows: Rows, old: str, new: str) -> None:
    """Leave each skill's name, and its counts of use, in only one of the two projects."""
    forget_use = "DELETE FROM benthic_skill_use WHERE user_id = ? AND project = ? AND name = ?"
    query = "SELECT name FROM benthic_skill_use WHERE user_id = ? AND project = ?"
    for (name,) in rows.tx.all(query, rows.user, old):
        ours, theirs = rows.items(SKILLS + name, old), rows.items(SKILLS + name, new)
        if not theirs:
            rows.tx.run(forget_use, rows.user, new, name)  # a deleted skill's
            continue
        if ours and {path: e.text for path, e in ours.items()} != {p: e.text for p, e in theirs.items()}:
            raise Refused(f"Both projects have a skill {name}, and they differ. Delete one first.")
        rows.put(SKILLS + name, old, ours, {})
        rows.tx.run(forget_use, rows.user, old, name)
