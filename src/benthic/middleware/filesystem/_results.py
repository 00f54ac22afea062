"""What the file tools answer, cut to a size that a prompt can bear."""

import base64
import json
import mimetypes
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from langchain_core.messages import ToolMessage

from benthic._core import keys
from benthic._core.errors import Refusal
from benthic.backends.protocol import GrepMatch, ReadResult
from benthic.text.tokens import count_tokens

NUM_CHARS_PER_TOKEN = 4
EMPTY_CONTENT_WARNING = "System reminder: File exists but has empty contents"
NO_LINES_REQUESTED_WARNING = (
    "System reminder: a `limit` of {limit} asks for no lines, so this says nothing of what the file holds. "
    "Ask for 1 or more."
)
GLOB_UNREADABLE_NOTE = "Note: some folders could not be read, so the paths above are valid but incomplete."
STOPPED_EARLY = (
    "Note: the search stopped early, at {limit}. The results above are valid but incomplete. "
    "Narrow the search to see the rest."
)
GLOB_TRUNCATION_NOTE = STOPPED_EARLY.format(limit="its time or size limit")
GREP_TRUNCATION_NOTE = STOPPED_EARLY.format(limit="its time limit or maximum match count (max_count)")

_CUT = "... [results truncated, try being more specific with your parameters]"
READ_FILE_TRUNCATION_MSG = "[Output was truncated due to size limits. Go on from where the header says.]"
MAX_MEDIA_BYTES = 20 * 1024 * 1024
_MAX_OTHER_BYTES = 256 * 1024  # archives and programs would fill the thread, and no model reads them
_VIEWABLE = re.compile(r"image/|audio/|video/|application/(pdf|msword|vnd\.(ms-|openxml))")
_REGEX_SIGNS = re.compile(r"\||\.[*+]|\\[.wWsSdDb(\[]|^\^|\$$")
# A provider rejects an image whose stated type isn't its real one.
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"WEBP": "image/webp",
    b"%PDF": "application/pdf",
}
# What Python's own table of types lacks.
_TYPES = {
    ".webp": "image/webp",
    ".flac": "audio/flac",
    ".ogg": "audio/ogg",
    ".flv": "video/x-flv",
    ".mkv": "video/x-matroska",
    ".wmv": "video/x-ms-wmv",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
}


@dataclass
class Reply:
    """The fields of a successful ToolMessage, without the name and id of its call."""

    content: str | list[Any]
    artifact: Any = None
    additional_kwargs: dict[str, Any] = field(default_factory=dict)
    response_metadata: dict[str, Any] = field(default_factory=dict)


def exceeds(text: str, tokens: int | None) -> bool:
    if not tokens or 2 * len(text) <= tokens:  # no character costs over two, so most texts need no counting
        return False
    return len(text) > tokens * NUM_CHARS_PER_TOKEN or count_tokens(text) > tokens


def _head(text: str, tokens: int | None, reserve: int) -> str:
    """As much of the start of `text` as fits in `tokens` beside `reserve` characters; never nothing."""
    if not tokens or not exceeds(text, tokens):
        return text
    head = text[: tokens * NUM_CHARS_PER_TOKEN]
    while len(head) > 1 and (count := count_tokens(head)) > tokens:
        head = head[: max(1, len(head) * tokens // count)]
    return head[: max(len(head) - reserve, (len(head) + 1) // 2)]


def cut(text: str, tokens: int | None) -> str:
    head = _head(text, tokens, len(_CUT) + 1)
    return text if len(head) == len(text) else f"{head}\n{_CUT}"


def path_list(paths: list[str], tokens: int | None) -> str:
    if not paths:
        return "No files found"
    text = str(paths)
    head = _head(text, tokens, len(_CUT) + 5)
    return text if len(head) == len(text) else str([*paths[: head.count("', ")], _CUT])


def page(
    read: ReadResult, text: str, offset: int, skip: int, tokens: int | None, *, numbered: bool = False
) -> str:
    """A window of a text file under a header that says where it is, and where the next one starts."""
    first = read.start_line or offset + 1
    last = read.end_line or first + text.removesuffix("\n").count("\n")
    has_no_lines = not text and read.start_line is None  # whatever the offset was
    if has_no_lines or (not text.strip() and first == 1 and read.next_offset is None):
        return EMPTY_CONTENT_WARNING
    if text.count("\n") > last - first:
        text = text.removesuffix("\n")
    width = len(text.partition("\n")[0])
    if skip > width:
        raise Refusal(f"char_offset {skip} is past the end of line {first} ({width} characters)")

    notices = [f"[{read.note}]"] if read.note else []
    fields = [f"from char {skip}"] if skip else []
    if numbered and tokens:  # the numbers take room too, but never over half
        tokens -= min(2 * (last - first + 1), tokens // 2)
    shown = _head(text[skip:], tokens, len(READ_FILE_TRUNCATION_MSG) + 150)
    if len(shown) == len(text) - skip:
        if read.next_offset is not None:
            fields.append(f"next offset {read.next_offset}")
    elif "\n" in shown:
        shown = shown[: shown.rindex("\n")]
        last = first + shown.count("\n")
        notices.append(READ_FILE_TRUNCATION_MSG)
        fields += [f"next offset {last}", "truncated due to size"]
    else:
        last, reached = first, skip + len(shown)
        notices.append(READ_FILE_TRUNCATION_MSG)
        fields += ["truncated mid-line", f"{reached} of {width} chars"]
        fields += [f"continue with offset={first - 1}, char_offset={reached}"]
    if numbered:
        shown = "\n".join(f"{number}\t{line}" for number, line in enumerate(shown.split("\n"), first))
    lines = f"lines {first}-{last}" + (f" of {read.total_lines}" if read.total_lines is not None else "")
    return "\n".join([*notices, f"@@ {' | '.join([lines, *fields])} @@", shown])


def media(path: str, encoded: str) -> Reply:
    """A binary file as a content block."""
    mime, size = _mime_type(path, encoded), len(encoded) * 3 // 4
    limit = MAX_MEDIA_BYTES if _VIEWABLE.match(mime) else _MAX_OTHER_BYTES
    if size > limit:
        raise Refusal(f"'{path}' is binary ({mime}) and has {size:,} bytes; the limit is {limit:,}")
    kind = mime.partition("/")[0]
    if kind not in ("image", "audio", "video"):
        kind = "file"
    about = {keys.READ_PATH: path, keys.READ_MEDIA_TYPE: mime}
    return Reply([{"type": kind, "base64": encoded, "mime_type": mime}], additional_kwargs=about)


def with_media_block(result: ToolMessage) -> ToolMessage:
    """LangGraph's tool node knows no audio or video block, and turns one into JSON text. This undoes that."""
    if keys.READ_MEDIA_TYPE in result.additional_kwargs and isinstance(result.content, str):
        with suppress(ValueError):  # other middleware has put its own text there
            return result.model_copy(update={"content": json.loads(result.content)})
    return result


def _mime_type(path: str, encoded: str) -> str:
    suffix = posixpath.splitext(path)[1].lower()
    named = _TYPES.get(suffix) or mimetypes.guess_type("file" + suffix)[0] or "application/octet-stream"
    if suffix and not named.startswith("image/"):
        return named
    try:
        start = base64.b64decode(encoded[:16])
    except ValueError:
        return named
    start = start[8:] if start.startswith(b"RIFF") else start
    return next((mime for signature, mime in _SIGNATURES.items() if start.startswith(signature)), named)


def match_list(matches: Sequence[GrepMatch], mode: str) -> str:
    counts = sorted(Counter(match["path"] for match in matches).items())
    if mode != "content":
        return "\n".join(f"{path}: {count}" if mode == "count" else path for path, count in counts)
    rows = []
    for path, group in groupby(sorted(matches, key=lambda match: match["path"]), lambda match: match["path"]):
        lines: dict[int, str] = {}
        for match in group:
            for near in (*match.get("context_before", ()), *match.get("context_after", ())):
                lines.setdefault(near["line"], f"  {near['line']}- {near['text']}")
            lines[match["line"]] = f"  {match['line']}: {match['text']}"
        rows += [f"{path}:", *(lines[number] for number in sorted(lines))]
    return "\n".join(rows)


def no_match_hint(pattern: str, regex: bool, glob: str | None, path: str | None) -> str | None:
    """Why a grep may have found nothing although the text is there."""
    if "\n" in pattern or (regex and "\\n" in pattern):
        return "Note: grep matches within one line, so a pattern with a line end finds nothing."
    if (glob or "").startswith("!"):
        return "Note: glob names the files to search; it can't exclude with '!'."
    if not regex and _REGEX_SIGNS.search(pattern):
        return "Note: grep matches literal text, not regex, unless you pass regex=true."
    return anchor_hint(glob, path)


def anchor_hint(glob: str | None, path: str | None) -> str | None:
    """For a pattern that repeats the folder in which the search starts."""
    folder = (path or "").strip("/")
    if folder and (glob or "").lstrip("/").startswith(folder + "/"):
        return f"Note: the glob pattern starts at path, so leave '{folder}/' out of it."
    return None
