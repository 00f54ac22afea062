"""What every subcommand needs. `benthic --help` loads this, so it imports nothing heavy."""

import os
import re
import sys
from pathlib import Path
from typing import NoReturn

# Control characters but tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Failure(Exception):
    """A problem for the user to fix. The command prints it with no traceback and exits with `status`."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def fail(message: str, status: int = 1) -> NoReturn:
    """Print `message` on stderr and leave the command."""
    print(f"benthic: {safe(message)}", file=sys.stderr)
    raise SystemExit(status)


def safe(text: str) -> str:
    """The text with whatever a terminal would obey spelt out, as in `\\x1b[2J`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def home() -> Path:
    """The folder of threads, the journal, memory and the user's settings. It is created if need be."""
    if given := os.environ.get("BENTHIC_HOME"):
        folder = Path(given).expanduser().absolute()
    else:
        from platformdirs import user_data_path

        folder = user_data_path("benthic", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Failure(f"Can't use {folder} for Benthic's data: {error.strerror}. Set BENTHIC_HOME.") from None
    return folder


def memory_folder() -> Path:
    """Where the command's `Learning` keeps what it learns."""
    return home() / "memory"
