"""Merging the entries of a memory that has overflowed."""

import json
import logging

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.errors import GraphBubbleUp

from benthic.memory import _prompts
from benthic.memory._storage.entries import joined, rewritten, split
from benthic.memory._storage.records import Change, Items
from benthic.memory._storage.tables import Rows, reading
from benthic.memory._storage.writer import Draft, Writer, rebased
from benthic.text.secrets import mask_secrets

FILL = 0.75  # the rest is left free, or the next write would overflow again

log = logging.getLogger("benthic.memory")


def consolidate(writer: Writer, model: BaseChatModel, overflowed: Change) -> Change | None:
    """Bring back, merged with the others, the entries that a change displaced.

    They are in the archive already, so nothing is lost if the model fails or its answer is of no use.
    """
    subject = overflowed.subject
    displaced = {key: entry for key, entry in overflowed.before.items() if key in overflowed.archived}
    with reading(writer.database, writer.user) as rows:
        older = {key: entry for key, entry in rows.items(subject).items() if key not in overflowed.after}
    room = int(writer.limits[subject] * FILL) - len(joined(overflowed.after.values()))
    if not displaced or room < writer.limits[subject] // 10:
        return None
    try:
        offered = {**displaced, **older}
        merged = rewritten(offered, _ask(model, offered, room), writer.thread_id)
        if len(joined([*merged.values(), *overflowed.after.values()])) > writer.limits[subject]:
            raise ValueError("the merged entries don't fit")

        def plan(rows: Rows) -> Draft:
            current = rows.items(subject)
            if not older.keys() <= current.keys():
                raise ValueError("another conversation changed the entries meanwhile")
            return Draft(subject, rebased(current, subject, older, merged))

        return writer.write(plan)
    except GraphBubbleUp:
        raise
    except Exception as error:
        log.warning(
            "Memory is full and wasn't consolidated, so its oldest entries are archived: %s",
            mask_secrets(str(error)),
        )
        return None


def _ask(model: BaseChatModel, entries: Items, room: int) -> list[str]:
    request = [
        SystemMessage(_prompts.CONSOLIDATE.format(room=room)),
        HumanMessage(json.dumps([entry.text for entry in entries.values()], ensure_ascii=False, indent=0)),
    ]
    reply = model.invoke(request, {"tags": ["nostream"]}).text
    texts = json.loads(reply[reply.find("[") : reply.rfind("]") + 1] or "null")
    if not (isinstance(texts, list) and texts and all(isinstance(t, str) and split(t) for t in texts)):
        raise ValueError("the model's answer is not a list of entries")
    return [entry for text in texts for entry in split(text)]
