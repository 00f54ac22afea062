"""What the journal stores about one tool call, or one rewind."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from benthic._backend_core.native import Saved

FORMAT = 2

# A file as it was: {"digest", "mode", "link", "is_dir"}. None if there was none.
Entry = dict[str, Any] | None
UNKNOWN: Entry = {"digest": None, "mode": None, "link": None, "is_dir": False}


@dataclass
class FileChange:
    """One file, link or folder. `path` is its exact name, with a surrogate for a byte that isn't UTF-8."""

    path: str
    before: Entry
    after: Entry
    in_state: bool = False  # checkpoints restore these, not the journal
    began: float = 0  # when `before` was seen, and
    ended: float = 0  # when `after` was: the calls of parallel subagents overlap
    pending: bool = False  # recorded ahead of the write, which may not have happened
    doubtful: bool = False  # it may be someone else's: it was seen only after a crash, or was moved in
    moved_in: bool = False  # from a place that isn't covered, so that this may be the only copy
    partial: bool = False  # of a rewind, which went back only as far as someone else's version

    def digests(self) -> list[str]:
        return [entry["digest"] for entry in (self.before, self.after) if entry and entry["digest"]]


@dataclass
class Record:
    """`checkpoint` is the main agent's at the time; checkpoint ids sort by age.

    A "rewound" record cancels the records since checkpoint `back_to` for the paths that it lists. Until
    it has finished it is "rewinding", and cancels nothing. Once "redone", it lists only the paths that the
    redo left alone. A "pruned" record says that those up to its checkpoint are gone.
    """

    key: str
    status: Literal["started", "paused", "failed", "done", "rewinding", "rewound", "redone", "pruned"]
    checkpoint: str
    time: float
    turn: str | None = None
    agents: list[str] = field(default_factory=list)  # the subagents that the call ran inside
    tool: str = ""
    command: str | None = None
    has_effects: bool = False  # ones that a rewind can't undo
    result: str | None = None
    changes: list[FileChange] = field(default_factory=list)
    back_to: str | None = None
    folder: str | None = None  # the workspace on this machine, if there is one
    inode: int | None = None  # that folder's, which a rename keeps
    snapshot: Literal["open", "closed"] | None = None  # of a command: whether its changes are known yet
    uncovered: str | None = None  # why a command's changes are not all here
    skipped: dict[str, str] = field(default_factory=dict)  # what it changed that isn't here, and why
    spare: list[str] = field(default_factory=list)  # contents that were stored for changes that never came
    size: int = 0  # the bytes of content that were first stored for this record

    def dump(self) -> dict[str, Any]:
        # As ASCII inside the value, since Postgres takes no NUL or lone surrogate in JSON.
        return {"format": FORMAT, "record": json.dumps(self, default=vars)}

    @classmethod
    def load(cls, value: dict[str, Any]) -> Self:
        data = json.loads(checked(value)["record"])
        return cls(**{**data, "changes": [FileChange(**change) for change in data["changes"]]})

    def digests(self) -> set[str]:
        return {*self.spare, *(digest for change in self.changes for digest in change.digests())}


Step = tuple[Record, FileChange]


def checked(value: dict[str, Any]) -> dict[str, Any]:
    if value["format"] > FORMAT:
        raise ValueError(
            f"The journal has format {value['format']}, from a newer Benthic. Upgrade to read it."
        )
    return value


def in_force(records: Iterable[Record]) -> Iterator[Record]:
    """The calls in order, without what rewinds have undone."""
    calls: list[Record] = []
    for record in records:
        if record.status in ("rewound", "redone"):
            undone = {change.path for change in record.changes if not change.partial}
            for call in calls:
                if call.checkpoint < (record.back_to or ""):
                    continue
                call.changes = [change for change in call.changes if change.path not in undone]
                if record.status == "rewound":
                    call.changes = [change for change in call.changes if not change.in_state]
                    call.has_effects = False
            calls.append(replace(record, changes=[change for change in record.changes if change.partial]))
        elif record.status not in ("rewinding", "pruned"):
            calls.append(replace(record))
    return (call for call in calls if call.changes or call.has_effects)


def by_path(calls: Iterable[Record]) -> dict[str, list[Step]]:
    """Each path's changes, in the order in which they began."""
    steps = [(call, change) for call in calls for change in call.changes]
    steps.sort(key=lambda step: (step[0].checkpoint, step[1].began or step[0].time))
    chains: dict[str, list[Step]] = {}
    for call, change in steps:
        chains.setdefault(change.path, []).append((call, change))
    return chains


def latest(chain: list[Step]) -> FileChange:
    """The change that ended last."""
    return max(reversed(chain), key=lambda step: (step[0].checkpoint, step[1].ended))[1]


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def entry_of(saved: Saved | None) -> Entry:
    if saved is None:
        return None
    digest = None if saved.is_dir or saved.link is not None else digest_of(saved.content)
    return {"digest": digest, "mode": saved.mode, "link": saved.link, "is_dir": saved.is_dir}


def kind_of(entry: Entry) -> Literal["file", "link", "folder"] | None:
    if entry is None:
        return None
    if entry["is_dir"]:
        return "folder"
    return "file" if entry["link"] is None else "link"


def same(left: Entry, right: Entry) -> bool:
    """Whether two entries hold the same content. A changed mode loses nobody's work."""
    if left is None or right is None:
        return left is right
    return UNKNOWN not in (left, right) and {**left, "mode": None} == {**right, "mode": None}
