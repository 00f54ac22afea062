"""Telling text from binary, and decoding it in whatever encoding it was saved."""

import codecs
import re
from dataclasses import dataclass

from benthic.text._guess import DOUBLE_BYTE, guess

SNIFF_BYTES = 8192

MEDIA_SUFFIXES = frozenset(
    """png jpg jpeg gif webp heic heif pdf ppt pptx wav mp3 aiff aac ogg flac mp4 mpeg mpg mov avi flv
    webm wmv mkv 3gpp""".split()  # noqa: SIM905
)

_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16's, which it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")
_TANGLED = re.compile("[\udc80-\udcff][^\0-\x7f\udc80-\udcff]|[^\0-\x7f\udc80-\udcff][\udc80-\udcff]")
_ASIAN = ("gb2312", "cp932", "cp950", "cp949")
_AS_CP1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


@dataclass(frozen=True)
class Decoded:
    """A file's text, without its BOM and with its line ends as they are."""

    text: str
    encoding: str = "utf-8"
    bom: bytes = b""
    sure: bool = True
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
        return None if self.encoding.startswith("utf") else f"This file was decoded as {self.encoding}."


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
        return next((one for one in ("utf-16-le", "utf-16-be") if _is_bare_utf16(head, one)), None), b""
    return None, b""


def _is_bare_utf16(head: bytes, encoding: str) -> bool:
    """Without a BOM, UTF-16 shows in the zero halves of its ASCII characters, or in being all Asian text."""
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
    """Decode text. This never fails: `sure` is false where the result is only a guess."""
    encoding, bom = sniff(data)
    body = data[len(bom) :]
    if encoding is None or encoding == "utf-8":
        return decode_narrow(body, bom)
    try:
        return Decoded(body.decode(encoding), encoding, bom)
    except UnicodeError:
        return Decoded(body.decode(encoding, "replace"), encoding, bom, sure=False)


def decode_narrow(body: bytes, bom: bytes = b"", likely: str = "utf-8") -> Decoded:
    """Decode text in which ASCII stands for itself. `likely` is the encoding of the text before it."""
    for encoding in dict.fromkeys(("utf-8", likely)):
        try:
            return Decoded(body.decode(encoding), encoding, bom)
        except UnicodeError:
            pass
    escaped = body.decode("utf-8", "surrogateescape")
    strays = len(body) - len(body.decode("utf-8", "ignore").encode())
    multibyte = len(escaped) - len(escaped.encode("ascii", "ignore")) - strays
    if not bom and multibyte < 3 * strays:
        encoding, sure = guess(body)
        # Other encodings pass for UTF-8 here and there by chance, mostly right beside bytes that don't.
        if not multibyte or (sure and encoding in DOUBLE_BYTE) or _TANGLED.search(escaped):
            return Decoded(body.decode(encoding, "replace"), encoding, sure=sure and _fits(body, encoding))
    return Decoded(escaped.translate(_AS_CP1252), "utf-8", bom, escaped=escaped)


def _fits(body: bytes, encoding: str) -> bool:
    try:
        body.decode(encoding)
    except UnicodeError:
        return False
    return True
