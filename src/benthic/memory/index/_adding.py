"""Reading the messages that a caller gives, and storing them so that adding them again changes nothing."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from benthic.memory._storage.database import Transaction, identifier, storable
from benthic.text.secrets import mask_secrets

from . import _postings
from ._records import TOOL_CALL, TOOL_RESULT, IndexedMessage, Row, insert, next_number, select, select_ids

CALL_SUFFIX = ":call:"  # a call's id is its message's id, this, and its place among the message's calls

_ROLES = {"human": "user", "ai": "assistant", "function": TOOL_RESULT}
_IGNORED_ROLES = {"system", "developer", "remove"}
_GENERATED_ID = "auto:"

# Limits on what is kept of tools, in characters.
_MAX_ARGUMENT = 1_000
_MAX_CALL = 2_000
_MAX_RESULT = 4_000
_MAX_SCANNED = 200_000
_GAP = "\n[…]\n"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ERROR_WORD = re.compile(r"(?i)(?:error|exception|fatal|panic|failed|failure|denied|refused)\b")


class Incoming(NamedTuple):
    """A message that is ready to store."""

    id: str | None
    role: str
    name: str | None
    text: str
    at: datetime
    project: str | None

    @property
    def content(self) -> tuple[str, str | None, str]:
        """What tells two messages without ids apart."""
        return self.role, self.name, self.text


def parse(messages: Iterable[Any], at: datetime, project: str | None, *, tools: bool) -> list[Incoming]:
    """The messages to index, with secrets masked. Of two with one id, the later counts."""
    if isinstance(messages, str | bytes | Mapping) or hasattr(messages, "content"):
        raise TypeError("`messages` must be a list of messages. Put a single one in a list.")
    found: dict[str | int, Incoming] = {}
    for message in messages:
        for message_id, role, name, text in _parts(_fields(message), tools):
            if text.strip():
                key = message_id or len(found)  # messages without ids are all kept
                found[key] = Incoming(message_id, role, name, text, at, project)
    return list(found.values())


def parse_export(records: Iterable[Any]) -> dict[str, list[Incoming]]:
    """The messages of an export by thread, with secrets masked."""
    threads: dict[str, dict[str, Incoming]] = {}
    for place, record in enumerate(records, 1):
        try:
            thread_id = identifier(record["thread_id"], "thread_id")
            message_id = identifier(record["message_id"], "message_id")
            role, text = record["role"], record["text"]
            if not isinstance(role, str) or not isinstance(text, str):
                raise TypeError("role and text must be strings.")
            at = datetime.fromisoformat(record["at"])
            if at.utcoffset() is None:
                at = at.astimezone()
            project = record.get("project")
            if project is not None:
                project = identifier(project, "project")
        except KeyError as error:
            raise ValueError(f"Message {place} of the export has no {error}.") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"Message {place} of the export can't be read: {error}") from None
        message = Incoming(message_id, storable(role), _name(record), _masked(text), at, project)
        threads.setdefault(thread_id, {})[message_id] = message
    return {thread_id: list(messages.values()) for thread_id, messages in threads.items()}


def _fields(message: Any) -> Mapping[str, Any]:
    if isinstance(message, str):
        return {"content": message}
    if isinstance(message, tuple | list) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    if isinstance(message, Mapping):
        if isinstance(message.get("data"), Mapping):  # as `message_to_dict` writes it
            return {"type": message.get("type"), **message["data"]}
        if "content" in message or "tool_calls" in message:
            return message
        raise ValueError(f"A message needs 'content', and this one has only {list(message)}.")
    if hasattr(message, "content"):
        keys = ("role", "type", "content", "id", "name", "tool_calls")
        return {key: getattr(message, key, None) for key in keys}
    raise TypeError(f"A message must be a LangChain message or a dict, not {type(message).__name__}.")


def _parts(fields: Mapping[str, Any], tools: bool) -> Iterator[tuple[str | None, str, str | None, str]]:
    """The id, role, name and text of a message, and then of each of its tool calls."""
    role = str(fields.get("role") or fields.get("type") or "user").lower().removesuffix("messagechunk")
    role = _ROLES.get(role, storable(role))
    if role in _IGNORED_ROLES or (role == TOOL_RESULT and not tools):
        return
    message_id = None
    if fields.get("id") not in (None, ""):
        message_id = identifier(fields["id"], "A message's id")
    text = _text(fields.get("content"))
    if role == TOOL_RESULT:
        yield message_id, role, _name(fields), _shorten(text, _MAX_RESULT)
        return
    yield message_id, role, _name(fields), _masked(text)
    if tools:
        for place, tool_call in enumerate(fields.get("tool_calls") or ()):
            call = tool_call.get("function", tool_call)  # OpenAI's form, or LangChain's
            call_id = f"{message_id}{CALL_SUFFIX}{place}" if message_id else None
            yield call_id, TOOL_CALL, _name(call), _call_text(call)


def _name(fields: Mapping[str, Any]) -> str | None:
    return _masked(str(fields.get("name") or "")) or None


def _masked(text: str) -> str:
    return mask_secrets(storable(text))


def _text(content: Any) -> str:
    """The text of a message's content, without images or reasoning."""
    if content is None:
        return ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if not isinstance(content, Mapping):
        return str(content)
    if content.get("type") in ("text", "input_text", "output_text"):
        return _text(content.get("text"))
    return ""


def _call_text(call: Mapping[str, Any]) -> str:
    """A call as `tool key="value"`. Strings aren't escaped, since a `\\n` would join the word after it."""
    arguments = call.get("args") or call.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            arguments = {"arguments": arguments}
    if not isinstance(arguments, Mapping):
        arguments = {"arguments": arguments}
    parts = [str(call.get("name") or "")]
    for key, value in arguments.items():
        if isinstance(value, str):
            written = f'"{value}"'
        else:
            written = json.dumps(value, ensure_ascii=False, default=str)
        parts.append(_shorten(f"{key}={written}", _MAX_ARGUMENT))
    return _shorten(" ".join(parts), _MAX_CALL)


def _shorten(text: str, limit: int) -> str:
    """At most `limit` characters, masked: the start, the end, and lines between that report errors."""
    if len(text) > _MAX_SCANNED:
        text = text[: _MAX_SCANNED // 2] + _GAP + text[-_MAX_SCANNED // 2 :]
    text = _masked(_COLOUR_CODE.sub("", text))  # before the cut, which could leave half of a secret
    if len(text) <= limit:
        return text
    third = limit // 3
    errors = [line[:300] for line in text[third:-third].splitlines() if _ERROR_WORD.search(line)]
    middle = "\n".join(dict.fromkeys(errors))[:third]
    end = (limit - len(middle)) // 2 - len(_GAP)
    return _GAP.join(filter(None, [text[:end], middle, text[-end:]]))


def add(tx: Transaction, user_id: str, thread_id: str, messages: list[Incoming]) -> list[Row]:
    """Store the messages that are new at the thread's end, and return their rows."""
    messages = _update_known(tx, user_id, thread_id, messages)
    last = select(tx, user_id, "thread_id = ? ORDER BY position DESC LIMIT 1", thread_id)
    digests = [_digest(message) for message in messages if message.id is None]
    taken = {row.message.message_id for row in select_ids(tx, user_id, thread_id, digests)}
    if digests and last:
        # The thread is read only if these messages may be in it: by their digest, or under ids of their own.
        has_own_ids = not last[0].message.message_id.startswith(_GENERATED_ID)
        if digests[0] in taken or has_own_ids:
            messages = _without_repeats(tx, user_id, thread_id, messages)

    first_number = next_number(tx, user_id)
    thread, first_position = first_number, 0
    if last:
        thread, first_position = last[0].thread, last[0].message.position + 1
    rows = []
    for offset, new in enumerate(messages):
        position = first_position + offset
        message_id = new.id or _digest(new)
        if new.id is None:
            while message_id in taken:  # the same words were said before
                message_id += f":{position}"
                if select_ids(tx, user_id, thread_id, [message_id]):
                    taken.add(message_id)
            taken.add(message_id)
        message = IndexedMessage(thread_id, message_id, *new.content, new.at, position, project=new.project)
        rows.append(Row(first_number + offset, thread, message))
    insert(tx, user_id, rows)
    _postings.append(tx, user_id, rows)
    return rows


def _digest(message: Incoming) -> str:
    """The id of a message that came without one, the first time that a thread has it."""
    return _GENERATED_ID + hashlib.blake2b(json.dumps(message.content).encode(), digest_size=8).hexdigest()


def _update_known(tx: Transaction, user_id: str, thread_id: str, messages: list[Incoming]) -> list[Incoming]:
    """Store any change to the text of messages whose ids are known, and return the other messages."""
    texts = {message.id: message.text for message in messages if message.id}
    known = select_ids(tx, user_id, thread_id, list(texts))
    changed = [row for row in known if row.message.text != texts[row.message.message_id]]
    for row in changed:
        tx.run(
            "UPDATE benthic_messages SET text = ?, model = NULL, vector = NULL"
            " WHERE user_id = ? AND number = ?",
            texts[row.message.message_id],
            user_id,
            row.number,
        )
    _postings.rebuild(tx, user_id, changed)
    known_ids = {row.message.message_id for row in known}
    return [message for message in messages if message.id not in known_ids]


def _without_repeats(
    tx: Transaction, user_id: str, thread_id: str, messages: list[Incoming]
) -> list[Incoming]:
    """Drop the leading messages without ids that the thread already has, in that order."""
    without_id = [place for place, message in enumerate(messages) if message.id is None]
    stored = [
        (row.message.role, row.message.name, row.message.text)
        for row in select(tx, user_id, "thread_id = ? ORDER BY position", thread_id)
    ]
    remaining = iter(stored)
    repeats = set()
    for place in without_id:
        if messages[place].content not in remaining:  # consumes the iterator up to the match
            break
        repeats.add(place)
    # One match followed by new messages is someone saying "yes" again, unless the thread ended with it.
    if len(repeats) == 1 and len(without_id) > 1 and messages[without_id[0]].content != stored[-1]:
        return messages
    return [message for place, message in enumerate(messages) if place not in repeats]


def remove(tx: Transaction, user_id: str, thread_id: str, rows: list[Row]) -> None:
    """Delete some of a thread's rows, and move the later ones up so that positions have no gaps."""
    if not rows:
        return
    which = "WHERE user_id = ? AND number = ?"
    tx.many(f"DELETE FROM benthic_messages {which}", [(user_id, row.number) for row in rows])
    start = min(row.message.position for row in rows)
    later = select(tx, user_id, "thread_id = ? AND position > ? ORDER BY position", thread_id, start)
    moves = [(position, user_id, row.number) for position, row in enumerate(later, start)]
    tx.many(f"UPDATE benthic_messages SET position = ? {which}", moves)
    _postings.rebuild(tx, user_id, rows)
