"""The file tools: their arguments, their descriptions, and what each does.

A new one needs an entry in `ARGUMENTS` and in `descriptions`, a method of `FileTools`, and its traits in
`DEFAULT_TRAITS`. Every word of a description is paid for in every request.
"""

import math
import re
import secrets
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from langchain_core.messages import AIMessage
from pydantic import Field, create_model

from benthic._backend_core.jobs import Caller, Job, Listener, listening
from benthic._backend_core.output import saving_output
from benthic._backend_core.results import read_bytes
from benthic._backend_core.signatures import accepted
from benthic._core import keys
from benthic._core.asking import last_reply
from benthic._core.errors import Refusal, raise_if_failed
from benthic._core.io import IO
from benthic._core.metering import seconds_left
from benthic._core.scope import current_scope
from benthic._core.tools import Arguments
from benthic._files.files import Files
from benthic._files.permissions import Access, Found
from benthic._files.tool_files import refuse_to_delete_top
from benthic.backends.protocol import EditResult, ExecuteArtifact, ExecuteResponse, ReadResult
from benthic.text import notebook
from benthic.text.paths import as_folder
from benthic.text.replace import EditError
from benthic.text.terminal import plain

from . import _results, _seen
from ._offload import TOO_LARGE_TOOL_MSG
from ._results import Reply

FsToolName = Literal["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute"]
Overwrite = Literal["seen", "always", "never"]

DEFAULT_READ_OFFSET = 0
_ALL_LINES = 1_000_000_000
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


_BACKGROUND = (
    "Start it as a job and get its id at once: for a server, a watcher, long work, or a program that needs "
    "input. Add no & or nohup. The default timeout doesn't apply, and you are told when it ends."
)
_JOB_START_SECONDS = 0.3  # so that a command that fails at once needs no second call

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
        fields["background"] = (bool, Field(False, description=_BACKGROUND))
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


# What each file tool does.


# What summarization moves out of the prompt: old copies of what the agent has read.
_ARCHIVED = re.compile(r"/(large_tool_results|conversation_history)/(?:[0-9a-f]{12}|session_\w+\.md)\Z")
_NEGATIVE_OFFSET = "[Requested offset {offset} is before the start of the file; read from line 1 instead.]"
_NOTEBOOK_NOTE = "A notebook, shown as cells. edit_file takes the text of one cell as it is shown here."


def _outside_archive(call: Glob | Grep, matches: list[Found]) -> list[Found]:
    """The matches outside the archive, unless the call names its folder."""
    asked = f"{call.path} {call.pattern if isinstance(call, Glob) else call.glob}"
    kept = []
    for match in matches:
        archived = _ARCHIVED.search(match["path"])
        if archived is None or archived[1] in asked:
            kept.append(match)
    return kept


@dataclass(frozen=True)
class Settings:
    overwrite: Overwrite
    tokens: int | None
    grep_max_count: int | None
    max_execute_timeout: int
    line_numbers: bool = False


@dataclass
class FileTools:
    """The tools for one call, which the permissions have let through. Each raises Refusal or replies."""

    io: IO
    files: Files
    access: Access
    settings: Settings
    state: Mapping[str, Any]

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
        reply.response_metadata = _seen.record("read_file", path, read.version)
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
        seen = _seen.record("read_file", path, read.version)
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
        seen = _seen.record("write_file", path, written.version)
        return Reply(f"Updated file {self._shown(written.path or path)}", response_metadata=seen)

    async def _require_seen(self, path: str, version: str) -> None:
        messages = self.state.get("messages") or ()
        if _seen.has_seen(messages, path, version):
            return
        # A memory file is in the prompt, all but its comments.
        shown = (self.state.get("memory_contents") or {}).get(path)
        if shown is not None and "<!--" not in shown and shown == await self.files.read_text(self.io, path):
            return
        why = "has changed since you read it" if _seen.knows_of(messages, path) else "you have not read it"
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
        seen = _seen.record("edit_file", path, edited.version, edited.previous_version)
        return Reply(f"Appended to '{shown}'" if call.append else replaced, response_metadata=seen)

    async def delete(self, call: Delete) -> Reply:
        path = call.file_path
        await refuse_to_delete_top(self.io, self.files, path)
        deleted = await self.files.delete(self.io, path)
        raise_if_failed(deleted.error)
        return Reply(f"Deleted {self._shown(deleted.path or path)}")

    async def glob(self, call: Glob) -> Reply:
        call = await self._anchored(call)
        found = await self.files.glob(self.io, call.pattern, call.path or None)
        raise_if_failed(found.error)
        matches = await self.access.visible(self.io, call.path, _outside_archive(call, found.matches or []))
        shown = self.files.shown([match["path"] for match in matches])
        text = _results.path_list(shown, self.settings.tokens)
        if found.truncation_reason == "unreadable":
            text += "\n\n" + _results.GLOB_UNREADABLE_NOTE
        elif found.truncated:
            text += "\n\n" + _results.GLOB_TRUNCATION_NOTE
        elif not found.matches and (hint := _results.anchor_hint(call.pattern, call.path)):
            text += "\n\n" + hint
        return Reply(text)

    async def _anchored(self, call: Glob) -> Glob:
        """The call, with a pattern that starts with the project's real path made to start at the project."""
        real = self.files.real_root
        if real and not call.path and call.pattern.startswith(real + "/"):
            start = await self.files.resolve(self.io, real)
            if start == "/":
                return call.model_copy(update={"pattern": call.pattern.removeprefix(real)})
        return call

    async def grep(self, call: Grep) -> Reply:
        most = call.max_count or self.settings.grep_max_count
        # Hidden matches must neither use up the count nor show in it.
        filtered = self.access.rules.restrict("read")
        found = await self.files.grep(
            self.io,
            call.pattern,
            call.path or None,
            call.glob,
            max_count=None if filtered else most,
            regex=call.regex,
            ignore_case=call.ignore_case,
            context_lines=call.context_lines,
            include_ignored=call.include_ignored,
        )
        matches = _outside_archive(call, found.matches or [])
        matches = await self.access.visible(self.io, call.path, matches, follow=True)
        for place, shown in enumerate(self.files.shown([match["path"] for match in matches])):
            matches[place] = {**matches[place], "path": shown}
        mode = "content" if call.context_lines else call.output_mode
        text = _results.cut(_results.match_list(matches[:most], mode), self.settings.tokens)
        if found.error:
            error = _results.cut(found.error, self.settings.tokens)
            raise_if_failed(f"{error}\n\nPartial matches:\n{text}" if text else error)
        parts = [text or "No matches found"]
        if found.truncated or len(matches) > (most or len(matches)):
            parts.append(_results.GREP_TRUNCATION_NOTE)
        if found.note:
            parts.append("Note: some files were cut or skipped." if filtered else f"Note: {found.note}")
        if not found.matches and (
            hint := _results.no_match_hint(call.pattern, call.regex, call.glob, call.path)
        ):
            parts.append(hint)
        return Reply("\n\n".join(parts))

    async def execute(self, call: Execute) -> Reply:
        timeout, most = call.timeout, self.settings.max_execute_timeout
        if timeout is not None and timeout < 0:
            raise Refusal(f"timeout must be non-negative, got {timeout}.")
        if timeout is not None and timeout > most:
            raise Refusal(f"timeout {timeout}s exceeds maximum allowed ({most}s).")
        if not self.files.can("execute"):
            raise Refusal(
                "Execution not available. This agent's backend does not support command execution "
                "(SandboxBackendProtocol)."
            )
        shell = getattr(self.files.backend, "default", self.files.backend)
        if timeout is not None and hasattr(shell, "execute") and not accepted(shell.execute, timeout=timeout):
            raise Refusal("This backend does not support per-command timeout overrides. Leave out timeout.")
        if getattr(call, "background", False):
            return await self._start_job(call)
        left = seconds_left()
        if left is not None and left < (timeout or getattr(shell, "_default_timeout", None) or most):
            timeout = max(1, math.ceil(left))
        try:
            done, saved = await self._run(shell, call.command, timeout)
        except NotImplementedError as error:
            raise Refusal(f"Execution not available. {error}") from None
        except ValueError as error:
            raise Refusal(f"Invalid parameter. {error}") from None
        lines = [plain(done.output)]
        artifact = ExecuteArtifact(truncated=done.truncated)
        if done.exit_code is not None:
            artifact["exit_code"] = done.exit_code
            lines.append(
                f"[Command {'failed' if done.exit_code else 'succeeded'} with exit code {done.exit_code}]"
            )
        if done.truncated:
            lines.append("[Output was truncated due to size limits]")
        if saved is None:
            return Reply("\n".join(lines), artifact=artifact)
        artifact["output_file"] = saved
        text = TOO_LARGE_TOOL_MSG.format(file_path=saved, content_sample="\n".join(lines))
        return Reply(text, artifact=artifact)

    async def _run(self, shell: Any, command: str, timeout: int | None) -> tuple[ExecuteResponse, str | None]:
        """A command's response and, if the sandbox kept its long output, that file's path."""
        # A wrapper or a route would be passed by, so the sandbox itself must serve the file.
        if self.settings.tokens and getattr(shell, "enable_capture_offload", False) is True:
            path = self.files.artifact("large_tool_results", secrets.token_hex(8))
            is_routed = path.startswith(tuple(getattr(self.files.backend, "routes", ())))
            if not is_routed and not await self.access.denies_reading(self.io, path):
                inline = self.settings.tokens * _results.NUM_CHARS_PER_TOKEN
                options = {"max_inline_bytes": inline, "timeout": timeout}
                result = await self.io.call(shell, "execute_with_offload", command, path, **options)
                return result.response, path if result.offloaded else None
        folder = self.files.artifacts_root + "large_tool_results/output"
        can_save = self.settings.tokens and not await self.access.denies_reading(self.io, folder)
        caller = current_scope().get(Caller)
        listener = None if caller is None else Listener(command, caller.call_id, caller.emit)
        with saving_output() if can_save else nullcontext(), listening(listener):
            return await self.files.execute(self.io, command, timeout), None

    async def _start_job(self, call: Execute) -> Reply:
        caller, max_input = current_scope().get(Caller), self.files.max_job_input
        if caller is None or max_input is None:
            raise Refusal("This backend can't run background commands. Leave out background.")
        seconds, left = call.timeout or caller.table.timeout, seconds_left()
        job = Job(call.command, caller, seconds if left is None else min(seconds, left), max_input)
        caller.table.add(job)
        try:
            with saving_output(), listening(job):
                done = await self.files.execute(self.io, call.command, None)
        finally:
            if not job.has_started:
                job.must_stop = True  # in case a thread that was left behind still starts it
                caller.table.remove(job)
        if not job.has_started:  # a policy or a subclass has answered in the shell's place
            answer = f"{plain(done.output)}\n[No job was started. Exit code: {done.exit_code}]"
            if done.exit_code:
                raise Refusal(answer)
            return Reply(answer)
        await job.wait(self.io, _JOB_START_SECONDS)
        text, metadata = job.report()
        if job.status == "running":
            text += f"\nYou will be told when it ends. {caller.lasts}{self.files.job_note}"
        return Reply(text, response_metadata=metadata)
