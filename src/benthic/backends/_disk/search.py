"""Walking folders on disk for `glob` and `grep`. Links to folders are never entered.

ripgrep, where it is installed, only names files that can't match, so what it skips changes no answer.
"""

import os
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain, islice
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from benthic.backends._storage import Walk
from benthic.backends.protocol import FileInfo
from benthic.text import paths
from benthic.text.glob import Glob, Ignore
from benthic.text.grep import BINARY_SUFFIXES, Query

_SMALL = 120_000  # a larger buffer would be mapped afresh for each file


_WORTH_A_PROCESS = 100
_OPTIONS = (
    *("--no-config", "--files-without-match", "--null", "--encoding=none", "--no-mmap", "--no-messages"),
    *("--hidden", "--no-require-git", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude"),
)


def file_info(path: str, status: os.stat_result) -> FileInfo:
    return {
        "path": path,
        "is_dir": False,
        "size": status.st_size,
        "modified_at": _stamp(int(status.st_mtime)),
    }


@lru_cache(maxsize=4096)
def _stamp(seconds: int) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).isoformat()
    except (ValueError, OverflowError, OSError):
        return ""


def matching(
    root: str, start: str, glob: Glob, walk: Walk, is_file: Callable[[str], bool]
) -> Iterator[FileInfo]:
    """The files that match, outside the folders that the walk skips. `is_file` judges links."""
    pending = [(start, glob.start)]
    while pending:
        folder, state = pending.pop()
        if time.monotonic() > walk.deadline:
            raise TimeoutError
        if folder != start and walk.skips(folder):
            continue
        wanted = glob.files(state)
        for entry in _entries(root, folder, walk.unreadable):
            name = entry.name
            if name == ".gitignore":
                walk.gitignores.add(folder + name)
            if entry.is_dir(follow_symlinks=False):
                if inside := glob.enter(state, name):
                    pending.append((f"{folder}{name}/", inside))
            elif wanted(name if name.isascii() else paths.canonical(name)):
                try:
                    if entry.is_file(follow_symlinks=False) or is_file(folder + name):
                        yield file_info(folder + name, entry.stat())
                except OSError:  # it has just gone, or is a link out of the root
                    continue


def searched(
    root: str,
    start: str,
    query: Query,
    glob: Glob | None,
    rules: Ignore,
    gitignore: Callable[[str], bytes | None],
) -> Iterator[str]:
    """The files that a grep covers, in path order. Links are left out: their targets are searched."""

    def children(folder: str, rules: Ignore) -> tuple[str, Ignore, Iterator[str]]:
        query.seconds_left()
        names = []
        for entry in _entries(root, folder, query.unreadable):
            if entry.is_file(follow_symlinks=False):
                _, dot, suffix = entry.name.rpartition(".")
                if not dot or suffix.lower() not in BINARY_SUFFIXES:
                    names.append(entry.name)
            elif entry.is_dir(follow_symlinks=False) and (entry.name != ".git" or query.include_ignored):
                names.append(entry.name + "/")
        if folder != start and not query.include_ignored and ".gitignore" in names:
            rules = rules.extended(folder, gitignore(folder))
        if rules:
            names = [name for name in names if not rules.skips(folder, name)]
        return folder, rules, iter(sorted(names))

    stack = [children(start, rules)]
    while stack:
        folder, rules, names = stack[-1]
        for name in names:
            if name[-1] == "/":
                stack.append(children(folder + name, rules))
                break
            if glob is None or glob.matches(folder[len(start) :] + name):
                yield folder + name
        else:
            stack.pop()


def holding(root: str, files: Iterable[str], query: Query) -> Iterator[str]:
    """Drop the small files that can't match, with the fewest system calls. The careful read comes after."""
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    for file in files:
        if query.literals:
            query.seconds_left()
            try:
                descriptor = os.open(root + file, flags)
                try:
                    data = os.read(descriptor, _SMALL)
                finally:
                    os.close(descriptor)
            except OSError:
                pass
            else:
                if len(data) < _SMALL and not query.may_match(data):
                    continue
        yield file


def _entries(root: str, folder: str, unreadable: list[str]) -> Iterator[os.DirEntry[str]]:
    descriptor = None
    try:
        if os.scandir in os.supports_fd:  # then each `stat` looks up one name, not a whole path
            descriptor = os.open(root + folder, os.O_RDONLY | os.O_DIRECTORY)
        with os.scandir(root + folder if descriptor is None else descriptor) as entries:
            yield from entries
    except FileNotFoundError:
        pass
    except OSError:
        unreadable.append(folder)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def find() -> str | None:
    """The program on PATH, or the one that the `ripgrep` extra put beside Python."""
    return shutil.which("rg") or shutil.which("rg", path=sysconfig.get_path("scripts"))


def sift(root: str, folder: str, files: Iterable[str], query: Query, glob: Glob | None) -> Iterator[str]:
    """Those of `files`, which lie in `folder` under `root`, that may match."""
    rest = iter(files)
    first = list(islice(rest, _WORTH_A_PROCESS))
    program = find() if len(first) == _WORTH_A_PROCESS and query.literals else None
    cleared: set[str] = set()
    if program is not None:
        with suppress(OSError), tempfile.TemporaryFile() as output:
            command = [program, *_OPTIONS, *_pattern(query), *_filters(query, glob), "--", "."]
            with Popen(command, cwd=root + folder, stdin=DEVNULL, stdout=output, stderr=PIPE) as process:
                try:
                    _walk_beside(process, rest, first, query)
                finally:
                    process.kill()
            output.seek(0)
            names = os.fsdecode(output.read()).replace(os.sep, "/").split("\0")[:-1]
            cleared = {folder + name[2:] for name in names}
    return (file for file in chain(first, rest) if file not in cleared)


def _walk_beside(process: Popen[bytes], rest: Iterator[str], found: list[str], query: Query) -> None:
    """Go on with the walk while ripgrep runs. It gets half the time, so that a huge tree still gives hits."""
    patience = query.seconds_left() / 2
    while query.seconds_left() > patience and process.poll() is None and (more := list(islice(rest, 500))):
        found += more
    with suppress(TimeoutExpired):
        process.communicate(timeout=max(0, query.seconds_left() - patience))  # `wait` would poll


def _pattern(query: Query) -> list[str]:
    # ripgrep never clears a file that holds a NUL, and is twice as fast without the needles that do.
    needles = [needle[:100] for needle in query.needles if b"\0" not in needle]
    escaped = ("".join(f"\\x{byte:02x}" for byte in needle) for needle in needles)
    flags = "(?i-u)" if query.ignore_case else "(?-u)"
    return [f"--regexp={flags}{'|'.join(escaped)}"]


def _filters(query: Query, glob: Glob | None) -> list[str]:
    """Spares it most of the files that the search leaves out."""
    options = [f"--type-add=binary:*.{suffix}" for suffix in BINARY_SUFFIXES] + ["--type-not=binary"]
    if glob is not None:
        options += [f"--type-add=wanted:{names[-1]}" for names in glob.start] + ["--type=wanted"]
    return [*options, "--no-ignore" if query.include_ignored else "--glob=!.git/"]
