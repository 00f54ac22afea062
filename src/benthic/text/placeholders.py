"""Putting a command's arguments in the place of `$ARGUMENTS` and `$1`, in prose and in a shell's line."""

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import count

_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)'|“([^”]*)”)(?!\S)|(\S+)""")
# `$1.50` and `$1,000` are prices.
_PLACEHOLDER = re.compile(
    r"\$(?:\{(?P<braced>\w+)(?::-(?P<default>[^{}$`'\"\\]*))?\}"
    r"|(?P<bare>ARGUMENTS\[\d+\]|[A-Za-z_]\w*|\d(?![.,]?\d)))",
    re.ASCII,
)
_SHELL_TOKEN = re.compile(rf"""{_PLACEHOLDER.pattern}|\\['"$\\]|['"]|(?<!\S)#""", re.ASCII)
# In a line with one of these, counting quotes doesn't tell how the shell will read a word.
_NESTED_SYNTAX = re.compile(r"\$[({\['\"]|\(\(|[<>]\(|<<|`|(?<![^\s;&|()<>])#|\\'")


class Placeholders:
    """The values of one template's placeholders. A placeholder that has no value stays as it is.

    Args:
        template: The whole template. If it has a `$0`, its numbers count from 0, and otherwise from 1.
        arguments: What the user typed after the command's name. Quotes keep words together.
        names: Names for the words, in order.
        constants: Other values, by name.
    """

    def __init__(
        self, template: str, arguments: str, names: Sequence[str] = (), constants: Mapping[str, str] = {}
    ) -> None:
        self._words = ["".join(groups) for groups in _WORD.findall(arguments)]
        first = 0 if any(_name(found) == "0" for found in _PLACEHOLDER.finditer(template)) else 1
        self._values = {**dict.fromkeys(names, ""), **constants, "ARGUMENTS": arguments}
        self._values |= zip(names, self._words, strict=False)
        self._values |= zip(map(str, count(first)), self._words, strict=False)
        self._values |= {f"ARGUMENTS[{index}]": word for index, word in enumerate(self._words)}

    def fill(self, text: str) -> str:
        def value_or_itself(found: re.Match[str]) -> str:
            value = self._value(found)
            return found[0] if value is None else value

        return _PLACEHOLDER.sub(value_or_itself, text)

    def fill_command(self, line: str) -> str:
        """The line with each value quoted, so that the shell takes it for text wherever it stands."""
        without_ours = _PLACEHOLDER.sub("x", line)
        uses_variables = "$$" in line or _NESTED_SYNTAX.search(without_ours) is not None
        assignments: list[str] = []
        quote = ""  # the one that is open
        comment_end = 0

        def as_word(value: str) -> str:
            if not uses_variables or shlex.quote(value) == value:
                return shlex.quote(value)
            # The shell never reads a variable's value as syntax, whatever quotes turn out to be open.
            assignments.append(f"argument_{len(assignments) + 1}={shlex.quote(value)}; ")
            return f'"${{argument_{len(assignments)}}}"'

        def replace(found: re.Match[str]) -> str:
            nonlocal quote, comment_end
            if found[0] == "#" and not quote:
                comment_end = (line + "\n").index("\n", found.start())
            if found.start() < comment_end:
                return found[0]
            if found[0] in ("'", '"') and quote in ("", found[0]):
                quote = "" if quote else found[0]
            if not found[0].startswith("$"):
                return found[0]
            value = self._value(found)
            if value is None:
                # Between single quotes, `$1` may be awk's. Elsewhere it is an argument that wasn't given.
                is_missing = quote != "'" and re.fullmatch(r"\d|ARGUMENTS\[\d+\]", _name(found))
                return "" if is_missing else found[0]
            if not value or shlex.quote(value) == value:
                return value
            if quote:
                return quote + as_word(value) + quote
            if _name(found) == "ARGUMENTS" and self._words:
                return " ".join(map(as_word, self._words))
            return as_word(value)

        filled = _SHELL_TOKEN.sub(replace, line)
        return "".join(assignments) + filled

    def _value(self, found: re.Match[str]) -> str | None:
        name = _name(found)
        value = self._values.get(name)
        if not value and found["default"] is not None and (value is not None or name.isdigit()):
            return found["default"]
        return value


def _name(found: re.Match[str]) -> str:
    return found["braced"] or found["bare"]
