"""What has been learned, as plain text."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benthic.memory import Change, Entry, Imported, Skill, UserMemory


def entries(memory: "UserMemory") -> str:
    sections = [
        _section("Profile (user)", memory.entries("user")),
        _section("Notes (memory) for every project", memory.in_project(None).entries("memory")),
    ]
    if memory.project:
        sections.append(_section(f"Notes (memory) for {memory.project}", memory.entries("memory")))
    others = [project for project in memory.projects() if project != memory.project]
    if others:
        sections.append(f"Other projects, which --project shows: {', '.join(others)}")
    waiting = len(memory.pending())
    if waiting:
        sections.append(f"Changes that wait for your approval: {waiting}. See them with `pending`.")
    for error in memory.review_errors()[:1]:
        sections.append(f"The last review failed: {error}")
    return "\n\n".join(sections)


def _section(title: str, found: Sequence["Entry"]) -> str:
    lines = []
    for entry in found:
        remarks = [_day(entry.at)]
        if entry.thread_id:
            remarks.append(f"thread {entry.thread_id}")
        if entry.pinned:
            remarks.append("pinned")
        lines.append(f"  - {_hanging(entry.text)}  ({', '.join(remarks)})")
    return "\n".join([title, *(lines or ["  Nothing yet."])])


def skills(memory: "UserMemory", name: str = "") -> str:
    if name:
        files = skill(memory, name).files
        others = sorted(files.keys() - {"SKILL.md"})
        return "\n".join([files["SKILL.md"], *(f"== {path} ==\n{files[path]}" for path in others)]).rstrip()
    lines = []
    for each in memory.skills():
        lines.append(
            f"  - {each.name} ({each.status}, for {each.project or 'every project'}): {each.description}"
        )
        if each.uses:
            lines.append(
                f"    Uses: {each.uses}, with a passing check: {each.passed}. Last {_day(each.used_at)}."
            )
        else:
            lines.append(f"    No use counted yet. Last touched {_day(each.used_at)}.")
    return "\n".join(["Learned skills", *(lines or ["  None yet."])])


def skill(memory: "UserMemory", name: str) -> "Skill":
    from benthic.memory import Refused

    known = {each.name: each for each in memory.skills()}
    if name not in known:
        raise Refused(f"There is no learned skill {name!r}. Learned: {', '.join(known) or 'none'}.")
    return known[name]


def history(changes: Sequence["Change"], diff: bool = False) -> str:
    lines = []
    for c in changes:
        lines.append(
            f"{c.id:>4}  {c.at.astimezone():%Y-%m-%d %H:%M}  {c.source:<13} {c.status:<8}  {c.summary}"
        )
        if diff:
            lines.append(f"{c.diff}\n")
    return "\n".join(lines) or "No changes yet."


def pending(memory: "UserMemory") -> str:
    changes = memory.pending()
    if not changes:
        return "No change waits for approval."
    return f"{history(changes, diff=True)}\nAnswer with `approve N` or `reject N`."


def done(change: "Change | None") -> str:
    if change is None:
        return "Nothing changed."
    text = f"Change {change.id} {change.status}: {change.summary}"
    if change.undoes is not None:
        text += f"\n{change.diff}"
    if change.archived:
        text += f"\nEntries archived to make room: {len(change.archived)}."
    return text


def imported(result: "Imported") -> str:
    text = f"Entries imported: {result.added}, of which archived for lack of room: {result.archived}."
    if result.skills or result.messages or result.changes:
        text += (
            f"\nSkills: {result.skills}. Messages and archived entries: {result.messages}."
            f" Changes in the history: {result.changes}."
        )
    return text


def hits(memory: "UserMemory", query: str, limit: int) -> str:
    lines = []
    for hit in memory.search(query, limit):
        head = f"{_day(hit.at)}  thread {hit.thread_id}"
        if hit.project not in (None, memory.project):
            head += f"  (another project: {hit.project})"
        lines += [head, f"  {hit.role}: {_hanging(hit.excerpt)}"]
        if hit.replaced:
            lines.append(f"  [{_hanging(hit.replaced)}]")
    return "\n".join(lines) or "Nothing found."


def _day(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d}"


def _hanging(text: str) -> str:
    return text.replace("\n", "\n    ")
