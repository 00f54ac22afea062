"""The tools `glob` and `grep`."""

import re
from typing import Literal

from pydantic import Field

from benthic._core.errors import raise_if_failed
from benthic._core.tools import Arguments
from benthic._files.permissions import Found

from . import _results
from ._results import Reply
from ._toolbox import Toolbox

GLOB_TOOL_DESCRIPTION = "Find files by name. A pattern with no / matches at any depth; others start at path."
GREP_TOOL_DESCRIPTION = "Search the contents of files, for literal text unless regex."
GREP_GLOB_DESCRIPTION = "Only files that match, such as *.py."
GREP_OUTPUT_MODE_DESCRIPTION = "content shows the lines and their numbers."
_INCLUDE_IGNORED = "Also search .git and .gitignore'd files."

# What summarization moves out of the prompt: old copies of what the agent has read.
_ARCHIVED = re.compile(r"/(large_tool_results|conversation_history)/(?:[0-9a-f]{12}|session_\w+\.md)\Z")


class Glob(Arguments):
    pattern: str = Field(description="Such as *.py, src/**/*.ts or *.{yml,yaml}.")
    path: str | None = Field(None, description="Folder to search. Default: all.")
    include_ignored: bool = Field(False, description=_INCLUDE_IGNORED)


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
    include_ignored: bool = Field(False, description=_INCLUDE_IGNORED)


class SearchTools(Toolbox):
    async def glob(self, call: Glob) -> Reply:
        call = await self._anchored(call)
        found = await self.files.glob(
            self.io, call.pattern, call.path or None, skip_ignored=not call.include_ignored
        )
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
        elif not matches and found.note:
            text += f"\n\nNote: {found.note} Pass include_ignored=true to search them too."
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


def _outside_archive(call: Glob | Grep, matches: list[Found]) -> list[Found]:
    """The matches outside the archive, unless the call names its folder."""
    asked = f"{call.path} {call.pattern if isinstance(call, Glob) else call.glob}"
    kept = []
    for match in matches:
        archived = _ARCHIVED.search(match["path"])
        if archived is None or archived[1] in asked:
            kept.append(match)
    return kept
