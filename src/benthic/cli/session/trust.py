"""The folders whose own files may start programs, loosen approvals and choose the model."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from benthic.cli.common import home, read_record, write_record
from benthic.cli.session import git, mcp
from benthic.cli.session.hooks.files import Hook, project_hooks
from benthic.cli.settings import PROJECT_FILE, settings_needing_trust

_VERSION = 2  # version 1 had no `hooks`


def is_trusted(folder: Path) -> bool:
    return str(folder.resolve()) in _trusted_folders()


def may_run_hooks(folder: Path) -> bool:
    """Whether this folder is trusted, or one above it whose hooks apply here."""
    return any(map(is_trusted, git.folders_from_top(folder)))


def set_trusted(folder: Path, trusted: bool) -> None:
    """Trust the folder with the hooks that it has now, or stop trusting it."""
    path, name = home() / "trusted.json", str(folder.resolve())
    with FileLock(path.with_suffix(".lock")):
        folders = _trusted_folders()
        if trusted:
            folders[name] = sorted({_entry(hook, folder) for hook in project_hooks(folder, strict=True)})
        else:
            folders.pop(name, None)
        hooks = {each: digests for each, digests in sorted(folders.items()) if digests}
        write_record(path, _VERSION, {"folders": sorted(folders), "hooks": hooks})


def untrusted(folder: Path, hooks: Sequence[Hook]) -> list[Hook]:
    """Those that need trust, and aren't as they were when the user trusted this folder or their own."""
    own = [hook for hook in hooks if hook.needs_trust]
    if not own:
        return []
    entries = _trusted_folders()

    def is_listed(hook: Hook, under: Path) -> bool:
        return _entry(hook, under) in entries.get(str(under.resolve()), ())

    return [hook for hook in own if not (is_listed(hook, folder) or is_listed(hook, hook.folder))]


def _entry(hook: Hook, folder: Path) -> str:
    """What `folder` stores to trust a hook: its digest, after a `../` for each step up to its own folder."""
    return Path(os.path.relpath(hook.folder.resolve(), folder.resolve()), hook.digest()).as_posix()


def trust_requests(folder: Path) -> list[str]:
    """What the project's files ask for that takes trust, one line for each."""
    return [*_settings_and_servers(folder), *map(str, project_hooks(folder, strict=False))]


def _settings_and_servers(folder: Path) -> list[str]:
    settings = settings_needing_trust(folder)
    lines = [f"{PROJECT_FILE}: {key} = {json.dumps(value)}" for key, value in settings.items()]
    for name, server in mcp.read_servers(folder / mcp.PROJECT_FILE).items():
        environment = [f"{key}={value}" for key, value in server.env.items()]
        target = server.url or shlex.join([*environment, server.command or "", *server.args])
        if server.cwd:
            target += f" (in {server.cwd})"
        lines.append(f"{mcp.PROJECT_FILE}: {name}: {target}")
    return lines


def open_requests(folder: Path) -> list[str]:
    """The requests that are ignored for now. In a trusted folder, those are new and changed hooks."""
    hooks = untrusted(folder, project_hooks(folder, strict=may_run_hooks(folder)))
    if is_trusted(folder):
        return [f"{hook} (new or changed)" for hook in hooks]
    return [*_settings_and_servers(folder), *map(str, hooks)]


def _trusted_folders() -> dict[str, list[str]]:
    """The digests of the trusted hooks of each trusted folder."""

    def parse(record: Any) -> dict[str, list[str]]:
        return {folder: list(record.get("hooks", {}).get(folder, ())) for folder in record["folders"]}

    return read_record(home() / "trusted.json", _VERSION, parse, made_by="benthic trust") or {}
