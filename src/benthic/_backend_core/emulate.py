"""What someone else's backend lacks, built from the methods that it has. Only `foreign` uses this."""

import base64
import os
import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any, Protocol

from benthic._backend_core import results
from benthic._backend_core.native import Saved
from benthic._backend_core.protocol import (
    DEFAULT_GREP_TIMEOUT,
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileUploadResponse,
    GrepMatch,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from benthic._backend_core.results import digest
from benthic._core.io import IO
from benthic.text import encodings, lines, paths
from benthic.text.grep import PatternError, Query

_EXISTS = re.compile(r"exist|already|已存在|已经存在", re.IGNORECASE)
_PAGE = 1_000_000


class Calls(Protocol):
    """The backend's operations, as `foreign` makes them. A `plain_` one is one call of its own method."""

    def implements(self, name: str) -> bool: ...
    def can(self, name: str) -> bool: ...
    async def ls(self, io: IO, path: str) -> LsResult: ...
    async def plain_read(self, io: IO, path: str, offset: int, limit: int) -> ReadResult: ...
    async def plain_write(self, io: IO, path: str, content: str, **options: Any) -> WriteResult: ...
    async def plain_edit(self, io: IO, path: str, old: str, new: str) -> EditResult: ...
    async def write(self, io: IO, path: str, content: str, *, overwrite: bool = False) -> WriteResult: ...
    async def delete(self, io: IO, path: str) -> DeleteResult: ...
    async def grep(self, io: IO, pattern: str, path: str | None, glob: str | None) -> GrepResult: ...
    async def upload_files(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]: ...
    async def download_files(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]: ...
    async def version(self, io: IO, path: str) -> str | None: ...


async def download(files: Calls, io: IO, path: str) -> FileDownloadResponse:
    """The whole file, page by page through `read`."""
    pages: list[str] = []
    offset: int | None = 0
    while offset is not None:
        try:
            page = await files.plain_read(io, path, offset, _PAGE)
        except (FileNotFoundError, KeyError) as error:
            page = ReadResult(error=repr(error))
        if page.error or page.file_data is None:
            missing = (
                not page.error
                or results.MISSING.search(page.error)
                or await _exists(files, io, path) is False
            )
            return FileDownloadResponse(path, error="file_not_found" if missing else page.error)
        content = page.file_data["content"]
        if page.file_data.get("encoding") == "base64":
            return FileDownloadResponse(path, base64.b64decode(content))
        text = content if isinstance(content, str) else "\n".join(content)
        offset = page.next_offset if (page.next_offset or 0) > offset else None
        pages.append(text if offset is None or text.endswith("\n") else text + "\n")
    return FileDownloadResponse(path, "".join(pages).encode("utf-8", "replace"))


async def read(files: Calls, io: IO, path: str, offset: int, limit: int) -> ReadResult:
    """A page of a download, for a backend that was written only to serve skills or memory."""
    (response,) = await files.download_files(io, [path])
    if response.error == "file_not_found":
        return ReadResult(error=results.explain(FileNotFoundError(), "reading", path))
    if response.error or response.content is None:
        return ReadResult(error=results.explain(OSError(response.error or "no content"), "reading", path))
    return await io.run(results.read_bytes, path, response.content, offset, limit)


async def upload(files: Calls, io: IO, path: str, data: bytes) -> FileUploadResponse:
    try:
        text = data.decode()
    except UnicodeError:
        return FileUploadResponse(path, "This backend has no upload_files, so it holds only UTF-8 text.")
    return FileUploadResponse(path, (await files.write(io, path, text, overwrite=True)).error)


async def version(files: Calls, io: IO, path: str) -> str | None:
    data = await _content(files, io, path)
    return None if data is None else digest(data)


async def write(
    files: Calls, io: IO, path: str, content: str, overwrite: bool, if_version: str | None
) -> WriteResult:
    """Some backends' `write` replaces a file and some refuse to; here the caller decides."""
    try:
        current = await version(files, io, path)
    except OSError as error:
        return WriteResult(error=results.explain(error, "writing", path))
    if if_version is not None and current != if_version:
        return WriteResult(error=results.changed_since_read(path))
    if current is not None and not overwrite and if_version is None:
        return WriteResult(error=results.already_exists(path))
    if current is None:
        result = await files.plain_write(io, path, content)
    else:
        result = await files.plain_write(io, path, content, overwrite=True)
    if current is not None and result.error and _EXISTS.search(result.error):
        edited = await _edit_whole(files, io, path, content, keep=False)
        result = WriteResult(edited.error, None if edited.error else path)
    result.version = None if result.error else await files.version(io, path)
    return result


async def append(files: Calls, io: IO, path: str, text: str) -> EditResult:
    return await _edit_whole(files, io, path, text, keep=True)


async def _edit_whole(files: Calls, io: IO, path: str, text: str, keep: bool) -> EditResult:
    """One `edit` whose old string is the whole file."""
    try:
        data = await _content(files, io, path)
    except OSError as error:
        return EditResult(error=results.explain(error, "editing", path))
    if data is None:
        return EditResult(error=f"Error: File '{path}' not found")
    if not data:
        return await _fill_empty(files, io, path, text)
    old = data.decode("utf-8", "replace")
    # A `read` may have dropped the last line end or changed the others; an `edit` may see only LF.
    wholes = [old] if files.implements("download_files") else [old + "\n", old]
    guesses = [
        form for one in wholes for form in (one, lines.unify(one).replace("\n", "\r\n"), lines.unify(one))
    ]
    errors = []
    for guess in sorted(dict.fromkeys(guesses), key=len, reverse=True):  # a shorter one could match a part
        result = await files.plain_edit(io, path, guess, guess + text if keep else text)
        if not result.error:
            return result
        if guess == old:
            errors.append(result.error[:1000])
    return EditResult(error=errors[0])


async def _fill_empty(files: Calls, io: IO, path: str, text: str) -> EditResult:
    error = (await files.plain_write(io, path, text, overwrite=True)).error
    if error and _EXISTS.search(error):
        error = (await files.plain_edit(io, path, "", text)).error
        if error and files.can("delete") and not (await files.delete(io, path)).error:
            error = (await files.plain_write(io, path, text)).error
            if error:
                await files.plain_write(io, path, "")
    return EditResult(error=error) if error else EditResult(path=path, occurrences=1)


async def grep(
    files: Calls, io: IO, pattern: str, path: str | None, glob: str | None, options: Mapping[str, Any]
) -> GrepResult:
    """Its literal grep finds the lines that could match; the rest of the options are applied here."""
    try:
        query = Query(pattern, **{name: value for name, value in options.items() if name != "max_count"})
    except PatternError as error:
        return GrepResult(error=f"Error: {error}", matches=[])
    found: dict[tuple[str, int], str] = {}
    truncated = False
    for literal in query.literals if query.literals and not query.ignore_case else [""]:
        result = await files.grep(io, literal, path, glob)
        if result.error:
            return result
        truncated |= result.truncated
        found.update({(match["path"], match["line"]): match["text"] for match in result.matches or ()})
    matches: list[GrepMatch] = []

    def matching() -> list[GrepMatch]:
        return [
            {"path": file, "line": line, "text": query.excerpt(text, column)}
            for (file, line), text in sorted(found.items())
            if (column := query.column(text)) >= 0
        ]

    try:
        for file, group in groupby(await io.run(matching), key=lambda match: match["path"]):
            if len(matches) > options.get("max_count", len(matches)):
                break
            if query.context_lines and (data := (await download(files, io, file)).content):
                hits = await io.run(list, query.search([lines.unify(encodings.decode(data).text)]))
                matches += [results.as_match(file, hit, query) for hit in hits]
            else:
                matches += group
    except TimeoutError:
        return results.timed_out(matches, query, DEFAULT_GREP_TIMEOUT)
    return results.grep_result(matches, query, truncated=truncated)


async def capture(files: Calls, io: IO, path: str, follow: bool) -> dict[str, Saved]:
    if (data := await _content(files, io, path)) is not None:
        return {path: Saved(data)}
    saved: dict[str, Saved] = {}
    if not follow:
        for entry in (await files.ls(io, path)).entries or ():
            child = entry["path"].rstrip("/")
            if child.startswith(paths.as_folder(path)):
                saved |= await capture(files, io, child, follow=False)
    return saved


async def restore(files: Calls, io: IO, path: str, saved: Saved | None) -> str | None:
    if saved is None and await files.version(io, path):
        return (await files.delete(io, path)).error
    if saved is None or saved.is_dir:
        return None
    (response,) = await files.upload_files(io, [(path, saved.content)])
    return response.error


def links(backend: Any, path: str) -> list[str]:
    """Where a path leads on the disk of a backend that has `cwd` and `virtual_mode`."""
    root = os.path.realpath(backend.cwd).rstrip("/") if backend.virtual_mode else ""
    real = os.path.realpath(root + paths.normalize(path))
    return [real[len(root) :] or "/"] if paths.within(real, root) else []


async def _content(files: Calls, io: IO, path: str) -> bytes | None:
    """None if there is no such file. One that can't be read raises OSError: it must not pass for new."""
    try:
        (found,) = await files.download_files(io, [path]) or [FileDownloadResponse(path)]
    except NotImplementedError:
        found = await download(files, io, path)
    if found.error and found.error != "file_not_found" and await _exists(files, io, path):
        raise OSError(f"it exists, but can't be read ({found.error})")
    return found.content


async def _exists(files: Calls, io: IO, path: str) -> bool | None:
    """What `ls` says, for when an error's words don't tell if the file is there. None if it fails too."""
    listing = await files.ls(io, paths.parent(path))
    if listing.error and not results.MISSING.search(listing.error):
        return None
    return any(entry["path"] == path and not entry.get("is_dir") for entry in listing.entries or ())
