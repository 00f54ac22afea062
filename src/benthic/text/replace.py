"""Changing text in a file's bytes while every other byte stays, and explaining an edit that can't be made."""

import heapq
import re
import unicodedata
from bisect import bisect_left
from difflib import SequenceMatcher

from benthic.text import lines
from benthic.text.encodings import Decoded, decode, is_binary
from benthic.text.paths import printable

EMPTY_OLD_STRING = "Error: old_string cannot be empty. Give the exact text to replace."

_LINE_END = re.compile(r"\r\n|\r|\n")

_WORD = re.compile(r"\w\w\w?|[^\0-\x7f]")
_MAX_LINES = 50_000
_SHOWN_LINES = 20
_WIDTH = 300


Splice = tuple[int, int, str]


class EditError(ValueError):
    """Why a change was not made, in words for the model."""


def replace(data: bytes, old: str, new: str, replace_all: bool = False) -> tuple[bytes, int]:
    """The file with `old` replaced, and how many times it was."""
    decoded = _editable(data)
    splices = plan(decoded.text, old, new, replace_all)
    return _apply(data, decoded, splices), len(splices)


def append(data: bytes, text: str) -> bytes:
    """The file with `text` after it, in its encoding and with its line ends."""
    decoded = _editable(data)
    end = len(decoded.text)
    return _apply(data, decoded, [(end, end, _with_ends(text, _last_end(decoded.text)))])


def rewrite(data: bytes, text: str) -> bytes:
    """`text` saved the way `data` was: the same encoding, BOM and, if it has one kind, line ends."""
    if is_binary(data):
        return encode(text)
    decoded = _editable(data)
    if "\r" in decoded.text and len(ends := set(_LINE_END.findall(decoded.text))) == 1:
        text = _with_ends(text, ends.pop())
    return decoded.bom + encode(text.removeprefix("\ufeff") if decoded.bom else text, decoded.encoding)


def encode(text: str, encoding: str = "utf-8") -> bytes:
    try:
        data = text.encode(encoding)
    except UnicodeEncodeError as error:
        char = text[error.start]
        kind = "a lone surrogate" if "\ud800" <= char <= "\udfff" else f"'{char}'"
        raise EditError(
            f"Error: the text holds {kind} (U+{ord(char):04X}), which can't be saved in the file's "
            f"encoding, {encoding}. Nothing was changed."
        ) from None
    return data


def plan(text: str, old: str, new: str, replace_all: bool) -> list[Splice]:
    """Where `text` changes, one splice for each occurrence. Any line end matches any other."""
    if not old:
        raise EditError(EMPTY_OLD_STRING)
    if old != new and lines.unify(old) == lines.unify(new) and old in text:
        # The line ends themselves are what is being changed.
        return [(at, at + len(old), new) for at in _find(text, old, replace_all)]
    plain, wanted = lines.unify(text), lines.unify(old)
    forms = (wanted, unicodedata.normalize("NFC", wanted), unicodedata.normalize("NFD", wanted))
    wanted = next((form for form in forms if form in plain), wanted)
    starts = _find(plain, wanted, replace_all)
    if "\r" not in text:
        new = lines.unify(new) if "\n" in text else new
        return [(at, at + len(wanted), new) for at in starts]

    new = lines.unify(new)
    pairs = [found.start() - number for number, found in enumerate(re.finditer("\r\n", text))]
    splices, last, following = [], _last_end(text), _LINE_END.search(text)
    for at in starts:
        start, end = (n + bisect_left(pairs, n) for n in (at, at + len(wanted)))
        if following and following.start() < start:
            following = _LINE_END.search(text, start)
        splices.append((start, end, _with_ends_of(text[start:end], new, following[0] if following else last)))
    return splices


def _with_ends_of(old: str, new: str, usual: str | None) -> str:
    """`new` with the `usual` line end, but where `old` has mixed ends, each line that stays keeps its own."""
    ends = _LINE_END.findall(old)
    if len(set(ends)) < 2:
        return _with_ends(new, usual)
    before, (*after, rest) = _LINE_END.split(old)[:-1], new.split("\n")
    if len(after) != len(before):
        kept: dict[str, list[str]] = {}
        for line, end in reversed(list(zip(before, ends, strict=True))):
            kept.setdefault(line, []).append(end)
        ends = [kept[line].pop() if kept.get(line) else usual for line in after]
    parts, previous = [], ""
    for line, end in zip(after, ends, strict=True):
        if line == "" and (previous, end) == ("\r", "\n"):
            parts.append("\r\n")  # a lone LF would fuse with the CR before it
        else:
            parts.append(line + end)
        previous = end
    return "".join(parts) + rest


def _find(text: str, old: str, replace_all: bool) -> list[int]:
    starts, at = [], text.find(old)
    while at >= 0:
        starts.append(at)
        at = text.find(old, at + len(old))
    if not starts:
        raise EditError(not_found(text, old))
    if len(starts) > 1 and not replace_all:
        numbers = dict.fromkeys(str(text.count("\n", 0, at) + 1) for at in starts[:10])
        noun = "lines" if len(numbers) > 1 else "line"
        where = f"{noun} {', '.join(numbers)}"
        if len(starts) > 10:
            where += ", ..."
        raise EditError(
            f"Error: String '{shorten(old)}' appears {len(starts)} times in file, on {where}. "
            "With multiple matches, add surrounding context to pick one, or use replace_all=True."
        )
    return starts


def _last_end(text: str) -> str | None:
    at = max(text.rfind("\n"), text.rfind("\r"))
    if at < 0:
        return None
    return "\r\n" if text.endswith("\r\n", 0, at + 1) else text[at]


def _with_ends(text: str, end: str | None) -> str:
    return text if end is None else lines.unify(text).replace("\n", end)


def _editable(data: bytes) -> Decoded:
    if is_binary(data):
        raise EditError("Error: this is a binary file, which can't be edited as text.")
    decoded = decode(data)
    if not decoded.sure:
        raise EditError(
            f"Error: the file's encoding is unclear (perhaps {decoded.encoding}), so changing it could "
            "corrupt it. Nothing was changed. Convert it to UTF-8 first."
        )
    return decoded


def _apply(data: bytes, decoded: Decoded, splices: list[Splice]) -> bytes:
    """Copy what lies between the splices as bytes: some encodings have two codes for one character."""
    text = decoded.escaped or decoded.text

    def size(start: int, end: int) -> int:
        return len(text[start:end].encode(decoded.encoding, "surrogateescape"))

    parts, done, at = [decoded.bom], 0, len(decoded.bom)
    for start, end, new in splices:
        kept = size(done, start)
        parts += [data[at : at + kept], encode(new, decoded.encoding)]
        at, done = at + kept + size(start, end), end
    if at + size(done, len(text)) != len(data):
        raise EditError(f"Error: the file doesn't survive a round trip through {decoded.encoding}.")
    return b"".join([*parts, data[at:]])


def shorten(text: str, width: int = _WIDTH) -> str:
    return printable(text if len(text) <= width else text[:width] + "...")


def not_found(text: str, old: str) -> str:
    """The error for `old` missing from unified `text`, with the text most like it."""
    if old.endswith("\n") and old.strip() and text.endswith(old[:-1]):
        times = text.count(old[:-1])
        advice = "Leave the trailing newline out of old_string."
        if times > 1:
            advice += f" What remains appears {times} times, so add surrounding context too."
        return f"Error: this text is the file's last line, which has no newline after it. {advice}"
    message = f"Error: String not found in file: '{shorten(old)}'"
    have, wanted = lines.split(text), lines.split(old)
    anchor = max(range(len(wanted)), key=lambda number: len(wanted[number].strip()))
    nearest = _nearest_line(have, wanted[anchor].strip()[:_WIDTH])
    if nearest is None:
        return message
    first = max(0, nearest - anchor)
    found = have[first : first + len(wanted)]
    cause = ""
    if _without_spacing(old) in _without_spacing("".join(found)):
        odd = sorted({f"U+{ord(char):04X}" for char in {*"".join(found)} - {*old} if _invisible(char)})
        cause = " It differs only in spacing or invisible characters"
        if odd:
            cause += ": " + ", ".join(odd)
        cause += "."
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
        if wanted and _without_spacing(wanted) in _without_spacing(line):
            return ratio + 1
        return ratio

    best = max(likely, key=likeness, default=None)
    return best if best is not None and likeness(best) >= 0.4 else None


def _invisible(char: str) -> bool:
    return char != " " and (char.isspace() or unicodedata.category(char) == "Cf")


def _without_spacing(text: str) -> str:
    return re.sub(r"[\s\xad\u200b-\u200f\u2060\ufeff]+", "", text)
