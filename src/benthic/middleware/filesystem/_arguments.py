"""The file tools as the model sees them. Every word here is paid for in every request."""

from functools import cache
from typing import Any, Literal

from pydantic import Field, create_model

from benthic._core.tools import Arguments

FsToolName = Literal["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute"]
Overwrite = Literal["seen", "always", "never"]

DEFAULT_READ_OFFSET = 0
DEFAULT_READ_LIMIT = 100
GREP_GLOB_DESCRIPTION = "Only files that match, such as *.py."
GREP_OUTPUT_MODE_DESCRIPTION = "content shows the lines and their numbers."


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


class Glob(Arguments):
    pattern: str = Field(description="Such as *.py, src/**/*.ts or *.{yml,yaml}.")
    path: str | None = Field(None, description="Folder to search. Default: all.")


class Grep(Arguments):
    pattern: str = Field(description="The text to find.")
    path: str | None = Field(None, description="File or folder to search. Default: all.")
    glob: str | None = Field(None, description=GREP_GLOB_DESCRIPTION)
    output_mode: Literal["files_with_matches", "content", "count"] = Field(
        "files_with_matches", description=GREP_OUTPUT_MODE_DESCRIPTION
    )
    max_count: int | None = Field(None, gt=0, description="Most matching lines in all.")
    regex: bool = Field(False, description="pattern is a regular expression.")
    ignore_case: bool = Field(False, description="Match either case.")
    context_lines: int = Field(0, ge=0, description="Lines to show around each match.")
    include_ignored: bool = Field(False, description="Also search .git and .gitignore'd files.")


class Execute(Arguments):
    command: str = Field(description="The command line.")
    timeout: int | None = Field(None, description="Seconds to allow. Default: the backend's limit.")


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
    name: str, read_limit: int, grep_max_count: int | None, timeout: float | None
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
    base = ARGUMENTS[name]
    return create_model(base.__name__, __base__=base, **fields) if fields else base


# They bound their own text.
TOOLS_EXCLUDED_FROM_EVICTION = ("ls", "glob", "grep", "read_file", "edit_file", "write_file", "delete")
READ_ONLY = frozenset({"ls", "read_file", "glob", "grep"})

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
GLOB_TOOL_DESCRIPTION = "Find files by name. A pattern with no / matches at any depth; others start at path."
GREP_TOOL_DESCRIPTION = "Search the contents of files, for literal text unless regex."
EXECUTE_TOOL_DESCRIPTION = (
    "Run a shell command, and get its output and exit code. Each command has a new shell and no input. "
    "Those of one reply run in order. To read, search or edit files, prefer the file tools."
)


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
