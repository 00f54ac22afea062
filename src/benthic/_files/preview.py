"""What a call would change, for the person who is asked to approve it."""

import difflib
from collections.abc import Sequence

from benthic._core.io import IO
from benthic._core.traits import Args, ToolTraits, paths_in
from benthic._files.files import Files
from benthic.text.lines import unify

# difflib is quadratic at worst, so past this many changed lines the old ones are shown, then the new.
_MAX_COMPARED_LINES = 2000
_CONTEXT = 3


async def preview(io: IO, files: Files, traits: ToolTraits, args: Args, paths: Sequence[str]) -> str | None:
    """A unified diff of a call on these resolved paths. None if it changes no text file."""
    if traits.preview_all is not None:
        return await _preview_all(io, files, traits, args, paths)
    if traits.preview is None:
        return None
    diffs = []
    for path in paths:
        try:
            old = await files.read_text(io, path)
            if old:
                old = unify(old)
            new = await io.run(traits.preview, args, path, old)
        except (OSError, LookupError, TypeError, ValueError):  # the tool will say what is wrong
            continue
        if new != old:
            diffs.append(await io.run(_diff, files.shown([path])[0], old, new))
    return "".join(diffs) or None


async def _preview_all(
    io: IO, files: Files, traits: ToolTraits, args: Args, paths: Sequence[str]
) -> str | None:
    assert traits.preview_all is not None
    resolved = dict(zip(paths_in(traits, args), paths, strict=True))
    before: dict[str, str | None] = {}
    try:
        for given, path in resolved.items():
            text = await files.read_text(io, path)
            before[given] = text and unify(text)
        after = await io.run(traits.preview_all, args, before)
    except (OSError, LookupError, TypeError, ValueError):  # the tool will say what is wrong
        return None
    diffs = [
        await io.run(_diff, files.shown([resolved[given]])[0], before[given], new)
        for given, new in after.items()
        if new != before[given]
    ]
    return "".join(diffs) or None


def _diff(path: str, old: str | None, new: str | None) -> str:
    before, after = _lines(old), _lines(new)
    start = max(0, _common_start(before, after) - _CONTEXT)
    before, after = before[start:], after[start:]
    end = max(0, _common_start(before[::-1], after[::-1]) - _CONTEXT)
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
    """A hunk's range. Lines count from 1, and an empty range names the line before it."""
    if last == first:
        return f"{start + first},0"
    return f"{start + first + 1},{last - first}"


def _common_start(a: list[str], b: list[str]) -> int:
    differences = (place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _lines(text: str | None) -> list[str]:
    *whole, rest = (text or "").split("\n")
    lines = [line + "\n" for line in whole]
    if rest:
        lines.append(rest + "\n\\ No newline at end of file\n")
    return lines
