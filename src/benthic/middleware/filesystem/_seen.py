"""Which content of a file a thread has seen.

The record is in each tool result's `response_metadata`, so it is stored, resumed and rewound with the
conversation, and is sent to no model.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from benthic._langgraph.step import current_step

_KEY = "benthic_seen_v1"


def record(tool: str, path: str, version: str | None, changed: str | None = None) -> dict[str, Any]:
    """Metadata for a result after which `path` has `version`. An edit names the version that it `changed`."""
    if version is None:
        return {}
    entry = {"path": path, "version": version, **({"changed": changed} if changed else {})}
    # The results of one reply reach the state only together.
    current_step().shared.setdefault(_KEY, []).append((tool, entry))
    return {_KEY: entry}


def path_seen(result: Any) -> str | None:
    """The backend's name for the file that a result is about, if it was recorded."""
    path: str | None = result.response_metadata.get(_KEY, {}).get("path")
    return path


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
    for tool, entry in reversed(current_step().shared.get(_KEY, ())):
        # A write beside a reread was composed from the older text, so that reread vouches for nothing.
        if entry["path"] == path and not (tool == "read_file" and knows_of(messages, path)):
            yield entry
    yield from _stored(messages, path)


def _stored(messages: Sequence[Any], path: str) -> Iterator[dict[str, str]]:
    for message in reversed(messages):
        entry = getattr(message, "response_metadata", {}).get(_KEY)
        if entry is not None and entry["path"] == path:
            yield entry
