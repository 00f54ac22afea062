"""Reading, paging and merging text by lines. A line ends at LF, CRLF or CR, and nowhere else."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import IO

from benthic.text.encodings import SNIFF_BYTES, decode_narrow, sniff

BLOCK_BYTES = 256 * 1024
MAX_WINDOW_CHARS = 16_000_000

_Hunk = tuple[int, int, tuple[str, ...]]  # lines [start, end) of the base become these


@dataclass(frozen=True)
class Window:
    """`count` lines of a file. `total` is None if the file wasn't read to its end."""

    text: str
    count: int
    total: int | None


def unify(text: str) -> str:
    """`text` with every line end as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split(text: str) -> list[str]:
    """The lines of unified text, without their ends."""
    return text.removesuffix("\n").split("\n") if text else []


def count(text: str) -> int:
    return text.count("\n") + (bool(text) and not text.endswith("\n"))


def window(blocks: Iterable[str], offset: int, limit: int) -> Window:
    """Skip `offset` lines and take `limit`, or fewer if they are huge, from blocks of whole unified lines."""
    parts: list[str] = []
    seen = taken = size = 0
    for block in blocks:
        if taken >= limit or size >= MAX_WINDOW_CHARS:
            return Window("".join(parts), taken, None)
        lines = count(block)
        skip = max(0, offset - seen)
        seen += lines
        if skip < lines:
            take = min(lines - skip, limit - taken)
            rest = block.split("\n", skip)[-1]
            if skip + take < lines:
                rest = rest[: len(rest) - len(rest.split("\n", take)[-1])]
            parts.append(rest)
            taken += take
            size += len(rest)
    return Window("".join(parts), taken, seen)


def blocks(stream: IO[bytes], notes: list[str] | None = None) -> Iterator[str]:
    """A text file of any size as unified text, in blocks that end where lines do.

    What a reader should know about the decoding is added to `notes`.
    """
    head = stream.read(SNIFF_BYTES)
    encoding, bom = sniff(head)
    wide = encoding not in (None, "utf-8")
    # Latin-1 carries the bytes of any other encoding unchanged until a block is whole.
    decoder = codecs.getincrementaldecoder(encoding if encoding and wide else "latin-1")("replace")
    likely = "utf-8"
    for block in _whole_lines(map(decoder.decode, _chunks(head[len(bom) :], stream))):
        if wide or block.isascii():
            yield unify(block)
        else:
            decoded = decode_narrow(block.encode("latin-1"), bom, likely)
            likely = decoded.encoding if decoded.sure else likely
            if notes is not None and decoded.note and decoded.note not in notes:
                notes.append(decoded.note)
            yield unify(decoded.text)


def _chunks(head: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    yield head + stream.read(BLOCK_BYTES)
    while chunk := stream.read(BLOCK_BYTES):
        yield chunk


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    pending: list[str] = []
    for chunk in chunks:
        # A CR at the very end may be half of a CRLF.
        end = (chunk.rfind("\n") + 1) or (chunk.rfind("\r", 0, -1) + 1)
        if end:
            yield "".join([*pending, chunk[:end]])
            pending.clear()
        pending.append(chunk[end:])
    if rest := "".join(pending):
        yield rest


def merge(base: str, ours: str, theirs: str) -> str | None:
    """A three-way merge: `base` with both sides' changes, or None if they differ about one place."""
    lines = _with_ends(base)
    merged: list[str] = []
    position, last = 0, None
    for start, end, new in sorted({*_hunks(lines, _with_ends(ours)), *_hunks(lines, _with_ends(theirs))}):
        # Two insertions at one point have no right order, and a line without its end can't be followed.
        if start < position or last == (start, end):
            return None
        merged += [*lines[position:start], *new]
        position, last = end, (start, end)
    merged += lines[position:]
    return "".join(merged) if all(line.endswith("\n") for line in merged[:-1]) else None


def _with_ends(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    # Matching is quadratic at worst, so it gets only what lies between the common start and end.
    most = min(len(old), len(new))
    head = next((i for i in range(most) if old[i] != new[i]), most)
    tail = next((i for i in range(most - head) if old[-1 - i] != new[-1 - i]), most - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    opcodes = SequenceMatcher(None, old, new, autojunk=len(new) > 2000).get_opcodes()
    return [(head + a, head + b, tuple(new[c:d])) for tag, a, b, c, d in opcodes if tag != "equal"]
