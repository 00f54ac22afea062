"""The `session_search` tool."""

from collections.abc import Sequence

from benthic.memory._transcript import cut
from benthic.memory._writer import ARCHIVE
from benthic.memory.index import Hit, IndexedMessage, SessionIndex
from benthic.middleware._tools import Arguments


class SearchCall(Arguments):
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
            hits = index.search(user, self.query, limit + 1)
            # The question that led to this search is indexed already, and would be its own best match.
            hits = [
                hit
                for hit in hits
                if not (hit.thread_id == asked_in and hit.role == "user" and not hit.after)
            ]
            return hits_as_text(hits[:limit]) or "No past message matches."
        if self.thread_id:
            return _window(index.read(user, self.thread_id, limit=2 * limit)) or "There is no such thread."
        lines = [
            f"thread_id={t.thread_id} {t.updated:%Y-%m-%d}, {t.messages} messages: {t.preview}"
            for t in index.threads(user, limit)
        ]
        return "\n".join(lines) or "There are no past conversations."


def hits_as_text(hits: Sequence[Hit]) -> str:
    blocks = []
    for rank, hit in enumerate(hits, 1):
        head = f"{rank}. {hit.at:%Y-%m-%d %H:%M} UTC, thread_id={hit.thread_id} message_id={hit.message_id}"
        if hit.thread_id == ARCHIVE:
            lines = [f"> archived memory: {hit.excerpt}"]
        else:
            before, after = ([f"  {_said(m, 200)}" for m in side] for side in (hit.before, hit.after))
            lines = [*before, f"> {hit.name or hit.role}: {hit.excerpt}", *after]
        blocks.append("\n".join([head, *lines]))
    return "\n\n".join(blocks)


def _window(messages: Sequence[IndexedMessage], centre: str | None = None) -> str:
    return "\n".join(
        f"[{m.at:%Y-%m-%d} message_id={m.message_id}] {_said(m, 12_000 if m.message_id == centre else 800)}"
        for m in messages
    )


def _said(message: IndexedMessage, length: int) -> str:
    return f"{message.name or message.role}: {cut(message.text, length)}"
