"""Explaining why an edit's `old_string` is not in a file."""

import heapq
import re
import unicodedata
from difflib import SequenceMatcher

from benthic.text import lines
from benthic.text.paths import printable

_WORD = re.compile(r"\w\w\w?|[^\0-\x7f]")
_MAX_LINES = 50_000
_SHOWN_LINES = 20
_WIDTH = 300


def shorten(text: str, width: int = _WIDTH) -> str:
    return printable(text if len(text) <= width else text[:width] + "...")


def not_found(text: str, old: str) -> str:
    """The error for `old` missing from unified `text`, with the text most like it."""
    if old.endswith("\n") and old.strip() and text.endswith(old[:-1]):
        times = text.count(old[:-1])
        advice = f" It then appears {times} times, so add surrounding context." if times > 1 else ""
        return (
            "Error: old_string ends with a newline, but the file does not end with a newline. "
            f"Try again with the trailing newline removed.{advice}"
        )
    message = f"Error: String not found in file: '{shorten(old)}'"
    have, wanted = lines.split(text), lines.split(old)
    anchor = max(range(len(wanted)), key=lambda number: len(wanted[number].strip()))
    nearest = _nearest_line(have, wanted[anchor].strip()[:_WIDTH])
    if nearest is None:
        return message
    first = max(0, nearest - anchor)
    found = have[first : first + len(wanted)]
    cause = ""
    if _bare(old) in _bare("".join(found)):
        odd = sorted({f"U+{ord(char):04X}" for char in {*"".join(found)} - {*old} if _invisible(char)})
        cause = f" It differs only in spacing or invisible characters{': ' * bool(odd)}{', '.join(odd)}."
    shown = "\n".join(map(shorten, found[:_SHOWN_LINES]))
    return f"{message}\nThe nearest text is at line {first + 1}.{cause}\n{shown}"


def _nearest_line(have: list[str], wanted: str) -> int | None:
    # Shared fragments pick a few lines cheaply; only those get the quadratic comparison.
    fragments = set(_WORD.findall(wanted))
    numbers: range | list[int] = range(len(have))
    if len(have) > _MAX_LINES:
        longest = max(wanted.split(), key=len, default="")
        numbers = [number for number in numbers if longest in have[number]][:_MAX_LINES]
    likely = heapq.nlargest(
        30, numbers, key=lambda n: (len(fragments.intersection(_WORD.findall(have[n][:_WIDTH]))), -n)
    )

    def likeness(number: int) -> float:
        line = have[number].strip()[:_WIDTH]
        ratio = SequenceMatcher(None, wanted, line, autojunk=False).ratio()
        return ratio + (bool(wanted) and _bare(wanted) in _bare(line))

    best = max(likely, key=likeness, default=None)
    return best if best is not None and likeness(best) >= 0.4 else None


def _invisible(char: str) -> bool:
    return char != " " and (char.isspace() or unicodedata.category(char) == "Cf")


def _bare(text: str) -> str:
    return re.sub(r"[\s\xad\u200b-\u200f\u2060\ufeff]+", "", text)
