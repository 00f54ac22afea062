"""Reading part of a large file where it is."""

import codecs
from typing import IO

from benthic.backends import _results
from benthic.backends._shell.scripts import Runner, readable
from benthic.backends._stream import ranged
from benthic.backends.protocol import ReadResult
from benthic.text import encodings, lines

MAX_BINARY_BYTES = 512_000

LONE_CR = """grep -aq "$(printf '\\r')." "$p" """
"""A test for line ends that `grep`, `head` and `tail` don't know."""


def read(run: Runner, real: str, path: str, offset: int, limit: int) -> ReadResult:
    """A window of the file that the shell knows as `real` and the agent as `path`."""
    start, count = min(offset + 1, 2**31 - 1), min(max(limit, 1), 2**31 - 1)
    sample = f'head -c {encodings.SNIFF_BYTES} "$p"'
    header, _, data = run(f"""{readable(real)}sum=$(sha256sum <"$p") || exit
[ $5 -le {MAX_BINARY_BYTES} ] && {{ echo $sum whole; exec cat "$p"; }}
echo $sum $({LONE_CR} && echo odd || echo plain) $(wc -l <"$p") $(tail -c 1 "$p" | wc -l)
{sample} && [ $({sample} | tr -cd '\\000' | wc -c) = 0 ] || exit 0
tail -n +{start} "$p" | head -n {count} | head -c {lines.MAX_WINDOW_CHARS}""").partition(b"\n")
    version, _, kind, *counts = header.decode().split()
    head, text = data[: encodings.SNIFF_BYTES], data[encodings.SNIFF_BYTES :]
    if kind == "whole":
        result = _results.read_bytes(path, data, offset, limit)
    elif encodings.is_media(path) or encodings.is_binary(head):
        return ReadResult(
            f"File '{path}': Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes"
        )
    elif kind == "odd" or b"\0" in head or is_wide(head) or len(text) >= lines.MAX_WINDOW_CHARS:
        result = _results.read_stream(stream(run, real), offset, limit)
    else:
        decoded = encodings.decode_narrow(text if offset else text.removeprefix(codecs.BOM_UTF8))
        shown, (ends, last) = lines.unify(decoded.text), map(int, counts)
        result = _results.read_window(lines.Window(shown, lines.count(shown), ends + 1 - last), offset, limit)
        result.note = decoded.note
    result.version = version[:32]
    return result


def is_wide(head: bytes) -> bool:
    return encodings.sniff(head)[0] not in (None, "utf-8")


def stream(run: Runner, real: str) -> IO[bytes]:
    """A file that the shell's tools can't split into lines, fetched as it is needed."""

    def fetch(start: int, count: int) -> bytes:
        return run(f'{readable(real)}tail -c +{start + 1} "$p" | head -c {count}')

    return ranged(fetch)
