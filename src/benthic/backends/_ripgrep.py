"""ripgrep as a sieve: it only says which files hold a search's bytes, so no answer depends on it."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from benthic.text.grep import Query

_WORTH_A_PROCESS = 100
_COMMAND_BYTES = 20_000 if sys.platform == "win32" else 150_000
_OPTIONS = ("--no-config", "--files-with-matches", "--null", "--text", "--encoding=none", "--no-messages")


def find() -> str | None:
    """The program on PATH, or the one that the `ripgrep` extra put beside Python."""
    return shutil.which("rg") or shutil.which("rg", path=sysconfig.get_path("scripts"))


def sift(root: str, files: Iterable[str], query: Query) -> Iterator[str]:
    """Those of `files`, which are absolute under `root`, that may match. Batches let a search stop early."""
    rest = iter(files)
    first = list(islice(rest, _WORTH_A_PROCESS))
    program = find() if len(first) == _WORTH_A_PROCESS and query.literals else None
    if program is None:
        yield from chain(first, rest)
        return
    escaped = ("".join(f"\\x{byte:02x}" for byte in needle[:100]) for needle in query.needles)
    command = [program, *_OPTIONS, f"--regexp=(?{'i' * query.ignore_case}-u){'|'.join(escaped)}", "--"]
    # Each batch is searched while the walk finds the next.
    with ExitStack() as stack:
        running: list[Iterator[str]] = []
        for batch in _batches(chain(first, rest)):
            running.append(_start(command, root, batch, query, stack))
            if len(running) > 2:
                yield from running.pop(0)
        yield from chain(*running)


def _batches(files: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for file in files:
        batch.append(file)
        size += (len(file) if file.isascii() else 4 * len(file)) + 10
        if size > _COMMAND_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _start(command: list[str], root: str, files: list[str], query: Query, stack: ExitStack) -> Iterator[str]:
    """If ripgrep fails in any way, every file passes."""
    try:
        arguments = [*command, *("." + file for file in files)]
        process = Popen(arguments, cwd=root or "/", stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
    except OSError:
        return iter(files)
    stack.enter_context(process)
    stack.callback(process.kill)

    def passed() -> Iterator[str]:
        try:
            output, _ = process.communicate(timeout=query.seconds_left())
        except TimeoutExpired:
            raise TimeoutError from None
        found = sorted(name[1:] for name in os.fsdecode(output).split("\0") if name)
        yield from found if process.returncode in (0, 1) else files

    return passed()
