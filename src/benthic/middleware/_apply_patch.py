"""The `apply_patch` tool: several changes to several files, made all together or not at all."""

import asyncio
import copy
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import Field

from benthic._core.errors import Refusal, backend_error_code, raise_if_failed
from benthic._core.io import IO
from benthic._core.middleware import Middleware, Request
from benthic._core.setup import AgentSetup
from benthic._core.tools import Arguments, Context, is_built_in, make_tool
from benthic._core.traits import Args, Texts, ToolTraits, with_traits
from benthic._files.files import Files, Saved
from benthic._langgraph.models import identify
from benthic.text import patch
from benthic.text.lines import unify
from benthic.text.paths import PathError, ancestors
from benthic.text.replace import EditError

_NAME = "apply_patch"
_REPLACED = ("write_file", "edit_file")
_DONE = {"Add": "Added", "Update": "Updated", "Delete": "Deleted"}
_TRAINED = re.compile(r"(?<![a-z])gpt-[5-9](?!\d)")  # Azure's gpt-35-turbo is 3.5

DESCRIPTION = """\
Create, change, move and delete files with one patch. If any part doesn't fit, no file changes. Use it \
wherever you are told to use edit_file or write_file.

*** Begin Patch
*** Add File: notes/plan.md
+Each line of the new file, after a plus.
*** Update File: src/tides.py
*** Move to: src/sea.py
@@ def lowest(heights):
     check(heights)
-    return heights[0]
+    return min(heights)
*** Delete File: old.txt
*** End Patch

"Move to" is optional. An update has hunks in the file's order, each opened by @@. In a hunk, a line starts \
with a space if it stays, - if it goes, and + if it is new. Copy about three unchanged lines on each side, \
and no line numbers. If they occur twice, put the enclosing class or function after @@. To tie a hunk to the \
file's end, follow it with "*** End of File"."""


def is_trained_on_patches(model: BaseChatModel) -> bool:
    """Whether the model's name says that it is GPT-5 or later."""
    return _TRAINED.search((identify(model)[1] or "").lower()) is not None


class ApplyPatch(Arguments):
    input: str = Field(description="The whole patch.")


class ApplyPatchMiddleware(Middleware):
    """Offers `apply_patch` in place of `write_file` and `edit_file`, for models that are trained on it.

    Those two still run if they are called, and their `interrupt_on` rules, and `delete`'s, apply to a patch.
    It stays out of an agent that lacks either built-in tool.
    """

    def __init__(self) -> None:
        self.tools = [_tool(Files(), may_delete=False)]  # `bind` gives it the agent's files

    def bind(self, setup: AgentSetup) -> Self | None:
        def has(name: str) -> bool:
            return is_built_in(setup.tools.get(name)) and name not in setup.hidden_tools

        if not all(map(has, (*_REPLACED, _NAME))):
            return None
        bound = copy.copy(self)
        bound.tools = [_tool(setup.files, may_delete=has("delete"))]
        return bound

    def _edit_request(self, request: Request) -> Request:
        names = [getattr(tool, "name", None) for tool in request.tools]
        if _NAME not in names:
            return request
        # If other middleware has taken those tools from this request, the model is not to change files.
        hidden = _REPLACED if all(name in names for name in _REPLACED) else (_NAME,)
        kept = [tool for tool, name in zip(request.tools, names, strict=True) if name not in hidden]
        return request.override(tools=kept)


def _tool(files: Files, *, may_delete: bool) -> BaseTool:
    async def run(io: IO, context: Context, call: ApplyPatch) -> ToolMessage:
        try:
            text = await _Patching(io, files, may_delete and files.can("delete")).run(call.input)
        except Refusal as refusal:
            return refusal.result(_NAME, context.tool_call_id)
        return ToolMessage(text, name=_NAME, tool_call_id=context.tool_call_id)

    return with_traits(PATCH_TRAITS)(make_tool(_NAME, DESCRIPTION, ApplyPatch, run))


def _sections(args: Args) -> list[patch.Section]:
    """None of a malformed patch, which the tool will refuse."""
    text = args.get("input")
    try:
        return patch.parse(text) if isinstance(text, str) else []
    except EditError:
        return []


def _texts_after(args: Args, before: Texts) -> Texts:
    texts = dict(before)
    patch.plan(_sections(args), texts)
    return texts


def _as_file_calls(args: Args) -> list[tuple[str, Args]]:
    calls: list[tuple[str, Args]] = []
    for section in _sections(args):
        at = {"file_path": section.path}
        if section.action == "Add":
            calls.append(("write_file", {**at, "content": section.added_text}))
            continue
        if section.action == "Delete":
            calls.append(("delete", at))
            continue
        for hunk in section.hunks:
            old, new = "\n".join(hunk.old), "\n".join(hunk.new)
            calls.append(("edit_file", {**at, "old_string": old, "new_string": new}))
        if section.move_to is not None:
            calls.append(("write_file", {"file_path": section.move_to, "content": section.added_text}))
            calls.append(("delete", at))
    return calls


PATCH_TRAITS = ToolTraits(
    effect="write",
    paths=lambda args: patch.paths_of(_sections(args)),
    also_reads=lambda args: any(each.action == "Update" for each in _sections(args)),
    preview_all=_texts_after,
    amounts_to=_as_file_calls,
    bounds_output=True,
)


@dataclass
class _Patching:
    """One call, which the permissions have let through. Every change goes through the backend's own methods.

    Attributes:
        paths: The resolved paths, by the patch's spelling.
        undo: What to put back, by path, in the order of the changes.
    """

    io: IO
    files: Files
    may_delete: bool
    paths: dict[str, str] = field(default_factory=dict)
    undo: list[tuple[str, Saved | None]] = field(default_factory=list)
    new_folders: list[str] = field(default_factory=list)

    async def run(self, text: str) -> str:
        try:
            sections = patch.parse(text)
            changes = await self.io.run(patch.plan, sections, await self._read_all(sections))
        except (EditError, PathError, OSError, Refusal) as error:
            raise _unchanged(error) from None
        if self.io.sync:
            await self._make_all(changes)
        else:
            await _to_its_end(asyncio.ensure_future(self._make_all(changes)))
        done = []
        for section in sections:
            shown = self.files.shown([self.paths[path] for path in patch.paths_of([section])])
            done.append(f"{'Moved' if len(shown) > 1 else _DONE[section.action]} {' to '.join(shown)}")
        return "\n".join(done)

    async def _read_all(self, sections: Sequence[patch.Section]) -> dict[str, str | None]:
        for given in patch.paths_of(sections):
            path = await self.files.resolve(self.io, given)
            if path in self.paths.values():
                raise Refusal(f"the patch spells the path of '{given}' in two ways.")
            self.paths[given] = path
        updated = {each.path for each in sections if each.action == "Update"}
        removed = {each.path for each in sections if each.action == "Delete" or each.move_to}
        if removed and not self.may_delete:
            raise Refusal("this agent can't delete or move files.", "denied")
        texts: dict[str, str | None] = {}
        for given, path in self.paths.items():
            texts[given] = None
            if await self.files.version(self.io, path) is None:
                if given in removed and not (await self.files.ls(self.io, path)).error:
                    raise Refusal(f"'{given}' is a folder. Use the delete tool for it.")
                continue
            if given in removed:  # the journal would keep a link's target, and not the link
                found = await self.files.capture(self.io, path, follow=False)
                if any(saved.link for saved in found.values()):
                    raise Refusal(f"'{given}' is a link. Use the delete tool for it.")
            texts[given] = ""  # of any other file, it matters only that it is there
            if given in updated:
                # A backend's own policy on reading is in `read`, which a download would pass by.
                raise_if_failed((await self.files.read(self.io, path, 0, 1)).error)
                texts[given] = unify(await self.files.read_text(self.io, path) or "")
        return texts

    async def _make_all(self, changes: Sequence[patch.Change]) -> None:
        try:
            for change in changes:
                await self._make(change)
        except BaseException as error:
            stuck = await self._roll_back()
            if stuck:
                raise Refusal(f"{error}\nThe patch is partly applied: " + " ".join(stuck)) from error
            if isinstance(error, Refusal | OSError):
                raise _unchanged(error) from None
            raise

    async def _make(self, change: patch.Change) -> None:
        section, old, new = change.section, change.old, change.new
        path = self.paths[section.path]
        if new is None:
            await self._delete(path)
        elif old is None:
            await self._create(path, new)
        else:
            if new != old:
                await self._edit(path, old, new)
            if section.move_to not in (None, section.path):
                await self._move(path, self.paths[section.move_to], new)

    async def _create(self, path: str, text: str) -> None:
        for folder in ancestors(path):
            if backend_error_code((await self.files.ls(self.io, folder)).error) == "not_found":
                self.new_folders.append(folder)
        async with self._changing(path):
            raise_if_failed((await self.files.write(self.io, path, text)).error)

    async def _edit(self, path: str, old: str, new: str) -> None:
        """It fails if someone has changed the same lines meanwhile, and keeps their other changes."""
        async with self._changing(path):
            if old:
                edited = await self.files.edit(self.io, path, *patch.as_edit(old, new))
            else:
                edited = await self.files.append(self.io, path, new)
            raise_if_failed(edited.error)

    async def _delete(self, path: str) -> None:
        async with self._changing(path):
            raise_if_failed((await self.files.delete(self.io, path)).error)

    async def _move(self, source: str, target: str, text: str) -> None:
        """The file keeps its encoding, its line ends and its mode."""
        await self._create(target, text)
        (original,) = await self.files.download(self.io, [source])
        raise_if_failed(original.error)
        if original.content is not None and original.content != text.encode():
            raise_if_failed((await self.files.upload(self.io, [(target, original.content)]))[0].error)
        before, after = await self._saved(source), await self._saved(target)
        if before is not None and after is not None and before.mode not in (None, after.mode):
            raise_if_failed(await self.files.restore(self.io, target, replace(after, mode=before.mode)))
        await self._delete(source)

    @asynccontextmanager
    async def _changing(self, path: str) -> AsyncIterator[None]:
        """Keep what it takes to undo the block. One that the backend refuses has changed nothing."""
        self.undo.append((path, await self._saved(path)))
        try:
            yield
        except Refusal:
            self.undo.pop()
            raise

    async def _saved(self, path: str) -> Saved | None:
        return next(iter((await self.files.capture(self.io, path, follow=True)).values()), None)

    async def _roll_back(self) -> list[str]:
        """The errors for what could not be put back."""
        errors = []
        for path, saved in reversed(self.undo):
            if saved is not None or await self.files.version(self.io, path) is not None:
                errors.append(await self.files.restore(self.io, path, saved))
        for folder in reversed(self.new_folders):
            listing = await self.files.ls(self.io, folder)
            if not listing.error and not listing.entries:
                errors.append(await self.files.restore(self.io, folder, None))
        return list(filter(None, errors))


def _unchanged(error: Exception) -> Refusal:
    code = error.code if isinstance(error, Refusal) else "failed"
    return Refusal(f"{error}\nNo file was changed.", code)


async def _to_its_end(work: "asyncio.Future[None]") -> None:
    """A cancel waits for the work, since a write that is left in a thread could not be undone."""
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise
