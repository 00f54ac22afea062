"""What the command finds out about the git repository that a folder is in."""

import os
import re
import subprocess
from pathlib import Path

# A repository's settings that have git start a program, fetch, or work elsewhere, even while it only reads.
_ACTIVE_SETTING = re.compile(
    r"core\.fsmonitor\n(?!(true|false)\Z)|(core\.worktree|diff\.external|diff\..*\.(command|textconv)"
    r"|filter\..*|gpg\.(.*\.)?program|hook\..*|extensions\.partialclone|remote\..*\.promisor)(\n|\Z)"
)


def top(folder: Path) -> Path:
    """The top of the repository whose instructions, commands and hooks count in `folder`, or else `folder`.

    A repository of dotfiles doesn't count: a project's files could import the keys in the home folder.
    """
    folder = folder.resolve()
    above = [each for each in folder.parents[:-1] if not Path.home().resolve().is_relative_to(each)]
    return next((each for each in (folder, *above) if os.path.exists(each / ".git")), folder)


def folders_from_top(folder: Path) -> list[Path]:
    """Each folder from the repository's `top` down to this one."""
    folder, highest = folder.resolve(), top(folder)
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(highest)]


def paths(folder: Path, *question: str) -> list[Path]:
    """The real path that `git rev-parse` answers with. The list is empty outside a repository."""
    answer = _output(folder, "rev-parse", *question)
    if answer is None:
        return []
    return [(folder / os.fsdecode(answer)).resolve()]


def main_worktree(folder: Path) -> Path | None:
    """A home folder that is a repository, for dotfiles, doesn't count: it isn't every folder's project."""
    for common in paths(folder, "--git-common-dir"):
        root = common.parent if common.name == ".git" else common
        if root != Path.home().resolve():
            return root
    return None


def origin(folder: Path) -> str:
    """The URL of the remote `origin`. Empty if there is none."""
    answer = _output(folder, "config", "--get", "remote.origin.url") or b""
    return answer.decode(errors="backslashreplace").strip()


def is_passive(folder: Path) -> bool:
    """Whether the repository here, which may have come in an archive, has git run nothing of its choosing."""
    if not os.path.isdir(folder):
        return True
    try:
        hook = _run(folder, "rev-parse", "--git-path", "hooks/post-index-change")  # `git status` would run it
        settings = _run(folder, "config", "--list", "--show-scope", "-z")
    except (OSError, subprocess.TimeoutExpired):
        return False
    if hook.returncode == 0 and os.path.lexists(folder / os.fsdecode(hook.stdout.removesuffix(b"\n"))):
        return False
    fields = os.fsdecode(settings.stdout).split("\0")
    for scope, setting in zip(fields[::2], fields[1::2], strict=False):
        if scope in ("local", "worktree") and _ACTIVE_SETTING.match(setting):
            return False
    return settings.returncode == 0


def _output(folder: Path, *arguments: str) -> bytes | None:
    """What git prints, or None if it is missing or fails."""
    try:
        done = _run(folder, *arguments)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.removesuffix(b"\n") if done.returncode == 0 else None


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    command = ["git", "--no-pager", *arguments]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
