"""ripgrep as a sieve: it says which files hold a search's bytes, and nothing more, so no answer depends on it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from itertools import islice

from benthic.text.grep import Query

_WORTH_A_PROCESS = 100
_COMMAND_BYTES = 30_000 if sys.platform == "win32" else 400_000
_OPTIONS = ("--no-config", "--files-with-matches", "--null", "--text", "--encoding=none", "--no-messages")


def find() -> str | None:
    """The program on PATH, or the one that the `ripgrep` extra put beside Python."""
    return shutil.which("rg") or shutil.which("rg", path=sysconfig.get_path("scripts"))


def sift(root: str, files: Iterable[str], query: Query) -> Iterator[str]:
    """Those of `files`, which are absolute under `root`, that may match. Batches let a search stop early."""
    rest = iter(files)
    batch = list(islice(rest, _WORTH_A_PROCESS))
    program = find() if len(batch) == _WORTH_A_PROCESS and query.literals else None
    if program is None:
        yield from batch
        yield from rest
        return
    escaped = ("".join(f"\\x{byte:02x}" for byte in needle[:100]) for needle in query.needles)
    command = [program, *_OPTIONS, f"--regexp=(?{'i' * query.ignore_case}-u){'|'.join(escaped)}", "--"]
    size = sum(map(len, batch))
    for file in rest:
        batch.append(file)
        size += len(file) + 10 if file.isascii() else 4 * len(file)
        if size > _COMMAND_BYTES:
            yield from _run(command, root, batch, query)
            batch, size = [], 0
    if batch:
        yield from _run(command, root, batch, query)


def _run(command: list[str], root: str, files: list[str], query: Query) -> list[str]:
    try:
        done = subprocess.run(
            [*command, *("." + file for file in files)],
            cwd=root or "/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=query.seconds_left(),
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except TimeoutError:
        raise
    except OSError:
        return files
    if done.returncode not in (0, 1):
        return files
    found = set(os.fsdecode(done.stdout).split("\0"))
    return [file for file in files if "." + file in found] if done.stdout else []
