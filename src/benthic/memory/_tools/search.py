"""The `session_search` tool."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ConfigDict

from benthic._core.tools import Arguments
from benthic.memory._review.transcript import cut_middle
from benthic.memory._storage.records import ARCHIVE
from benthic.memory._storage.replaced import Replacements
from benthic.memory._storage.tables import reading
from benthic.memory._storage.wording import words
from benthic.memory._storage.writer import Writer
from benthic.memory.index import Hit, IndexedMessage, IndexedThread

# How many characters are shown of a hit's neighbour, of a message in a thread, and of the one asked for.
_NEIGHBOUR, _IN_THREAD, _ASKED_FOR = 240, 800, 12_000
_REACH = 6  # in the index's ranking, a message's words count for this many before it


class SearchCall(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a model may write the thread "1" as 1

    query: str | None = None
    thread_id: str | None = None
    around_message_id: str | None = None
    limit: int = 5

    def read(self, writer: Writer) -> str:
        index, user = writer.index, writer.user
        limit = min(max(self.limit, 1), 20)
        with reading(writer.database, user) as rows:
            view = _View(writer.project, Replacements(rows))
        if self.thread_id and self.around_message_id:
            messages = index.around(user, self.thread_id, self.around_message_id, limit, limit)
            return view.messages(messages, self.around_message_id) or "That thread has no such message."
        if self.query and self.query.strip():
            hits = index.search(user, self.query, 3 * limit, project=writer.project)
            hits = _without_question(hits, self.query, writer.thread_id)
            return view.hits(_without_repeats(hits)[:limit]) or "No past message matches."
        if self.thread_id:
            messages = index.read(user, self.thread_id, limit=2 * limit)
            return view.messages(messages) or "There is no such thread."
        return view.threads(index.threads(user, limit)) or "There are no past conversations."


def _without_question(hits: list[Hit], query: str, current_thread: str | None) -> list[Hit]:
    """Leave out the question that led to this search, and messages that match only by standing near it."""
    here = [hit for hit in hits if hit.thread_id == current_thread]
    question = next((hit for hit in here if hit.role == "user" and not hit.after), None)
    if question is None:
        return hits
    asked = words(query)
    near = [hit for hit in here if question.position - hit.position <= _REACH]
    unrelated = [hit for hit in near if asked.isdisjoint(words(hit.excerpt))]
    return [hit for hit in hits if hit is not question and hit not in unrelated]


def _without_repeats(hits: Sequence[Hit]) -> list[Hit]:
    """Leave out hits that are already shown in full as the neighbour of a better one."""
    kept = []
    shown: set[tuple[str, int]] = set()
    for hit in hits:
        if (hit.thread_id, hit.position) in shown:
            continue
        kept.append(hit)
        if hit.thread_id != ARCHIVE:
            beside = (*hit.before, *hit.after)
            shown |= {(near.thread_id, near.position) for near in beside if len(near.text) <= _NEIGHBOUR}
    return kept


@dataclass(frozen=True)
class _View:
    """Results as text, saying which come from another project and which tell a fact that was replaced."""

    project: str | None
    replacements: Replacements

    def hits(self, hits: Sequence[Hit]) -> str:
        return "\n\n".join(self._hit(rank, hit) for rank, hit in enumerate(hits, 1))

    def messages(self, messages: Sequence[IndexedMessage], asked_for: str | None = None) -> str:
        lines = []
        for message in messages:
            length = _ASKED_FOR if message.message_id == asked_for else _IN_THREAD
            head = f"{message.at:%Y-%m-%d} message_id={message.message_id}{self._origin(message.project)}"
            lines.append(f"[{head}] {self._line(message, cut_middle(message.text, length))}")
        return "\n".join(lines)

    def threads(self, threads: Sequence[IndexedThread]) -> str:
        return "\n".join(
            f"thread_id={thread.thread_id} {thread.updated:%Y-%m-%d}{self._origin(thread.project)}, "
            f"{thread.messages} messages: {thread.preview}"
            for thread in threads
        )

    def _hit(self, rank: int, hit: Hit) -> str:
        head = f"{rank}. {hit.at:%Y-%m-%d %H:%M %z}, thread_id={hit.thread_id} message_id={hit.message_id}"
        lines = [f"> {self._line(hit, hit.excerpt)}"]
        if hit.thread_id != ARCHIVE:
            lines = [*map(self._neighbour, hit.before), *lines, *map(self._neighbour, hit.after)]
        return "\n".join([head + self._origin(hit.project), *lines])

    def _neighbour(self, message: IndexedMessage) -> str:
        return f"  {self._line(message, cut_middle(message.text, _NEIGHBOUR))}"

    def _line(self, message: IndexedMessage, shown: str) -> str:
        speaker = "archived memory" if message.thread_id == ARCHIVE else message.name or message.role
        note = self.replacements.note_on_message(message, shown)
        return f"{speaker}: {shown} [{note}]" if note else f"{speaker}: {shown}"

    def _origin(self, project: str | None) -> str:
        if project in (None, self.project):
            return ""
        return f" (another project: {project})"
