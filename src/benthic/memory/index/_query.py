"""What a query asks for: its words, the periods that it names, and whose words it wants."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date
from itertools import chain

from benthic.text.terms import (
    Token,
    folded,
    foreign_stems,
    is_english,
    query_tokens,
    term_groups,
    terms,
    tokens,
)

_MAX_QUERY = 20_000  # characters
_MAX_PERIODS = 50
_MAX_SCANNED = 100_000  # characters of a message, for its excerpt
_MAX_PLAIN_PREFIX = 12  # bytes; the postings compare no more of a prefix

# Words that speak of the conversation and not of its subject, as in "remind me what we discussed".
_FRAMING_TERMS = frozenset(
    terms(
        """advise ask chat conversation decide describe discuss earlier ever explain happen mention please
        previously recall recommend remember remind say suggest summarise summarize summary talk tell
        throughout work"""
    )
)
_FRAMING_WEIGHT = 0.25
_FRAMING_CJK = re.compile("讨论|聊天?|谈|说|話し?")
_ABOUT_THE_ASSISTANT = re.compile(
    r"(?i)\b(?:did you|your|you(?:['’]ve| have| had)?(?: \w+ly)? (?:\w\w\w+ed|said|told|gave|wrote|ran))\b"
)
_HASH = re.compile(r"[0-9a-f]{8,}")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_MONTH = f"(?P<month>{'|'.join([*_MONTH_NAMES.split(), 'sept', *_MONTHS])})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATE_FORMS = [  # most exact first
    re.compile(rf"(?<![a-z\d]){form}(?![a-z\d])", re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}[-/](?P<month>\d\d?)(?:[-/]{_DAY})?",
        rf"(?:{_YEAR} ?年 ?)?(?P<month>\d\d?) ?月(?: ?{_DAY} ?[日号])?",
        rf"{_DAY} (?:of )?{_MONTH}(?:\.?,? ?{_YEAR})?",
        rf"{_MONTH}\.? {_DAY}(?:(?:, ?| ){_YEAR})?",
        rf"{_MONTH}\.?,? (?:of )?{_YEAR}",
        rf"(?:in|of|during|last|early|late|mid)[ -]{_MONTH}",
        _YEAR,
    )
]
_RELATIVE_DATES = [  # and how many days back each starts and ends
    (re.compile(words, re.IGNORECASE | re.ASCII), start, end)
    for words, start, end in (
        (r"\btoday\b|今天|今日", 0, 0),
        (r"\byesterday\b|昨天|昨日", 1, 1),
        (r"\bthis week\b|这周|本周|今週", 6, 0),
        (r"\b(?:last|past) week\b|上周|先週", 13, 1),
        (r"\bthis month\b|这个月|本月|今月", 30, 0),
        (r"\b(?:last|past) month\b|上个月|先月", 61, 1),
    )
]


@dataclass(frozen=True)
class Word:
    """A word of a query. `term` matches it exactly, and the other fields loosely."""

    term: str
    weight: float
    foreign_stems: tuple[str, ...]
    short_hashes: tuple[str, ...]  # the abbreviations of a hash
    prefix: str | None
    is_ascii: bool
    is_framing: bool


class Query:
    """A query's text, taken apart. Stop words are among its `words` only if there is nothing else."""

    def __init__(self, text: str) -> None:
        self.text = text[:_MAX_QUERY]
        self.about_the_assistant = bool(_ABOUT_THE_ASSISTANT.search(self.text))
        self.words = _words(self.text)

        undated = self.text
        for pattern, _, _ in _RELATIVE_DATES:
            undated = pattern.sub(" ", undated)
        # "Last week" in an old message meant another week, so it isn't searched for beside a subject.
        if _subject(undated):
            self.words = _words(undated)
        for pattern in _DATE_FORMS:
            undated = pattern.sub(" ", undated)
        self.subject = _subject(undated)
        """The terms that are neither dates, stop words nor framing."""

    def periods(self, years: range, today: date) -> list[tuple[int, int]]:
        """The first and last day, as ordinals, of each period named. One with no year recurs in `years`."""
        found = []
        for pattern, start, end in _RELATIVE_DATES:
            if pattern.search(self.text):
                found.append((today.toordinal() - start, today.toordinal() - end))
        text = self.text
        for pattern in _DATE_FORMS:
            for match in pattern.finditer(text):
                parts = match.groupdict()
                named_years = [int(parts["year"])] if parts.get("year") else years
                for year in named_years:
                    found += _period(year, parts.get("month"), parts.get("day"))
            text = pattern.sub(" ", text)
        return found[:_MAX_PERIODS]

    def excerpt(self, text: str, width: int = 400) -> str:
        """At most `width` characters of `text`, from where it has most of the query's words."""
        if len(text) <= width:
            return text
        size = width - 2  # leaves room for an ellipsis at each end
        english = is_english(text)
        starts = range(0, min(len(text), _MAX_SCANNED), size // 2)
        best = max(starts, key=lambda start: self._weight_in(text[start : start + size], english))
        opening = "…" if best > 0 else ""
        closing = "…" if best + size < len(text) else ""
        return opening + text[best : best + size] + closing

    def _weight_in(self, text: str, english: bool) -> float:
        found = set(chain.from_iterable(term_groups(text, english=english)))
        listed = " " + " ".join(found)
        total = 0.0
        for word in self.words:
            has_prefix = word.prefix and f" {word.prefix[:_MAX_PLAIN_PREFIX]}" in listed
            if word.term in found:
                total += word.weight
            elif has_prefix or not found.isdisjoint(word.foreign_stems + word.short_hashes):
                total += word.weight / 2
        return total


def _subject(text: str) -> set[str]:
    return {token.term for token in tokens(_FRAMING_CJK.sub("的", text)) if token.weight} - _FRAMING_TERMS


def _words(text: str) -> list[Word]:
    return [_word(token) for token in query_tokens(text)]


def _word(token: Token) -> Word:
    is_framing = token.term in _FRAMING_TERMS
    short_hashes: tuple[str, ...] = ()
    if _HASH.fullmatch(token.term) and not token.term.isdigit():
        short_hashes = tuple(token.term[:length] for length in range(7, min(len(token.term), 13)))
    return Word(
        term=token.term,
        weight=token.weight * _FRAMING_WEIGHT if is_framing else token.weight,
        foreign_stems=foreign_stems(token),
        short_hashes=short_hashes,
        prefix=_prefix(token.text),
        is_ascii=token.text.isascii(),
        is_framing=is_framing,
    )


def _prefix(word: str) -> str | None:
    """What longer terms must start with to match `word`, or None if it is too short to stand for them."""
    plain = folded(word)
    if plain.isdigit():  # 8080 isn't short for 80801, but a hash may start with seven digits
        is_usable = len(plain) >= 7
    elif word.isalpha() and (word.islower() or word.istitle()):
        is_usable = len(plain) >= 5 and len(plain.encode()) <= _MAX_PLAIN_PREFIX
    else:
        is_usable = len(plain) >= 4 and word.isascii()
    return plain if is_usable else None


def _period(year: int, month: str | None, day: str | None) -> list[tuple[int, int]]:
    """The one period, or none if there is no such date."""
    if month is None:
        return [(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal())]
    number = int(month) if month.isdigit() else _MONTHS[month[:3].lower()]
    try:
        first = date(year, number, int(day or 1)).toordinal()
    except ValueError:
        return []
    if day:
        return [(first, first)]
    return [(first, first + monthrange(year, number)[1] - 1)]
