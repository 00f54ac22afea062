"""The patch format that GPT models write, called V4A: reading a patch, and working out its result.

A hunk has no line numbers. It is found by its unchanged and removed lines, after the hunk before it.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from benthic.text import lines, notebook
from benthic.text.replace import EditError, not_found, shorten

_BEGIN, _END, _END_OF_FILE, _MOVE = "*** Begin Patch", "*** End Patch", "*** End of File", "*** Move to:"
_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@")  # as in a unified diff
_NO_NEWLINE = "\\ No newline at end of file"
# How lines are compared, from the strictest way.
_COMPARISONS: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip)


@dataclass
class Hunk:
    """One change. `anchors` are lines that come before it, and each of `lines` starts with " ", - or +."""

    anchors: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    at_end: bool = False

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]


@dataclass
class Section:
    """What a patch does to one file. `action` is "Add", "Update" or "Delete"."""

    action: str
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def added_text(self) -> str:
        return "".join(line + "\n" for hunk in self.hunks for line in hunk.new)


@dataclass(frozen=True)
class Change:
    """A section, with the file's text before and after it. None stands for no file."""

    section: Section
    old: str | None
    new: str | None


def parse(patch: str) -> list[Section]:
    """Raises EditError, which names the first line that is wrong."""
    rows = lines.unify(patch).strip().split("\n")
    if rows[0].rstrip() != _BEGIN:
        raise EditError(f"a patch must start with the line '{_BEGIN}'.")
    if rows[-1] != _END:
        raise EditError(f"a patch must end with the line '{_END}'. This one may have been cut short.")
    bodies: list[tuple[Section, list[tuple[int, str]]]] = []
    for number, row in enumerate(rows[1:-1], 2):
        header = _HEADER.fullmatch(row)
        if header:
            bodies.append((Section(header[1], _path(number, row, header[2])), []))
        elif bodies:
            bodies[-1][1].append((number, row))
        elif row:
            raise _bad_line(number, row, "expected '*** Add File:', '*** Update File:' or '*** Delete File:'")
    if not bodies:
        raise EditError("the patch names no file.")
    for section, body in bodies:
        while body and not body[-1][1]:  # blank lines between sections
            body.pop()
        _read_body(section, body)
    return [section for section, _ in bodies]


def _read_body(section: Section, body: list[tuple[int, str]]) -> None:
    if section.action == "Update":
        if body and body[0][1].startswith(_MOVE):
            number, row = body.pop(0)
            section.move_to = _path(number, row, row.removeprefix(_MOVE))
        section.hunks = _read_hunks(body)
        changes = any(line[0] != " " for hunk in section.hunks for line in hunk.lines)
        if not changes and section.move_to is None:
            raise EditError(f"the update of '{section.path}' has no line that starts with + or -.")
        return
    for number, row in body:
        if section.action == "Delete":
            raise _bad_line(number, row, "nothing may follow '*** Delete File:'")
        if row and not row.startswith("+"):
            raise _bad_line(number, row, "each line of a new file must start with +")
    section.hunks = [Hunk(lines=[row or "+" for _, row in body])]


def _read_hunks(body: list[tuple[int, str]]) -> list[Hunk]:
    hunks = [Hunk()]
    blank_lines = 0  # they are unchanged lines, unless the hunk ends with them
    for number, row in body:
        hunk = hunks[-1]
        if not row:
            blank_lines += 1
            continue
        if row.startswith("@@"):
            if hunk.lines or hunk.at_end:
                hunks.append(Hunk())
            anchor = _LINE_NUMBERS.sub("", row[2:], 1).strip().removesuffix("@@").strip()
            if anchor:
                hunks[-1].anchors.append(anchor)
        elif row.rstrip() == _END_OF_FILE:
            hunk.at_end = True
        elif row[0] in " +-" and not hunk.at_end:
            if hunk.lines:
                hunk.lines += [" "] * blank_lines
            hunk.lines.append(row)
        elif row != _NO_NEWLINE:
            raise _bad_line(number, row, "expected @@, or a hunk's line that starts with a space, + or -")
        blank_lines = 0
    return [hunk for hunk in hunks if hunk.lines]


def _path(number: int, row: str, given: str) -> str:
    if not given.strip():
        raise _bad_line(number, row, "the path is missing")
    return given.strip()


def _bad_line(number: int, row: str, problem: str) -> EditError:
    return EditError(f"line {number} of the patch is '{shorten(row, 80)}': {problem}.")


def paths_of(sections: Sequence[Section]) -> list[str]:
    named = [path for section in sections for path in (section.path, section.move_to)]
    return list(dict.fromkeys(filter(None, named)))


def plan(sections: Sequence[Section], texts: dict[str, str | None]) -> list[Change]:
    """Work out each section's change in turn, and make it in `texts`, which has the unified text by path.

    Raises EditError if one doesn't fit.
    """
    changes = []
    for section in sections:
        path, old = section.path, texts[section.path]
        new = None
        if section.action == "Add":
            _require_absent(texts, path)
            new = section.added_text
        elif old is None:
            raise EditError(f"file '{path}' not found.")
        elif section.action == "Update":
            new = _updated(path, old, section.hunks)
        texts[path] = new
        if section.move_to not in (None, path):
            _require_absent(texts, section.move_to)
            texts[path], texts[section.move_to] = None, new
        changes.append(Change(section, old, new))
    return changes


def _require_absent(texts: Mapping[str, str | None], path: str) -> None:
    if texts[path] is not None:
        raise EditError(f"'{path}' already exists. Update it, or delete it earlier in the same patch.")


def _updated(path: str, text: str, hunks: Sequence[Hunk]) -> str:
    try:
        if notebook.is_notebook(path):
            in_cells = _updated_cells(text, hunks)
            if in_cells is not None:
                return in_cells
        return apply_hunks(text, hunks)
    except EditError as error:
        raise EditError(f"in '{path}', {error}") from None


def _updated_cells(text: str, hunks: Sequence[Hunk]) -> str | None:
    """A notebook changed as `read_file` shows it. None unless its cells hold every hunk."""
    for hunk in hunks:
        edited = notebook.edit(text, "\n".join(hunk.old), "\n".join(hunk.new), False) if hunk.old else None
        if edited is None:
            return None
        text = edited[0]
    return text


def apply_hunks(text: str, hunks: Sequence[Hunk]) -> str:
    """Unified `text` after the hunks. Unchanged lines stay as they are, as does a missing last newline."""
    have = lines.split(text)
    result: list[str] = []
    done = 0
    for hunk, at in zip(hunks, _places(have, hunks), strict=True):
        result += have[done:at]
        for line in hunk.lines:
            if line[0] == "+":
                result.append(line[1:])
                continue
            if line[0] == " ":
                result.append(have[at])
            at += 1
        done = at
    result += have[done:]
    if text and not text.endswith("\n"):
        return "\n".join(result)
    return "".join(line + "\n" for line in result)


def _places(have: list[str], hunks: Sequence[Hunk]) -> list[int]:
    """Where each hunk starts. One with no anchor must fit only once between its neighbours."""
    forms = [list(map(compare, have)) for compare in _COMPARISONS]
    places: list[int] = []
    done = 0
    rival = None  # the next place that the previous hunk would fit
    for number, hunk in enumerate(hunks, 1):
        fits = _fits(forms, hunk, number, done)
        at = next(fits)
        if rival is not None and rival + len(hunks[number - 2].old) <= at:
            raise _ambiguous(number - 1, places[-1], rival)
        rival = None if hunk.anchors else next(fits, None)
        places.append(at)
        done = at + len(hunk.old)
    if rival is not None:
        raise _ambiguous(len(hunks), places[-1], rival)
    return places


def _fits(forms: list[list[str]], hunk: Hunk, number: int, done: int) -> Iterator[int]:
    """The places from `done` on where a hunk fits, by the strictest comparison that finds any."""
    have, old = forms[0], hunk.old
    anchor = _anchor_line(forms[-1], hunk, number, done)
    if not old:
        yield len(have) if anchor is None or hunk.at_end else max(anchor + 1, done)
        return
    start = max(anchor or 0, done)  # a hunk may repeat its anchor as its first line
    if hunk.at_end:
        start = max(start, len(have) - len(old))
    for form, compare in zip(forms, _COMPARISONS, strict=True):
        places = _occurrences(form, list(map(compare, old)), start)
        first = next(places, None)
        if first is not None:
            yield first
            yield from places
            return
    elsewhere = next(_occurrences(forms[-1], list(map(str.strip, old)), 0), None)
    if elsewhere is not None:
        raise EditError(
            f"hunk {number} fits at line {elsewhere + 1}, but must come at line {start + 1} or later. Give "
            "hunks in the file's order, with no overlap, each after its @@ line."
        )
    missing = not_found("".join(line + "\n" for line in have), "\n".join(old) or "\n")
    raise EditError(f"hunk {number} doesn't fit. {missing.removeprefix('Error: ')}")


def _occurrences(have: list[str], wanted: list[str], start: int) -> Iterator[int]:
    for at in range(start, len(have) - len(wanted) + 1):
        if have[at] == wanted[0] and have[at : at + len(wanted)] == wanted:
            yield at


def _anchor_line(stripped: list[str], hunk: Hunk, number: int, done: int) -> int | None:
    """The line of a hunk's last anchor. An earlier hunk may have passed it, as in one long class."""
    found = None
    for anchor in hunk.anchors:
        first = 0 if found is None else found + 1
        numbers = range(first, len(stripped))
        places = [at for at in numbers if stripped[at] == anchor]
        if not places:
            part = re.compile(rf"(?<!\w){re.escape(anchor)}(?!\w)")
            places = [at for at in numbers if part.search(stripped[at])]
        if not places:
            raise EditError(f"the line that hunk {number} names after @@ is not there: '{shorten(anchor)}'.")
        found = next((at for at in places if at >= done), places[-1])
    return found


def _ambiguous(number: int, first: int, second: int) -> EditError:
    return EditError(
        f"hunk {number} fits at line {first + 1} and at line {second + 1}. Give it more unchanged lines, or "
        "name its function or class after @@."
    )


def as_edit(old: str, new: str) -> tuple[str, str]:
    """The changed part of a text before and after, with as many lines around it as make it unique."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    most = min(len(before), len(after))
    head = next((at for at in range(most) if before[at] != after[at]), most)
    tail = next((at for at in range(most - head) if before[-1 - at] != after[-1 - at]), most - head)
    margin = 1
    while True:
        start, kept = max(0, head - margin), max(0, tail - margin)
        part = "".join(before[start : len(before) - kept])
        if (start, kept) == (0, 0) or (part and old.find(part) == old.rfind(part)):
            return part, "".join(after[start : len(after) - kept])
        margin *= 4
