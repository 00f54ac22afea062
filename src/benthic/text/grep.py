"""Finding lines in text."""

import re
import time
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from benthic.text import lines
from benthic.text.encodings import LEGACY, MEDIA_SUFFIXES

MAX_LINE_CHARS = 2000

BINARY_SUFFIXES = MEDIA_SUFFIXES | frozenset(
    """pyc pyo so dylib dll exe o a class jar wasm zip gz bz2 xz zst 7z whl ico bmp tiff woff woff2
    ttf otf docx xlsx npy npz parquet safetensors gguf mkv""".split()  # noqa: SIM905
)
"""Files that a search of a folder doesn't open."""


_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,?\d*\}|\(\?:|.", re.DOTALL)
_UNKNOWN = re.compile(r"\(\?(?!:)|\(\*|\[:|\\[^\WbBdDsSwWAZt]")


class PatternError(ValueError):
    """A search pattern that is refused."""


@dataclass
class Hit:
    """A matching line and its neighbours, as `(number, text)`."""

    line: int
    text: str
    before: list[tuple[int, str]] = field(default_factory=list)
    after: list[tuple[int, str]] = field(default_factory=list)


class Query:
    """One search: what to look for, until when, and what had to be left out on the way."""

    def __init__(
        self,
        pattern: str,
        *,
        regex: bool = False,
        ignore_case: bool = False,
        context_lines: int = 0,
        include_ignored: bool = False,
        seconds: float = 15,
    ) -> None:
        if context_lines < 0:
            raise PatternError("context_lines must be non-negative")
        self.pattern, self.regex, self.ignore_case = pattern, regex, ignore_case
        self.context_lines, self.include_ignored = context_lines, include_ignored
        self.deadline = time.monotonic() + seconds
        self.unreadable: list[str] = []
        self.shortened = False
        self.met_binary = False
        forms = sorted({pattern, *(unicodedata.normalize(form, pattern) for form in ("NFC", "NFD"))})
        self._expression: Any = None
        if regex:
            self._expression = _compile(pattern, ignore_case)
        elif ignore_case or len(forms) > 1:
            self._expression = _compile("|".join(map(re.escape, forms)), ignore_case)
        found = required_literals(pattern) if regex else forms
        if ignore_case:  # bytes can only be compared without case where they are ASCII
            found = [max(_split_at_cased(one), key=len) for one in found]
        self.literals: list[str] = found if all(found) else []
        """Every matching line holds one of these (ASCII case aside, with `ignore_case`). Empty if unknown."""

    def seconds_left(self) -> float:
        """Raises TimeoutError once the time is spent."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    @cached_property
    def needles(self) -> list[bytes]:
        """`literals` in every encoding that is read: a file that holds none of them has no match."""
        return sorted({*self._narrow, *self._wide})

    def may_match(self, data: bytes) -> bool:
        """Whether a file holds one of `needles`. It saves decoding most files."""
        if not self.literals:
            return True
        if self.ignore_case:
            data = data.lower()
        for needle in self._narrow:
            if needle in data:
                return True
        maybe_wide = b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return maybe_wide and any(needle in data for needle in self._wide)

    @cached_property
    def _narrow(self) -> list[bytes]:
        if "".join(self.literals).isascii():
            return self._encoded("utf-8")
        return self._encoded("utf-8", *LEGACY)

    @cached_property
    def _wide(self) -> list[bytes]:
        # Without its outer zeros, ASCII is the same in either byte order.
        wide = self._encoded("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        return list({needle.strip(b"\0") or needle for needle in wide})

    def _encoded(self, *encodings: str) -> list[bytes]:
        found = set()
        for literal in self.literals:
            for encoding in encodings:
                with suppress(UnicodeError):
                    found.add(
                        literal.encode(encoding).lower() if self.ignore_case else literal.encode(encoding)
                    )
        return list(found)

    def column(self, line: str) -> int:
        """Where the first match in a line starts, or -1."""
        if self._expression is None:
            return line.find(self.pattern)
        found = self._expression.search(line, timeout=self.seconds_left(), concurrent=True)
        return found.start() if found else -1

    def search(self, blocks: Iterable[str]) -> Iterator[Hit]:
        """The hits in a file, given as blocks of whole unified lines."""
        return self._with_context(blocks) if self.context_lines else self._plain(blocks)

    def _plain(self, blocks: Iterable[str]) -> Iterator[Hit]:
        number, earlier, counted = 1, "", 0
        for block in blocks:
            self.seconds_left()
            number += earlier.count("\n", counted)  # only now, as most files are one block
            earlier, counted = block, 0
            for start, line in self._likely_lines(block):
                if (column := self.column(line)) >= 0:
                    number += block.count("\n", counted, start)
                    counted = start
                    yield Hit(number, self.excerpt(line, column))

    def _likely_lines(self, block: str) -> Iterator[tuple[int, str]]:
        """The lines worth testing, each with its position."""
        find, at = self._finder, 0
        while at < len(block) and (found := find(block, at)) >= 0:
            start = block.rfind("\n", at, found) + 1 or at
            end = block.find("\n", found)
            at = len(block) + 1 if end < 0 else end + 1
            yield start, block[start : at - 1]

    @cached_property
    def _finder(self) -> Callable[[str, int], int]:
        if len(self.literals) == 1 and not self.ignore_case:
            return lambda block, at: block.find(self.literals[0], at)
        flags = re.IGNORECASE | re.ASCII if self.ignore_case else 0
        search = re.compile("|".join(re.escape(literal[:100]) for literal in self.literals), flags).search
        return lambda block, at: found.start() if (found := search(block, at)) else -1

    def _with_context(self, blocks: Iterable[str]) -> Iterator[Hit]:
        reach = min(self.context_lines, 1000)
        recent: deque[tuple[int, str]] = deque(maxlen=reach)
        waiting: deque[Hit] = deque()
        number = 0
        for block in blocks:
            matching = {hit.line + number: hit.text for hit in self._plain([block])}
            for line in lines.split(block):
                number += 1
                if number in matching:
                    before = [(n, self.excerpt(text, 0)) for n, text in recent if n >= number - reach]
                    waiting.append(Hit(number, matching[number], before))
                else:
                    recent.append((number, line))
                    for hit in waiting:
                        hit.after.append((number, self.excerpt(line, 0)))
                if waiting and waiting[0].line + reach <= number:
                    yield waiting.popleft()
        yield from waiting

    def excerpt(self, line: str, column: int) -> str:
        """The line, or if it is very long the part around `column` and where that part is."""
        if len(line) <= MAX_LINE_CHARS:
            return line
        self.shortened = True
        start = max(0, column - 200)
        end = min(len(line), column + 300)
        return f"[characters {start}-{end} of {len(line)}] {line[start:end]}"


def _split_at_cased(literal: str) -> list[str]:
    cased = {char for char in literal if not char.isascii() and char.lower() != char.upper()}
    return re.split(f"[{''.join(cased)}]", literal) if cased else [literal]


def _compile(pattern: str, ignore_case: bool) -> Any:
    import regex  # unlike `re`, it can stop at a deadline

    # It unrolls counted repeats as it compiles, and that has no deadline.
    size = 1
    for times in re.findall(r"(?<!\\)\)[?*+]?\{(\d{1,20})", pattern):
        size *= max(1, int(times))
    if size * max(map(int, re.findall(r"(?<![\\)])\{(\d{1,20})", pattern)), default=1) > 200_000:
        raise PatternError(f"Invalid regex {pattern[:200]!r}: its repeat counts are too large.")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise PatternError(f"Invalid regex {pattern[:200]!r}: {error}") from None


def required_literals(pattern: str) -> list[str]:
    """For each top-level alternative, its longest literal stretch. Empty for syntax that isn't plain."""
    tokens = _TOKEN.findall(pattern)
    if _UNKNOWN.search(pattern) or "{" in tokens:
        return []
    alternatives: list[list[str]] = [[""]]
    depth = 0
    for token in tokens:
        runs = alternatives[-1]
        if token[0] == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth:
            runs.append("")
        elif token == "|":
            alternatives.append([""])
        elif token[0] in "?*{":  # the character before is optional
            runs[-1:] = [runs[-1][:-1], ""]
        elif token[0] in ".^$+[)" or (token[0] == "\\" and token[1:].isalnum()):
            runs.append("")
        else:
            runs[-1] += token[-1]
    return [max(runs, key=len) for runs in alternatives]
