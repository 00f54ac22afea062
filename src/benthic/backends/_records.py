"""Files as the `FileData` records that state and stores hold."""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from benthic.backends.protocol import FileData, FileInfo


def now() -> str:
    return datetime.now(UTC).isoformat()


def content_of(record: Any) -> str:
    """A record's content. Older records hold a list of lines, or are a plain string."""
    content = record.get("content") if isinstance(record, Mapping) else record
    if isinstance(content, list) and all(isinstance(line, str) for line in content):
        return "\n".join(content)
    if not isinstance(content, str):
        raise TypeError(
            f"File content must be a string or a legacy list of strings, got {type(content).__name__}."
        )
    return content


def to_bytes(record: Any) -> bytes:
    if isinstance(record, bytes):
        return record
    encoding = record.get("encoding") or "utf-8" if isinstance(record, Mapping) else "utf-8"
    if str(encoding).lower() not in ("utf-8", "utf8", "base64"):
        raise OSError(f"it is stored with the unknown encoding {encoding!r}, perhaps by a newer version")
    try:
        content = content_of(record)
        return base64.b64decode(content) if encoding == "base64" else content.encode("utf-8", "replace")
    except (TypeError, binascii.Error) as error:
        raise OSError(f"what is stored there is not a file. {error}") from None


def from_bytes(data: bytes, old: Any = None) -> FileData:
    """The record for `data`. It keeps the creation time of `old`, and any keys that others added."""
    content, encoding = None, "utf-8"
    if b"\0" not in data:  # Postgres can't hold one in JSON
        with suppress(UnicodeError):
            content = data.decode()
    if content is None:
        content, encoding = base64.b64encode(data).decode(), "base64"
    stamp = now()
    record: Any = {
        "content": "",
        "encoding": "",
        "created_at": stamp,
        **(old if isinstance(old, Mapping) else {}),
    }
    record.update(content=content, encoding=encoding, modified_at=stamp)
    return record  # type: ignore[no-any-return]


def describe(path: str, record: Any) -> FileInfo | None:
    """None if the record is not a file."""
    try:
        size = len(to_bytes(record))
    except OSError:
        return None
    stamp = record.get("modified_at", "") if isinstance(record, Mapping) else ""
    return {"path": path, "is_dir": False, "size": size, "modified_at": stamp}


def keys_for(path: str) -> tuple[str, str]:
    """The keys that `path` may be stored under: people leave out the first slash."""
    return path, path[1:]


def path_of(key: str) -> str:
    return key if key.startswith("/") else "/" + key
