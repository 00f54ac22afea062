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
    near: float = 0.2  # a word up to two messages away, where one in the message itself is 1
    answer: float = 0.7  # a word of the question that the message follows
    thread: float = 0.3  # the best thread's score, where the best message's is 1
    meaning: float = 0.7  # the closest embedding's score, likewise
    speaker: float = 0.7  # the gain for being said by someone whom the query names
    date: float = 1.0  # the gain for being said at a time that the query names
    when: float = 0.5  # the gain for telling a time, if the query asks for one
    opening: float = 0.15  # the gain for opening a thread, where people say what it is about
    lag: float = 7  # days: things are told for a while after they happen


WEIGHTS = Weights()


class Ranking:
    """Every array has a place for each message, in the order of `facts`."""

    def __init__(self, query: str, terms: dict[str, float], facts: Table, entries: dict[str, Table]) -> None:
        self._size = size = len(facts)
        own = np.arange(size)
        self._places = np.zeros(facts["number"][-1] + 1, np.intp)
        self._places[facts["number"]] = own
        self._threads = (np.cumsum(facts["thread"] == facts["number"]) - 1)[self._places[facts["thread"]]]
        # One more place, which scores nothing, stands for "no such message".
        previous = self._places[facts["previous"]]
        self._previous = np.append(np.where(previous == own, size, previous), size)
        self._next = np.full(size + 1, size)
        self._next[self._previous[:-1]] = own
        self._next[size] = size
        self._asks = np.append(facts["asks"], False)

        speakers = [term for term in terms if f"@{term}" in entries]
        spoke = np.zeros(size, bool)
        for term in speakers:
            spoke[self._places[entries[f"@{term}"]["number"]]] = True
        dated = _closeness(query, facts["day"])
        self.prior: Table = (
            (1 + WEIGHTS.speaker * spoke)
            * (1 + WEIGHTS.date * dated)
            * (1 + WEIGHTS.when * asks_when(query) * facts["tells_when"])
            * (1 + WEIGHTS.opening * (previous == own))
        )

        # A speaker's name in the text is mostly a greeting, so it is searched for only when all else fails.
        topic = {term: weight for term, weight in terms.items() if term not in speakers}
        if not any(term in entries for term in topic):
            topic = terms
        words, threads, matched = self._bm25(topic, entries, facts["length"])
        evidence = words + WEIGHTS.thread * dated
        self._evidence = evidence + WEIGHTS.thread * threads * (evidence > 0)
        if len(speakers) == len(terms):
            self._evidence += WEIGHTS.near * spoke
        self._has_all, self._has_none = (matched == len(topic)) & (matched > 0), matched == 0

    def scores(self, similarity: Table | None = None) -> Table:
        """Zero where there is no evidence. `similarity` is that of the embeddings, if there are any."""
        evidence = self._evidence
        if similarity is not None:
            above = np.maximum(similarity - similarity.mean(), 0)
            evidence = evidence + WEIGHTS.meaning * _scaled(self._spread(np.arange(self._size), above))
        return self.matches_first(evidence * self.prior)

    def matches_first(self, scores: Table) -> Table:
        """Keep messages with none of the query's words below those with all of them."""
        floor = scores[self._has_all & (scores > 0)].min(initial=np.inf)
        highest = scores[self._has_none].max(initial=0)
        return (
            np.where(self._has_none, scores * (0.99 * floor / highest), scores)
            if highest >= floor
            else scores
        )

    def around(self, place: int, count: int) -> tuple[list[int], list[int]]:
        """The places of up to `count` messages before one in its thread, and after it, nearest first."""
        sides: tuple[list[int], list[int]] = ([], [])
        for side, step in zip(sides, (self._previous, self._next), strict=True):
            other = place
            while len(side) < count and (other := int(step[other])) < self._size:
                side.append(other)
        return sides

    def _bm25(
        self, terms: dict[str, float], entries: dict[str, Table], lengths: Table
    ) -> tuple[Table, Table, Table]:
        """The score of each message, that of its thread, and how many of the terms it has."""
        norm = 1 - WEIGHTS.length + WEIGHTS.length * lengths / max(lengths.mean(), 1)
        words, matched = np.zeros(self._size), np.zeros(self._size, int)
        threads = np.zeros(self._threads.max() + 1)
        for term in (term for term in terms if term in entries):
            places, counts = self._places[entries[term]["number"]], entries[term]["count"]
            matched[places] += 1
            near = self._spread(places, counts / norm[places])
            words += terms[term] * _rarity(len(places), self._size) * near / (near + WEIGHTS.saturation)
            total = np.bincount(self._threads[places], counts, len(threads))
            rarity = _rarity(int(np.count_nonzero(total)), len(threads))
            threads += terms[term] * rarity * total / (total + WEIGHTS.saturation)
        return _scaled(words), _scaled(threads)[self._threads], matched

    def _spread(self, places: Table, values: Table) -> Table:
        """`values` at `places`, and a share of each at its neighbours."""
        result = np.zeros(self._size + 1)
        result[places] = values
        before, after = self._previous[places], self._next[places]
        result[after] += values * np.where(self._asks[places], WEIGHTS.answer, WEIGHTS.near / 2)
        for others in (before, self._previous[before], self._next[after]):
            result[others] += values * WEIGHTS.near
        return result[:-1]


def _rarity(having: int, among: int) -> float:
    return float(np.log(1 + (among - having + 0.5) / (having + 0.5)))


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
