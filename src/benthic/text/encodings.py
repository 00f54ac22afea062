"""Telling text from binary, and decoding it in whatever encoding it was saved."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass

SNIFF_BYTES = 8192

MEDIA_SUFFIXES = frozenset(
    """png jpg jpeg gif webp heic heif pdf ppt pptx wav mp3 aiff aac ogg flac mp4 mpeg mpg mov avi flv
    webm wmv 3gpp""".split()  # noqa: SIM905
)

LEGACY = (
    *("gb18030", "cp932", "big5hkscs", "euc_jis_2004", "cp949"),
    *(f"cp{page}" for page in range(1250, 1258)),
    *("cp866", "cp874", "koi8-r", "iso8859-2"),
)
"""The encodings besides Unicode's that chardet may choose from."""

_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16's, which it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")
_ASIAN = ("gb2312", "cp932", "cp950", "cp949")
_AS_CP1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


@dataclass(frozen=True)
class Decoded:
    """A file's text, without its BOM and with its line ends as they are."""

    text: str
    encoding: str = "utf-8"
    bom: bytes = b""
    sure: bool = True
    """False if some bytes don't fit `encoding`, so that `text` would not give the file back."""
    escaped: str | None = None
    """For UTF-8 with stray bytes: `text` with a surrogate escape where it shows each."""

    @property
    def note(self) -> str | None:
        """What a reader should know about the decoding."""
        if not self.sure:
            return (
                f"This file is not valid UTF-8 and its encoding is unclear; it is shown as {self.encoding}."
            )
        if self.escaped:
            return "This file is UTF-8 with some stray bytes, which are shown as cp1252."
        if self.encoding.startswith("utf"):
            return None
        return f"This file was decoded as {self.encoding}."


def suffix(path: str) -> str:
    _, dot, after = path.rpartition(".")
    return after.lower() if dot else ""


def is_media(path: str) -> bool:
    """Whether the name is that of an image, a document, a sound or a video."""
    return suffix(path) in MEDIA_SUFFIXES


def sniff(head: bytes) -> tuple[str | None, bytes]:
    """The Unicode encoding that a file's first bytes give away, if any, and its BOM."""
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding, bom
    head = head[:SNIFF_BYTES]
    if b"\0" in head and len(head) >= 4:
        for encoding in ("utf-16-le", "utf-16-be"):
            if _is_bare_utf16(head, encoding):
                return encoding, b""
    return None, b""


def _is_bare_utf16(head: bytes, encoding: str) -> bool:
    """Without a BOM, UTF-16 shows in the zero halves of its ASCII characters, or in being all Asian text.

    This is part of telling text from binary. chardet takes some binary data for UTF-16.
    """
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        return False
    if _CONTROL.search(text):
        return False
    narrow = len(text.encode("latin-1", "ignore"))
    if narrow >= max(2, len(head) / 16, 4 * (head.count(0) - narrow)):
        return True
    is_asian = any(text.encode(one, "ignore").decode(one) == text for one in _ASIAN)
    return is_asian and narrow > 0 and not _has_stray_nuls(head) and not head.isascii()


def _has_stray_nuls(head: bytes) -> bool:
    """Whether these are lines of text with a rare NUL, as a crash or a paste leaves."""
    nuls = head.count(0)
    rare = 32 * nuls <= len(head) and nuls < head.count(b"\n")
    return rare and not _CONTROL.search(head.replace(b"\0", b"").decode("latin-1"))


def is_binary(head: bytes) -> bool:
    head = head[:SNIFF_BYTES]
    return b"\0" in head and sniff(head)[0] is None and not _has_stray_nuls(head)


def decode(data: bytes) -> Decoded:
    """Decode a text file. This never fails: bytes that fit no encoding are replaced, and `sure` is false."""
    encoding, bom = sniff(data)
    body = data[len(bom) :]
    if encoding is None or encoding == "utf-8":
        return decode_narrow(body, bom)
    return _decode_as(body, encoding, bom)


def decode_narrow(body: bytes, bom: bytes = b"", likely: str = "utf-8") -> Decoded:
    """Decode text in which ASCII stands for itself. `likely` is the encoding of the text before it."""
    for known in ("utf-8", likely):
        with suppress(UnicodeError):
            return Decoded(body.decode(known), known, bom)
    # Lines of ASCII, and repeated lines, say nothing of the encoding and would drown out those that do.
    telling = dict.fromkeys(line for line in body.splitlines() if not line.isascii())
    encoding = "utf-8" if bom else _detect(b"\n".join(telling).replace(b"\0", b" "))
    if encoding == "utf-8":
        escaped = body.decode("utf-8", "surrogateescape")
        return Decoded(escaped.translate(_AS_CP1252), "utf-8", bom, escaped=escaped)
    return _decode_as(body, encoding or "cp1252", bom)


def _detect(sample: bytes) -> str | None:
    import chardet

    return chardet.detect(sample, compat_names=False, include_encodings=("utf-8", *LEGACY))["encoding"]


def _decode_as(body: bytes, encoding: str, bom: bytes) -> Decoded:
    try:
        return Decoded(body.decode(encoding), encoding, bom)
    except UnicodeError:
        return Decoded(body.decode(encoding, "replace"), encoding, bom, sure=False)


def text_of(data: bytes) -> str | None:
    """The text of a file that a person wrote, such as settings. None if it can't be decoded without loss."""
    if is_binary(data):
        return None
    decoded = decode(data)
    if not decoded.sure:
        return None
    return decoded.text
