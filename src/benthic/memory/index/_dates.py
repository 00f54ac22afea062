"""Dates in a query, and words of time in a message."""

import re
from calendar import monthrange
from datetime import date

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:3]: number for number, name in enumerate(_NAMES.split(), 1)}
_MONTH = f"(?P<month>{'|'.join([*_NAMES.split(), 'sept', *_MONTHS])})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_FORMS = [  # most exact first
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
_RELATIVE = {  # how many days back the period starts and ends
    "today|今天|今日": (0, 0),
    "yesterday|昨天|昨日": (1, 1),
    "this week|这周|本周|今週": (6, 0),
    "last week|上周|先週": (13, 1),
    "last month|上个月|先月": (61, 1),
}
_ASKS_WHEN = re.compile(
    r"(?i)^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|week|day|date|time)\b|什么时候|哪天|いつ"
)
_TELLS_WHEN = re.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|recently|since|(?:week(?:end)?|month|year)s?"
    r"|(?:last|next|this) (?:night|morning|evening|spring|summer|autumn|fall|winter"
    r"|mon|tues?|wed|thu|fri|sat|sun)"
    rf"|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    rf"|{_NAMES.replace(' may', '').replace(' ', '|')}|(?:19|20)\d\d)\b"
)
_TELLS_WHEN_CJK = re.compile(r"[昨今明去][天日年]|[上下本][周个]|[先今来][週月]|\d[年月]")


def asks_when(query: str) -> bool:
    return bool(_ASKS_WHEN.search(query))


def tells_when(text: str) -> bool:
    return bool(_TELLS_WHEN.search(text.lower()) or (not text.isascii() and _TELLS_WHEN_CJK.search(text)))


def periods(query: str, years: range, today: date) -> list[tuple[int, int]]:
    """The first and last day, as ordinals, of each period named. One without a year recurs in `years`."""
    found = [
        (today.toordinal() - start, today.toordinal() - end)
        for words, (start, end) in _RELATIVE.items()
        if re.search(words, query, re.IGNORECASE)
    ]
    for form in _FORMS:
        for match in form.finditer(query):
            parts = match.groupdict()
            for year in [int(parts["year"])] if parts.get("year") else years:
                found += _period(year, parts.get("month"), parts.get("day"))
        query = form.sub(" ", query)
    return found


def _period(year: int, month: str | None, day: str | None) -> list[tuple[int, int]]:
    if month is None:
        return [(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal())]
    number = int(month) if month.isdigit() else _MONTHS[month[:3].lower()]
    try:
        first = date(year, number, int(day or 1)).toordinal()
    except ValueError:
        return []
    return [(first, first if day else first + monthrange(year, number)[1] - 1)]
