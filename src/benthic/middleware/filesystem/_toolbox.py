"""What every file tool has at hand during a call, and the record of which content a thread has seen.

That record is in each tool result's `response_metadata`, so it is stored, resumed and rewound with the
conversation, and is sent to no model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.scope import step_local
from benthic._files.files import Files
from benthic._files.permissions import Access

Overwrite = Literal["seen", "always", "never"]


@dataclass(frozen=True)
class Settings:
    overwrite: Overwrite
    tokens: int | None
    grep_max_count: int | None
    max_execute_timeout: int
    line_numbers: bool = False


@dataclass
class Toolbox:
    """The tools' base, for one call that the permissions let through. A tool replies or raises Refusal."""

    io: IO
    files: Files
    access: Access
    settings: Settings
    state: Mapping[str, Any]


@dataclass
class _SeenInStep:
    """The results of one reply reach the state only together, so until then their records are here."""

    records: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # with the tool's name


def record_seen(tool: str, path: str, version: str | None, changed: str | None = None) -> dict[str, Any]:
    """Metadata for a result after which `path` has `version`. An edit names the version that it `changed`."""
    if version is None:
        return {}
    entry = {"path": path, "version": version}
    if changed:
        entry["changed"] = changed
    step_local(_SeenInStep).records.append((tool, entry))
    return {keys.SEEN: entry}


def has_seen(messages: Sequence[Any], path: str, version: str) -> bool:
    """Whether the thread read or wrote this version, or made it by editing one that it had seen."""
    wanted = {version}
    for entry in _entries(messages, path):
        if entry["version"] in wanted:
            if "changed" not in entry:
                return True
            wanted.add(entry["changed"])
    return False


def knows_of(messages: Sequence[Any], path: str) -> bool:
    """Whether an earlier reply read or wrote any version."""
    return any("changed" not in entry for entry in _stored(messages, path))


def _entries(messages: Sequence[Any], path: str) -> Iterator[dict[str, str]]:
    """The latest first."""
    for tool, entry in reversed(step_local(_SeenInStep).records):
        # A write beside a reread was composed from the older text, so that reread vouches for nothing.
        if entry["path"] == path and not (tool == "read_file" and knows_of(messages, path)):
            yield entry
    yield from _stored(messages, path)


def _stored(messages: Sequence[Any], path: str) -> Iterator[dict[str, str]]:
    for message in reversed(messages):
        entry = getattr(message, "response_metadata", {}).get(keys.SEEN)
        if entry is not None and entry["path"] == path:
            yield entry
