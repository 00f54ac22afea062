"""The table of file tools, and the tools that list, read and change files.

A new one needs an entry in `ARGUMENTS` and in `descriptions`, a method of `FileTools`, and its traits in
`DEFAULT_TRAITS`. Every word of a description is paid for in every request.
"""

from functools import cache
from typing import Any, Literal

from langchain_core.messages import AIMessage
from pydantic import Field, create_model

from benthic._backend_core.results import read_bytes
from benthic._core import keys
from benthic._core.asking import last_reply
from benthic._core.errors import Refusal, raise_if_failed
from benthic._core.tools import Arguments
from benthic._files.tool_files import refuse_to_delete_top
from benthic.backends.protocol import EditResult, ReadResult
from benthic.text import notebook
from benthic.text.paths import as_folder
from benthic.text.replace import EditError

from . import _results
from ._execute import BACKGROUND_DESCRIPTION, EXECUTE_TOOL_DESCRIPTION, Execute, ExecuteTool
from ._results import Reply
from ._search import GLOB_TOOL_DESCRIPTION, GREP_TOOL_DESCRIPTION, Glob, Grep, SearchTools
from ._toolbox import Overwrite, has_seen, knows_of, record_seen

FsToolName = Literal["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute"]

DEFAULT_READ_OFFSET = 0
DEFAULT_READ_LIMIT = 100
_ALL_LINES = 1_000_000_000
_NEGATIVE_OFFSET = "[Requested offset {offset} is before the start of the file; read from line 1 instead.]"
_NOTEBOOK_NOTE = "A notebook, shown as cells. edit_file takes the text of one cell as it is shown here."


class Ls(Arguments):
    path: str = Field(description="Path of a folder.")


class OnFile(Arguments):
    file_path: str = Field(description="Absolute or relative path.")


class Read(OnFile):
    offset: int = Field(DEFAULT_READ_OFFSET, description="Lines to skip.")
    limit: int = Field(DEFAULT_READ_LIMIT, description="Most lines to return.")
    char_offset: int = Field(0, description="Characters of the first line to skip, to page a very long line.")


class Write(OnFile):
    content: str = Field(description="The whole text of the file.")


class Edit(OnFile):
    old_string: str = Field("", description="The exact text to replace. Required unless append.")
    new_string: str = Field(description="The text to put there.")
    replace_all: bool = Field(False, description="Replace every occurrence.")
    append: bool = Field(False, description="Add new_string at the end of the file.")


class Delete(OnFile):
    pass


ARGUMENTS: dict[str, type[Arguments]] = {
    "ls": Ls,
    "read_file": Read,
    "write_file": Write,
    "edit_file": Edit,
    "delete": Delete,
    "glob": Glob,
    "grep": Grep,
    "execute": Execute,
}


@cache
def arguments_of(
    name: str, read_limit: int, grep_max_count: int | None, timeout: float | None, has_jobs: bool
) -> type[Arguments]:
    """A tool's arguments, with the defaults that these settings give them."""
    fields: dict[str, Any] = {}
    if name == "read_file" and read_limit != DEFAULT_READ_LIMIT:
        fields["limit"] = (int, Field(read_limit, description="Most lines to return."))
    elif name == "grep":
        told = f"Most matching lines in all. Default: {grep_max_count or 'no limit'}."
        fields["max_count"] = (int | None, Field(None, gt=0, description=told))
    elif name == "execute" and timeout:
        fields["timeout"] = (int | None, Field(None, description=f"Seconds to allow. Default: {timeout:g}."))
    if name == "execute" and has_jobs:
        fields["background"] = (bool, Field(False, description=BACKGROUND_DESCRIPTION))
    base = ARGUMENTS[name]
    return create_model(base.__name__, __base__=base, **fields) if fields else base


TOOLS_EXCLUDED_FROM_EVICTION = ("ls", "glob", "grep", "read_file", "edit_file", "write_file", "delete")

_WRITE = {
    "seen": "Create a file, with its folders, or replace one whose current content you have read.",
    "always": "Create a file, with its folders, or replace one.",
    "never": "Create a file, with its folders. It can't replace one.",
}
LIST_FILES_TOOL_DESCRIPTION = "List a folder. Subfolders end with /."
READ_FILE_TOOL_DESCRIPTION = (
    "Read a page of a text file, or view an image or PDF. The first line, `@@ lines a-b of n @@`, is no "
    "part of the file; it says how to get the next page. Read several files in one reply when you can."
)
WRITE_FILE_TOOL_DESCRIPTION = _WRITE["seen"]
EDIT_FILE_TOOL_DESCRIPTION = (
    "Replace exact text in a file, indentation included, or append to it. Unless replace_all, old_string "
    "must occur once: add the lines around it to make it unique. Several edits in one reply apply in order."
)
DELETE_TOOL_DESCRIPTION = "Delete a file, or a folder with everything in it."
_NUMBERED = " Each line starts with its number and a tab, which are no part of the file either."


def descriptions(overwrite: Overwrite, line_numbers: bool = False) -> dict[str, str]:
    return {
        "ls": LIST_FILES_TOOL_DESCRIPTION,
        "read_file": READ_FILE_TOOL_DESCRIPTION + (_NUMBERED if line_numbers else ""),
        "write_file": _WRITE[overwrite],
        "edit_file": EDIT_FILE_TOOL_DESCRIPTION,
        "delete": DELETE_TOOL_DESCRIPTION,
        "glob": GLOB_TOOL_DESCRIPTION,
        "grep": GREP_TOOL_DESCRIPTION,
        "execute": EXECUTE_TOOL_DESCRIPTION,
    }


class FileTools(SearchTools, ExecuteTool):
    """Every file tool, as a method of the tool's name."""

    async def ls(self, call: Ls) -> Reply:
        path = call.path or await self.access.resolve(self.io, call.path)
        listing = await self.files.ls(self.io, path)
        raise_if_failed(listing.error)
        entries = await self.access.visible(self.io, path, listing.entries or [])
        paths = [as_folder(entry["path"]) if entry.get("is_dir") else entry["path"] for entry in entries]
        return Reply(_results.path_list(self.files.shown(paths), self.settings.tokens))

    async def read_file(self, call: Read) -> Reply:
        reply_of_caller, _ = last_reply(self.state.get("messages", []))
        if reply_of_caller is not None and keys.SCRIPT_CALL in reply_of_caller.response_metadata:
            return await self._read_for_script(call, reply_of_caller)
        path, offset = call.file_path, max(call.offset, 0)
        read = await self._read_cells(path, offset, call.limit)
        if read is None:
            read = await self.files.read(self.io, path, offset, call.limit)
        raise_if_failed(read.error)
        if read.file_data is None:
            raise Refusal(f"no data returned for '{path}'")
        content = read.file_data["content"]
        if read.file_data.get("encoding") == "base64" and content:
            reply = _results.media(path, content)
        elif call.limit <= 0:
            return Reply(_results.NO_LINES_REQUESTED_WARNING.format(limit=call.limit))
        else:
            skip, tokens = max(call.char_offset, 0), self.settings.tokens
            text = _results.page(read, content, offset, skip, tokens, numbered=self.settings.line_numbers)
            if call.offset < 0:
                text = f"{_NEGATIVE_OFFSET.format(offset=call.offset)}\n{text}"
            reply = Reply(text)
        reply.response_metadata = record_seen("read_file", path, read.version)
        return reply

    async def _read_for_script(self, call: Read, reply: AIMessage) -> Reply:
        """The bare text, and all of it unless `limit` is given: a script may parse it or write it back."""
        path, is_whole = call.file_path, "limit" not in reply.tool_calls[0]["args"]
        limit = _ALL_LINES if is_whole else call.limit
        read = await self.files.read(self.io, path, max(call.offset, 0), limit)
        raise_if_failed(read.error)
        if read.file_data is None:
            raise Refusal(f"no data returned for '{path}'")
        content = read.file_data["content"]
        if read.file_data.get("encoding") == "base64" and content:
            return _results.media(path, content)
        if is_whole and read.next_offset is not None:
            raise Refusal(f"'{path}' is too large to read at once. Read it in parts, with offset and limit.")
        seen = record_seen("read_file", path, read.version)
        return Reply(content[max(call.char_offset, 0) :], response_metadata=seen)

    async def _read_cells(self, path: str, offset: int, limit: int) -> ReadResult | None:
        """A page of a notebook's cells. None for any other file, and for a notebook that is broken."""
        if not notebook.is_notebook(path):
            return None
        # Through `read` first, so that a backend's policy on reading holds.
        first = await self.files.read(self.io, path, 0, 1)
        if first.error:
            return first
        cells = await self.io.run(notebook.render, await self._whole_text(path))
        if cells is None:
            return None
        read = read_bytes(path, cells.encode(), offset, limit)
        read.version, read.note = first.version, _NOTEBOOK_NOTE
        return read

    async def _edit_cells(self, call: Edit) -> EditResult | None:
        """Edit a notebook as `read_file` shows it. None if no cell's source holds the text."""
        if not notebook.is_notebook(call.file_path):
            return None
        text = await self._whole_text(call.file_path)
        try:
            edited = notebook.edit(text, call.old_string, call.new_string, call.replace_all)
        except EditError as error:
            raise Refusal(error) from None
        if edited is None:
            return None
        result = await self.files.edit(self.io, call.file_path, text, edited[0])
        result.occurrences = edited[1]
        return result

    async def _whole_text(self, path: str) -> str:
        """Empty if it can't be had. The ordinary read or edit that follows says why."""
        try:
            return await self.files.read_text(self.io, path) or ""
        except OSError:
            return ""

    def _shown(self, path: str) -> str:
        return self.files.shown([path])[0]

    async def write_file(self, call: Write) -> Reply:
        path, policy = call.file_path, self.settings.overwrite
        version = await self.files.version(self.io, path) if policy == "seen" else None
        if version is not None:
            await self._require_seen(path, version)
        replace = policy == "always" or version is not None
        written = await self.files.write(self.io, path, call.content, overwrite=replace, if_version=version)
        raise_if_failed(written.error)
        seen = record_seen("write_file", path, written.version)
        return Reply(f"Updated file {self._shown(written.path or path)}", response_metadata=seen)

    async def _require_seen(self, path: str, version: str) -> None:
        messages = self.state.get("messages") or ()
        if has_seen(messages, path, version):
            return
        # A memory file is in the prompt, all but its comments.
        shown = (self.state.get("memory_contents") or {}).get(path)
        if shown is not None and "<!--" not in shown and shown == await self.files.read_text(self.io, path):
            return
        why = "has changed since you read it" if knows_of(messages, path) else "you have not read it"
        raise Refusal(
            f"'{path}' already exists and {why}, so nothing was written. "
            "Read it first with read_file, then write or edit it."
        )

    async def edit_file(self, call: Edit) -> Reply:
        path = call.file_path
        if call.append and call.old_string:
            raise Refusal("Pass old_string or append=true, not both.")
        if call.append:
            edited = await self.files.append(self.io, path, call.new_string)
        elif call.old_string:
            edited = await self._edit_cells(call) or await self.files.edit(
                self.io, path, call.old_string, call.new_string, call.replace_all
            )
        else:
            raise Refusal("old_string cannot be empty. Give the exact text to replace, or pass append=true.")
        raise_if_failed(edited.error)
        shown = self._shown(edited.path or path)
        replaced = f"Successfully replaced {edited.occurrences} instance(s) of the string in '{shown}'"
        seen = record_seen("edit_file", path, edited.version, edited.previous_version)
        return Reply(f"Appended to '{shown}'" if call.append else replaced, response_metadata=seen)

    async def delete(self, call: Delete) -> Reply:
        path = call.file_path
        await refuse_to_delete_top(self.io, self.files, path)
        deleted = await self.files.delete(self.io, path)
        raise_if_failed(deleted.error)
        return Reply(f"Deleted {self._shown(deleted.path or path)}")
