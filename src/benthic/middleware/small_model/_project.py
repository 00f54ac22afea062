"""The project's files, and which of them to show with a request.

What is looked up here obeys the agent's permissions and only steers: a file's text reaches the model
through a real `read_file` call.
"""

import math
import posixpath
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from benthic._core.io import IO
from benthic._files.files import Files
from benthic._files.permissions import Access
from benthic.text import lines as text_lines
from benthic.text.paths import as_folder

from ._intent import Intent, words_of
from ._turn import Page

# A small model on a CPU reads about 60 characters a second, and loses its way in a long prompt.
_WHOLE_PROJECT_BYTES = 1500
_WHOLE_FILE_CHARACTERS = 2400
_MAX_SHOWN_FILES = 6
_MAX_LISTED = 30
_PAGE_LINES = 40
_LINES_AROUND = 5
_MAX_FOLDERS = 60
_MAX_FILE_BYTES = 2_000_000
_SKIPPED = {"__pycache__", "node_modules", "venv", "site-packages", "build", "dist", "target"}


@dataclass
class Project:
    """Paths here are the model's, which start at `root`. The file tools take them as they are."""

    io: IO
    workspace: Files
    access: Access
    root: str

    def relative(self, path: str) -> str:
        """The model's spelling of a path. One outside the project stays as it is."""
        path = posixpath.normpath(path.strip())
        return path.removeprefix(as_folder(self.workspace.real_root or self.root))

    def _from_name(self, name: str) -> str:
        return name.removeprefix(as_folder(self.root))

    async def exists(self, path: str) -> bool:
        return await self.workspace.version(self.io, self._name(path)) is not None

    def _name(self, path: str) -> str:
        """The backend's name for a file."""
        return posixpath.join(self.root, path)

    async def survey(self, intent: Intent) -> tuple[dict[str, int], bool]:
        """The files' sizes, from the top down, and whether those are all.

        Hidden and generated folders aren't entered. One that the request names stands for itself, as `dist/`.
        """
        sizes: dict[str, int] = {}
        folders = deque([self.root])
        for _ in range(_MAX_FOLDERS):
            if not folders:
                break
            for entry in await self._entries(folders.popleft()):
                name = posixpath.basename(entry["path"].rstrip("/"))
                if not entry.get("is_dir"):
                    sizes[self._from_name(entry["path"])] = entry.get("size", _WHOLE_PROJECT_BYTES)
                elif name not in _SKIPPED and not name.startswith("."):
                    folders.append(entry["path"])
                elif intent.names_folder(name):
                    sizes[as_folder(self._from_name(entry["path"]))] = 0
        return sizes, not folders

    async def _entries(self, folder: str) -> list[Any]:
        listing = await self.workspace.ls(self.io, folder)
        return await self.access.visible(self.io, folder, listing.entries or [])

    async def is_folder(self, path: str) -> bool:
        listing = await self.workspace.ls(self.io, self._name(path))
        return not listing.error and await self.text(path) is None

    async def text(self, path: str) -> str | None:
        """A text file of the project with LF line ends. None if there is none that may be read unasked."""
        if path.startswith(("/", "..")):
            return None
        where = self._name(path)
        try:
            if await self.access.read_mode(self.io, where) != "allow":
                return None
            sizes = [
                each.get("size", 0)
                for each in await self._entries(posixpath.dirname(where))
                if each["path"] == where
            ]
            if max(sizes, default=0) > _MAX_FILE_BYTES:
                return None
            text = await self.workspace.read_text(self.io, where)
        except (OSError, ValueError):
            return None
        if text is None:
            return None
        return text_lines.unify(text)

    async def containing(self, term: str, *, ignore_case: bool = False) -> list[str]:
        found = await self.workspace.grep(self.io, term, self.root, max_count=2000, ignore_case=ignore_case)
        matches = await self.access.visible(self.io, self.root, found.matches or [], follow=True)
        return sorted({self._from_name(match["path"]) for match in matches})

    async def relevant(self, intent: Intent, sizes: dict[str, int], recent: Iterable[str]) -> list[str]:
        """The files to show with a request: those that it names or points to, or all of a tiny project."""
        sizes = {path: size for path, size in sizes.items() if not path.endswith("/")}
        spelled = [self.relative(path) for path in intent.paths]
        chosen = [path for path in spelled if path in sizes or await self.text(path) is not None]
        taken = {posixpath.basename(path) for path in chosen}
        chosen += [path for path in sizes if intent.names(path) and posixpath.basename(path) not in taken]
        # A hidden file, such as .env, is shown only when it is named.
        plain = {path: size for path, size in sizes.items() if not posixpath.basename(path).startswith(".")}
        if len(plain) <= _MAX_SHOWN_FILES and sum(plain.values()) <= _WHOLE_PROJECT_BYTES:
            others = [path for path in plain if path not in chosen and await self.text(path)]
            return [*others, *chosen]
        if not chosen:
            chosen = await self._pointed_to(intent, plain) or [path for path in recent if path in sizes]
        if intent.fixes_tests:
            chosen += await self._tested_by(filter(intent.protects, chosen or plain), plain)
        return list(dict.fromkeys(chosen))[:_MAX_SHOWN_FILES]

    async def _pointed_to(self, intent: Intent, files: dict[str, int]) -> list[str]:
        """The few files whose names or text share the rarest words with the request."""
        scores: Counter[str] = Counter()
        words = sorted(intent.words)
        for term in intent.terms[:4] or words[:8]:
            holders = [path for path in await self.containing(term, ignore_case=True) if path in files]
            scores.update(dict.fromkeys(holders, 60 // max(len(holders), 1)))
        for word in words:
            holders = [path for path in files if word in words_of(path)]
            scores.update(dict.fromkeys(holders, 60 // max(len(holders), 1)))
        best = max(scores.values(), default=0)
        return [path for path, score in scores.most_common(3) if score >= max(20, best // 2)]

    async def _tested_by(self, tests: Iterable[str], files: dict[str, int]) -> list[str]:
        """Up to two tests, each with the modules that it imports."""
        found = []
        for test in list(tests)[:2]:
            imports = [
                line
                for line in (await self.text(test) or "").split("\n")
                if "import" in line or "require" in line
            ]
            words = words_of(" ".join(imports))
            found += [
                test,
                *(path for path in files if posixpath.basename(path).split(".")[0].lower() in words),
            ]
        return found


def listed(files: Iterable[str], relevant: Sequence[str], complete: bool) -> list[str]:
    """The file list for the prompt. It ends with "..." if there are more."""
    every = list(dict.fromkeys([*files, *relevant]))
    if complete and len(every) <= _MAX_LISTED:
        return every
    tops = ["".join(path.partition("/")[:2]) for path in every]
    return [*list(dict.fromkeys([*relevant, *tops]))[:_MAX_LISTED], "..."]


def windows(text: str | None, words: set[str], shown: Sequence[Page]) -> list[dict[str, int]]:
    """The `offset` and `limit` of each part of a file to read next.

    That is all of a short file. Of a long one it is the lines that best match `words`, else the next page.
    """
    if text is None:
        return [{"offset": max((page.last for page in shown), default=0), "limit": _PAGE_LINES}]
    lines = text.removesuffix("\n").split("\n")
    if len(text) <= _WHOLE_FILE_CHARACTERS:
        return [{"limit": len(lines)}]
    unseen = [at for at in range(len(lines)) if not any(page.first <= at + 1 <= page.last for page in shown)]
    scores = line_scores(lines, words)
    best = max((scores[at] for at in unseen), default=0)
    starts: list[int] = []
    for at in sorted(unseen, key=lambda at: -scores[at]):
        if len(starts) == 2 or not best or scores[at] < 0.7 * best:
            break
        start = max(at - _LINES_AROUND, 0)
        if all(abs(start - other) > 2 * _LINES_AROUND for other in starts):
            starts.append(start)
    if starts:
        return [{"offset": start, "limit": 2 * _LINES_AROUND + 1} for start in sorted(starts)]
    return [{"offset": min(unseen, default=0), "limit": _PAGE_LINES}]


def line_scores(lines: Sequence[str], words: set[str]) -> list[float]:
    """How well each line matches `words`. A word counts for more the fewer lines have it."""
    shared = [words & words_of(line) for line in lines]
    counts = Counter(word for each in shared for word in each)
    return [sum(math.log(len(lines) / counts[word]) for word in each) for each in shared]
