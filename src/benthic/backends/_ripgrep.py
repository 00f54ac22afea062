"""ripgrep as a sieve. It only names files that can't match, so what it skips changes no answer."""

import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from benthic.text.glob import Glob
from benthic.text.grep import BINARY_SUFFIXES, Query

_WORTH_A_PROCESS = 100
_OPTIONS = (
    *("--no-config", "--files-without-match", "--null", "--encoding=none", "--no-mmap", "--no-messages"),
    *("--hidden", "--no-require-git", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude"),
)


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
    return [f"--regexp=(?{'i' * query.ignore_case}-u){'|'.join(escaped)}"]


def _filters(query: Query, glob: Glob | None) -> list[str]:
    """Spares it most of the files that the search leaves out."""
    options = [f"--type-add=binary:*.{suffix}" for suffix in BINARY_SUFFIXES] + ["--type-not=binary"]
    if glob is not None:
        options += [f"--type-add=wanted:{names[-1]}" for names in glob.start] + ["--type=wanted"]
    return [*options, "--no-ignore" if query.include_ignored else "--glob=!.git/"]
