"""Merging the entries of a memory that has overflowed."""

import json
import logging
from dataclasses import replace

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langgraph.errors import GraphBubbleUp

from benthic.memory import _prompts
from benthic.memory._storage.entries import SEPARATOR, joined, rewritten, split
from benthic.memory._storage.records import Change, Entry, Items
from benthic.memory._storage.tables import Rows, reading
from benthic.memory._storage.writer import Draft, Writer, rebased
from benthic.text.secrets import mask_secrets

FILL = 0.75  # the rest is left free, or the next write would overflow again

log = logging.getLogger("benthic.memory")


def consolidate(writer: Writer, model: BaseChatModel, overflowed: Change) -> Change | None:
    """Bring back the entries that a change displaced, merged with the others but the new and the pinned.

    They are in the archive already, so nothing is lost if the model fails or its answer is of no use.
    """
    subject, project = overflowed.subject, overflowed.project
    displaced = {key: entry for key, entry in overflowed.before.items() if key in overflowed.archived}
    with reading(writer.database, writer.user) as rows:
        current = rows.items(subject, project)
    older = {key: entry for key, entry in current.items() if key not in overflowed.after and not entry.pinned}
    taken = len(joined(entry for key, entry in current.items() if key not in older))
    limit = writer.limits[subject]
    room = int(limit * FILL) - taken
    if not displaced or room < limit // 10:
        return None

    def plan(rows: Rows) -> Draft:
        now = rows.items(subject, project)
        if any(now.get(key) != entry for key, entry in older.items()):
            raise ValueError("another conversation changed the entries meanwhile")
        return Draft(subject, project, rebased(now, subject, older, merged))

    try:
        most = limit - taken - len(SEPARATOR)
        merged = _merge(model, {**displaced, **older}, room, most, writer.thread_id)
        return writer.write(plan)
    except GraphBubbleUp:
        raise
    except Exception as error:
        cause = mask_secrets(str(error))
        log.warning("Memory is full and wasn't consolidated, so its oldest entries are archived: %s", cause)
        return None


def _merge(model: BaseChatModel, entries: Items, room: int, most: int, thread_id: str | None) -> Items:
    """Ask for `room` characters and accept `most`. After a bad answer the model gets one more try."""
    request: list[BaseMessage] = [
        SystemMessage(_prompts.CONSOLIDATE.format(room=room)),
        HumanMessage(json.dumps([entry.text for entry in entries.values()], ensure_ascii=False, indent=0)),
    ]
    reply = model.invoke(request, {"tags": ["nostream"]})
    try:
        return _read_answer(reply.text, entries, most, thread_id)
    except ValueError as problem:
        again = HumanMessage(_prompts.CONSOLIDATE_AGAIN.format(problem=str(problem).rstrip(".")))
    reply = model.invoke([*request, reply, again], {"tags": ["nostream"]})
    return _read_answer(reply.text, entries, most, thread_id)


def _read_answer(answer: str, entries: Items, most: int, thread_id: str | None) -> dict[str, Entry]:
    texts = json.loads(answer[answer.find("[") : answer.rfind("]") + 1] or "null")
    if not (isinstance(texts, list) and texts and all(isinstance(t, str) and split(t) for t in texts)):
        raise ValueError("the answer is not a list of entries")
    merged = rewritten(entries, [entry for text in texts for entry in split(text)], thread_id)
    size = len(joined(merged.values()))
    if size > most:
        raise ValueError(f"the entries have {size} characters, and {most} is the most that fits")
    # A merged entry says nothing new, so it must not count as newer than what it was made from.
    newest = max(entry.at for entry in entries.values())
    return {key: replace(entry, at=min(entry.at, newest)) for key, entry in merged.items()}
