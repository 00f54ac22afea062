"""What a model's text may hold beside its words: reasoning, a template's markup, half a character."""

import re

# Where a tool call starts in the markup of some chat template.
CALL_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_calls?|function_calls?|TOOLCALL)>|<function=|<invoke name=|\[TOOL_CALLS\]"
    r"|<\|(?:python_tag|python_start|tool_call\w*|channel|start|START_ACTION)\|>|<｜(?:tool▁|DSML｜)"
    r"|<\|tool_call>"
)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", re.DOTALL)
_OPENING = re.compile(r"(?:^|(?<=</think>))[ \t]*(?:<think>|\[THINK\])", re.MULTILINE)
_CLOSING = re.compile(r"(?:</think>|\[/THINK\])\s*")
_LONE_CLOSING = re.compile(r"^</think>\s*|</think>[ \t]*(?:\n\s*|\Z)", re.MULTILINE)
_HELD = re.compile(rf'{CALL_MARKUP.pattern}|</?think>|\[THINK\]|(?:```\w*\s*)?\[?\s*\{{\s*"(?:name|tool)"')
_MARKUP_LENGTH = 24  # enough characters to tell whether `_HELD` starts at a place


def whole_characters(text: str) -> str:
    """The text with the halves of surrogate pairs joined, and U+FFFD for each half that stands alone."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def without_code(text: str) -> str:
    """The text with its Markdown code blanked out. Every other character keeps its place."""
    return _CODE.sub(lambda code: "_" * len(code[0]), text)


def split_reasoning(text: str) -> tuple[str, str]:
    """A reply's `<think>` blocks, and the rest. Tags in code, or inside a sentence, are only mentioned."""
    if "think>" not in text and "[THINK]" not in text:
        return "", text
    thoughts: list[str] = []
    parts: list[str] = []
    position = 0
    prose = CALL_MARKUP.split(without_code(text), maxsplit=1)[0]  # in a call's arguments, a tag is data
    # Some templates put the opening tag in the prompt.
    lone = _LONE_CLOSING.search(prose)
    if lone and "<think>" not in text[: lone.start()]:
        thoughts.append(text[: lone.start()])
        position = lone.end()
    while opening := _OPENING.search(prose, position):
        closing = _CLOSING.search(text, opening.end())
        if closing is None and ("".join(parts) + text[position : opening.start()]).strip():
            break
        parts.append(text[position : opening.start()])
        thoughts.append(text[opening.end() : closing.start() if closing else None])
        position = closing.end() if closing else len(text)
    words = "".join([*parts, text[position:]])
    return "\n\n".join(filter(None, map(str.strip, thoughts))), words.lstrip() if thoughts else words


class StreamedWords:
    """Lets a streamed reply's words through, and holds back what may prove to be reasoning or a call."""

    def __init__(self) -> None:
        self._shown = ""
        self._held = ""
        self._reasoning = ""

    def add(self, piece: str) -> str:
        """What can be shown, now that `piece` has come."""
        self._held += piece
        if not self._shown:
            self._held = self._held.lstrip()
            opening = _OPENING.match(self._held)
            if opening:
                closing = _CLOSING.search(self._held)
                if closing is None:  # only the latest characters can be part of the closing tag
                    settled = max(len(self._held) - len("[/THINK]"), opening.end())
                    self._reasoning += self._held[opening.end() : settled]
                    self._held = "<think>" + self._held[settled:]
                    return ""
                self._reasoning += self._held[opening.end() : closing.start()]
                self._held = self._held[closing.end() :]
        doubtful = re.compile(r"[<\[{`\ud800-\udbff]").search(self._held, len(self._held) - _MARKUP_LENGTH)
        starts = [found.start() for found in (_HELD.search(self._held), doubtful) if found]
        end = min(starts, default=len(self._held))
        words, self._held = whole_characters(self._held[:end]), self._held[end:]
        self._shown += words
        return words

    def take_reasoning(self) -> str:
        """What has come, since the last call, of a `<think>` block that opens the reply."""
        reasoning, self._reasoning = self._reasoning, ""
        return whole_characters(reasoning)

    def finish(self, text: str) -> str:
        """What is left to show, given the reply's text as the thread keeps it."""
        if text.lstrip().startswith(self._shown):
            return text.lstrip()[len(self._shown) :]
        if text.strip() in self._shown:
            return ""
        held = whole_characters(self._held)
        if len(held) < len(text) and (self._shown + held).endswith(text):
            return held
        return f"\n\n{text}"
