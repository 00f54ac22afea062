"""Scoring all of one user's messages for a query: BM25, with what surrounds a message as weaker evidence."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from ._dates import asks_when, periods
from ._postings import Table


@dataclass(frozen=True)
class Weights:
    saturation: float = 0.7  # BM25's k1
    length: float = 0.5  # BM25's b
    near: tuple[float, ...] = (0.2, 0.18, 0.06, 0.05, 0.04, 0.03)  # a word 1, 2, ... messages away
    asked: float = 0.4  # a word in a question, where one that the message states is 1
    related: float = 0.7  # a word of like meaning
    answer: float = 0.7  # a word of the question that the message follows
    thread: float = 0.3  # the best thread's score, where the best message's and closest embedding's are 1
    speaker: float = 0.7  # the gain for being said by someone whom the query names
    date: float = 1.0  # the gain for being said at a time that the query names
    when: float = 0.5  # the gain for telling a time, if the query asks for one
    opening: float = 0.15  # the gain for opening a thread, where people say what it is about
    lag: float = 7  # days: things are told for a while after they happen


WEIGHTS = Weights()
Related = dict[str, dict[str, float]]


class Ranking:
    """Every array has a place for each message, in the order of `facts`.

    `related` gives, for a term of the query, other terms and how alike they are, from 0 to 1.
    """

    def __init__(
        self, query: str, terms: dict[str, float], facts: Table, entries: dict[str, Table], related: Related
    ) -> None:
        self._entries, self._related = entries, related
        self._size = size = len(facts)
        own = np.arange(size)
        self._places = np.zeros(facts["number"][-1] + 1, np.intp)
        self._places[facts["number"]] = own
        self._threads = np.unique(facts["thread"], return_inverse=True)[1]
        order = np.argsort(self._threads, kind="stable")
        follows = np.diff(self._threads[order]) == 0
        previous = own.copy()
        previous[order[1:][follows]] = order[:-1][follows]
        # One more place, which scores nothing, stands for "no such message".
        self._previous = np.append(np.where(previous == own, size, previous), size)
        self._next = np.full(size + 1, size)
        self._next[self._previous[:-1]] = own
        self._next[size] = size
        self._asks = np.append(facts["asks"], False)

        self.speakers = speakers = [term for term in terms if f"@{term}" in entries]
        spoke = np.zeros(size, bool)
        for term in speakers:
            spoke[self._places[entries[f"@{term}"]["number"]]] = True
        dated = _closeness(query, facts["day"])
        self._prior = (
            (1 + WEIGHTS.speaker * spoke)
            * (1 + WEIGHTS.date * dated)
            * (1 + WEIGHTS.when * asks_when(query) * facts["tells_when"])
            * (1 + WEIGHTS.opening * (previous == own))
        )

        # A speaker's name in the text is mostly a greeting, so it is searched for only when all else fails.
        topic = {term: weight for term, weight in terms.items() if term not in speakers}
        if not any(term in entries for term in topic):
            topic = terms
        words, threads, matched = self._bm25(topic, facts["length"])
        evidence = words + WEIGHTS.thread * dated
        self._evidence = evidence + WEIGHTS.thread * threads * (evidence > 0)
        if len(speakers) == len(terms):
            self._evidence += WEIGHTS.thread * spoke
        self._has_all, self._has_none = (matched == len(topic)) & (matched > 0), matched == 0

    def scores(self, similarity: Table | None = None) -> Table:
        """Zero where there is no evidence. `similarity` is that of the embeddings, if there are any."""
        if similarity is None:
            scores = self._evidence * self._prior
            best = scores[~self._has_none].max(initial=0)
            return self._unmatched_below(scores, scores[self._has_all].min(initial=best))
        above = np.maximum(similarity - similarity.mean(), 0)
        scores = (self._evidence + _scaled(self._spread(above, above / 2))) * self._prior
        return self._unmatched_below(scores, scores[self._has_all].max(initial=0))

    def _unmatched_below(self, scores: Table, ceiling: float) -> Table:
        """Move messages with none of the query's words to just under `ceiling`, keeping their order."""
        over = self._has_none & (scores > 0.98 * ceiling)
        if ceiling and over.any():
            scores[over] = ceiling * (0.98 + 0.01 * _scaled(scores[over]))
        return scores

    def around(self, place: int, count: int) -> tuple[list[int], list[int]]:
        """The places of up to `count` messages before one in its thread, and after it, nearest first."""
        sides: tuple[list[int], list[int]] = ([], [])
        for side, step in zip(sides, (self._previous, self._next), strict=True):
            other = place
            while len(side) < count and (other := int(step[other])) < self._size:
                side.append(other)
        return sides

    def _bm25(self, terms: dict[str, float], lengths: Table) -> tuple[Table, Table, Table]:
        """The score of each message, that of its thread, and how many of the terms it has."""
        norm = 1 - WEIGHTS.length + WEIGHTS.length * lengths / max(lengths.mean(), 1)
        words, matched = np.zeros(self._size), np.zeros(self._size, int)
        threads = np.zeros(self._threads.max() + 1)
        for term, weight in terms.items():
            counts = self._counts(term, "count")
            matched += counts > 0
            for other, likeness in self._related.get(term, {}).items():
                counts += WEIGHTS.related * likeness * self._counts(other, "count")
            if not counts.any():
                continue
            stated = counts - (1 - WEIGHTS.asked) * self._counts(term, "asked")
            words += weight * _rarity(counts) * _saturated(self._spread(stated / norm, counts / norm))
            totals = np.bincount(self._threads, counts)
            threads += weight * _rarity(totals) * _saturated(totals)
        return _scaled(words), _scaled(threads)[self._threads], matched

    def _counts(self, term: str, field: str) -> Table:
        counts = np.zeros(self._size)
        if (entries := self._entries.get(term)) is not None:
            counts[self._places[entries["number"]]] = entries[field]
        return counts

    def _spread(self, own: Table, shared: Table) -> Table:
        """`own`, and a share of each neighbour's `shared`."""
        result = np.append(own, 0)
        before = after = places = np.flatnonzero(shared)
        values = shared[places]
        for distance, share in enumerate(WEIGHTS.near):
            before, after = self._previous[before], self._next[after]
            result[before] += values * share
            # The next message is the answer if this one asks, and otherwise mostly a reaction.
            result[after] += values * (
                share if distance else np.where(self._asks[places], WEIGHTS.answer, share / 2)
            )
        return result[:-1]


def _rarity(counts: Table) -> float:
    having = np.minimum(counts, 1).sum()
    return float(np.log(1 + (len(counts) - having + 0.5) / (having + 0.5)))


def _saturated(counts: Table) -> Table:
    return counts / (counts + WEIGHTS.saturation)


def _scaled(scores: Table) -> Table:
    return np.asarray(scores / (scores.max() or 1))


def _closeness(query: str, days: Table) -> Table:
    """1 within a period that the query names, and fading after it."""
    days = days.astype(float)
    years = range(date.fromordinal(int(days.min())).year, date.fromordinal(int(days.max())).year + 1)
    result = np.zeros(len(days))
    for first, last in periods(query, years, date.today())[:50]:
        late = np.maximum(days - last, 0) / WEIGHTS.lag
        result = np.maximum(result, np.exp(-late) * ((days >= first) & (late < 3)))
    return result
