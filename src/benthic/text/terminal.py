"""A command's output as a person would see it once the command has ended."""

import re

_ESCAPE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours, erasing and the cursor
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[ -/]*[0-~]"
)
_LINE_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")


def plain(text: str) -> str:
    """`text` without escape sequences, and with only the last frame of whatever was redrawn."""
    if not any(control in text for control in "\x1b\r\b"):
        return text
    lines: list[str] = []
    row = 0
    for line in text.split("\n"):
        row = max(0, row - sum(int(count or 1) for count in _UP.findall(line)))
        frames = _ESCAPE.sub("", _LINE_START.sub("\r", line)).split("\r")
        last = _after_backspaces(next((frame for frame in reversed(frames) if frame.strip()), frames[0]))
        if row == len(lines):
            lines.append(last)
        elif last:  # an empty line only moves the cursor down
            lines[row] = last
        row += 1
    return "\n".join(lines)


def _after_backspaces(line: str) -> str:
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)
