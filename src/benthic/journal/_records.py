"""What the journal stores about one tool call, or one rewind."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

FORMAT = 1

# A file as it was: {"digest", "mode", "link", "is_dir"}. None if there was none.
Entry = dict[str, Any] | None
UNKNOWN: Entry = {"digest": None, "mode": None, "link": None, "is_dir": False}


@dataclass
class FileChange:
    path: str
    before: Entry
    after: Entry
    in_state: bool = False  # checkpoints restore these, not the journal


@dataclass
class Record:
    """`checkpoint` is the main agent's at the time; checkpoint ids sort by age.

    A "rewound" record cancels the records since checkpoint `back_to` for the paths that it lists.
    A "pruned" record says that those up to its checkpoint are gone.
    """

    key: str
    status: Literal["started", "paused", "failed", "done", "rewound", "pruned"]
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

    def dump(self) -> dict[str, Any]:
        # As ASCII inside the value, since Postgres takes no NUL or lone surrogate in JSON.
        return {"format": FORMAT, "record": json.dumps(asdict(self))}

    @classmethod
    def load(cls, value: dict[str, Any]) -> Self:
        data = json.loads(checked(value)["record"])
        return cls(**{**data, "changes": [FileChange(**change) for change in data["changes"]]})

    def digests(self) -> set[str]:
        entries = (entry for change in self.changes for entry in (change.before, change.after))
        return {entry["digest"] for entry in entries if entry and entry["digest"]}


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
        if record.status == "rewound":
            undone = {change.path for change in record.changes}
            for call in calls:
                if call.checkpoint >= (record.back_to or ""):
                    call.changes = [c for c in call.changes if c.path not in undone and not c.in_state]
                    call.has_effects = False
        elif record.status != "pruned":
            calls.append(record)
    return (call for call in calls if call.changes or call.has_effects)


def same(left: Entry, right: Entry) -> bool:
    """Whether two entries hold the same content. A changed mode loses nobody's work."""
    if left is None or right is None:
        return left is right
    return UNKNOWN not in (left, right) and {**left, "mode": None} == {**right, "mode": None}
