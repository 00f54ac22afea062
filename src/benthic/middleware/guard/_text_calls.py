"""Finds the tool calls that a model wrote as text, and tells them from calls that it only quotes.

A server leaves a call in the text when it doesn't know the model's chat template.
"""

import ast
import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from benthic.text.replies import CALL_MARKUP, without_code


@dataclass(frozen=True)
class TextCall:
    name: str
    args: dict[str, Any]
    untyped: bool = False  # XML gives every value as a string


@dataclass(frozen=True)
class TextCalls:
    """With no `calls`, the model tried to write one that can't be read."""

    calls: list[TextCall]
    prose: str


# A reader is given a format's opening. It returns the calls and where they end, or raises ValueError.
_Read = tuple[list[TextCall], int]

_JSON = json.JSONDecoder(strict=False)
_NAME = r"(?:functions\.)?([\w-]+)"
_MAX_TRIES = 200  # openings in one reply, so that a long answer full of JSON costs little
_WRAPPING = re.compile(
    r"</?(?:\w+:)?(?:tool_calls?|function_calls?|function|tools|TOOLCALL|｜DSML｜\w+)>|\[TOOL_CALLS\]|</s>"
    r"|<\|start\|>assistant|<\|channel\|>\w+|<[|｜][\w▁]+[|｜]>|\bfunctools$"
)
_FENCE = re.compile(r"```\w*")
# What the line before a call may say of it: that it is an example, that it is some text, or that it is meant.
_ILLUSTRATES = re.compile(
    r"\b(for (example|instance)|(an|this) example|e\.g|would (be|look|send|call|use|write)|"
    r"you (can|could|would|might)|(not|never|won't|don't) (run|call|execute))\b|^\W*example\b|例如|示例|比如",
    re.IGNORECASE,
)
_DESCRIBES = re.compile(
    r"\b(such as|like|format|syntax|payload|JSON|contains?|says|reads|I (called|ran|used|sent|made))\b|格式",
    re.IGNORECASE,
)
_INTENDS = re.compile(
    r"\b(I['’]ll|I will|I need to|I['’]m going to|let me|let['’]s)\b|我将|让我", re.IGNORECASE
)
_ASKS_FOR_EXAMPLE = re.compile(
    r"\b(example|show|what|how)\b[^.?!\n]{0,60}\b(tool|function)[ -]call|\bcall\b[^.?!\n]{0,40}\blook like",
    re.IGNORECASE,
)


def find_calls(text: str, tools: Collection[str], asked: str = "") -> TextCalls | None:
    """The calls that `text` makes, or None if it is an answer. `asked` is what the user last said."""
    calls, gaps = _scan(text)
    plain = without_code(text)
    markup = CALL_MARKUP.search(plain)
    if not calls:
        starts_line = markup and not plain[: markup.start()].rpartition("\n")[2].strip()
        return TextCalls([], text) if starts_line and not _ASKS_FOR_EXAMPLE.search(asked) else None

    before, *later = (_WRAPPING.sub("", gap) for gap in gaps)
    if before.count("```") % 2:
        before = before.rpartition("```")[0]
    elif before.rstrip().endswith(("`", ">")):  # inline code, or a quotation
        return None
    after = "\n".join(filter(None, (_FENCE.sub("", gap).strip(" \t\r\n,;") for gap in later)))
    lead = before.strip().rpartition("\n")[2]
    if _ILLUSTRATES.search(lead) or _ASKS_FOR_EXAMPLE.search(asked):
        return None
    if _DESCRIBES.search(lead) and not _INTENDS.search(lead):
        return None
    # A template's own markup is seldom anything but a call. Plain JSON must end the reply, and name a tool.
    if markup is None and (_FENCE.sub("", later[-1]).strip() or any(c.name not in tools for c in calls)):
        return None
    return TextCalls(calls, "\n\n".join(filter(None, [before.strip(), after])))


def calls_within(text: str) -> list[TextCall]:
    """Every call that stands in `text`, whatever surrounds it."""
    return _scan(text)[0]


def _scan(text: str) -> tuple[list[TextCall], list[str]]:
    """Every call in order, and the text before, between and after them."""
    calls: list[TextCall] = []
    gaps: list[str] = []
    position = gap_start = 0
    for _ in range(_MAX_TRIES):
        found = _ANY_OPENING.search(text, position)
        if found is None:
            break
        position = found.start() + 1
        for pattern, read in _FORMATS:
            opening = pattern.match(text, found.start())
            if opening:
                try:
                    more, position = read(text, opening)
                except (ValueError, SyntaxError, TypeError, RecursionError):
                    continue
                if more:
                    calls += more
                    gaps.append(text[gap_start : found.start()])
                    gap_start = position
                break
    return calls, [*gaps, text[gap_start:]]


def _read_json(text: str, opening: re.Match[str]) -> _Read:
    """`{"name": ..., "arguments": ...}` or a list of them: Hermes, Qwen, Llama, Mistral and others."""
    data, end = _JSON.raw_decode(text, opening.start())
    calls = [_as_call(each) for each in (data if isinstance(data, list) else [data])]
    if not all(calls):
        return [], end  # other data, in which a call would only be quoted
    return list(filter(None, calls)), end


def _as_call(data: Any) -> TextCall | None:
    if not isinstance(data, dict):
        return None
    if isinstance(data.get("function"), dict):
        return _as_call(data["function"])
    fields = {key: value for key, value in data.items() if key not in ("id", "type", "tool_call_id")}
    names = [fields.pop(key) for key in ("name", "tool", "tool_name", "function") if key in fields]
    arguments = [fields.pop(key) for key in ("arguments", "parameters", "args", "input") if key in fields]
    if fields or len(names) != 1 or len(arguments) != 1 or not isinstance(names[0], str):
        return None
    args = _JSON.decode(arguments[0]) if isinstance(arguments[0], str) else arguments[0]
    return TextCall(names[0], args) if isinstance(args, dict) else None


def _read_named_json(text: str, opening: re.Match[str]) -> _Read:
    """A name in the markup, then the arguments as JSON."""
    args, end = _JSON.raw_decode(text, opening.end())
    return [TextCall(opening[1], args)], end


def _xml_reader(parameter: str, closing: str) -> Callable[[str, re.Match[str]], _Read]:
    def read(text: str, opening: re.Match[str]) -> _Read:
        args, end = {}, opening.end()
        while found := re.compile(rf"\s*{parameter}", re.DOTALL).match(text, end):
            args[found[1]], end = found[2], found.end()
        closed = re.compile(rf"\s*{closing}").match(text, end)
        if closed is None:
            raise ValueError("The call isn't whole.")
        return [TextCall(opening[1], args, untyped=True)], closed.end()

    return read


def _read_python(text: str, opening: re.Match[str]) -> _Read:
    """`[ls(path="/")]`, as Llama 3.2 and 4 write it."""
    end = text.rindex(")]", opening.start()) + 2
    listed = ast.parse(text[opening.start() : end], mode="eval").body
    calls = []
    for node in getattr(listed, "elts", ()):
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or node.args:
            raise ValueError("This is other Python.")
        args = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
        calls.append(TextCall(node.func.id, json.loads(json.dumps(args, default=list))))
    return calls, end


_NAMED_JSON = (
    rf"<function={_NAME}>",  # Llama 3.1
    rf"\[TOOL_CALLS\]\s*{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?",  # Mistral
    rf"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{_NAME}\s*```json",  # DeepSeek V3 and R1
    rf"<｜tool▁call▁begin｜>{_NAME}<｜tool▁sep｜>",  # DeepSeek V3.1
    rf"<\|tool_call_begin\|>\s*{_NAME}:\d+\s*<\|tool_call_argument_begin\|>",  # Kimi
    rf"to={_NAME}[^{{\n]{{0,60}}<\|message\|>",  # gpt-oss
)
_XML = (
    (rf"<function={_NAME}>", r"<parameter=([\w-]+)>\n?(.*?)\n?</parameter>", "</function>"),  # Qwen3-Coder
    (  # DeepSeek V3.2 and MiniMax
        rf'<(?:｜DSML｜)?invoke name="{_NAME}">',
        r'<(?:｜DSML｜)?parameter name="([\w-]+)"[^>]*>(.*?)</(?:｜DSML｜)?parameter>',
        "</(?:｜DSML｜)?invoke>",
    ),
    (  # GLM
        rf"<tool_call>{_NAME}",
        r"<arg_key>([\w-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
        "</tool_call>",
    ),
)
_FORMATS = [
    *((re.compile(rf"{opening}\s*(?=\{{)"), _read_named_json) for opening in _NAMED_JSON),
    *((re.compile(opening), _xml_reader(parameter, closing)) for opening, parameter, closing in _XML),
    (re.compile(r'(?:\[\s*)?\{\s*"'), _read_json),
    (re.compile(r"\[\w+\((?:\w+\s*=|\))"), _read_python),
]
_ANY_OPENING = re.compile("|".join(pattern.pattern for pattern, _ in _FORMATS))
