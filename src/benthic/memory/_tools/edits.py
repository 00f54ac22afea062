"""The `memory` and `skill_manage` tools' arguments and work, the same for the agent and the reviewer."""

from collections.abc import Collection
from typing import Literal

from pydantic import field_validator

from benthic._core.tools import Arguments
from benthic.memory._storage import skills as _skills
from benthic.memory._storage.entries import Operation, edited, joined
from benthic.memory._storage.records import SKILLS, TARGETS, Change, Refused, Target
from benthic.memory._storage.skills import MAIN
from benthic.memory._storage.tables import Rows, reading, writing
from benthic.memory._storage.writer import Draft, Writer, undoing


class MemoryCall(Arguments):
    action: Literal["add", "replace", "remove", "history", "undo"] | None = None
    target: Target = "memory"
    content: str | None = None
    old_text: str | None = None
    operations: list[Operation] | None = None

    def look(self, writer: Writer) -> str | None:
        """The answer, if this call only reads."""
        if self.action != "history":
            return None
        with reading(writer.database, writer.user) as rows:
            changes = rows.changes("subject = ?", self.target, limit=20)
        lines = [f"{c.at:%Y-%m-%d} ({c.source}, {c.status}) {c.summary}" for c in changes]
        return "\n".join(lines) or "No changes yet."

    def draft(self, rows: Rows, thread_id: str | None, own_skills: Collection[str]) -> Draft:
        if self.action == "undo":
            return undoing(None, self.target)(rows)
        operations = [Operation.model_validate(operation) for operation in self.operations or ()]
        if self.action and (self.content or self.old_text or not operations):
            operations.insert(0, Operation.model_validate(self, from_attributes=True))
        if not operations:
            raise Refused("Give `action` or `operations`.")
        target, *others = {operation.target or self.target for operation in operations}
        if others:
            raise Refused("One call changes one target. Make a call for each.")
        return Draft(target, edited(rows.items(target), operations, thread_id))


class SkillCall(Arguments):
    action: Literal["create", "patch", "edit", "delete", "write_file", "remove_file", "view"]
    name: str = ""
    content: str | None = None
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    file_path: str | None = None
    file_content: str | None = None

    @field_validator("name")
    @classmethod
    def _hyphenated(cls, name: str) -> str:
        """Hermes allows underscores in a name, and the standard for skills doesn't."""
        return name.replace("_", "-")

    def look(self, writer: Writer) -> str | None:
        """The answer, if this call only reads."""
        if self.action != "view":
            return None
        with writing(writer.database, writer.user) as rows:
            if not self.name:
                lines = [f"- {s.name} ({s.status}): {s.description}" for s in _skills.listing(rows)]
                return "\n".join(lines) or "No skills have been learned yet."
            files, path = _skills.folder(rows, self.name), self.file_path or MAIN
            if writer.source == "agent":
                rows.use_skill(self.name)
        others = ", ".join(sorted(files.keys() - {MAIN})) if path == MAIN else ""
        return _skills.file_of(files, path) + (f"\nOther files: {others}" if others else "")

    def draft(self, rows: Rows, thread_id: str | None, own_skills: Collection[str]) -> Draft:
        if self.action == "create":
            return _skills.created(rows, self.name, self._given("content"), thread_id, own_skills)
        files, subject, path = _skills.folder(rows, self.name), SKILLS + self.name, self.file_path or MAIN
        if self.action == "delete":
            return Draft(subject, {})
        if self.action == "remove_file":
            if self._given("file_path") == MAIN:
                raise Refused("A skill needs its SKILL.md. To remove the skill, use `delete`.")
            _skills.file_of(files, path)
            return Draft(subject, {key: entry for key, entry in files.items() if key != path})
        if self.action == "edit":
            text = self._given("content")
        elif self.action == "write_file":
            path, text = self._given("file_path"), self._given("file_content")
        else:
            old, new = self._given("old_string"), self._given("new_string")
            text = _skills.patched(_skills.file_of(files, path), old, new, self.replace_all)
        return Draft(subject, _skills.with_file(files, self.name, path, text, thread_id))

    def _given(self, argument: str) -> str:
        if (value := getattr(self, argument)) is None:
            raise Refused(f"`{self.action}` needs `{argument}`.")
        return str(value)


Call = MemoryCall | SkillCall


def write(writer: Writer, call: Call, own_skills: Collection[str], key: str | None = None) -> Change | None:
    return writer.write(lambda rows: call.draft(rows, writer.thread_id, own_skills), key)


def outcome(writer: Writer, call: Call, change: Change | None) -> str:
    """What the model is told of its write."""
    if change is None:
        return "Nothing changed: that is stored already."
    if change.status == "pending":
        return f"Not saved yet: change {change.id} waits for the user's approval. Don't repeat it."
    if change.subject not in TARGETS:
        name = change.subject.removeprefix(SKILLS)
        if call.action == "create" and change.before:
            return (
                f"The skill {name} covers this, so it was patched instead. Tidy it if need be:\n{change.diff}"
            )
        return f"Saved: {change.summary}."
    with reading(writer.database, writer.user) as rows:
        used = len(joined(rows.items(change.subject).values()))
    report = f"Saved. {used:,} of {writer.limits[change.subject]:,} characters are in use."
    if change.archived:
        report += f" Entries moved to the archive, where session_search finds them: {len(change.archived)}."
    return report
