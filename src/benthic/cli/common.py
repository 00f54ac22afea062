"""What every subcommand needs. `benthic --help` loads this, so it imports nothing heavy."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from benthic.text.encodings import text_of

WAITING, STOPPED = 3, 4  # exit statuses: a run waits for approval, or has stopped early
T = TypeVar("T")

# Control characters but tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

warning_listeners: list[Callable[[str], None]] = []


class Failure(Exception):
    """A problem for the user to fix. The command prints it with no traceback and exits with `status`."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Interrupted(Exception):
    """The user pressed Ctrl-C."""


def fail(message: str, status: int = 1) -> NoReturn:
    """Print `message` on stderr and leave the command."""
    print(f"benthic: {safe(message)}", file=sys.stderr)
    raise SystemExit(status)


@cache
def warn(message: str) -> None:
    """Print a warning on stderr, once, and tell the `warning_listeners`."""
    print(f"warning: {safe(message)}", file=sys.stderr)
    for listener in warning_listeners:
        listener(message)


def safe(text: str) -> str:
    """The text with whatever a terminal would obey spelt out, as in `\\x1b[2J`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def to_json(value: object) -> str:
    """JSON that is exact, readable in any script, and safe for a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=2, default=str)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ago(moment: float) -> str:
    """How long ago a time, in seconds since the epoch, was."""
    seconds = time.time() - moment
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice. Empty if none is near."""
    import difflib

    near = difflib.get_close_matches(word, list(choices))
    near.sort(key=lambda choice: sorted(choice) != sorted(word))  # swapped letters come first
    return f"Did you mean {near[0]!r}?" if near else ""


def short_path(path: Path | str) -> str:
    """The path with `~` for the user's home."""
    path = Path(path)
    if path.is_relative_to(Path.home()):
        return str("~" / path.relative_to(Path.home()))
    return str(path)


def home() -> Path:
    """The folder of threads, the journal, memory and the user's settings. It is created if need be."""
    if os.environ.get("BENTHIC_HOME"):
        folder = Path(os.environ["BENTHIC_HOME"]).expanduser().absolute()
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


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, with the slow import of asyncio put off until a command needs it."""
    import asyncio

    return asyncio.run(work)


def read_text(path: Path) -> str | None:
    """The file's text with plain line ends, however an editor saved it. None if there is no such file."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if isinstance(error, IsADirectoryError) and not any(path.iterdir()):
            return None  # auto mode's sandbox keeps a guarded name from being used in this way
        raise Failure(f"Can't read {path}: {error.strerror}.") from None
    text = text_of(data)
    if text is None:
        raise Failure(f"{path} isn't text in a known encoding. Save it as UTF-8.", 2)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_record(path: Path, version: int, parse: Callable[[Any], T], *, made_by: str) -> T | None:
    """What `parse` makes of a JSON file with a `version`, if it exists. A newer or damaged one is refused."""
    text = read_text(path)
    if text is None:
        return None
    try:
        record = json.loads(text)
        if record["version"] > version:
            raise Failure(f"{path} was written by a newer Benthic. Upgrade Benthic.")
        return parse(record)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Failure(f"{path} is damaged. Delete it, then run `{made_by}` again.") from None


def write_record(path: Path, version: int, fields: Mapping[str, Any]) -> None:
    """Replace a JSON file in one step. It is readable by its owner alone from the start."""
    import tempfile

    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        json.dump({"version": version, **fields}, draft, indent=2)
    os.replace(draft.name, path)
