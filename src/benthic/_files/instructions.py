"""Reading a project's instructions: the files of one folder, and those that they import with `@path`."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benthic._core.io import IO
from benthic._files.files import Files, text_of
from benthic._files.permissions import Access
from benthic.text import paths
from benthic.text.lines import unify

_FILE_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_RULES = ".claude/rules"
_MAX_HOPS = 5
_MAX_IMPORTED_CHARACTERS = 200_000
_ABSENT = ("file_not_found", "is_directory", "invalid_path")

# Code matches so that a comment in it stays. What is unclosed matches so that the search stays linear.
_CODE_OR_COMMENT = re.compile(
    r"^ *```[^`\n]*\n.*?(?:^ *```|\Z)|`[^`\n]+`|<!--.*?(-->|\Z)", re.DOTALL | re.MULTILINE
)
_IMPORT = re.compile(r"(?<![^\s(*：（])@((?:\\ |[^\s，。；：？！、）])+)")
# Other words after an `@` may be people, decorators or packages, so that their absence is no fault.
_SURELY_A_FILE = re.compile(r"(\.\.?|~)/.*|.*\.(md|mdc|txt|rst)", re.IGNORECASE)


def without_comments(text: str) -> str:
    return unify(_CODE_OR_COMMENT.sub(lambda found: "" if found[1] else found[0], text)).rstrip()


@dataclass
class Instructions:
    """Gathers texts in `found`, by path and in the order to show them.

    Attributes:
        files: Where they are read from.
        access: The agent's permissions. A file that it may not read unasked is left out.
        known: The files that the model has already. Neither they nor copies of them are gathered.
    """

    io: IO
    files: Files
    access: Access
    warn: Callable[[str], None]
    known: Mapping[str, str]
    found: dict[str, str] = field(default_factory=dict)
    _imported_characters: int = 0

    async def add_folder(self, folder: str, top: str, *, required: bool) -> None:
        """Add the folder's own files. If they are `required`, one that is damaged raises ValueError."""
        wanted = [posixpath.join(folder, name) for name in _FILE_NAMES]
        for path, file in zip(wanted, await self.files.download(self.io, wanted), strict=True):
            if file.error in _ABSENT or not await self._may_read(path):
                continue
            if file.error == "permission_denied":
                self.warn(f"{path} is left out: it is a link out of the project, or may not be read.")
                continue
            try:
                await self.add(path, text_of(file) or "", top)
            except OSError as error:
                if required:  # going on without the project's rules would be worse than stopping
                    raise ValueError(str(error)) from None
                self.warn(f"{error}. It is left out.")
        # A rule's header names the files that it is for, so it is shown with that header.
        rules = await self.files.glob(self.io, "**/*.md", posixpath.join(folder, _RULES))
        for path in sorted(each["path"] for each in rules.matches or ()):
            try:
                await self._import(path, top, 0)
            except OSError as error:
                self.warn(f"{path} is left out: {error}.")

    async def add(self, path: str, text: str, top: str, hops: int = 0) -> None:
        """Add one file, and then what it imports from inside the folder `top`."""
        have = {**self.known, **self.found}
        # CLAUDE.md is often a copy of AGENTS.md, or a link to it.
        if path in have or text in have.values():
            return
        self.found[path] = text
        for word in dict.fromkeys(_IMPORT.findall(_CODE_OR_COMMENT.sub(" ", unify(text)))):
            name = word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*")
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            if not name or target in self.found or target in self.known:
                continue
            try:
                if name.startswith("~") or not paths.within(target, top):
                    raise OSError(f"it is outside {top}")
                await self._import(target, top, hops + 1)
            except (OSError, paths.PathError) as error:
                if _SURELY_A_FILE.fullmatch(name):
                    self.warn(f"{path} imports @{name}, which is left out: {error}.")

    async def _import(self, path: str, top: str, hops: int) -> None:
        if not await self._may_read(path):
            raise OSError("the permissions don't allow reading it")
        text = await self.files.read_text(self.io, path)
        if text is None:
            raise OSError("there is no such file")
        if hops > _MAX_HOPS:
            self.warn(f"{path} is left out: imports go {_MAX_HOPS} files deep at most.")
        elif self._imported_characters + len(text) > _MAX_IMPORTED_CHARACTERS:
            self.warn(
                f"{path} is left out: rules and imports are over {_MAX_IMPORTED_CHARACTERS:,} characters."
            )
        else:
            self._imported_characters += len(text)
            await self.add(path, text, top, hops)

    async def _may_read(self, path: str) -> bool:
        if not self.access.rules.restrict("read"):
            return True
        return await self.access.read_mode(self.io, await self.access.files.resolve(self.io, path)) == "allow"
