"""What a call would change, for the person who is asked to approve it."""

import difflib

from benthic._core.io import IO
from benthic._core.tools import Arguments
from benthic._files.files import Files
from benthic.text import notebook
from benthic.text.lines import unify
from benthic.text.replace import replace

from ._arguments import Delete, Edit, Write

# difflib is quadratic at worst, so past this many changed lines the old ones are shown, then the new.
_MAX_COMPARED_LINES = 2000
_CONTEXT = 3


async def preview(io: IO, workspace: Files, call: Arguments) -> str | None:
    """A unified diff; None if the call changes no text file."""
    if not isinstance(call, Write | Edit | Delete):
        return None
    path = call.file_path
    try:
        old = await workspace.read_text(io, path)
    except OSError:
        return None
    old = old and unify(old)
    new = await io.run(_changed, old, call)
    return await io.run(_diff, workspace.shown([path])[0], old, new) if new != old else None


def _changed(old: str | None, call: Write | Edit | Delete) -> str | None:
    if isinstance(call, Delete):
        return None
    if isinstance(call, Write):
        return unify(call.content)
    if call.append:
        return (old or "") + unify(call.new_string)
    try:
        if old and call.old_string and notebook.is_notebook(call.file_path):
            in_cells = notebook.edit(old, call.old_string, call.new_string, call.replace_all)
            if in_cells is not None:
                return in_cells[0]
        return replace((old or "").encode(), call.old_string, call.new_string, call.replace_all)[0].decode()
    except ValueError:
        return old  # the tool will say why


def _diff(path: str, old: str | None, new: str | None) -> str:
    before, after = _lines(old), _lines(new)
    start = max(0, _shared(before, after) - _CONTEXT)
    before, after = before[start:], after[start:]
    end = max(0, _shared(before[::-1], after[::-1]) - _CONTEXT)
    before, after = before[: len(before) - end], after[: len(after) - end]
    hunks = [[("replace", 0, len(before), 0, len(after))]]
    if max(len(before), len(after)) <= _MAX_COMPARED_LINES and before != after:
        hunks = list(difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT))

    rows = [f"--- {'/dev/null' if old is None else path}\n", f"+++ {'/dev/null' if new is None else path}\n"]
    for hunk in hunks:
        removed, added = _span(start, hunk[0][1], hunk[-1][2]), _span(start, hunk[0][3], hunk[-1][4])
        rows.append(f"@@ -{removed} +{added} @@\n")
        for kind, a, b, c, d in hunk:
            rows += [(" " if kind == "equal" else "-") + line for line in before[a:b]]
            rows += ["+" + line for line in after[c:d] if kind != "equal"]
    return "".join(rows)


def _span(start: int, first: int, last: int) -> str:
    return f"{start + first + (last > first)},{last - first}"


def _shared(a: list[str], b: list[str]) -> int:
    differences = (place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _lines(text: str | None) -> list[str]:
    *whole, rest = (text or "").split("\n")
    return [line + "\n" for line in whole] + ([rest + "\n\\ No newline at end of file\n"] if rest else [])
