"""Merging the entries of a memory that has overflowed."""

import json
import logging
from dataclasses import replace

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langgraph.errors import GraphBubbleUp

from benthic.memory import _prompts
from benthic.memory._storage.entries import SEPARATOR, join_entries, rewrite_entries, split_entries
from benthic.memory._storage.records import Change, Entry, Items
from benthic.memory._storage.tables import Rows, reading
from benthic.memory._storage.writer import Draft, Writer, rebase
from benthic.text.secrets import mask_secrets

FILL = 0.75  # the rest is left free, or the next write would overflow again

log = logging.getLogger("benthic.memory")


def consolidate(writer: Writer, model: BaseChatModel, overflowed: Change) -> Change | None:
    """Merge the entries that a change displaced with those that stayed, except for new and pinned ones.

    They are in the archive already, so nothing is lost if the model fails or its answer is of no use.
    """
    subject, project = overflowed.subject, overflowed.project
    displaced = {key: entry for key, entry in overflowed.before.items() if key in overflowed.archived}
    with reading(writer.database, writer.user) as rows:
        current = rows.items(subject, project)
    older = {key: entry for key, entry in current.items() if key not in overflowed.after and not entry.pinned}
    reserved = len(join_entries(entry for key, entry in current.items() if key not in older))
    limit = writer.limits[subject]
    room = int(limit * FILL) - reserved
    if not displaced or room < limit // 10:
        return None

    def plan(rows: Rows) -> Draft:
        now = rows.items(subject, project)
        if any(now.get(key) != entry for key, entry in older.items()):
            raise ValueError("another conversation changed the entries meanwhile")
        return Draft(subject, project, rebase(now, subject, older, merged))

    try:
        max_chars = limit - reserved - len(SEPARATOR)
        merged = _merge(model, {**displaced, **older}, room, max_chars, writer.thread_id)
        return writer.write(plan)
    except GraphBubbleUp:
        raise
    except Exception as error:
        cause = mask_secrets(str(error))
        log.warning("Memory is full and wasn't consolidated, so its oldest entries are archived: %s", cause)
        return None


def _merge(model: BaseChatModel, entries: Items, room: int, max_chars: int, thread_id: str | None) -> Items:
    """Ask for `room` characters and accept `max_chars`. A bad answer gets one more try."""
    request: list[BaseMessage] = [
        SystemMessage(_prompts.CONSOLIDATE.format(room=room)),
        HumanMessage(json.dumps([entry.text for entry in entries.values()], ensure_ascii=False, indent=0)),
    ]
    reply = model.invoke(request, {"tags": ["nostream"]})
    try:
        return _read_answer(reply.text, entries, max_chars, thread_id)
    except ValueError as problem:
        again = HumanMessage(_prompts.CONSOLIDATE_AGAIN.format(problem=str(problem).rstrip(".")))
    reply = model.invoke([*request, reply, again], {"tags": ["nostream"]})
    return _read_answer(reply.text, entries, max_chars, thread_id)


def _read_answer(answer: str, entries: Items, max_chars: int, thread_id: str | None) -> dict[str, Entry]:
    array = answer[answer.find("[") : answer.rfind("]") + 1]  # a model may put words around it
    texts = json.loads(array or "null")
    is_list = isinstance(texts, list) and len(texts) > 0
    if not is_list or not all(isinstance(text, str) and split_entries(text) for text in texts):
        raise ValueError("the answer is not a list of entries")
    merged = rewrite_entries(entries, [entry for text in texts for entry in split_entries(text)], thread_id)
    size = len(join_entries(merged.values()))
    if size > max_chars:
        raise ValueError(f"the entries have {size} characters, and {max_chars} is the most that fits")
    # A merged entry says nothing new, so it must not count as newer than what it was made from.
    newest = max(entry.at for entry in entries.values())
    return {key: replace(entry, at=min(entry.at, newest)) for key, entry in merged.items()}
