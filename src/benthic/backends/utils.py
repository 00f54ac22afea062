"""Helpers for people who write their own backends and tools."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from benthic._backend_core import results
from benthic.backends import _records
from benthic.backends.protocol import FileData as FileData
from benthic.backends.protocol import FileInfo as FileInfo
from benthic.backends.protocol import GrepMatch as GrepMatch
from benthic.backends.protocol import GrepResult, ReadResult
from benthic.text import lines, paths, replace
from benthic.text.glob import Glob
from benthic.text.glob import InvalidGlobPatternError as InvalidGlobPatternError

MAX_VIDEO_INPUT_BYTES = 1024**3
MAX_LINE_LENGTH = 5000
TOOL_RESULT_TOKEN_LIMIT = 20000
EMPTY_CONTENT_WARNING = "System reminder: File exists but has empty contents"
EMPTY_OLD_STRING_ERROR = replace.EMPTY_OLD_STRING
TRUNCATION_MARKER_TEMPLATE = "... [{omitted_lines} lines truncated] ..."
TRUNCATION_GUIDANCE = "... [results truncated, try being more specific with your parameters]"


def sanitize_tool_call_id(tool_call_id: str) -> str:
    """The id as a safe file name."""
    name = re.sub(r"[./\\\0]", "_", tool_call_id)
    encoded = name.encode(errors="replace")
    return (
        name
        if len(encoded) <= 128
        else "call-" + hashlib.sha256(tool_call_id.encode(errors="replace")).hexdigest()
    )


def format_content_with_line_numbers(content: str | list[str], start_line: int = 1) -> str:
    """Number the lines. A long one goes on in rows numbered `5.1`, `5.2` and so on."""
    rows = [
        (f"{number}.{at // MAX_LINE_LENGTH}" if at else str(number), line[at : at + MAX_LINE_LENGTH])
        for number, line in enumerate(
            lines.split(content) if isinstance(content, str) else content, start_line
        )
        for at in range(0, len(line) or 1, MAX_LINE_LENGTH)
    ]
    width = max((len(label) for label, _ in rows), default=0)
    return "\n".join(f"{label:>{width}}  {text}" for label, text in rows)


def check_empty_content(content: str) -> str | None:
    """A notice for the model if `content` is blank."""
    return None if content and content.strip() else EMPTY_CONTENT_WARNING


def file_data_to_string(file_data: FileData) -> str:
    return _records.content_of(file_data)


def create_file_data(content: str, created_at: str | None = None, encoding: str = "utf-8") -> FileData:
    now = _records.now()
    return {"content": content, "encoding": encoding, "created_at": created_at or now, "modified_at": now}


def update_file_data(file_data: FileData, content: str) -> FileData:
    """A new record with `content`, and the old one's encoding and creation time."""
    updated: FileData = {"content": content, "encoding": file_data.get("encoding", "utf-8")}
    if "created_at" in file_data:
        updated["created_at"] = file_data["created_at"]
    updated["modified_at"] = _records.now()
    return updated


def normalize_read_bounds(offset: int, limit: int) -> tuple[int, int]:
    return max(0, int(offset)), max(0, int(limit))


def slice_read_response(file_data: FileData, offset: int, limit: int) -> ReadResult:
    """The result of reading a window of a record. Blank content is returned as it is."""
    content = file_data_to_string(file_data)
    if not content.strip():
        result = ReadResult(file_data={"content": content, "encoding": "utf-8"})
    else:
        offset, limit = normalize_read_bounds(offset, limit)
        result = results.read_window(lines.window([lines.unify(content)], offset, limit), offset, limit)
    if result.file_data is not None:
        result.file_data = {**result.file_data, **file_data, "content": result.file_data["content"]}
    return result


def perform_string_replacement(
    content: str, old_string: str, new_string: str, replace_all: bool = False
) -> tuple[str, int] | str:
    """The new content and the number of replacements, or an error message."""
    try:
        splices = replace.plan(content, old_string, new_string, replace_all)
    except replace.EditError as error:
        return str(error)
    parts, done = [], 0
    for start, end, new in splices:
        parts += [content[done:start], new]
        done = end
    return "".join([*parts, content[done:]]), len(splices)


@overload
def truncate_if_too_long(result: list[str]) -> list[str]: ...
@overload
def truncate_if_too_long(result: str) -> str: ...
def truncate_if_too_long(result: list[str] | str) -> list[str] | str:
    """Cut a result to about `TOOL_RESULT_TOKEN_LIMIT` tokens, and say so at its end."""
    budget = TOOL_RESULT_TOKEN_LIMIT * 4
    if len(str(result)) <= budget:
        return result
    if isinstance(result, str):
        return f"{result[: budget - len(TRUNCATION_GUIDANCE) - 1]}\n{TRUNCATION_GUIDANCE}"
    kept: list[str] = []
    budget -= len(str([TRUNCATION_GUIDANCE]))
    for item in result:
        budget -= len(repr(item)) + 2
        if budget < 0:
            break
        kept.append(item)
    return [*kept, TRUNCATION_GUIDANCE]


def to_posix_path(path: str) -> str:
    return path.replace("\\", "/")


def validate_path(path: str, *, allowed_prefixes: Sequence[str] | None = None) -> str:
    """The path made absolute. Raises ValueError for `..`, `~`, a drive letter or a prefix not allowed."""
    slashed = to_posix_path(path)
    if ".." in slashed.split("/") or path.startswith("~"):
        raise ValueError(f"Path traversal not allowed: {path}")
    if re.match("[A-Za-z]:", path):
        raise ValueError(
            f"Windows absolute paths are not supported: {path}. Use virtual paths, such as /a.txt."
        )
    paths.check(path)
    clean = "/" + posixpath.normpath(slashed).lstrip("/")
    if allowed_prefixes is not None and not clean.startswith(tuple(allowed_prefixes)):
        raise ValueError(f"Path must start with one of {allowed_prefixes}: {path}")
    return clean


def compile_grep_include_glob(pattern: str) -> Callable[[str], bool]:
    """A test for paths relative to where a search starts. Raises InvalidGlobPatternError."""
    return Glob(pattern).matches


def grep_matches_from_files(
    files: dict[str, Any],
    pattern: str,
    path: str | None = None,
    glob: str | None = None,
    *,
    max_count: int | None = None,
) -> GrepResult:
    """A literal search of records by path."""
    try:
        start = paths.normalize(path or "/")
        only = Glob(glob, hidden=True) if glob else None
    except (paths.PathError, InvalidGlobPatternError) as error:
        return GrepResult(error=str(error))
    matches: list[GrepMatch] = []
    for name, record in files.items():
        whole = _records.path_of(name)
        relative = whole[len(paths.as_folder(start)) :] or whole.rpartition("/")[2]
        if not paths.within(whole, start) or (only and not only.matches(relative)):
            continue
        for number, line in enumerate(lines.split(lines.unify(file_data_to_string(record))), 1):
            if pattern in line:
                if max_count is not None and len(matches) >= max_count:
                    return GrepResult(matches=matches, truncated=True)
                matches.append({"path": name, "line": number, "text": line})
    return GrepResult(matches=matches)


def build_grep_results_dict(matches: list[GrepMatch]) -> dict[str, list[tuple[int, str]]]:
    grouped: dict[str, list[tuple[int, str]]] = {}
    for match in matches:
        grouped.setdefault(match["path"], []).append((match["line"], match["text"]))
    return grouped


def format_grep_matches(
    matches: list[GrepMatch], output_mode: Literal["files_with_matches", "content", "count"]
) -> str:
    """Matches as text. In `content`, `:` follows a matching line's number and `-` a context line's."""
    if not matches:
        return "No matches found"
    grouped = sorted(build_grep_results_dict(matches).items())
    if output_mode != "content":
        return "\n".join(f"{path}: {len(hits)}" if output_mode == "count" else path for path, hits in grouped)
    context: dict[str, dict[int, str]] = {}
    for match in matches:
        if "context_before" in match or "context_after" in match:
            near = [*match.get("context_before", ()), *match.get("context_after", ())]
            context.setdefault(match["path"], {}).update({one["line"]: f"- {one['text']}" for one in near})
    rows = []
    for path, hits in grouped:
        rows.append(f"{path}:")
        shown = context.get(path, {}) | {number: f": {text}" for number, text in hits}
        for at, number in enumerate(sorted(shown)):
            if at and context and number - 1 not in shown:
                rows.append("  --")
            rows.append(f"  {number}{shown[number]}")
    return "\n".join(rows)


def regex_literal_hint(pattern: str) -> str | None:
    """A note for a literal search that found nothing, if its pattern looks like a regex."""
    if not re.search(r"\||\.[*+]|\\[.wWdDsSbB(){}\[\]|+*?^$]", pattern):
        return None
    return (
        "Note: grep matches literal text, not regex, by default. Pass regex=True to use a regular expression."
    )
