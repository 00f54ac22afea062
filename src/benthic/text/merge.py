"""Three-way merge of text, by lines."""

import re
from difflib import SequenceMatcher

_Hunk = tuple[int, int, tuple[str, ...]]  # lines [start, end) of the base become these


def merge(base: str, ours: str, theirs: str) -> str | None:
    """`base` with both sides' changes, or None if they change the same place in different ways."""
    lines = _lines(base)
    merged: list[str] = []
    position, last = 0, None
    for start, end, new in sorted({*_hunks(lines, _lines(ours)), *_hunks(lines, _lines(theirs))}):
        # Two insertions at one point have no right order, and a line without its end can't be followed.
        if start < position or last == (start, end):
            return None
        merged += [*lines[position:start], *new]
        position, last = end, (start, end)
    merged += lines[position:]
    return "".join(merged) if all(line.endswith("\n") for line in merged[:-1]) else None


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    # Matching is quadratic at worst, so it gets only what lies between the common start and end.
    most = min(len(old), len(new))
    head = next((i for i in range(most) if old[i] != new[i]), most)
    tail = next((i for i in range(most - head) if old[-1 - i] != new[-1 - i]), most - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    opcodes = SequenceMatcher(None, old, new, autojunk=len(new) > 2000).get_opcodes()
    return [(head + a, head + b, tuple(new[c:d])) for tag, a, b, c, d in opcodes if tag != "equal"]
