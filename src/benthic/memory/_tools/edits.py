"""The arguments and the work of `memory` and `skill_manage`, the same for the agent and the reviewer.

A call either reads, and `read` gives its answer, or it writes, and `draft` says what is to be stored.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import field_validator

from benthic._core.tools import Arguments
from benthic.memory._identity import configured_thread
from benthic.memory._storage import skills
from benthic.memory._storage.entries import Operation, apply_operations, join_entries, project_holding
from benthic.memory._storage.records import SKILL_FILE, SKILLS, TARGETS, Change, Refused, Target
from benthic.memory._storage.tables import Rows, reading, writing
from benthic.memory._storage.wording import points_at_project, was_said_of_project
from benthic.memory._storage.writer import Draft, Writer, draft_undo, latest_change

_IN_VIEW = "subject = ? AND project IN ('', ?)"  # the user's changes, and this project's


class MemoryCall(Arguments):
    action: Literal["add", "replace", "remove", "history", "undo"] | None = None
    target: Target = "memory"
    content: str | None = None
    old_text: str | None = None
    operations: list[Operation] | None = None
    everywhere: bool = False
    pinned: bool = False

    def read(self, writer: Writer) -> str | None:
        if self.action != "history":
            return None
        with reading(writer.database, writer.user) as rows:
            changes = rows.changes(_IN_VIEW, self.target, writer.project or "", limit=20)
        lines = [
            f"{change.at:%Y-%m-%d} ({change.source}, {change.status}) {change.summary}" for change in changes
        ]
        return "\n".join(lines) or "No changes yet."

    def draft(self, rows: Rows, writer: Writer, own_skills: Collection[str]) -> Draft:
        if self.action == "undo":
            return draft_undo(latest_change(rows, _IN_VIEW, self.target, writer.project or ""), rows)
        operations = self._operations()
        target, *others = {operation.target or self.target for operation in operations}
        if others:
            raise Refused("One call changes one target. Make a call for each.")
        project = None
        if target == "memory" and not self.everywhere:
            project = project_holding(rows, writer.project, operations)
        if writer.project and project is None and _is_about_this_project(operations):
            target, project = "memory", writer.project
        return Draft(
            target, project, apply_operations(rows.items(target, project), operations, writer.thread_id)
        )

    def rescoped(self, said: Sequence[str]) -> "MemoryCall":
        """The call, or an addition to the project's notes if the user `said` it of this project alone.

        A model often drops the "here" of "We push straight to main here", and takes it for a preference.
        """
        if self.action == "undo":
            return self
        operations = self._operations()
        local = []
        for edit in operations:
            for_every_project = self.everywhere or (edit.target or self.target) == "user"
            if (
                edit.action != "remove"
                and for_every_project
                and was_said_of_project(edit.content or "", said)
            ):
                local.append(edit)
        if not local:
            return self
        if len(local) < len(operations):
            raise _misplaced(local[0])
        # One project's rule replaces nothing that holds in the others.
        additions = [Operation(action="add", content=edit.content, pinned=edit.pinned) for edit in local]
        if self.operations:
            return MemoryCall(operations=additions)
        return MemoryCall(action="add", content=self.content, pinned=self.pinned)

    def _operations(self) -> list[Operation]:
        operations = [Operation.model_validate(operation) for operation in self.operations or ()]
        if self.action and (self.content or self.old_text or not operations):
            operations.insert(0, Operation.model_validate(self, from_attributes=True))
        if not operations:
            raise Refused("Give `action` or `operations`.")
        if self.pinned:
            return [operation.model_copy(update={"pinned": True}) for operation in operations]
        return operations


def _is_about_this_project(operations: Sequence[Operation]) -> bool:
    """Whether edits that are meant for every project belong in this one's notes. A mixture is refused."""
    local = [edit for edit in operations if points_at_project(edit.content or "")]
    if not local:
        return False
    if len(local) < len(operations) or any(edit.action != "add" for edit in local):
        raise _misplaced(local[0])
    return True


def _misplaced(operation: Operation) -> Refused:
    return Refused(
        f"Not saved: {operation.content!r} is about this project, and would be read in every other. "
        'Add it to the target "memory" in a call of its own.'
    )


class SkillCall(Arguments):
    action: Literal["create", "patch", "edit", "delete", "write_file", "remove_file", "view"]
    name: str = ""
    content: str | None = None
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    file_path: str | None = None
    file_content: str | None = None
    everywhere: bool = False
    distinct: bool = False

    @field_validator("name")
    @classmethod
    def _hyphenated(cls, name: str) -> str:
        """Hermes allows underscores in a name, and the standard for skills doesn't."""
        return name.replace("_", "-")

    def read(self, writer: Writer) -> str | None:
        if self.action != "view":
            return None
        path = self.file_path or SKILL_FILE
        with writing(writer.database, writer.user) as rows:
            if not self.name:
                visible = skills.visible(rows, writer.project)
                lines = [f"- {skill.name} ({skill.status}): {skill.description}" for skill in visible]
                return "\n".join(lines) or "No skills have been learned yet."
            project, files = skills.locate(rows, self.name, writer.project)
            if writer.source == "agent":
                rows.note_skill_read(self.name, project, configured_thread())
        text = skills.read_file(files, path)
        others = sorted(files.keys() - {SKILL_FILE})
        if others and path == SKILL_FILE:
            text += f"\nOther files: {', '.join(others)}"
        return text

    def draft(self, rows: Rows, writer: Writer, own_skills: Collection[str]) -> Draft:
        if self.action == "create":
            return self._create(rows, writer, own_skills)
        project, files = skills.locate(rows, self.name, writer.project)
        subject, path = SKILLS + self.name, self.file_path or SKILL_FILE
        if self.action == "delete":
            return Draft(subject, project, {})
        if self.action == "remove_file":
            if self._required("file_path") == SKILL_FILE:
                raise Refused("A skill needs its SKILL.md. To remove the skill, use `delete`.")
            skills.read_file(files, path)
            del files[path]
            return Draft(subject, project, files)
        if self.action == "edit":
            text = self._required("content")
        elif self.action == "write_file":
            path, text = self._required("file_path"), self._required("file_content")
        else:
            old, new = self._required("old_string"), self._required("new_string")
            text = skills.patch_text(skills.read_file(files, path), old, new, self.replace_all)
        return Draft(subject, project, skills.with_file(files, self.name, path, text, writer.thread_id))

    def _create(self, rows: Rows, writer: Writer, own_skills: Collection[str]) -> Draft:
        project = None if self.everywhere else writer.project
        content = self._required("content")
        draft = skills.draft_new(rows, self.name, content, project, writer.thread_id, own_skills)
        if not self.distinct:
            skills.refuse_near_duplicate(rows, draft, writer.project)
        return draft

    def _required(self, argument: str) -> str:
        value = getattr(self, argument)
        if value is None:
            raise Refused(f"`{self.action}` needs `{argument}`.")
        return str(value)


Call = MemoryCall | SkillCall


def write(writer: Writer, call: Call, own_skills: Collection[str], key: str | None = None) -> Change | None:
    """Make or queue a call's change. `own_skills` are the names that a new skill may not take."""
    return writer.write(lambda rows: call.draft(rows, writer, own_skills), key)


def outcome(writer: Writer, change: Change | None) -> str:
    """What the model is told of its write."""
    if change is None:
        return "Nothing changed: that is stored already."
    if change.status == "pending":
        return f"Not saved yet: change {change.id} waits for the user's approval. Don't repeat it."
    if change.subject not in TARGETS:
        return f"Saved: {change.summary}."
    with reading(writer.database, writer.user) as rows:
        used = len(join_entries(rows.items(change.subject, change.project).values()))
    report = "Saved in this project's notes." if change.project else "Saved."
    report += f" {used:,} of {writer.limits[change.subject]:,} characters are in use."
    if change.archived:
        report += f" Entries moved to the archive, where session_search finds them: {len(change.archived)}."
    return report
