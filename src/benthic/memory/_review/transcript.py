"""Messages as they wait in the job queue, and as the reviewer reads them.

A record has a message's `id`, its `role` ("user", "assistant" or "tool"), its `text` with secrets masked,
and `at`, the time in seconds at which it was recorded.
"""

import json
import re
import time
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from benthic._core import keys
from benthic._core.messages import is_from_user
from benthic.memory._prompts import timestamp
from benthic.memory._storage.jobs import Job, Record
from benthic.memory._storage.tables import utc_time
from benthic.memory.index import SessionIndex
from benthic.text.secrets import mask_secrets

ROOM = 40_000  # characters of a transcript
_LONGEST = {"user": 8000, "assistant": 4000, "tool": 4000}  # of one record
_MAX_SCANNED = 50_000  # for secrets
_SHORTEST = 160  # below this, messages are left out instead of being cut further
_USER_SHARE = 4  # a user's message may be this many times as long as the others
_LINE_OVERHEAD = 42  # the date and the role
_EARLIER_MESSAGES = 30
_FAILURE = re.compile(r"(?i)(?:error|exception|fatal|panic|failed|failure|denied|refused)\b")
_GAP = " […] "


def for_engine(messages: Sequence[BaseMessage], project: str | None) -> list[Record]:
    """What the user and the agent said to each other. An engine knows no projects, so the text names it."""
    label = f"[In the project {project}] " if project else ""
    return [
        {"id": message.id, "role": message.type, "content": label + mask_secrets(message.text)}
        for message in messages
        if (is_from_user(message) or isinstance(message, AIMessage)) and message.text.strip()
    ]


def for_review(messages: Sequence[BaseMessage]) -> list[Record]:
    records = []
    for message in messages:
        if is_from_user(message):
            records.append(_record(message.id, "user", message.text))
        elif isinstance(message, AIMessage):
            calls = [f"{call['name']}({_arguments(call['args'])})" for call in message.tool_calls]
            records.append(_record(message.id, "assistant", "\n".join([message.text, *calls]).strip()))
        elif isinstance(message, ToolMessage):
            records += _result_records(message)
    return records


def _arguments(arguments: dict[str, Any]) -> str:
    """A call's arguments as JSON. Each string is masked first, since escapes would disguise its secrets."""

    def masked(value: object) -> object:
        if isinstance(value, str):
            return mask_secrets(shorten(value, _MAX_SCANNED))
        if isinstance(value, dict):
            return {key: masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [masked(item) for item in value]
        return value

    return json.dumps(masked(arguments), ensure_ascii=False, default=str)


def _result_records(message: ToolMessage) -> list[Record]:
    """A tool's result, and apart from it whatever the user said when they were asked about the call."""
    said = message.response_metadata.get(keys.USER_WORDS)
    text = str(message.text)
    if said:
        text = text.replace(said, "(see the user's next message)")
    if message.status == "error":
        text = f"(failed) {text}"
    records = [_record(message.id, "tool", text)]
    if said:
        records.append(_record(message.id, "user", said))
    return records


def _record(message_id: str | None, role: str, text: str) -> Record:
    # Masking comes before the last cut, which could otherwise leave half of a secret.
    masked = mask_secrets(shorten(text, _MAX_SCANNED))
    return {"id": message_id, "role": role, "text": shorten(masked, _LONGEST[role]), "at": time.time()}


def unique_records(records: Sequence[Record]) -> list[Record]:
    """Each message once, as it was first recorded: a step that is run again queues its messages again."""
    found: dict[object, Record] = {}
    for position, record in enumerate(records):
        if "id" in record:
            found.setdefault((record["id"] or position, record["role"]), record)
    return list(found.values())


def dated_records(job: Job, index: SessionIndex) -> list[Record]:
    """A job's messages. Those that the first release queued have no date, and take the index's."""
    records = unique_records(job.records)
    if all("at" in record for record in records):
        return records
    indexed = {message.message_id: message.at.timestamp() for message in index.read(job.user, job.thread_id)}
    dated, at = [], 0.0
    for record in records:
        at = record.get("at") or indexed.get(record["id"], at)
        dated.append({**record, "at": at})
    return dated


def turn_before(job: Job, first: Record, index: SessionIndex) -> list[Record]:
    """The end of the turn before a job's first message, which may be a correction of that turn."""
    if not first["id"]:
        return []
    messages = index.around(job.user, job.thread_id, first["id"], before=_EARLIER_MESSAGES, after=0)[:-1]
    start = max((position for position, message in enumerate(messages) if message.role == "user"), default=0)
    return [
        {
            "id": message.message_id,
            "role": message.role if message.role in _LONGEST else "assistant",
            "text": message.text,
            "at": message.at.timestamp(),
        }
        for message in messages[start:]
    ]


def transcript(earlier: Sequence[Record], records: Sequence[Record], room: int = ROOM) -> str:
    """One dated JSON object a line, so that a tool's output can't pose as the user."""
    lines = []
    if earlier:
        lines = ["The turn before, which has been reviewed already:", *_fit_lines(earlier, room // 5), ""]
    room -= sum(map(len, lines))
    return "\n".join([*lines, "The messages to review:", *_fit_lines(records, room)])


def _fit_lines(records: Sequence[Record], room: int) -> list[str]:
    """The records as lines. If they don't fit, the longest are cut, and then the least telling left out."""
    length = max(_LONGEST.values())
    while length > _SHORTEST and sum(_size(record, length) for record in records) > room:
        length = max(length * 9 // 10, _SHORTEST)

    def importance(position: int) -> tuple[bool, bool, int]:
        # A failure, the call that met it and the call that came next are what a skill is made from.
        near = records[max(position - 1, 0) : position + 2]
        near_failure = any(other["role"] == "tool" and _FAILURE.search(other["text"]) for other in near)
        return records[position]["role"] == "user", near_failure, position

    kept = []
    for position in sorted(range(len(records)), key=importance, reverse=True):
        room -= _size(records[position], length)
        if room < 0:
            break
        kept.append(position)
    lines = [_line(records[position], length) for position in sorted(kept)]
    if len(kept) < len(records):
        lines.append(f"(Left out for lack of room: {len(records) - len(kept)} messages.)")
    return lines


def _max_length(record: Record, length: int) -> int:
    return length * _USER_SHARE if record["role"] == "user" else length


def _size(record: Record, length: int) -> int:
    return min(len(record["text"]), _max_length(record, length)) + _LINE_OVERHEAD


def _line(record: Record, length: int) -> str:
    said = {record["role"]: shorten(record["text"], _max_length(record, length))}
    return f"[{timestamp(utc_time(record['at']))}] {json.dumps(said, ensure_ascii=False)}"


def cut_middle(text: str, length: int) -> str:
    """The text, or if it is too long, its two ends."""
    if len(text) <= length:
        return text
    return text[: length // 2] + _GAP + text[-length // 2 :]


def shorten(text: str, length: int) -> str:
    """Like `cut_middle`, but keeping the lines from the middle that report a failure."""
    if len(text) <= length:
        return text
    end = length // 4
    failures = [cut_middle(line, 300) for line in text[end:-end].splitlines() if _FAILURE.search(line)]
    middle = "\n".join(dict.fromkeys(failures))[: length // 2]
    if not middle:
        return cut_middle(text, length)
    end = (length - len(middle)) // 2
    return _GAP.join([text[:end], middle, text[-end:]])
