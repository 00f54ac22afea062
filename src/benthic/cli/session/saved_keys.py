"""The API keys that `benthic setup` has saved, and where they and the tokens of MCP servers are.

The keys are passed to the model's client alone, and never put in the environment, which commands inherit.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benthic.cli.common import home, read_record, write_record

_VERSION = 1


def keys_file() -> Path:
    return home() / "keys.json"


def token_folder() -> Path:
    return home() / "mcp-tokens"


def secrets() -> list[Path]:
    """The real paths of the saved keys and of the MCP tokens, as far as they exist."""
    return [path.resolve() for path in (keys_file(), token_folder()) if os.path.exists(path)]


def secrets_in(folders: Sequence[Path]) -> list[Path]:
    """The secrets that a search of these real paths would reach."""
    return [
        secret
        for secret in secrets()
        if any(secret.is_relative_to(folder) or folder.is_relative_to(secret) for folder in folders)
    ]


def is_secret(real_path: Path) -> bool:
    return any(map(real_path.is_relative_to, secrets()))


def holds_keys(folder: Path) -> bool:
    """Whether this real path holds the home folder, with its keys, or a secret that Benthic has saved."""
    return Path.home().resolve().is_relative_to(folder) or bool(secrets_in([folder]))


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
