"""Changing text in a file's bytes while every other byte stays."""

import re
import unicodedata
from bisect import bisect_left
from itertools import pairwise

from benthic.text import lines
from benthic.text._nearest import not_found, shorten
from benthic.text.encodings import Decoded, decode, is_binary

EMPTY_OLD_STRING = "Error: old_string cannot be empty. Give the exact text to replace."

_LINE_END = re.compile(r"\r\n|\r|\n")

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
        splices.append((start, end, _like(text[start:end], new, following[0] if following else last)))
    return splices


def _like(old: str, new: str, usual: str | None) -> str:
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
    # An empty line's LF would fuse with a CR before it.
    fused = [
        line == "" and pair == ("\r", "\n") for line, pair in zip(after, pairwise(["", *ends]), strict=True)
    ]
    return (
        "".join(line + "\r" * fuse + end for line, end, fuse in zip(after, ends, fused, strict=True)) + rest
    )


def _find(text: str, old: str, replace_all: bool) -> list[int]:
    starts, at = [], text.find(old)
    while at >= 0:
        starts.append(at)
        at = text.find(old, at + len(old))
    if not starts:
        raise EditError(not_found(text, old))
    if len(starts) > 1 and not replace_all:
        numbers = dict.fromkeys(str(text.count("\n", 0, at) + 1) for at in starts[:10])
        where = f"line{'s' * (len(numbers) > 1)} {', '.join(numbers)}{', ...' * (len(starts) > 10)}"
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
