"""A file's new text from a small model's rough description of the change. All text has LF line ends."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import product

from ._intent import Intent
from ._project import line_scores

Span = tuple[int, int]

_TOKEN = re.compile(r"(?s)\w+(?:\.\d+)*|.")
_BULLET = re.compile(r"^[ \t]*[-*+] (?:\[ \] )?")


class Unusable(Exception):
    """Why an action can't be carried out, in words for the model, which is then asked again."""


class NoMatch(Unusable):
    """The text to replace isn't in the file, or is there several times."""


def replaced(text: str, old: str, new: str, intent: Intent) -> Iterator[str]:
    """The readings of a replacement, the likeliest first."""
    if old not in text and "\\n" in old:
        old, new = old.replace("\\n", "\n"), new.replace("\\n", "\n")
    if not old.strip():
        yield from appended(text, new, intent)
        return
    # With `old` as "port =", the value that is there would end up behind the new one.
    lacks_value = (
        re.fullmatch(r"[\w.\"'-]+ ?[=:]", old.strip())
        and new.strip().removeprefix(old.strip()) != new.strip()
    )
    if lacks_value or not _find(text, old.strip()):
        old, new = _recovered(text, old.strip(), new.strip())
    spans = _find(text, old.strip())
    if len(spans) > 1 and not intent.every_occurrence:
        spans = [_likeliest(text, spans, intent)]
    for indent, separator in product((_as_given, _under_first_line, _all_shifted), ("", ",")):
        result = text
        for start, end in reversed(spans):
            line_start = text.rfind("\n", 0, start) + 1
            before, after = text[line_start:start], text[end:].partition("\n")[0]
            whole_lines = not before.strip() and not after.strip()
            piece = new.strip()
            if whole_lines and not piece:
                start, end = line_start, end + len(after) + 1
            elif whole_lines:
                piece = indent(new.strip("\n").rstrip(), before)
                if intent.only_adds and _is_unrelated(text[start:end], piece):
                    piece = _after(text[start:end], separator, f"\n{before}{piece}")
            elif intent.only_adds and not old.strip().isdigit() and _is_unrelated(text[start:end], piece):
                if after.strip() or not _BULLET.fullmatch(before):
                    raise Unusable(
                        f'That would remove {old.strip()}. To add, use append, or keep it in "new".'
                    )
                piece = f"{text[start:end]}\n{before}{_BULLET.sub('', piece, count=1)}"
            elif old in text:
                start, end, piece = _with_spacing(text, (start, end), old, new)
            if separator and piece:
                piece = _with_comma_of(text[start:end], piece)
            result = result[:start] + piece + result[end:]
        yield result


def _with_comma_of(old: str, new: str) -> str:
    """`new`, ending with a comma just if `old` does. Only the last item of a list goes without one."""
    if old.endswith(","):
        return f"{new.rstrip(',')},"
    return new.rstrip(",")


def _after(kept: str, separator: str, added: str) -> str:
    """`added` as the next item after `kept`. In a list with commas, it needs one where `kept` had one."""
    if kept.endswith(","):
        return kept + _with_comma_of(kept, added)
    return f"{kept}{separator}{added}"


def _with_spacing(text: str, span: Span, old: str, new: str) -> tuple[int, int, str]:
    """Inside a line, the spaces around `old` and `new` are meant."""
    start = span[0] - (len(old) - len(old.lstrip()))
    if start >= 0 and text.startswith(old, start):
        return start, start + len(old), new
    return *span, new.strip()


def _as_given(new: str, indent: str) -> str:
    return new.lstrip()


def _under_first_line(new: str, indent: str) -> str:
    return textwrap.indent(textwrap.dedent(new), indent).lstrip()


def _all_shifted(new: str, indent: str) -> str:
    first, _, rest = new.strip().partition("\n")
    return f"{first}\n{textwrap.indent(textwrap.dedent(rest), indent)}".rstrip()


def _is_unrelated(old: str, new: str) -> bool:
    """Whether `new` is other lines than `old`, and no longer form of it."""
    kept = sum(block.size for block in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks())
    return kept < 0.9 * len(old)


def lines_like(lines: Sequence[str], words: set[str]) -> list[str]:
    """The lines that share the rarest of `words`, or all of them if none does."""
    scores = line_scores(lines, words)
    best = max(scores, default=0)
    return list(dict.fromkeys(line for line, score in zip(lines, scores, strict=True) if 2 * score >= best))


def _find(text: str, old: str) -> list[Span]:
    """Where `old` is: as whole words, else anywhere, else but for spacing and the kind of quotes."""
    exact = re.escape(old)
    tokens = [re.escape(token) for token in re.findall(r"\w+|\S", old)]
    loose = r"\s*".join("[\"']" if token in "\"'" else token for token in tokens)
    # Part of a word will do, but never part of a number: `= 80` is not in `= 8080`.
    anywhere = rf"(?!(?<=\d)\d){exact}(?!(?<=\d)\d)"
    for pattern in (_bounded(exact, old), anywhere, _bounded(loose, old)):
        if spans := [match.span() for match in re.finditer(pattern, text)]:
            return spans
    return []


def _recovered(text: str, old: str, new: str) -> tuple[str, str]:
    """The change that was meant by a replacement whose `old` is misquoted."""
    # Lines that both share only say where the change is, and are often not neighbours in the file.
    old_lines, new_lines = old.split("\n"), new.split("\n")
    head, tail = _common_ends(old_lines, new_lines)
    if head + tail:
        old = "\n".join(old_lines[head : len(old_lines) - tail]).strip()
        new = "\n".join(new_lines[head : len(new_lines) - tail]).strip()
        if old and not old.endswith(("=", ":")) and _find(text, old):
            return old, new
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    head, tail = _common_ends(before, after)
    was, becomes = "".join(before[head : len(before) - tail]), "".join(after[head : len(after) - tail])
    if head + tail and re.search(r"\w", was) and re.search(_bounded(re.escape(was), was), text):
        return was, becomes
    # A setting whose old value was guessed.
    if setting := re.fullmatch(r"""["']?([\w.-]+)["']?\s*[=:]\s*(.+?),?""", new):
        key = rf"""["']?{re.escape(setting[1])}["']?[ \t]*[=:][ \t]*"""
        line = rf"(?m)^[ \t]*({key})([^#\n]+?)(?=,?[ \t]*(?:#|$))"
        found = re.findall(line, text)
        if len(found) == 1 and setting[1] in old:
            return "".join(found[0]), found[0][0] + setting[2]
    raise NoMatch('That "old" text is not in the file. Copy one line of the file exactly.')


def _common_ends(one: Sequence[str], other: Sequence[str]) -> tuple[int, int]:
    """How many items the two share at their start, and how many of the rest at their end."""
    shortest = min(len(one), len(other))
    head = next((at for at in range(shortest) if one[at] != other[at]), shortest)
    tail = next((at for at in range(shortest - head) if one[-1 - at] != other[-1 - at]), shortest - head)
    return head, tail


def _bounded(pattern: str, old: str) -> str:
    if re.match(r"\w", old):
        pattern = rf"(?<!\w){pattern}"
    if re.match(r"\w", old[-1]):
        pattern = rf"{pattern}(?!\w)"
    return pattern


def _likeliest(text: str, spans: list[Span], intent: Intent) -> Span:
    """The occurrence that the request points to, by the words of its line and then of its heading."""
    lines = text.split("\n")
    scores = line_scores(lines, intent.words)

    def score(span: Span) -> tuple[float, float]:
        at = text.count("\n", 0, span[0])
        headings = [
            above for above in range(at) if re.match(r"\s*(\[|#+ |def |class |.*[:{]$)", lines[above])
        ]
        return scores[at], max((scores[above] for above in headings[-1:]), default=0)

    *_, second, best = sorted(spans, key=score)
    if score(best) == score(second):
        raise NoMatch(f'That "old" text is in the file {len(spans)} times. Give the whole line to change.')
    return best


def appended(text: str, addition: str, intent: Intent) -> Iterator[str]:
    """The readings of an addition, the likeliest first."""
    if text.strip() and addition.strip().startswith(text.strip() + "\n"):  # the model repeated the file
        addition = addition.strip().removeprefix(text.strip())
    addition = addition.strip("\n")
    bullet = _BULLET.match(text.rstrip().rpartition("\n")[2])
    if bullet and intent.adds_an_item and re.fullmatch(r"\w.*", addition):
        addition = bullet[0] + addition
    if not addition.strip() or f"\n{addition}\n" in f"\n{text}\n":
        yield text
        return
    if intent.adds_at_start or re.fullmatch(r"(from \S+ )?import \S.*", addition):
        # A shebang, a docstring and a future import must each stay first.
        head = re.match(r'(#!.*\n)?("""(?s:.*?)"""\n+)?(from __future__.*\n)?', text)
        at = head.end() if head else 0
        yield f"{text[:at]}{addition}\n{text[at:]}"
    gap = "\n" if text and not text.endswith("\n") else ""
    if text and re.match(r"(async )?def |class |function ", addition) and not text.endswith("\n\n"):
        gap += "\n\n"
    yield f"{text}{gap}{addition}\n"
    if text.rstrip().endswith(("}", "]")):  # a member for the outermost object or list
        body, closing = text.rstrip()[:-1].rstrip(), text.rstrip()[-1]
        member = addition.strip().strip(",")
        if closing == "}" and member.startswith("{"):
            member = member[1:-1].strip()
        indent = re.search(r"\n[ \t]+", text)
        yield f"{body},{indent[0] if indent else ' '}{member}{text[len(body) :]}"


def rewritten(text: str, content: str, intent: Intent) -> Iterator[str]:
    """The readings of new content for a file that exists, which must not lose what it held by mistake."""
    old_lines = {line.strip(" \t,") for line in text.split("\n")} - {"", "{", "}"}
    kept = [line for line in old_lines if line in content]
    if intent.only_adds and old_lines and not kept:
        yield from appended(text, content, intent)
    elif intent.may_discard or len(old_lines) < 2 or 2 * len(content) > len(text):
        yield with_final_newline(content)
    else:
        raise Unusable("That would erase the rest of the file. Use replace or append.")


def with_final_newline(content: str) -> str:
    if content and not content.endswith("\n"):
        return content + "\n"
    return content


def renamed(text: str, old: str, new: str) -> str:
    return re.sub(_bounded(re.escape(old), old), lambda _: new, text)


def defines(text: str, name: str) -> bool:
    """Whether a program gives this name to a function, a class or a variable."""
    declared = rf"\b(?:def|class|function|func|fn|const|let|var) {name}\b"
    return re.search(rf"(?m){declared}|^{name}(?: ?=|\(\))", text) is not None


def renaming(old: str, new: str, intent: Intent) -> tuple[str, str] | None:
    """The two names, if a replacement swaps just one for another and the request gives both."""
    before, after = re.findall(r"\w+", old), re.findall(r"\w+", new)
    swaps = {(one, other) for one, other in zip(before, after, strict=False) if one != other}
    if len(swaps) != 1:
        return None
    (swap,) = swaps
    if set(swap) <= set(re.findall(r"\w+", intent.text)):
        return swap
    return None


def as_edit(text: str, result: str) -> dict[str, str | bool]:
    """`edit_file`'s arguments for turning `text` into `result`: the fewest whole lines that are unique."""
    if result.startswith(text) and text[-1:] in ("", "\n"):
        return {"new_string": result[len(text) :], "append": True}
    old, new = re.findall(r".*\n|.+", text), re.findall(r".*\n|.+", result)
    head, tail = _common_ends(old, new)
    while True:
        piece = "".join(old[head : len(old) - tail])
        if piece and text.find(piece) == text.rfind(piece):
            return {"old_string": piece, "new_string": "".join(new[head : len(new) - tail])}
        head, tail = max(head - 1, 0), max(tail - 1, 0)
