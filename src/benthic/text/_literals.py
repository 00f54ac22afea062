"""The plain text that a regular expression can't match without."""

import re

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,?\d*\}|\(\?:|.", re.DOTALL)
_UNKNOWN = re.compile(r"\(\?(?!:)|\(\*|\[:|\\[^\WbBdDsSwWAZt]")


def required_literals(pattern: str) -> list[str]:
    """For each top-level alternative, its longest literal stretch. Empty for syntax that isn't plain."""
    tokens = _TOKEN.findall(pattern)
    if _UNKNOWN.search(pattern) or "{" in tokens:
        return []
    alternatives: list[list[str]] = [[""]]
    depth = 0
    for token in tokens:
        runs = alternatives[-1]
        depth += (token[0] == "(") - (token == ")")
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
