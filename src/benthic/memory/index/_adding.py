"""Taking in messages, so that adding the same ones again changes nothing."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from benthic._core.batches import batched
from benthic.memory._storage.database import Transaction, identifier, marks, storable
from benthic.text.secrets import mask_secrets

from . import _postings
from ._records import IndexedMessage, Row, insert, select

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_NOT_CONVERSATION = {"system", "developer", "tool", "function", "remove"}
_AUTO = "auto:"


class Incoming(NamedTuple):
    id: str | None
    role: str
    name: str | None
    text: str


def parse(messages: Iterable[Any]) -> list[Incoming]:
    """What people and the assistant said, with secrets masked. Of two with one id, the later counts."""
    if isinstance(messages, str | bytes | Mapping) or hasattr(messages, "content"):
        raise TypeError("`messages` must be a list of messages. Put a single one in a list.")
    found: dict[str | int, Incoming] = {}
    for place, given in enumerate(messages):
        fields = _fields(given)
        role = str(fields.get("role") or fields.get("type") or "user").lower().removesuffix("messagechunk")
        text = mask_secrets(storable(_text(fields.get("content"))))
        if role in _NOT_CONVERSATION or not text.strip():
            continue
        id_ = None if fields.get("id") in (None, "") else identifier(fields["id"], "A message's id")
        name = mask_secrets(storable(str(fields["name"]))) if fields.get("name") else None
        found[id_ or place] = Incoming(id_, _ROLES.get(role, storable(role)), name, text)
    return list(found.values())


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
        return {key: getattr(message, key, None) for key in ("role", "type", "content", "id", "name")}
    raise TypeError(f"A message must be a LangChain message or a dict, not {type(message).__name__}.")


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, Mapping):
        is_text = content.get("type") in ("text", "input_text", "output_text")
        return _text(content.get("text")) if is_text else ""
    return "" if content is None else str(content)


def add(tx: Transaction, user_id: str, thread_id: str, messages: list[Incoming], at: datetime) -> list[Row]:
    """Store what is new, at the thread's end, and return it."""
    messages = _without_known_ids(tx, user_id, thread_id, messages)
    last = next(iter(select(tx, user_id, "thread_id = ? ORDER BY position DESC LIMIT 1", thread_id)), None)
    digests = [_digest(message) for message in messages if message.id is None]
    taken = {row.message.message_id for row in _with_ids(tx, user_id, thread_id, digests)}
    # The thread is read only if these messages may be in it: by their digest, or under ids of their own.
    if digests and last and (digests[0] in taken or not last.message.message_id.startswith(_AUTO)):
        messages = _without_repeats(tx, user_id, thread_id, messages)
    rows = []
    for number, given in enumerate(messages, _postings.next_number(tx, user_id)):
        position = last.message.position + 1 if last else 0
        if (id_ := given.id) is None:
            id_ = _digest(given)
            id_ += f":{position}" * (id_ in taken)
            taken.add(id_)
        message = IndexedMessage(thread_id, id_, given.role, given.name, given.text, at, position)
        last = Row(number, last.thread if last else number, last.number if last else number, message)
        rows.append(last)
    insert(tx, user_id, rows)
    _postings.append(tx, user_id, rows)
    return rows


def _digest(message: Incoming) -> str:
    """The id of a message that came without one, the first time that a thread has it."""
    return _AUTO + hashlib.blake2b(json.dumps(message[1:]).encode(), digest_size=8).hexdigest()


def _with_ids(tx: Transaction, user_id: str, thread_id: str, ids: list[str]) -> list[Row]:
    return [
        row
        for batch in batched(ids, 500)
        for row in select(tx, user_id, f"thread_id = ? AND message_id IN ({marks(batch)})", thread_id, *batch)
    ]


def _without_known_ids(
    tx: Transaction, user_id: str, thread_id: str, messages: list[Incoming]
) -> list[Incoming]:
    """Drop the messages whose ids are stored, after taking over any change in their text."""
    texts = {message.id: message.text for message in messages if message.id}
    known = _with_ids(tx, user_id, thread_id, list(texts))
    edits = {row.number: text for row in known if (text := texts[row.message.message_id]) != row.message.text}
    for number, text in edits.items():
        update = "UPDATE benthic_messages SET text = ?, model = NULL, vector = NULL"
        tx.run(f"{update} WHERE user_id = ? AND number = ?", text, user_id, number)
    _postings.rebuild(tx, user_id, edits)
    known_ids = {row.message.message_id for row in known}
    return [message for message in messages if message.id not in known_ids]


def _without_repeats(
    tx: Transaction, user_id: str, thread_id: str, messages: list[Incoming]
) -> list[Incoming]:
    """Drop the leading messages without ids that the thread already has, in that order."""
    unnamed = [place for place, message in enumerate(messages) if message.id is None]
    query = (
        "SELECT role, name, text FROM benthic_messages WHERE user_id = ? AND thread_id = ? ORDER BY position"
    )
    stored = [tuple(row) for row in tx.all(query, user_id, thread_id)]
    remaining, repeats = iter(stored), set()
    for place in unnamed:
        if messages[place][1:] not in remaining:  # consumes the iterator up to the match
            break
        repeats.add(place)
    # One match followed by news is someone saying "yes" again, unless it is where the thread left off.
    if len(repeats) == 1 < len(unnamed) and messages[unnamed[0]][1:] != stored[-1]:
        return messages
    return [message for place, message in enumerate(messages) if place not in repeats]
