"""Edits to a bounded list of entries."""

import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel
from pydantic.json_schema import SkipJsonSchema

from benthic.memory._storage.records import Entry, Items, Refused, Target
from benthic.memory._storage.screen import screen
from benthic.memory._storage.tables import Rows

SEPARATOR = "\n§\n"
MAX_ENTRY = 100_000


class Operation(BaseModel):
    action: Literal["add", "replace", "remove"]
    content: str | None = None
    old_text: str | None = None
    pinned: SkipJsonSchema[bool] = False
    target: SkipJsonSchema[Target | None] = None  # not offered, but a model that gives it means it


def fingerprint(text: str) -> str:
    """An entry's key. Texts that differ only in case, spacing or a full stop are one entry."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".。!")
    return hashlib.blake2b(plain.encode(), digest_size=8).hexdigest()


def join_entries(entries: Iterable[Entry]) -> str:
    return SEPARATOR.join(entry.text for entry in entries)


def split_entries(text: str) -> list[str]:
    """The entries of a text, in which a line holding only `§` ends an entry."""
    entries: list[list[str]] = [[]]
    for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        if line.strip() == "§":
            entries.append([])
        else:
            entries[-1].append(line.rstrip())
    texts = ["\n".join(lines).strip() for lines in entries]
    return [text for text in texts if text]


def apply_operations(
    items: Items, operations: Sequence[Operation], thread_id: str | None
) -> dict[str, Entry]:
    """The entries after all the operations, or `Refused`. What replaces a pinned entry is pinned."""
    result = dict(items)
    for operation in operations:
        pinned = operation.pinned
        if operation.action != "add":
            old = result.pop(find_entry(result, operation.old_text))
            pinned = pinned or old.pinned
        if operation.action == "remove":
            continue
        texts = split_entries(operation.content or "")
        if not texts:
            raise Refused(f"`{operation.action}` needs `content`.")
        result = add_entries(result, texts, thread_id)
        if pinned:
            for key in map(fingerprint, texts):
                result[key] = replace(result[key], pinned=True)
    return result


def check_entry(text: str) -> None:
    """Raise `Refused` if the text may not be stored as an entry."""
    if len(text) > MAX_ENTRY:
        raise Refused(f"An entry holds at most {MAX_ENTRY:,} characters, not {len(text):,}.")
    screen(text)


def add_entries(items: Items, texts: Iterable[str], thread_id: str | None) -> dict[str, Entry]:
    """The entries plus each new one of `texts`, or `Refused` if one may not be stored."""
    result = dict(items)
    # Entries are ordered by date, so a new one comes last whatever the clocks of other workers say.
    at = max([datetime.now(UTC), *(entry.at for entry in items.values())])
    for text in texts:
        check_entry(text)
        at += timedelta(microseconds=1)
        result.setdefault(fingerprint(text), Entry(text, at, thread_id))
    return result


def rewrite_entries(items: Items, texts: Sequence[str], thread_id: str | None) -> dict[str, Entry]:
    """Exactly these texts. Those that were there already keep their date and thread."""
    wanted = set(texts)
    return add_entries({key: entry for key, entry in items.items() if entry.text in wanted}, texts, thread_id)


def entries_over_limit(items: Items, limit: int, newest: Collection[str] = ()) -> dict[str, Entry]:
    """The entries that must leave for the rest to fit.

    First go any that could never fit, then the oldest, then the `newest`, and the pinned ones last.
    """

    def priority(key: str) -> tuple[bool, bool, bool, datetime]:
        entry = items[key]
        return len(entry.text) <= limit, entry.pinned, key in newest, entry.at

    size = len(join_entries(items.values()))
    leaving = {}
    for key in sorted(items, key=priority):
        if size <= limit:
            break
        leaving[key] = items[key]
        size -= len(items[key].text) + len(SEPARATOR)
    return leaving


def project_holding(rows: Rows, project: str | None, operations: Sequence[Operation]) -> str | None:
    """The project whose notes to edit: `project`, or None if only the user's notes have the `old_text`."""
    named = [edit.old_text.strip() for edit in operations if edit.old_text and edit.action != "add"]
    for scope in (project, None):
        texts = [entry.text for entry in rows.items("memory", scope).values()]
        if any(wanted in text for wanted in named for text in texts):
            return scope
    return project


def find_entry(items: Items, old_text: str | None) -> str:
    """The key of the one entry that holds `old_text`, or `Refused`."""
    wanted = (old_text or "").strip()
    if not wanted:
        raise Refused("`replace` and `remove` need `old_text`: a part of the entry that no other has.")
    exact = [key for key, entry in items.items() if entry.text == wanted]
    found = exact or [key for key, entry in items.items() if wanted in entry.text]
    if len(found) == 1:
        return found[0]
    listing = "".join(f"\n- {items[key].text}" for key in found or items) or " none"
    if found:
        raise Refused(f"{len(found)} entries hold {wanted!r}. Give text that only one has:{listing}")
    raise Refused(f"No entry holds {wanted!r}. The entries are:{listing}")
