"""The API keys that `benthic setup` has saved.

They are passed to the model's client alone, and never put in the environment, which commands inherit.
"""

import json
import os
import tempfile
from pathlib import Path

from benthic.cli.common import Failure, home, read_text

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

    path = keys_file()
    with FileLock(path.with_suffix(".lock")):
        record = {"version": _VERSION, "keys": {**_read(), owner.rstrip("/"): key}}
        # A temporary file is readable by its owner alone from the start.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            json.dump(record, draft, indent=2)
        os.replace(draft.name, path)


def _read() -> dict[str, str]:
    path = keys_file()
    text = read_text(path)
    if text is None:
        return {}
    try:
        record = json.loads(text)
        if record["version"] > _VERSION:
            raise Failure(f"{path} was written by a newer Benthic. Upgrade Benthic.")
        return {owner: key.strip() for owner, key in record["keys"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Failure(f"{path} is damaged. Delete it, then run `benthic setup` again.") from None
