"""What a user sends along with a message: text, a folder's listing, an image or a PDF.

Each is checked here, before it reaches a thread. The command line loads this, so it imports nothing heavy.
"""

import io
import logging
import os
import queue
import sys
import threading
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from benthic.cli.common import Failure, count, warn
from benthic.text import encodings, lines
from benthic.text.terminal import plain

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 20_000_000
_FILE_LINES, _FILE_CHARACTERS = 2000, 40_000  # the agent can read the rest of a file itself
_LONG_TEXT = 1_000_000  # characters of text that is in no file, of which the agent gets no more
_LISTED_NAMES = 200
# Anthropic's limits, which are the lowest: a side, in a request with many images, and 5 MiB as base64.
_IMAGE_SIDE, _IMAGE_BYTES = 2000, 3_750_000
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "GIF", "WEBP")
_PLAIN_IMAGE_MODES = ("RGB", "RGBA", "L", "LA", "P", "1")
_IMAGE_FORMATS = (*_SENT_AS_THEY_ARE, "BMP", "TIFF", "AVIF")
_IMAGE_SUFFIXES = ("png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "avif", "heic", "heif")
_PDF_PAGES = 100  # Anthropic's limit, too
_PDF_PAGES_AS_TEXT = 500
# How long to wait on a pipe, which nobody may ever close.
_FIRST_BYTE_SECONDS, _SILENT_SECONDS, _TOTAL_SECONDS = 3.0, 10.0, 120.0


@dataclass(frozen=True)
class Attachment:
    """`detail` says what it is, in a few words for the user. An image or a PDF has `data`."""

    name: str
    kind: Literal["text", "folder", "image", "pdf"]
    detail: str
    text: str = ""
    data: bytes = b""
    mime_type: str = ""


class Unattachable(Failure):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Can't attach {name}: {reason}.", 2)


def from_path(name: str, path: Path) -> Attachment:
    """A file or a folder, which the user and the model know as `name`."""
    try:
        if path.is_dir():
            return _listing(name, path)
        if path.exists() and not path.is_file():
            raise Unattachable(name, "it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unattachable(name, error.strerror or str(error)) from None
    if _is_media(name, data):
        return from_media(name, data)
    whole = lines.unify(_decoded(name, data))
    text = "\n".join(whole[:_FILE_CHARACTERS].split("\n")[:_FILE_LINES])
    if text.rstrip("\n") == whole.rstrip("\n"):
        return Attachment(name, "text", _count_lines(text), text)
    return Attachment(
        name, "text", f"the first {_count_lines(text)}", f"{text}\n[It goes on: use read_file.]"
    )


def from_image_flag(given: str) -> Attachment:
    """The image or PDF that `--image` names."""
    found = from_path(given, Path(given).expanduser())
    if not found.data:
        raise Unattachable(given, "it is not an image or a PDF. Name it in the message, after an @")
    return found


def piped_input(*, wait: bool = False) -> list[Attachment]:
    """What stdin holds, unless it is a terminal or empty. With `wait`, there is no limit on the time."""
    try:
        descriptor = sys.stdin.fileno()
    except (AttributeError, OSError, ValueError):  # it is closed
        return []
    if os.isatty(descriptor) and not wait:
        return []
    data = _read_pipe(descriptor, wait)
    return [from_pipe(data)] if data.strip() else []


def from_pipe(data: bytes) -> Attachment:
    """What came on stdin. Of a very long text, the start and a longer end are kept."""
    if _is_media("stdin", data):
        return from_media("stdin", data)
    text = _decoded("stdin", data)
    if "\n" not in text:  # a lone CR then ends a line, and doesn't redraw one
        text = lines.unify(text)
    text = plain(text)
    detail = _count_lines(text)
    if len(text) > _LONG_TEXT:
        start, omitted = _LONG_TEXT // 4, len(text) - _LONG_TEXT
        text = f"{text[:start]}\n[{omitted:,} characters are left out here.]\n{text[start + omitted :]}"
        detail += f", without {omitted:,} characters in the middle"
    return Attachment("stdin", "text", detail, text)


def from_media(name: str, data: bytes) -> Attachment:
    """An image or a PDF, told apart by content and not by name."""
    if len(data) > MAX_BYTES:
        raise Unattachable(name, f"it is over the limit of {MAX_BYTES // 10**6} MB")
    if not data:
        raise Unattachable(name, "it is empty")
    if _starts_as_pdf(data) or (encodings.suffix(name) == "pdf" and not _starts_as_image(data)):
        return _pdf(name, data)
    return _image(name, data)


def pdf_as_text(name: str, data: bytes) -> Attachment:
    """A PDF's text, for a model that can't take the file."""
    from pypdf import PdfReader

    pages: list[str] = []
    try:
        reader = PdfReader(io.BytesIO(data))
        total = len(reader.pages)
        while len(pages) < min(total, _PDF_PAGES_AS_TEXT) and sum(map(len, pages)) < _LONG_TEXT:
            pages.append(reader.pages[len(pages)].extract_text()[:_LONG_TEXT])
    except Exception as error:  # a damaged file can raise anything
        raise Unattachable(name, f"the PDF is damaged ({error})") from None
    if not "".join(pages).strip():
        raise Unattachable(name, "the model can't be given this PDF as a file, and it holds no text")
    text = "\n\n".join(f"[Page {number} of {total}]\n{page}" for number, page in enumerate(pages, 1))
    which = count(total, "page") if len(pages) == total else f"{len(pages)} of {total:,} pages"
    return Attachment(name, "text", f"only the text of {which}", text.encode(errors="replace").decode())


def has_media_name(name: str) -> bool:
    return encodings.suffix(name) in (*_IMAGE_SUFFIXES, "pdf")


def _is_media(name: str, data: bytes) -> bool:
    is_image = encodings.is_binary(data) and _starts_as_image(data)
    return has_media_name(name) or _starts_as_pdf(data) or is_image


def _starts_as_pdf(data: bytes) -> bool:
    return data.startswith(b"%PDF-")


def _starts_as_image(data: bytes) -> bool:
    return data.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8")) or data[8:12] == b"WEBP"


def _decoded(name: str, data: bytes) -> str:
    if encodings.is_binary(data):
        raise Unattachable(name, "it is not text, an image or a PDF")
    return encodings.decode(data).text


def _read_pipe(descriptor: int, wait: bool) -> bytes:
    chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_pump, args=(descriptor, chunks), daemon=True).start()
    data, deadline = bytearray(), time.monotonic() + _TOTAL_SECONDS
    while len(data) <= MAX_BYTES:
        seconds = min(_SILENT_SECONDS if data else _FIRST_BYTE_SECONDS, deadline - time.monotonic())
        try:
            chunk = chunks.get(timeout=None if wait else max(seconds, 0))
        except queue.Empty:
            outcome = "nothing has come, so the task goes alone"
            if data:
                outcome = "what has come so far is attached"
            warn(f"stdin is still open, and {outcome}. --stdin waits for its end, and --no-stdin ignores it.")
            return bytes(data)
        if not chunk:
            return bytes(data)
        data += chunk
    warn(
        f"stdin is over {MAX_BYTES // 10**6} MB, and the rest isn't read. For its end, pipe it through tail."
    )
    return bytes(data)


def _pump(descriptor: int, chunks: "queue.SimpleQueue[bytes]") -> None:
    """Pass on what is read, and then b"". It runs in a thread, since a read can't be given a time limit."""
    total = 0
    try:
        while total <= MAX_BYTES:
            chunk = os.read(descriptor, 1 << 16)
            if not chunk:
                break
            chunks.put(chunk)
            total += len(chunk)
    except OSError as error:
        warn(f"Can't read stdin: {error.strerror}.")
    chunks.put(b"")


def _listing(name: str, folder: Path) -> Attachment:
    names = sorted(f"{each.name}/" if each.is_dir() else each.name for each in folder.iterdir())
    listed = names[:_LISTED_NAMES]
    if len(names) > len(listed):
        listed.append(f"[{len(names) - len(listed):,} more: use ls or glob.]")
    text = "\n".join(listed).encode(errors="backslashreplace").decode()  # a name need not be UTF-8
    return Attachment(f"{name.rstrip('/')}/", "folder", f"a list of {count(len(names), 'name')}", text)


def _image(name: str, data: bytes) -> Attachment:
    """The image as it is if every provider takes it, and otherwise scaled down or converted."""
    from PIL import ExifTags, Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
            image.load()
            size = f"{image.width}×{image.height}"
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
            fits = max(image.size) <= _IMAGE_SIDE and len(data) <= _IMAGE_BYTES
            is_plain = image.format in _SENT_AS_THEY_ARE and image.mode in _PLAIN_IMAGE_MODES
            if fits and is_plain and is_upright and not has_frames:
                return Attachment(name, "image", size, data=data, mime_type=Image.MIME[str(image.format)])
            return _converted(name, image, f"{size}, its first frame" if has_frames else size)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise Unattachable(name, "the image has too many pixels") from None
    except UnidentifiedImageError:
        formats = "PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF"
        raise Unattachable(name, f"it is damaged, or is not an image in {formats}") from None
    except Exception as error:  # a damaged file can raise anything
        raise Unattachable(name, f"the image is damaged ({error})") from None


def _converted(name: str, image: "Image", detail: str) -> Attachment:
    from PIL import Image, ImageOps

    is_photo = image.format in ("JPEG", "MPO", "AVIF")
    if max(image.size) > _IMAGE_SIDE:
        detail += ", scaled down"
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # converting it as it is would clip nearly all of it to white
        upright = upright.convert("I").point(lambda value: value / 256)
    upright = upright.convert("RGBA")
    upright.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    encoded = io.BytesIO()
    if not is_photo:
        flat.save(encoded, "PNG")
        if encoded.tell() <= _IMAGE_BYTES:
            return Attachment(name, "image", detail, data=encoded.getvalue(), mime_type="image/png")
    encoded = io.BytesIO()
    flat.save(encoded, "JPEG", quality=85)
    return Attachment(name, "image", detail, data=encoded.getvalue(), mime_type="image/jpeg")


def _pdf(name: str, data: bytes) -> Attachment:
    """The PDF as it is or, if providers would refuse it for its length or its encryption, its text."""
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it warns of every flaw that it gets round
    try:
        reader = PdfReader(io.BytesIO(data))
        pages = len(reader.pages)
    except (FileNotDecryptedError, DependencyError):
        raise Unattachable(name, "the PDF is encrypted") from None
    except Exception as error:  # a damaged file can raise anything
        raise Unattachable(name, f"the PDF is damaged ({error})") from None
    if not pages:
        raise Unattachable(name, "the PDF has no pages")
    if pages > _PDF_PAGES or reader.is_encrypted:
        return pdf_as_text(name, data)
    return Attachment(name, "pdf", count(pages, "page"), data=data, mime_type="application/pdf")


def _count_lines(text: str) -> str:
    return count(lines.count(text), "line")
