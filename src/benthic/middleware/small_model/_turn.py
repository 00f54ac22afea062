"""What has happened since the user's request, read from the thread's messages."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from benthic._core import keys
from benthic._core.messages import is_user_turn

# In a reply's `response_metadata`: the model's `action`, or `automatic` if no model wrote the reply; and in
# a turn's first reply the project's `files`.
METADATA_KEY = keys.SMALL_MODEL
CHANGING_TOOLS = ("write_file", "edit_file", "delete")

Action = dict[str, Any]

_PAGE_HEADER = re.compile(r"^@@ lines (\d+)-(\d+)(?: of (\d+))?.*@@\n?", re.MULTILINE)


@dataclass(frozen=True)
class Page:
    """What a `read_file` call showed. Lines count from 1."""

    text: str
    first: int = 1
    last: int = 0
    total: int = 0

    @classmethod
    def of(cls, result: ToolMessage) -> "Page":
        header = _PAGE_HEADER.search(result.text)
        if header is None:
            return cls(result.text)
        first, last = int(header[1]), int(header[2])
        lines = result.text[header.end() :].split("\n")
        # A small model would copy the line numbers into its edits.
        numbered = [re.match(rf" *{number}(?:\t|$)", line) for number, line in enumerate(lines, first)]
        if all(numbered):
            lines = [match.string[match.end() :] for match in numbered if match]
        return cls("\n".join(lines), first, last, int(header[3] or last))

    @property
    def is_whole(self) -> bool:
        return self.first == 1 and self.last == self.total


@dataclass(frozen=True)
class Outcome:
    """A tool call and its result."""

    call: ToolCall
    result: ToolMessage

    @property
    def tool(self) -> str:
        return self.call["name"]

    @property
    def path(self) -> str:
        return str(self.call["args"].get("file_path", ""))

    @property
    def refused(self) -> bool:
        """Whether the tool did nothing: it was rejected or denied, or it failed."""
        return self.result.status == "error"

    @property
    def succeeded(self) -> bool:
        artifact = self.result.artifact
        return not self.refused and not (isinstance(artifact, dict) and artifact.get("exit_code"))


@dataclass
class Step:
    """A reply, and what came of its calls."""

    reply: AIMessage
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def record(self) -> Mapping[str, Any]:
        return self.reply.response_metadata.get(METADATA_KEY) or {}

    @property
    def action(self) -> Action:
        return self.record.get("action") or {}

    @property
    def automatic(self) -> bool:
        return bool(self.record.get("automatic"))

    @property
    def changed_files(self) -> bool:
        moved = self.action.get("tool") == "move"
        return any(each.succeeded and (moved or each.tool in CHANGING_TOOLS) for each in self.outcomes)


def grouped(messages: Sequence[AnyMessage]) -> Iterator[Step | AnyMessage]:
    """The messages, with each reply and its results as one step."""
    items: list[Step | AnyMessage] = []
    step = None
    for message in messages:
        if isinstance(message, AIMessage):
            step = Step(message)
            items.append(step)
        elif not isinstance(message, ToolMessage):
            items.append(message)
        elif step is not None:
            calls = [call for call in step.reply.tool_calls if call["id"] == message.tool_call_id]
            step.outcomes += [Outcome(call, message) for call in calls]
    return iter(items)


def turn_start(messages: Sequence[AnyMessage]) -> int:
    """The place of the user's latest message, or 0."""
    return next((at for at in reversed(range(len(messages))) if is_user_turn(messages[at])), 0)


class Turn:
    """The latest turn of `messages`."""

    def __init__(self, messages: Sequence[AnyMessage]) -> None:
        start = turn_start(messages)
        self._before = messages[:start]
        self.request = str(messages[start].text) if messages else ""
        self.steps = [item for item in grouped(messages[start:]) if isinstance(item, Step)]
        self.outcomes = [outcome for step in self.steps for outcome in step.outcomes]

    def previous(self) -> "Turn":
        return Turn(self._before)

    @property
    def actions(self) -> list[Action]:
        return [step.action for step in self.steps if step.action]

    @property
    def changed_files(self) -> bool:
        return any(step.changed_files for step in self.steps)

    @property
    def commands(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.tool == "execute"]

    @property
    def since_last_change(self) -> list[Step]:
        """The steps from the latest that changed a file, or all of them."""
        start = max((at for at, step in enumerate(self.steps) if step.changed_files), default=0)
        return self.steps[start:]

    def pages(self, path: str) -> list[Page]:
        reads = [each for each in self.outcomes if each.tool == "read_file" and each.succeeded]
        return [Page.of(each.result) for each in reads if each.path == path]

    def has_seen(self, path: str) -> bool:
        """Whether the model was shown some of the file, or wrote it."""
        tools = ("read_file", "write_file")
        return any(each.tool in tools and each.succeeded and each.path == path for each in self.outcomes)
