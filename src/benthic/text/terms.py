"""From text to search terms. Stored postings depend on this, so a change needs a new schema version.

Every word is stemmed as English. Where it may be in another language, it also gets its stem in every
other language that Snowball has, and so does each word of a query. Two forms of a word then share a term
whatever their language, which couldn't be detected from a query of two words.
"""

import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex
import snowballstemmer  # type: ignore[import-untyped]

_STOP_WORDS = """
    a about above after again against all also am an and any are as at be because been before being below
    between both but by can could d did didn do does doesn doing don done down during each few for from
    further had has have having he her here hers herself him himself his how i if in into is isn it its
    itself just ll m many me might more most much my myself no nor not of off on once only or other our ours
    ourselves out over own re s same shall she should so some such t than that the their theirs them
    themselves then there these they this those through to too under until up us ve very was wasn we were
    what when where which while who whom whose why will with would you your yours yourself yourselves
"""

# Irregular forms, which a stemmer can't undo. Left out are those that are often another word (left, rose).
_IRREGULAR = """
    become:became begin:began,begun bite:bitten blow:blew,blown break:broke,broken bring:brought build:built
    burn:burnt buy:bought catch:caught child:children choose:chose,chosen come:came deal:dealt dig:dug
    draw:drew,drawn dream:dreamt drink:drank,drunk drive:drove,driven eat:ate,eaten fall:fell,fallen
    feed:fed feel:felt fight:fought find:found fly:flew,flown foot:feet forget:forgot,forgotten
    freeze:froze,frozen get:got,gotten give:gave,given go:went,gone,goes grow:grew,grown hang:hung
    hear:heard hide:hid,hidden hold:held keep:kept know:knew,known lead:led learn:learnt lend:lent lose:lost
    make:made man:men mean:meant meet:met mouse:mice pay:paid ride:rode,ridden run:ran say:said see:saw,seen
    seek:sought sell:sold send:sent shake:shook,shaken shoot:shot show:shown sing:sang,sung sink:sank,sunk
    sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood steal:stole,stolen stick:stuck
    swim:swam,swum take:took,taken teach:taught tear:tore,torn tell:told think:thought throw:threw,thrown
    tooth:teeth understand:understood wake:woke,woken wear:wore,worn win:won woman:women write:wrote,written
"""

STOP_WORDS = frozenset(_STOP_WORDS.split())
BASE_FORMS = {
    form: base
    for base, forms in (entry.split(":") for entry in _IRREGULAR.split())
    for form in forms.split(",")
}
# Common in English and rare in other languages.
_ENGLISH_MARKERS = frozenset(
    """about and are at be but can could did for from had have how i if in is it its my not of on or our
    should that the their there they this to we were what when which with would you your""".split()  # noqa: SIM905
)
_SHARED_MARKERS = frozenset({"at", "be", "for", "i", "in", "is", "my", "of", "on", "or", "to", "we"})

# Scripts whose words aren't set apart by spaces (in Korean, from their particles).
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
_TOKEN = regex.compile(
    rf"(?V1)(?P<unspaced>[{_UNSPACED}]+)"
    rf"|(?P<word>\b\p{{Latin}}(?:\+\+|#)|{_WORD}(?:(?:_+|\.){_WORD})*|\p{{So}})"  # C++ and emoji are words
)
_PART_BOUNDARY = regex.compile(r"[_.]+|(?<=\p{Ll}{2})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_SEPARATOR = regex.compile(r"_|(?<!\d)\.|\.(?!\d)")  # the dots of 3.11 stay, to keep it apart from 311
_ACCENTS = regex.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652\ufe00-\ufe0f]")
_WONT = regex.compile(r"(?i)\bwon['’]t\b")
_PARTICLES = regex.compile(r"[\p{Hiragana}的了是在吗呢吧啊和我你他她它们这那什么]+")
_SENTENCE_END = regex.compile(r"(?<=[.!?](?=\s)|[。！？\n])")
_MAX_WORD = 64
_MAX_QUERY_TERMS = 200


class Token(NamedTuple):
    """A word, a part of an identifier, or one or two characters of a script without spaces."""

    text: str  # as written
    term: str
    weight: float  # in a query; 0 for a stop word


class _Stemmers(threading.local):
    """Each thread needs its own, because a stemmer has state."""

    def __init__(self) -> None:
        # snowballstemmer hands out PyStemmer's compiled stemmers, without which adding is much slower.
        self.english = snowballstemmer.stemmer("english")
        names = [name for name in snowballstemmer.algorithms() if "english" not in name]
        self.others = [snowballstemmer.stemmer(name) for name in names if "porter" not in name]


_stemmers = _Stemmers()


def tokens(text: str) -> Iterator[Token]:
    text = _WONT.sub("will not", unicodedata.normalize("NFKC", text))
    for unspaced, word in _TOKEN.findall(text):
        if word:
            yield from _word_tokens(word)
        else:
            yield from _character_tokens(unspaced)


def _word_tokens(word: str) -> Iterator[Token]:
    """The word, and then its parts if it is an identifier such as `parseHeader` or `app.max_size`."""
    yield _token(word, 1)
    parts = _PART_BOUNDARY.split(word)
    if len(parts) > 1:
        for part in filter(None, parts):
            yield _token(part, 0.5)


@lru_cache(maxsize=100_000)
def _token(word: str, weight: float) -> Token:
    plain = folded(word)[:_MAX_WORD]
    is_acronym = len(word) > 1 and word.isupper() and word not in ("AND", "OR", "NOT")
    if plain in STOP_WORDS and not is_acronym:
        weight = 0
    if plain.isalpha():
        plain = _stemmers.english.stemWord(BASE_FORMS.get(plain, plain))
    return Token(word, plain, weight)


def _character_tokens(text: str) -> Iterator[Token]:
    """Each character and each pair. A pair is more often a word than a character in a longer text is."""
    for character in text:
        if _PARTICLES.fullmatch(character):
            yield Token(character, character, 0)
        else:
            yield Token(character, character, 1 if len(text) == 1 else 0.3)
    for pair in map("".join, pairwise(text)):
        yield Token(pair, pair, 0.3 if _PARTICLES.fullmatch(pair) else 1)


def folded(word: str) -> str:
    """`word` without case, accents or separators."""
    return _SEPARATOR.sub("", _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold())))


@lru_cache(maxsize=100_000)
def foreign_stems(token: Token) -> tuple[str, ...]:
    """The token's stems in languages other than English, apart from its own term."""
    if not 3 <= len(token.text) <= _MAX_WORD or regex.search(r"[\d_.]", token.text):
        return ()
    word = token.text.lower()
    stems = map(folded, {stemmer.stemWord(word) for stemmer in _stemmers.others})
    shortest = 3 if word.isascii() else 2
    return tuple(sorted({stem for stem in stems if len(stem) >= shortest and stem != token.term}))


def is_english(text: str) -> bool:
    """Whether English function words are frequent in `text`. A wrong "no" only costs some space."""
    words = text[:2_000].lower().split()
    markers = [word for word in words if word in _ENGLISH_MARKERS]
    return len(markers) >= len(words) / 8 and not _SHARED_MARKERS.issuperset(markers)


def terms(text: str) -> list[str]:
    """The term of each token."""
    return [group[0] for group in term_groups(text, english=True)]


def query_tokens(query: str) -> list[Token]:
    """One token for each term of a query. Stop words are among them only if there is nothing else."""
    heaviest: dict[str, Token] = {}
    for token in tokens(query):
        if token.term not in heaviest or token.weight > heaviest[token.term].weight:
            heaviest[token.term] = token
    kept = [token for token in heaviest.values() if token.weight]
    if not kept:
        kept = [token._replace(weight=1) for token in heaviest.values()]
    return kept[:_MAX_QUERY_TERMS]


def query_terms(query: str) -> dict[str, float]:
    """The terms of a query, and their weights."""
    return {token.term: token.weight for token in query_tokens(query)}


def term_groups(text: str, *, english: bool) -> list[tuple[str, ...]]:
    """For each token, its term and then its foreign stems. In `english` text, ASCII words have none."""
    groups: list[tuple[str, ...]] = []
    for piece in text.split():
        if len(piece) < 30:
            groups += _cached_groups(piece, english)
        else:
            groups += _groups(piece, english)
    return groups


def _groups(piece: str, english: bool) -> list[tuple[str, ...]]:
    groups: list[tuple[str, ...]] = []
    for token in tokens(piece):
        if english and token.text.isascii():
            groups.append((token.term,))
        else:
            groups.append((token.term, *foreign_stems(token)))
    return groups


_cached_groups = lru_cache(maxsize=100_000)(_groups)


def questions(text: str) -> list[str]:
    """The sentences that end in a question mark."""
    if "?" not in text and "？" not in text:
        return []
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.endswith(("?", "？"))]


def speaker_term(term: str) -> str:
    """The term that marks a message as said by someone whose name has `term`."""
    return f"@{term}"


def speaker_terms(name: str | None) -> list[str]:
    """The terms that mark who spoke. A name like research_agent isn't what a query would call anyone."""
    if not name or "_" in name or (name.islower() and "-" in name):
        return []
    return [speaker_term(term) for term, weight in query_terms(name).items() if weight == 1]
