"""Which content of a file a thread has seen.

The record is in each tool result's `response_metadata`, so it is stored, resumed and rewound with the
conversation, and is sent to no model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from benthic._core import keys
from benthic._core.scope import step_local


@dataclass
class _SeenInStep:
    """The results of one reply reach the state only together, so until then their records are here."""

    records: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # with the tool's name


def record(tool: str, path: str, version: str | None, changed: str | None = None) -> dict[str, Any]:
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
