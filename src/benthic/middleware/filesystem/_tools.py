"""What each file tool does."""

import math
import re
import secrets
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from benthic._core.io import IO
from benthic._core.metering import seconds_left
from benthic._files.files import Files
from benthic._files.output import saving_output
from benthic._files.paths import HOST
from benthic._files.results import read_bytes
from benthic._files.signatures import accepted
from benthic.backends.protocol import EditResult, ExecuteArtifact, ExecuteResponse, ReadResult
from benthic.text import notebook
from benthic.text.paths import as_folder, parent, within
from benthic.text.replace import EditError
from benthic.text.terminal import plain

from . import _results, _seen
from ._access import Access, Found
from ._arguments import Delete, Edit, Execute, Glob, Grep, Ls, Overwrite, Read, Write
from ._offload import TOO_LARGE_TOOL_MSG
from ._results import Refusal, Reply

# What summarization moves out of the prompt: old copies of what the agent has read.
_ARCHIVED = re.compile(r"/(large_tool_results|conversation_history)/(?:[0-9a-f]{12}|session_\w+\.md)\Z")
_NOTEBOOK_NOTE = "A notebook, shown as cells. edit_file takes the text of one cell as it is shown here."


def _current(call: Glob | Grep, matches: list[Found]) -> list[Found]:
    """The matches outside the archive, unless the call names its folder."""
    asked = f"{call.path} {call.pattern if isinstance(call, Glob) else call.glob}"
    return [m for m in matches if not (old := _ARCHIVED.search(m["path"])) or old[1] in asked]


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
    workspace: Files
    access: Access
    settings: Settings
    state: Mapping[str, Any]

    async def ls(self, call: Ls) -> Reply:
        listing = await self.workspace.ls(self.io, call.path)
        if listing.error:
            raise Refusal(listing.error)
        entries = await self.access.visible(self.io, call, listing.entries or [])
        paths = [as_folder(entry["path"]) if entry.get("is_dir") else entry["path"] for entry in entries]
        return Reply(_results.path_list(self.workspace.shown(paths), self.settings.tokens))

    async def read_file(self, call: Read) -> Reply:
        path, offset = call.file_path, max(call.offset, 0)
        read = await self._read_cells(path, offset, call.limit)
        if read is None:
            read = await self.workspace.read(self.io, path, offset, call.limit)
        if read.error or read.file_data is None:
            raise Refusal(read.error or f"no data returned for '{path}'")
        content = read.file_data["content"]
        if read.file_data.get("encoding") == "base64" and content:
            reply = _results.media(path, content)
        elif call.limit <= 0:
            return Reply(_results.NO_LINES_REQUESTED_WARNING.format(limit=call.limit))
        else:
            skip, tokens = max(call.char_offset, 0), self.settings.tokens
            text = _results.page(read, content, offset, skip, tokens, numbered=self.settings.line_numbers)
            notice = (
                f"[Requested offset {call.offset} is before the start of the file; read from line 1 instead.]"
            )
            reply = Reply(f"{notice}\n{text}" if call.offset < 0 else text)
        reply.response_metadata = _seen.record("read_file", path, read.version)
        return reply

    async def _read_cells(self, path: str, offset: int, limit: int) -> ReadResult | None:
        """A page of a notebook's cells. None for any other file, and for a notebook that is broken."""
        if not notebook.is_notebook(path):
            return None
        # Through `read` first, so that a backend's policy on reading holds.
        first = await self.workspace.read(self.io, path, 0, 1)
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
        result = await self.workspace.edit(self.io, call.file_path, text, edited[0])
        result.occurrences = edited[1]
        return result

    async def _whole_text(self, path: str) -> str:
        """Empty if it can't be had. The ordinary read or edit that follows says why."""
        try:
            return await self.workspace.read_text(self.io, path) or ""
        except OSError:
            return ""

    def _shown(self, path: str) -> str:
        return self.workspace.shown([path])[0]

    async def write_file(self, call: Write) -> Reply:
        path, policy = call.file_path, self.settings.overwrite
        version = await self.workspace.version(self.io, path) if policy == "seen" else None
        if version is not None:
            await self._require_seen(path, version)
        replace = policy == "always" or version is not None
        written = await self.workspace.write(
            self.io, path, call.content, overwrite=replace, if_version=version
        )
        if written.error:
            raise Refusal(written.error)
        seen = _seen.record("write_file", path, written.version)
        return Reply(f"Updated file {self._shown(written.path or path)}", response_metadata=seen)

    async def _require_seen(self, path: str, version: str) -> None:
        messages = self.state.get("messages") or ()
        if _seen.has_seen(messages, path, version):
            return
        # A memory file is in the prompt, all but its comments.
        shown = (self.state.get("memory_contents") or {}).get(path)
        if (
            shown is not None
            and "<!--" not in shown
            and shown == await self.workspace.read_text(self.io, path)
        ):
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
            edited = await self.workspace.append(self.io, path, call.new_string)
        elif call.old_string:
            edited = await self._edit_cells(call) or await self.workspace.edit(
                self.io, path, call.old_string, call.new_string, call.replace_all
            )
        else:
            raise Refusal("old_string cannot be empty. Give the exact text to replace, or pass append=true.")
        if edited.error:
            raise Refusal(edited.error)
        shown = self._shown(edited.path or path)
        replaced = f"Successfully replaced {edited.occurrences} instance(s) of the string in '{shown}'"
        seen = _seen.record("edit_file", path, edited.version, edited.previous_version)
        return Reply(f"Appended to '{shown}'" if call.append else replaced, response_metadata=seen)

    async def delete(self, call: Delete) -> Reply:
        path = call.file_path
        if path in ("/", await self.workspace.resolve(self.io, ".")):
            raise Refusal("The root folder can't be deleted. Name a file or folder in it.")
        if within(path, HOST):
            # A model that takes `/` for the project would say `/lib`, and mean no harm.
            real = self._shown(path)
            if parent(real) == "/" or within(self.workspace.real_root or "/", real):
                raise Refusal(f"{real} is at the top of the machine or holds the project, so it stays.")
        deleted = await self.workspace.delete(self.io, path)
        if deleted.error:
            raise Refusal(deleted.error)
        return Reply(f"Deleted {self._shown(deleted.path or path)}")

    async def glob(self, call: Glob) -> Reply:
        call = await self._anchored(call)
        found = await self.workspace.glob(self.io, call.pattern, call.path or None)
        if found.error:
            raise Refusal(found.error)
        matches = await self.access.visible(self.io, call, _current(call, found.matches or []))
        shown = self.workspace.shown([match["path"] for match in matches])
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
        real = self.workspace.real_root
        if real and not call.path and call.pattern.startswith(real + "/"):
            start = await self.workspace.resolve(self.io, real)
            if start == "/":
                return call.model_copy(update={"pattern": call.pattern.removeprefix(real)})
        return call

    async def grep(self, call: Grep) -> Reply:
        most = call.max_count or self.settings.grep_max_count
        # Hidden matches must neither use up the count nor show in it.
        filtered = self.access.rules.restrict("read")
        found = await self.workspace.grep(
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
        matches = await self.access.visible(self.io, call, _current(call, found.matches or []))
        for place, shown in enumerate(self.workspace.shown([match["path"] for match in matches])):
            matches[place] = {**matches[place], "path": shown}
        mode = "content" if call.context_lines else call.output_mode
        text = _results.cut(_results.match_list(matches[:most], mode), self.settings.tokens)
        if found.error:
            error = _results.cut(found.error, self.settings.tokens)
            raise Refusal(f"{error}\n\nPartial matches:\n{text}" if text else error)
        parts = [text or "No matches found"]
        if found.truncated or len(matches) > (most or len(matches)):
            parts.append(_results.GREP_TRUNCATION_NOTE)
        if found.note:
            parts.append("Note: some files were cut or skipped." if filtered else f"Note: {found.note}")
        if not found.matches and (hint := _results.no_match_hint(call)):
            parts.append(hint)
        return Reply("\n\n".join(parts))

    async def execute(self, call: Execute) -> Reply:
        timeout, most = call.timeout, self.settings.max_execute_timeout
        if timeout is not None and timeout < 0:
            raise Refusal(f"timeout must be non-negative, got {timeout}.")
        if timeout is not None and timeout > most:
            raise Refusal(f"timeout {timeout}s exceeds maximum allowed ({most}s).")
        if not self.workspace.can("execute"):
            raise Refusal(
                "Execution not available. This agent's backend does not support command execution "
                "(SandboxBackendProtocol)."
            )
        shell = getattr(self.workspace.backend, "default", self.workspace.backend)
        if timeout is not None and hasattr(shell, "execute") and not accepted(shell.execute, timeout=timeout):
            raise Refusal("This backend does not support per-command timeout overrides. Leave out timeout.")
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
            path = self.workspace.artifact("large_tool_results", secrets.token_hex(8))
            is_routed = path.startswith(tuple(getattr(self.workspace.backend, "routes", ())))
            if not is_routed and not await self.access.denies_reading(self.io, path):
                inline = self.settings.tokens * _results.NUM_CHARS_PER_TOKEN
                options = {"max_inline_bytes": inline, "timeout": timeout}
                result = await self.io.call(shell, "execute_with_offload", command, path, **options)
                return result.response, path if result.offloaded else None
        folder = self.workspace.artifacts_root + "large_tool_results/output"
        can_save = self.settings.tokens and not await self.access.denies_reading(self.io, folder)
        with saving_output() if can_save else nullcontext():
            return await self.workspace.execute(self.io, command, timeout), None
