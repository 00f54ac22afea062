"""The `session_search` tool."""

from collections.abc import Sequence

from pydantic import ConfigDict

from benthic._core.tools import Arguments
from benthic.memory._review.transcript import cut
from benthic.memory._storage.writer import ARCHIVE
from benthic.memory.index import Hit, IndexedMessage, SessionIndex

_NEIGHBOUR = 240  # characters


class SearchCall(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a model may write the thread "1" as 1

    query: str | None = None
    thread_id: str | None = None
    around_message_id: str | None = None
    limit: int = 5

    def answer(self, index: SessionIndex, user: str, asked_in: str) -> str:
        limit = min(max(self.limit, 1), 20)
        if self.thread_id and self.around_message_id:
            found = index.around(user, self.thread_id, self.around_message_id, limit, limit)
            return _window(found, self.around_message_id) or "That thread has no such message."
        if self.query and self.query.strip():
            hits = _worth_showing(index.search(user, self.query, 3 * limit), asked_in)[:limit]
            return "\n\n".join(_hit(*ranked) for ranked in enumerate(hits, 1)) or "No past message matches."
        if self.thread_id:
            return _window(index.read(user, self.thread_id, limit=2 * limit)) or "There is no such thread."
        lines = [
            f"thread_id={t.thread_id} {t.updated:%Y-%m-%d}, {t.messages} messages: {t.preview}"
            for t in index.threads(user, limit)
        ]
        return "\n".join(lines) or "There are no past conversations."


def _worth_showing(hits: Sequence[Hit], asked_in: str) -> list[Hit]:
    """Leave out the question that led to this search, and hits that stand whole beside a better one."""
    kept, shown = [], set[tuple[str, int]]()
    for hit in hits:
        is_question = hit.thread_id == asked_in and hit.role == "user" and not hit.after
        if not is_question and (hit.thread_id, hit.position) not in shown:
            kept.append(hit)
            beside = () if hit.thread_id == ARCHIVE else (*hit.before, *hit.after)
            shown |= {(m.thread_id, m.position) for m in beside if len(m.text) <= _NEIGHBOUR}
    return kept


def _hit(rank: int, hit: Hit) -> str:
    head = f"{rank}. {hit.at:%Y-%m-%d %H:%M %z}, thread_id={hit.thread_id} message_id={hit.message_id}"
    if hit.thread_id == ARCHIVE:
        return f"{head}\n> archived memory: {hit.excerpt}"
    before, after = ([f"  {_said(m, _NEIGHBOUR)}" for m in side] for side in (hit.before, hit.after))
    return "\n".join([head, *before, f"> {hit.name or hit.role}: {hit.excerpt}", *after])


def _window(messages: Sequence[IndexedMessage], centre: str | None = None) -> str:
    return "\n".join(
        f"[{m.at:%Y-%m-%d} message_id={m.message_id}] {_said(m, 12_000 if m.message_id == centre else 800)}"
        for m in messages
    )


def _said(message: IndexedMessage, length: int) -> str:
    return f"{message.name or message.role}: {cut(message.text, length)}"
