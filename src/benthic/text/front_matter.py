"""The YAML header of a Markdown file, read as its author meant it.

Every scalar stays text (`1.10`, `no`), and an alias stays the text `*name`, so a header can't expand.
"""

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from benthic.text.lines import unify

MAX_FRONT_MATTER = 1_000_000
_MAX_DEPTH = 20

_OPENING = re.compile(r"[\s\ufeff]*---+[^\S\n]*\n")
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[^\S\n]*(?:\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"(\w[\w.-]*)[^\S\n]*[:：]")
_SPEAKERS = {"user", "assistant", "human"}
# The fields of skills, subagents and commands, as `field_name` spells them. Each ends a description.
_FIELDS = {
    *("agent", "allowedtools", "argumenthint", "arguments", "author", "color", "compatibility"),
    *("disablemodelinvocation", "disallowedtools", "effort", "hooks", "license", "maxturns", "mcpservers"),
    *("memory", "metadata", "model", "name", "permissionmode", "skills", "tags", "tools", "userinvocable"),
    "version",
}


def split_front_matter(text: str, limit: int = MAX_FRONT_MATTER) -> tuple[dict[str, Any], str]:
    """The header's fields (text, lists and dicts) and the body. With no header, `{}` and the text.

    Raises ValueError, naming the cause, for a header that is unclosed, unreadable or over `limit`.
    """
    text = unify(text)
    if not (opening := _OPENING.match(text)):
        return {}, text.removeprefix("\ufeff")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("the front matter has no closing '---' line")
    if closing.start() - opening.end() > limit:
        raise ValueError(f"the front matter is over the limit of {limit:,} characters")
    return _fields(text[opening.end() : closing.start()], 0), text[closing.end() :]


def field_name(key: str) -> str:
    """One spelling for `disallowedTools`, `disallowed-tools` and `Disallowed_Tools`."""
    return re.sub(r"[\s_-]", "", key).lower()


def as_text(value: Any) -> str:
    """A field as text, also where YAML took its commas or colons for structure."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {as_text(item)}" for key, item in value.items())
    return ", ".join(map(as_text, value)) if isinstance(value, list) else str(value)


def is_false(value: Any) -> bool:
    return as_text(value).strip().lower() in ("false", "no", "off", "0")


def _fields(header: str, depth: int) -> dict[str, Any]:
    whole = _yaml(header)
    if isinstance(whole, dict) and not any(_continues(*pair, in_prose=False) for pair in pairwise(whole)):
        return whole
    # Not YAML as it stands, most often for a colon in a description: read it key by key.
    entries: list[tuple[str, list[str]]] = []
    in_prose = False
    for line in textwrap.dedent(header).split("\n"):
        key = _KEY.match(line)
        if key and not (entries and _continues(entries[-1][0], key[1], in_prose=in_prose)):
            entries.append((key[1], [line[key.end() :].strip()]))
            in_prose = False
        elif line.strip() and not line.startswith("#"):
            if not entries:
                raise ValueError(f"the front matter should hold 'key: value' lines, not {line[:60]!r}")
            entries[-1][1].append(line)
            in_prose = in_prose or not line[0].isspace()
    return {key: _value(key, lines, depth) for key, lines in entries}


def _continues(field: str, key: str, *, in_prose: bool) -> bool:
    """Whether a line that starts with `key:` is more of a description, such as a line of a dialogue.

    `in_prose` says that the description has already had a line with no indent.
    """
    if field_name(field) != "description" or field_name(key) in _FIELDS or key == "context":
        return False
    return in_prose or key.lower() in _SPEAKERS or (key.isalpha() and key.istitle())


def _value(key: str, lines: list[str], depth: int) -> Any:
    first, rest = lines[0], textwrap.dedent("\n".join(lines[1:]))
    parsed = _yaml(f"value: {first}\n{textwrap.indent(rest, '  ')}\n")
    is_prose = field_name(key) == "description" and len(lines) > 1
    if isinstance(parsed, dict) and (isinstance(parsed["value"], str) or not is_prose):
        return parsed["value"]
    if not first and _KEY.match(rest) and depth < _MAX_DEPTH and not is_prose:
        return _fields(rest, depth + 1)
    text = " ".join(line.strip() for line in lines).strip()
    if text.startswith("[") and "]" not in text:
        raise ValueError(f"the list in '{key}' has no closing ']'")
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _yaml(text: str) -> Any:
    """The value of a YAML text, or None if it isn't YAML."""
    import yaml

    def build(event: Any, events: Iterator[Any], depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return event.value
        if isinstance(event, yaml.AliasEvent):
            return f"*{event.anchor}"
        if depth > _MAX_DEPTH:
            raise ValueError(f"the front matter nests more than {_MAX_DEPTH} levels deep")
        items = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            items.append(build(inner, events, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return items
        return dict(zip(map(str, items[::2]), items[1::2], strict=True))

    try:
        events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        documents = [build(event, events, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    except (yaml.YAMLError, UnicodeError):
        return None
    return documents[0] if documents else None
