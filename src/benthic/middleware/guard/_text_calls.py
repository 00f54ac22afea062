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
_MAX_TRIES = 2000  # openings in one text, so that one full of JSON costs little
_SEPARATORS = " \t\r\n,;"
_WRAPPING = re.compile(
    r"</?(?:\w+:)?(?:tool_calls?|function_calls?|function|tools|TOOLCALL|｜DSML｜\w+)>|\[TOOL_CALLS\]|</s>"
    r"|<\|start\|>assistant|<\|channel\|>\w+|<[|｜][\w▁]+[|｜]>|\bfunctools$"
)
_FENCE = re.compile(r"```\w*")
# What the line before a call may say of it: that it is an example, that it is some text, or that it is meant.
_ILLUSTRATES = re.compile(
    r"\b(for (example|instance)|(an|this) example|e\.g|would (be|look|send|call|use|write)|"
    r"you (can|could|would|might)|(not|never|cannot|\w+n['’]t) (going to )?(run|call|execute)|"
    r"ejemplo|exemple|exemplo|esempio|Beispiel|(на)?пример)\b|^\W*example\b|例如|示例|比如|例えば|예시",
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
    r"\b(example|show|what|how)\b[^.?!\n]{0,60}\btool[ -]call|\bexample\b[^.?!\n]{0,60}\bfunction[ -]call"
    r"|\bcall\b[^.?!\n]{0,40}\blook like",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_LINE_NUMBER = re.compile(r"^ *\d+[\t:-]", re.MULTILINE)  # as `read_file` and `grep` show them


def find_calls(text: str, tools: Collection[str], asked: str = "") -> TextCalls | None:
    """The calls that `text` makes, or None if it is an answer. `asked` is what the user last said."""
    if _ASKS_FOR_EXAMPLE.search(asked):
        return None
    calls, gaps = _scan(text)
    plain = without_code(text)
    markup = CALL_MARKUP.search(plain)
    if not calls:
        starts_line = markup and not plain[: markup.start()].rpartition("\n")[2].strip()
        return TextCalls([], text) if starts_line else None

    # Markup that is only mentioned, apart from the call, doesn't count.
    start = len(gaps[0])
    is_marked = any(
        not _WRAPPING.sub("", text[each.start() : start]).strip()
        for each in CALL_MARKUP.finditer(plain)
        if each.start() <= start
    )
    gaps = [_WRAPPING.sub("", gap) for gap in gaps]
    # A template's own markup is seldom anything but a call. Plain JSON must end the reply, and name a tool.
    if not is_marked:
        if _FENCE.sub("", gaps[-1]).strip() or any(call.name not in tools for call in calls):
            return None
        pasted = calls_within(asked)
        if any(call in pasted for call in calls):
            return None
    quoted = [_is_quoted("".join(gaps[:place]), gaps[place], is_marked) for place in range(1, len(gaps))]
    if any(quoted):  # where only some are, the model has to say which it meant
        return TextCalls([], text) if markup and not all(quoted) else None
    before = _outside_fence(gaps[0])[0].strip()
    after = "\n".join(filter(None, (_FENCE.sub("", gap).strip(_SEPARATORS) for gap in gaps[1:])))
    return TextCalls(calls, "\n\n".join(filter(None, [before, after])))


def _is_quoted(before: str, after: str, is_marked: bool) -> bool:
    """Whether the text around a call shows that it isn't meant. `before` holds no earlier calls."""
    prose, code = _outside_fence(before)
    if code.strip(_SEPARATORS):  # the call is part of a program
        return True
    line = prose.rpartition("\n")[2].strip(_SEPARATORS)
    if line.count("`") % 2 and not line.endswith("```"):
        return True
    if line.startswith(">") or prose.rstrip().endswith(">"):
        return True
    if line and after.partition("\n")[0].strip(_SEPARATORS + "`"):  # in the middle of a sentence
        return True
    lead = prose.strip().rpartition("\n")[2]
    sentence = _SENTENCE_END.split(lead)[-1]
    if _INTENDS.search(sentence):
        return _ILLUSTRATES.search(sentence) is not None
    if _ILLUSTRATES.search(lead):
        return True
    if is_marked and lead.endswith((".", "!", "。")):  # a remark of its own, which introduces nothing
        return False
    return _DESCRIBES.search(lead) is not None and not _INTENDS.search(lead)


def _outside_fence(text: str) -> tuple[str, str]:
    """The text before a code fence that is still open at its end, and the code after that fence."""
    if text.count("```") % 2 == 0:
        return text, ""
    prose, fence, code = text.rpartition("```")
    return prose, _FENCE.sub("", fence + code)


def calls_within(text: str) -> list[TextCall]:
    """Every call that stands in `text`, whatever surrounds it."""
    return _scan(_LINE_NUMBER.sub("", text), within_data=True)[0]


def _scan(text: str, within_data: bool = False) -> tuple[list[TextCall], list[str]]:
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
                    more, end = read(text, opening)
                except (ValueError, SyntaxError, TypeError, RecursionError):
                    continue
                if more:
                    calls += more
                    gaps.append(text[gap_start : found.start()])
                    gap_start = end
                if more or not within_data:
                    position = end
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
    if "```" in opening[0] and text.startswith("\n```", end):
        end += len("\n```")
    return [TextCall(opening[1], args)], end


def _read_gemma(text: str, opening: re.Match[str]) -> _Read:
    """JSON with bare keys, and with strings that stand unescaped between two `<|"|>`."""
    end = text.index("<tool_call|>", opening.end())
    parts = text[opening.end() : end].split('<|"|>')
    parts[1::2] = map(json.dumps, parts[1::2])
    parts[::2] = [re.sub(r"([\w-]+)\s*:", r'"\1":', part) for part in parts[::2]]
    return [TextCall(opening[1], _JSON.decode("".join(parts)))], end + len("<tool_call|>")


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
    (re.compile(rf"<\|tool_call>call:{_NAME}(?=\{{)"), _read_gemma),  # Gemma 4
    (re.compile(r'(?:\[\s*)?\{\s*"'), _read_json),
    (re.compile(r"\[\w+\((?:\w+\s*=|\))"), _read_python),
]
_ANY_OPENING = re.compile("|".join(pattern.pattern for pattern, _ in _FORMATS))
