"""What each file tool does."""

import math
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benthic._io import IO
from benthic.backends._intent import accepted
from benthic.backends._workspace import Workspace
from benthic.backends.protocol import ExecuteArtifact, ExecuteResponse
from benthic.middleware._ledger import seconds_left
from benthic.text.paths import as_folder

from . import _results, _seen
from ._access import Access, Found, clean
from ._arguments import Delete, Edit, Execute, Glob, Grep, Ls, Overwrite, Read, Write
from ._offload import TOO_LARGE_TOOL_MSG
from ._results import Refusal, Reply

# What summarization moves out of the prompt: old copies of what the agent has read.
_ARCHIVED = re.compile(r"/(large_tool_results|conversation_history)/(?:[0-9a-f]{12}|session_\w+\.md)\Z")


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


@dataclass
class FileTools:
    """The tools for one call, which the permissions have let through. Each raises Refusal or replies."""

    io: IO
    workspace: Workspace
    access: Access
    settings: Settings
    state: Mapping[str, Any]

    async def ls(self, call: Ls) -> Reply:
        listing = await self.workspace.ls(self.io, clean(call.path))
        if listing.error:
            raise Refusal(listing.error)
        entries = await self.access.visible(self.io, call, listing.entries or [])
        paths = [as_folder(entry["path"]) if entry.get("is_dir") else entry["path"] for entry in entries]
        return Reply(_results.path_list(paths, self.settings.tokens))

    async def read_file(self, call: Read) -> Reply:
        path, offset = clean(call.file_path), max(call.offset, 0)
        read = await self.workspace.read(self.io, path, offset, call.limit)
        if read.error or read.file_data is None:
            raise Refusal(read.error or f"no data returned for '{path}'")
        content = read.file_data["content"]
        if read.file_data.get("encoding") == "base64" and content:
            reply = _results.media(path, content)
        elif call.limit <= 0:
            return Reply(_results.NO_LINES_REQUESTED_WARNING.format(limit=call.limit))
        else:
            text = _results.page(read, content, offset, max(call.char_offset, 0), self.settings.tokens)
            notice = (
                f"[Requested offset {call.offset} is before the start of the file; read from line 1 instead.]"
            )
            reply = Reply(f"{notice}\n{text}" if call.offset < 0 else text)
        reply.response_metadata = _seen.record("read_file", path, read.version)
        return reply

    async def write_file(self, call: Write) -> Reply:
        path, policy = clean(call.file_path), self.settings.overwrite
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
        return Reply(f"Updated file {written.path or path}", response_metadata=seen)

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
        path = clean(call.file_path)
        if call.append and call.old_string:
            raise Refusal("Pass old_string or append=true, not both.")
        if call.append:
            edited = await self.workspace.append(self.io, path, call.new_string)
        elif call.old_string:
            edited = await self.workspace.edit(
                self.io, path, call.old_string, call.new_string, call.replace_all
            )
        else:
            raise Refusal("old_string cannot be empty. Give the exact text to replace, or pass append=true.")
        if edited.error:
            raise Refusal(edited.error)
        replaced = (
            f"Successfully replaced {edited.occurrences} instance(s) of the string in '{edited.path or path}'"
        )
        seen = _seen.record("edit_file", path, edited.version, edited.previous_version)
        return Reply(f"Appended to '{path}'" if call.append else replaced, response_metadata=seen)

    async def delete(self, call: Delete) -> Reply:
        path = clean(call.file_path)
        if path == "/":
            raise Refusal("The root folder can't be deleted. Name a file or folder in it.")
        deleted = await self.workspace.delete(self.io, path)
        if deleted.error:
            raise Refusal(deleted.error)
        return Reply(f"Deleted {deleted.path or path}")

    async def glob(self, call: Glob) -> Reply:
        found = await self.workspace.glob(self.io, call.pattern, clean(call.path) if call.path else None)
        if found.error:
            raise Refusal(found.error)
        matches = await self.access.visible(self.io, call, _current(call, found.matches or []))
        text = _results.path_list([match["path"] for match in matches], self.settings.tokens)
        if found.truncation_reason == "unreadable":
            text += "\n\n" + _results.GLOB_UNREADABLE_NOTE
        elif found.truncated:
            text += "\n\n" + _results.GLOB_TRUNCATION_NOTE
        elif not found.matches and (hint := _results.anchor_hint(call.pattern, call.path)):
            text += "\n\n" + hint
        return Reply(text)

    async def grep(self, call: Grep) -> Reply:
        most = call.max_count or self.settings.grep_max_count
        # Hidden matches must neither use up the count nor show in it.
        filtered = self.access.rules.restrict("read")
        found = await self.workspace.grep(
            self.io,
            call.pattern,
            clean(call.path) if call.path else None,
            call.glob,
            max_count=None if filtered else most,
            regex=call.regex,
            ignore_case=call.ignore_case,
            context_lines=call.context_lines,
            include_ignored=call.include_ignored,
        )
        matches = await self.access.visible(self.io, call, _current(call, found.matches or []))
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
        lines = [done.output]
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
        return await self.workspace.execute(self.io, command, timeout), None
