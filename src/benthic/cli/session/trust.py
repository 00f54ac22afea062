"""The folders whose own files may start programs, loosen approvals and choose the model."""

import json
import shlex
from pathlib import Path

from filelock import FileLock

from benthic.cli.common import Failure, home, read_text
from benthic.cli.session import mcp
from benthic.cli.settings import PROJECT_FILE, settings_needing_trust

_VERSION = 1


def is_trusted(folder: Path) -> bool:
    return str(folder.resolve()) in _trusted_folders()


def set_trusted(folder: Path, trusted: bool) -> None:
    path, name = home() / "trusted.json", str(folder.resolve())
    with FileLock(path.with_suffix(".lock")):
        folders = _trusted_folders()
        if trusted:
            folders.add(name)
        else:
            folders.discard(name)
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps({"version": _VERSION, "folders": sorted(folders)}, indent=2))
        draft.replace(path)


def trust_requests(folder: Path) -> list[str]:
    """What the project's files ask for that takes trust, one line for each."""
    settings = settings_needing_trust(folder)
    lines = [f"{PROJECT_FILE}: {key} = {json.dumps(value)}" for key, value in settings.items()]
    for name, server in mcp.read_servers(folder / mcp.PROJECT_FILE).items():
        environment = [f"{key}={value}" for key, value in server.env.items()]
        target = server.url or shlex.join([*environment, server.command or "", *server.args])
        lines.append(f"{mcp.PROJECT_FILE}: {name}: {target}")
    return lines


def _trusted_folders() -> set[str]:
    path = home() / "trusted.json"
    text = read_text(path)
    if text is None:
        return set()
    try:
        record = json.loads(text)
        if record["version"] > _VERSION:
            raise Failure(f"{path} was written by a newer Benthic. Upgrade Benthic.")
        return set(record["folders"])
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{path} is damaged. Delete it, then run `benthic trust` again.") from None
