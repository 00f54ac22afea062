"""Scoring all of one user's messages for a query.

A message's evidence is its BM25 score, in which the words of nearby messages count a little, plus the
scores of its best passage and of its thread. Who spoke, when and in which project then scale it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from benthic.text.terms import speaker_term

from ._postings import ASSISTANT, PASSAGES, TOOL, USER, Postings, Table, project_key
from ._query import Query, Word

K1 = 1.2  # BM25's usual values
B = 0.75
LENGTH_SMOOTHING = 50  # tokens added to every length, so that a few words more or less matter little
LOOSE_MATCH = 0.5  # a prefix or another language's stem, where an exact match is 1
RELATED_MATCH = 0.7  # a word of like meaning

# What a word of another message counts for, where one of its own is 1.
NEIGHBOUR = 0.2
REACTION = 0.1  # of the statement just before, to which a message mostly only reacts
ANSWER = 0.7  # of the short question just before
EXCHANGE = 1.0  # between a user's turn and a long reply to it, which are about the same thing
HALF_DISTANCE = 50  # tokens between two messages that halve what they share
REACH = 6  # messages

PASSAGE = 0.1  # a word of the best passage, where a word's BM25 score tends to 1
CONTEXT = 0.5  # being in the best thread, or in a named period, where the best message is 1

# Factors on the evidence.
NAMED_SPEAKER = 1.7
NAMED_PERIOD = 2.0
PERIOD_LAG = 7  # days; things are still talked about for a while after they happen
OPENING = 1.15  # a thread's first message, which says what it is about
OTHER_SIDE = 0.7  # a long reply; or the user's turn, when the query asks what the assistant said
TOOL_TEXT = 0.6
NO_PROJECT = 0.75
OTHER_PROJECT = 0.5

Related = Mapping[str, Mapping[str, float]]
"""For a term of the query, other terms and how alike they are in meaning, from 0 to 1."""


def wanted_terms(query: Query, related: Related) -> Iterator[str]:
    """Every term and prefix that a `Ranking` looks up."""
    for word in query.words:
        yield from (word.term, speaker_term(word.term), *word.foreign_stems, *word.short_hashes)
        yield from related.get(word.term, ())
        if word.prefix:
            yield word.prefix


@dataclass
class _Matches:
    """For each message, how often it has a word, and which of its passages do."""

    counts: Table
    passages: Table
    literal: Table  # whether it has the word itself, and not only a related one


class _Neighbours:
    """What each message shares with those near it. Arrays have an element for each message.

    Tool calls and results are neighbours of each other only, so they don't part a turn from its reply.
    """

    def __init__(self, facts: Table, norms: Table) -> None:
        # Each thread makes two chains of neighbours: its tools' messages, and the others.
        chains = 2 * facts["thread"].astype(int) + (facts["kind"] == TOOL)
        order = np.argsort(chains, kind="stable")
        self._order = order
        chains, kinds, norms = chains[order], facts["kind"][order], norms[order].astype(np.float32)
        # What is left of a share after it has passed over each message.
        fading = np.exp2(-np.minimum(facts["length"][order] / HALF_DISTANCE, 10), dtype=np.float32)
        # For each distance d, the shares that pass from index i of `_order` to index i + d, and back.
        self._shares: list[tuple[Table, Table]] = []
        between = np.ones(len(order) - 1, np.float32)
        for distance in range(1, REACH + 1):
            same_chain = chains[:-distance] == chains[distance:]
            # A word counts as in the longer of the two, or a short turn would swamp its long reply.
            link = same_chain * between / np.maximum(norms[:-distance], norms[distance:])
            forward = backward = NEIGHBOUR * link
            if distance == 1:
                is_exchange = (kinds[:-1] == USER) & (kinds[1:] == ASSISTANT) & _has_long_replies(facts)
                forward = np.where(facts["is_question"][order[:-1]], ANSWER * link, REACTION * link)
                forward = np.where(is_exchange, EXCHANGE * link, forward)
                backward = np.where(is_exchange, EXCHANGE * link, backward)
            self._shares.append((forward, backward))
            between = between[:-1] * fading[distance:-1]

    def shared(self, counts: Table) -> Table:
        """What each message gets from the `counts` of its neighbours."""
        counts = counts[self._order].astype(np.float32)
        gained = np.zeros_like(counts)
        for distance, (forward, backward) in enumerate(self._shares, 1):
            gained[distance:] += forward * counts[:-distance]
            gained[:-distance] += backward * counts[distance:]
        result = np.empty_like(gained)
        result[self._order] = gained
        return result


class Ranking:
    """The scores of a user's messages for one query. Arrays are in the order of `postings.facts`."""

    def __init__(self, query: Query, postings: Postings, related: Related, project: str | None) -> None:
        self._query, self._postings, self._related = query, postings, related
        self._facts = facts = postings.facts
        # From a message's number to its index in the arrays. Deleted messages leave gaps in the numbers.
        self._indices = np.zeros(facts["number"][-1] + 1, np.intp)
        self._indices[facts["number"]] = np.arange(len(facts))
        self._threads = np.unique(facts["thread"], return_inverse=True)[1]
        self._norms = _length_norms(facts["length"])
        self._neighbours = _Neighbours(facts, self._norms)

        self.speakers: set[str] = set()
        """The query's terms that name someone who spoke."""
        spoke = np.zeros(len(facts), bool)
        for word in query.words:
            numbers = postings.of(speaker_term(word.term))["number"]
            if len(numbers):
                self.speakers.add(word.term)
                spoke[self._indices[numbers]] = True
        in_period = _period_match(query, facts["day"])

        self._evidence, self._has_all, self._has_any = self._match_words()
        if query.subject <= self.speakers:  # "What did we discuss yesterday?", or only a name
            self._evidence += in_period + CONTEXT * spoke
            self._has_any |= in_period > 0
        else:  # a date alone finds nothing on a subject that was never discussed
            self._evidence += CONTEXT * in_period * (self._evidence > 0)
        self._prior = np.where(spoke, NAMED_SPEAKER, 1) * (1 + (NAMED_PERIOD - 1) * in_period)
        self._prior *= np.where(facts["thread"] == facts["number"], OPENING, 1)
        self._prior *= _role_prior(facts, query) * _project_prior(facts, project)

    def scores(self, similarity: Table | None = None) -> Table:
        """Zero where there is no evidence. `similarity` is that of the embeddings, if there are any."""
        if similarity is None:
            scores = self._evidence * self._prior
            best = scores[self._has_any].max(initial=0)
            return self._cap_unmatched(scores, scores[self._has_all].min(initial=best))
        above = np.maximum(similarity - similarity.mean(), 0)
        meaning = above + self._neighbours.shared(above * self._norms) / 2
        scores = (self._evidence + _normalized(meaning)) * self._prior
        return self._cap_unmatched(scores, scores[self._has_all].max(initial=0))

    def around(self, index: int, count: int) -> tuple[list[int], list[int]]:
        """The indices of up to `count` messages before one in its thread and after it, in order."""
        thread = np.flatnonzero(self._threads == self._threads[index])
        own = int(np.searchsorted(thread, index))
        return thread[max(own - count, 0) : own].tolist(), thread[own + 1 : own + 1 + count].tolist()

    def _cap_unmatched(self, scores: Table, ceiling: float) -> Table:
        """Move messages with none of the query's words to just under `ceiling`, keeping their order."""
        over = ~self._has_any & (scores > 0.98 * ceiling)
        if ceiling and over.any():
            scores[over] = ceiling * (0.98 + 0.01 * _normalized(scores[over]))
        return scores

    def _match_words(self) -> tuple[Table, Table, Table]:
        """Each message's evidence, whether it has all of the query's key words, and whether it has any."""
        words = self._query.words
        # A speaker's name in a message's text is mostly a greeting.
        words = [word for word in words if word.term not in self.speakers] or words
        # Framing words add to a message's score, but find nothing unless the query has no others.
        key_words = [word for word in words if not word.is_framing] or words

        size = len(self._facts)
        bm25, passages = np.zeros(size), np.zeros((PASSAGES, size), np.float32)
        found, words_matched = np.zeros(size, bool), np.zeros(size, int)
        thread_norms = _length_norms(np.bincount(self._threads, self._facts["length"]))
        threads = np.zeros(len(thread_norms))
        for word in words:
            matches = self._matches(word)
            indices = np.flatnonzero(matches.counts)
            if not len(indices):
                continue
            weight = word.weight * _idf(matches.counts)
            frequency = matches.counts / self._norms + self._neighbours.shared(matches.counts)
            bm25 += weight * _saturated(frequency)
            gain = weight * np.minimum(matches.counts[indices], 1)
            bits = matches.passages[indices]
            for passage in range(int(bits.max()).bit_length()):
                passages[passage, indices] += gain * ((bits >> passage) & 1)
            totals = np.bincount(self._threads, matches.counts)
            threads += word.weight * _idf(totals) * _saturated(totals / thread_norms)
            if word in key_words:
                found |= frequency > 0
                words_matched += matches.literal
        evidence = _normalized(bm25 + PASSAGE * passages.max(axis=0))
        evidence += CONTEXT * _normalized(threads)[self._threads]
        return evidence * found, words_matched == len(key_words), words_matched > 0

    def _matches(self, word: Word) -> _Matches:
        size = len(self._facts)
        matches = _Matches(np.zeros(size), np.zeros(size, np.uint16), np.zeros(size, bool))
        self._add_matches(matches, self._postings.of(word.term), 1)
        for stem in word.foreign_stems:
            entries = self._postings.of(stem)
            if word.is_ascii:  # "planet" is "plan" in Norwegian, but not in an English message
                entries = entries.compress(~self._facts["english"][self._indices[entries["number"]]])
            self._add_matches(matches, entries, LOOSE_MATCH)
        for short_hash in word.short_hashes:
            self._add_matches(matches, self._postings.of(short_hash), LOOSE_MATCH)
        if word.prefix:
            self._add_matches(matches, self._postings.starting_with(word.prefix), LOOSE_MATCH)
        matches.literal = matches.counts > 0
        for term, likeness in self._related.get(word.term, {}).items():
            self._add_matches(matches, self._postings.of(term), RELATED_MATCH * likeness)
        return matches

    def _add_matches(self, matches: _Matches, entries: Table, strength: float) -> None:
        """Add `entries` to `matches`. One word of a message may match in several ways: the best counts."""
        indices = self._indices[entries["number"]]
        np.maximum.at(matches.counts, indices, entries["count"] * float(strength))
        matches.passages[indices] |= entries["passages"]


def _length_norms(lengths: Table) -> Table:
    smoothed = lengths + float(LENGTH_SMOOTHING)
    return np.asarray(1 - B + B * smoothed / smoothed.mean())


def _idf(counts: Table) -> float:
    having = np.minimum(counts, 1).sum()
    return float(np.log(1 + (len(counts) - having + 0.5) / (having + 0.5)))


def _saturated(counts: Table) -> Table:
    return counts / (counts + K1)


def _normalized(scores: Table) -> Table:
    return np.asarray(scores / (scores.max() or 1))


def _has_long_replies(facts: Table) -> bool:
    """Whether the assistant writes far more than the user. If not, the two are treated as equals."""
    turns = facts["length"].compress(facts["kind"] == USER)
    replies = facts["length"].compress(facts["kind"] == ASSISTANT)
    return bool(len(turns) and len(replies) and replies.mean() > 2 * turns.mean())


def _role_prior(facts: Table, query: Query) -> Table:
    """The user states the facts. A long reply repeats them among much else, and so does a tool."""
    by_kind = np.ones(3)
    by_kind[TOOL] = TOOL_TEXT
    if query.about_the_assistant:
        by_kind[USER] = OTHER_SIDE
    elif _has_long_replies(facts):
        by_kind[ASSISTANT] = OTHER_SIDE
    return np.asarray(by_kind[facts["kind"]])


def _project_prior(facts: Table, project: str | None) -> Table:
    if project is None:
        return np.ones(len(facts))
    is_ours, has_none = facts["project"] == project_key(project), facts["project"] == project_key(None)
    return np.select([is_ours, has_none], [1, NO_PROJECT], OTHER_PROJECT)


def _period_match(query: Query, days: Table) -> Table:
    """1 within a period that the query names, and fading after it."""
    days = days.astype(float)
    years = range(date.fromordinal(int(days.min())).year, date.fromordinal(int(days.max())).year + 1)
    result = np.zeros(len(days))
    for first, last in query.periods(years, date.today()):
        late = np.maximum(days - last, 0) / PERIOD_LAG
        result = np.maximum(result, np.exp(-late) * ((days >= first) & (late < 3)))
    return result
