"""Text to search terms. Stored postings depend on this: a change needs a new schema version."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, pairwise

import regex
from snowballstemmer.english_stemmer import EnglishStemmer  # type: ignore[import-untyped]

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

# Scripts whose words aren't set apart by spaces (in Korean, from their particles).
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"(?V1)([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
    r"(?:(?<=\b\p{L})(?:\+\+|#))?|\p{So})"  # C++, C# and emoji are words too
)
_HUMP = regex.compile(r"(?<=\p{Ll}{2})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_ACCENTS = regex.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652\ufe00-\ufe0f]")
_CONTRACTION = regex.compile(r"(?i)\bwon['’]t\b")
_PARTICLES = regex.compile(r"[\p{Hiragana}的了是在吗呢吧啊和我你他她它们这那什么]+")
_SENTENCE_END = regex.compile(r"(?<=[.!?](?=\s)|[。！？\n])")
_MAX_WORD = 64
_MAX_QUERY_TERMS = 200
_MAX_SCANNED = 100_000


def terms(text: str) -> list[str]:
    """Stems of words; and where there are no spaces, each character and each pair of them."""
    pieces = (_short_terms(piece) if len(piece) < 30 else _terms(piece) for piece in text.split())
    return list(chain.from_iterable(pieces))


def _terms(text: str) -> list[str]:
    return [term for term, _ in _weighted(text)]


_short_terms = lru_cache(maxsize=100_000)(_terms)


def query_terms(query: str) -> dict[str, float]:
    """The terms of a query and their weights. Stop words count only if there is nothing else."""
    weights: dict[str, float] = {}
    for term, weight in _weighted(query):
        if len(weights) < _MAX_QUERY_TERMS:
            weights[term] = max(weight, weights.get(term, 0))
    return {term: weight for term, weight in weights.items() if weight} or dict.fromkeys(weights, 1.0)


def _weighted(text: str) -> Iterator[tuple[str, float]]:
    text = _CONTRACTION.sub("will not", unicodedata.normalize("NFKC", text))
    for run, word in _TOKEN.findall(text):
        if word:
            yield from _word(word[:_MAX_WORD])
            continue
        for character in run:
            yield character, 0 if _PARTICLES.fullmatch(character) else 1 if len(run) == 1 else 0.3
        for pair in map("".join, pairwise(run)):
            yield pair, 0.3 if _PARTICLES.fullmatch(pair) else 1


@lru_cache(maxsize=100_000)
def _word(word: str) -> tuple[tuple[str, float], ...]:
    """The word, and if it is in camel case, its parts."""
    found = []
    for part in dict.fromkeys([word, *_HUMP.split(word)]):
        plain = _ACCENTS.sub("", unicodedata.normalize("NFD", part.casefold()))
        stem = EnglishStemmer().stemWord(BASE_FORMS.get(plain, plain))  # a stemmer can't be shared by threads
        if stem:
            found.append(
                (stem, 0 if plain in STOP_WORDS and not _is_acronym(part) else 1 if part == word else 0.5)
            )
    return tuple(found)


def _is_acronym(word: str) -> bool:
    return len(word) > 1 and word.isupper() and word not in ("AND", "OR", "NOT")


def questions(text: str) -> list[str]:
    """The sentences that end in a question mark."""
    if "?" not in text and "？" not in text:
        return []
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.endswith(("?", "？"))]


def speaker_terms(name: str | None) -> list[str]:
    """Terms that mark who spoke. A name like research_agent isn't how a query would call anyone."""
    if not name or "_" in name or (name.islower() and "-" in name):
        return []
    return [f"@{term}" for term, weight in query_terms(name).items() if weight == 1]


def excerpt(text: str, weights: dict[str, float], width: int = 400) -> str:
    """At most `width` characters of `text`, from where it has most of the query's terms."""
    if len(text) <= width:
        return text
    text, size = text[:_MAX_SCANNED], width - 2
    starts = range(0, len(text), size // 2)
    best = max(starts, key=lambda at: sum(weights.get(term, 0) for term in set(terms(text[at : at + size]))))
    return "…" * (best > 0) + text[best : best + size] + "…" * (best + size < len(text))
