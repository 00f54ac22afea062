"""What has been learned, as plain text."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benthic.memory import Change, Hit, Skill, UserMemory


def entries(memory: "UserMemory") -> str:
    sections = []
    for title, found in (
        ("Profile (user)", memory.entries("user")),
        ("Notes (memory)", memory.entries("memory")),
    ):
        lines = [
            f"  - {_hanging(e.text)}  ({_day(e.at)}{f', thread {e.thread_id}' if e.thread_id else ''})"
            for e in found
        ]
        sections.append("\n".join([title, *(lines or ["  Nothing yet."])]))
    if waiting := len(memory.pending()):
        sections.append(f"Changes that wait for your approval: {waiting}. See them with `pending`.")
    return "\n\n".join(sections)


def skills(memory: "UserMemory", name: str = "") -> str:
    if name:
        files = skill(memory, name).files
        others = sorted(files.keys() - {"SKILL.md"})
        return "\n".join([files["SKILL.md"], *(f"== {path} ==\n{files[path]}" for path in others)]).rstrip()
    lines = [f"  - {s.name} ({s.status}, used {_day(s.used_at)}): {s.description}" for s in memory.skills()]
    return "\n".join(["Learned skills", *(lines or ["  None yet."])])


def skill(memory: "UserMemory", name: str) -> "Skill":
    from benthic.memory import Refused

    known = {each.name: each for each in memory.skills()}
    if name not in known:
        raise Refused(f"There is no learned skill {name!r}. Learned: {', '.join(known) or 'none'}.")
    return known[name]


def history(changes: Sequence["Change"], diff: bool = False) -> str:
    lines = [
        f"{c.id:>4}  {c.at.astimezone():%Y-%m-%d %H:%M}  {c.source:<13} {c.status:<8}  {c.summary}"
        + (f"\n{c.diff}\n" if diff else "")
        for c in changes
    ]
    return "\n".join(lines) or "No changes yet."


def pending(memory: "UserMemory") -> str:
    if not (changes := memory.pending()):
        return "No change waits for approval."
    return f"{history(changes, diff=True)}\nAnswer with `approve N` or `reject N`."


def done(change: "Change | None") -> str:
    if change is None:
        return "Nothing changed."
    text = f"Change {change.id} {change.status}: {change.summary}"
    if change.undoes is not None:
        text += f"\n{change.diff}"
    return text + (f"\nEntries archived to make room: {len(change.archived)}." if change.archived else "")


def hits(found: Sequence["Hit"]) -> str:
    blocks = [f"{_day(h.at)}  thread {h.thread_id}\n  {h.role}: {_hanging(h.excerpt)}" for h in found]
    return "\n".join(blocks) or "Nothing found."


def _day(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d}"


def _hanging(text: str) -> str:
    return text.replace("\n", "\n    ")
