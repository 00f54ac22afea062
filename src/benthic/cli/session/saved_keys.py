"""The API keys that `benthic setup` has saved.

They are passed to the model's client alone, and never put in the environment, which commands inherit.
"""

from pathlib import Path
from typing import Any

from benthic.cli.common import home, read_record, write_record

_VERSION = 1


def keys_file() -> Path:
    return home() / "keys.json"


def holds_keys(folder: Path) -> bool:
    """Whether this real path holds the home folder, with its keys, or the file of saved ones."""
    if Path.home().resolve().is_relative_to(folder):
        return True
    return keys_file().exists() and keys_file().resolve().is_relative_to(folder)


def saved_key(owner: str) -> str | None:
    """The key for a provider, by its name, or for a server, by its URL."""
    return _read().get(owner.rstrip("/"))


def save_key(owner: str, key: str) -> None:
    from filelock import FileLock

    with FileLock(keys_file().with_suffix(".lock")):
        write_record(keys_file(), _VERSION, {"keys": {**_read(), owner.rstrip("/"): key}})


def _read() -> dict[str, str]:
    def parse(record: Any) -> dict[str, str]:
        return {owner: key.strip() for owner, key in record["keys"].items()}

    return read_record(keys_file(), _VERSION, parse, made_by="benthic setup") or {}
