"""What a sandbox must show of this machine for the programs on PATH, and the project's git, to work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from benthic.cli.session import git

_SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/dev")))
# What an installation keeps beside its programs. Not all that is there: ~/.cargo also holds credentials.
_PARTS = "bin lib lib64 libexec include conf pkg pyvenv.cfg version versions installs plugins registry"
_VARIABLES = "PATH LANG LC_ALL TZ VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION JAVA_HOME GOROOT NVM_DIR"
_MAX_LINKS = 10


def variables() -> dict[str, str]:
    """The few variables that say where programs are. Any other may hold a key."""
    found = {name: os.environ[name] for name in _VARIABLES.split() if name in os.environ}
    if (Path.home() / ".rustup").is_dir():
        found["RUSTUP_HOME"] = str(Path.home() / ".rustup")
    return found


def program_folders() -> list[Path]:
    """The folders on PATH that exist."""
    return [Path(each) for each in os.get_exec_path() if os.path.isabs(each) and os.path.isdir(each)]


def toolchain(folders: Sequence[Path]) -> list[Path]:
    """The installations, outside the folders, of the programs on PATH and in the folders' own venvs."""
    waiting = [*program_folders(), *(each / name / "bin" for each in folders for name in (".venv", "venv"))]
    seen: set[Path] = set()
    shown = {Path.home() / ".rustup"}
    while waiting:
        programs = waiting.pop()
        if programs in seen or not os.path.isdir(programs):
            continue
        seen.add(programs)
        shown.update(_installation(programs))
        for program in _linked_programs(programs):
            shown.add(program)
            if program.parent.name == "bin":
                waiting.append(program.parent)
    return _outermost(shown, [*_SYSTEM, *folders])


def repository(folder: Path, folders: Sequence[Path]) -> list[Path]:
    """What git needs outside the folders: the rest of the repository, or a worktree's main `.git`."""
    found = {*git.paths(folder, "--show-toplevel"), *git.paths(folder, "--git-common-dir")}
    return _outermost(found, folders)


def _installation(programs: Path) -> list[Path]:
    prefix = programs.parent
    if programs.name not in ("bin", "shims") or Path.home().is_relative_to(prefix):
        return [programs]
    parts = [programs, *(prefix / name for name in _PARTS.split())]
    if (prefix / "go.env").exists() or (prefix / "conda-meta").exists():
        return [prefix]
    return parts


def _linked_programs(programs: Path) -> Iterator[Path]:
    """Each step of the way from the links in a folder to the programs that they stand for."""
    with suppress(OSError), os.scandir(programs) as entries:
        for entry in entries:
            if not (entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK)):
                continue
            path = Path(entry)
            for _ in range(_MAX_LINKS):
                if not path.is_symlink():
                    break
                path = Path(os.path.normpath(path.parent / path.readlink()))
                yield path


def _outermost(paths: set[Path], shown_already: Sequence[Path]) -> list[Path]:
    """The paths that exist and lie in no other. Never the home folder or one above it, which hold keys."""
    covered, kept = set(shown_already), []
    for path in sorted(paths):
        if not covered.isdisjoint((path, *path.parents)) or not os.path.exists(path):
            continue
        real = path.resolve()
        is_in_a_folder = any(real.is_relative_to(each) for each in shown_already if each not in _SYSTEM)
        if not is_in_a_folder and not Path.home().resolve().is_relative_to(real):
            covered.add(path)
            kept.append(path)
    return kept
