"""The actions that a small model chooses from: which are open at each step, their schema, and parsing."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._edits import Unusable
from ._intent import Intent
from ._turn import Action, Turn

# Each action's fields, all of them strings, and the tool that it needs.
FIELDS = {
    "read": ("path",),
    "search": ("text",),
    "replace": ("path", "old", "new"),
    "append": ("path", "text"),
    "create": ("path", "text"),
    "move": ("path", "to"),
    "delete_file": ("path",),
    "run": ("command",),
    "finish": ("answer",),
}
NEEDS = {
    "read": "read_file",
    "search": "grep",
    "replace": "edit_file",
    "append": "edit_file",
    "create": "write_file",
    "move": "execute",
    "delete_file": "delete",
    "run": "execute",
}
_CHANGES = ("replace", "append", "create", "move", "delete_file")
_MAX_ACTIONS = 15
# After this many actions the model may finish with the request undone, to say what stops it.
_INSISTENCE = 4


@dataclass
class Choices:
    """The open actions, each with the JSON schemas of its fields."""

    fields: dict[str, dict[str, Any]]
    own_tools: Mapping[str, Any] = field(default_factory=dict)
    """The agent's other tools, as OpenAI function definitions by name."""
    diagnose: bool = False
    """Whether an action starts by naming the problem. A small model finds it far more often that way."""

    def close(self, *names: str) -> None:
        self.fields = {name: each for name, each in self.fields.items() if name not in names}
        self.own_tools = {name: each for name, each in self.own_tools.items() if name not in names}
        if not self.fields:
            self.allow_finish()

    def only(self, *names: str) -> None:
        self.close(*{*self.fields, *self.own_tools} - {*names})

    def allow_finish(self) -> None:
        self.fields["finish"] = {"answer": {"type": "string"}}

    def limit(self, name: str, key: str, values: Sequence[str]) -> None:
        """Let a field take only these values. With none, the action is closed."""
        if not values:
            self.close(name)
        elif name in self.fields:
            self.fields[name][key] = {"type": "string", "enum": list(values)}

    def schema(self) -> dict[str, Any]:
        forms = {
            **self.fields,
            **{name: {"arguments": tool["parameters"]} for name, tool in self.own_tools.items()},
        }
        options = []
        for name, fields in forms.items():
            properties = {"tool": {"type": "string", "enum": [name]}, **fields}
            if self.diagnose:
                properties = {"problem": {"type": "string", "maxLength": 240}, **properties}
            options.append(
                {
                    "type": "object",
                    "properties": properties,
                    "required": list(properties),
                    "additionalProperties": False,
                }
            )
        return {"anyOf": options}

    def check(self, action: Action) -> None:
        """Refuse what the schema would have, for a server that didn't apply it."""
        name = action["tool"]
        if name in self.own_tools:
            if not isinstance(action.get("arguments", {}), dict):
                raise Unusable('"arguments" must be a JSON object.')
        elif name not in self.fields:
            raise Unusable(
                f"You can't use {name} now. Use one of: {', '.join([*self.fields, *self.own_tools])}."
            )
        elif not all(isinstance(action.get(key), str) for key in FIELDS[name]):
            raise Unusable(f"{name} needs these strings: {', '.join(FIELDS[name])}.")


def open_choices(
    intent: Intent,
    turn: Turn,
    tools: set[str],
    own_tools: Mapping[str, Any],
    files: Sequence[str],
    unread: Sequence[str],
) -> Choices:
    """What makes sense now. `files` is the list in the prompt, and `unread` those of it not shown whole."""
    names = [name for name in FIELDS if name == "finish" or NEEDS[name] in tools]
    choices = Choices({name: {key: {"type": "string"} for key in FIELDS[name]} for name in names}, own_tools)
    if len(turn.actions) >= _MAX_ACTIONS:
        choices.only("finish")
        return choices
    is_failing = bool(turn.commands) and not turn.commands[-1].succeeded
    choices.diagnose = intent.needs_diagnosis and (is_failing or not turn.changed_files)
    if not intent.may_change:
        choices.close(*_CHANGES)
    # A command may have made files that aren't listed.
    if "..." not in files and not turn.commands:
        editable = [path for path in files if not intent.protects(path) and not path.endswith("/")]
        choices.limit("read", "path", unread)
        choices.limit("replace", "path", editable)
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        choices.limit("move", "path", [*editable, *folders])
        choices.limit("delete_file", "path", [*editable, *folders])
    is_all_shown = "..." not in files and all(path.endswith("__init__.py") for path in unread)
    if is_all_shown and (intent.needs_diagnosis or not turn.commands):
        choices.close("search")
    if intent.fixes_tests and not any("No module" in each.result.text for each in turn.commands):
        choices.close("create")
    if not intent.may_delete("any file"):
        choices.close("delete_file")
    if (
        own_tools
        or len(turn.actions) >= _INSISTENCE
        or any(each.refused for each in turn.outcomes if each.tool != "read_file")
    ):
        return choices
    if (intent.must_run or intent.fixes_tests) and not turn.commands and "run" in choices.fields:
        choices.close("finish")
        if intent.fixes_tests:  # its guess at the fault is poor until it has seen the failure
            choices.diagnose = False
        if intent.runs_first or intent.fixes_tests or (turn.changed_files and not intent.must_change):
            choices.only("run")
    if turn.changed_files or any(each.succeeded for each in turn.commands):
        return choices
    if intent.must_change or intent.fixes_tests:
        choices.close("finish")
    if intent.wants_new_file and not any(map(intent.names, files)):
        choices.close("replace", "append")
    if intent.only_removes_files and "delete_file" in choices.fields:
        choices.close("replace", "append", "create")
    return choices


def parse(text: str) -> Action:
    """The action in a reply. Words without one are the answer."""
    text = re.sub(r"(?s)^\s*<think>.*?</think>", "", text).strip()
    start = re.search(r'\{\s*"(tool|name|problem)"\s*:', text)
    if start is None:
        return {"tool": "finish", "answer": text}
    try:
        found, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start())
    except ValueError:
        raise Unusable("That was cut off, or was not valid JSON. Send one short JSON object.") from None
    if "tool" in found:
        return {**found, "tool": str(found["tool"])}
    if "name" not in found or not isinstance(found.get("arguments"), dict):
        return {"tool": "finish", "answer": text}
    # The form in which most models were taught to call tools.
    name = str(found["name"])
    if name in FIELDS:
        return {**found["arguments"], "tool": name}
    return {"tool": name, "arguments": found["arguments"]}
