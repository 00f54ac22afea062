"""Reading the small files that people write by hand."""

import codecs
from pathlib import Path

from benthic.cli._common import Failure


def read_text(path: Path) -> str | None:
    """The file's text with plain line ends, however an editor saved it. None if there is no such file."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Failure(f"Can't read {path}: {error.strerror}.") from None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Failure(f"{path}, line {line}: this isn't UTF-8 text. Save the file as UTF-8.", 2) from None
    if "\0" in text:
        raise Failure(f"{path} isn't UTF-8 text. Save it as UTF-8.", 2)
    return text.replace("\r\n", "\n").replace("\r", "\n")
