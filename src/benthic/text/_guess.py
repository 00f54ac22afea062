"""Guessing the encoding of text that isn't Unicode, from two opinions.

Ours scores each candidate by the share of non-ASCII characters that are ordinary in its languages, which
works on a single word. chardet's language models tell Czech from French, but need a few lines.
"""

import re
from contextlib import suppress
from functools import cache

_SAMPLE_BYTES = 16_000
_HIGH_LINE = re.compile(rb"[\x80-\xff][^\r\n]{0,2000}")
_WINDOWS_ONLY = re.compile(rb"[\x80-\x9f]")
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
_RUN = re.compile(r"[^\0-\x7f]+")

# Double-byte encodings, likeliest first, with the code ranges of their punctuation and everyday characters.
_COMMON = {
    "gb18030": ((0xA1A1, 0xA1FE), (0xA3A1, 0xA3FE), (0xB0A1, 0xD7F9)),
    "cp932": ((0x8140, 0x81AC), (0x824F, 0x8396), (0x889F, 0x9872)),
    "cp950": ((0xA140, 0xA1FE), (0xA440, 0xC67E)),
    "euc_jp": ((0xA1A1, 0xA1FE), (0xA3B0, 0xA5F6), (0xB0A1, 0xCFD3)),
    "cp949": ((0xA1A1, 0xA1FE), (0xB0A1, 0xC8FE)),
}
_WESTERN_MARKS = frozenset("€…‘’“”„•–—™\xa0¡£¥§©«®°±²´µ·º»¼½¾¿×÷ª¢")
# How Japanese kana and Polish letters look in cp1252.
_NOT_WESTERN = re.compile("[ƒˆŸ]|(?<=[a-z])[¿¡¹]|[³£¥¼¾](?=[a-z])")
_CENTRAL_LETTERS = frozenset("ąćęłńóśźżáčďéěíňřšťúůýžöüőűäôľĺŕăâîşţđ")

# Letters of cp1252 whose bytes are everyday letters in Central Europe, Turkey or the Baltics.
_TWO_FACED = re.compile("[ãæèêìñòõøùûœ]", re.IGNORECASE)
_TURKISH_OR_ROMANIAN = re.compile("[ðýþ]|[a-z]{2}º|[ºª][a-z]", re.IGNORECASE)
_OTHER_LATIN = ("cp1250", "cp1254", "cp1257", "iso8859-2")

DOUBLE_BYTE = tuple(_COMMON)
LEGACY = (*DOUBLE_BYTE, *(f"cp{page}" for page in (*range(1250, 1258), 866, 874)), "koi8-r", "iso8859-2")
"""Every encoding that `guess` can answer."""

_CHARDET_NAMES = {"cp950": "big5hkscs", "euc_jp": "euc_jis_2004"}


def guess(data: bytes) -> tuple[str, bool]:
    """The likeliest encoding, and whether it is clear."""
    sample = _sample(data)
    ours, ranking = _by_characters(sample), _by_language(sample)
    theirs = max(ranking, key=ranking.__getitem__, default=None)
    if theirs is None:
        return ours or "cp1252", False
    agreed = ours is not None and sample.decode(ours) == sample.decode(theirs, "replace")
    if _is_ample(sample):
        return ours if ours and agreed else theirs, True
    if ours == "cp1252":
        agreed = _is_western(sample.decode(ours), ranking)
    return (ours, True) if ours and agreed else (theirs, False)


def _is_ample(sample: bytes) -> bool:
    """Whether there is enough to believe chardet alone. A word that is repeated counts once."""
    words = {word for word in _WORD.findall(sample) if not word.isascii()}
    return len(words) >= 12 or sum(byte > 0x7F for word in words for byte in word) >= 32


def _is_western(text: str, ranking: dict[str, float]) -> bool:
    """cp1252 is by far the commonest, so another needs a letter that speaks for it, and a clear lead."""
    if _NOT_WESTERN.search(text) or _TURKISH_OR_ROMANIAN.search(text):
        return False
    rival = max(ranking.get(encoding, 0) for encoding in _OTHER_LATIN)
    return not _TWO_FACED.search(text) or ranking.get("cp1252", 0) >= 0.65 * rival


def _by_characters(sample: bytes) -> str | None:
    scores: dict[str, float] = {}
    for encoding in ("cp1252", *_COMMON, "cp1251", "cp1250"):
        with suppress(UnicodeError):
            scores[encoding] = _score(sample.decode(encoding), encoding)
    best = max(scores, key=lambda encoding: round(scores[encoding], 1), default="cp1252")
    if scores.get(best, 0) < 0.75:
        return None
    if best == "gb18030" and scores.get("cp949", 0) >= scores[best]:
        # Hangul fills a part of the Chinese range, which more than a few words of Chinese would leave.
        runs = _RUN.findall(sample.decode("cp949"))
        if sum(map(len, runs)) >= 8 and len(runs) >= 3:
            return "cp949"
    return best


def _by_language(sample: bytes) -> dict[str, float]:
    """chardet's confidence in each encoding that can read the sample."""
    import chardet

    names = {_CHARDET_NAMES.get(encoding, encoding): encoding for encoding in LEGACY}
    if _WINDOWS_ONLY.search(sample):
        del names["iso8859-2"]
    found = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, include_encodings=names)
    return {names[name]: one["confidence"] for one in found if (name := one["encoding"] or "") in names}


def _sample(data: bytes) -> bytes:
    """The stretches that hold non-ASCII bytes, each with a little of its line before it."""
    parts, size = [], 0
    for found in _HIGH_LINE.finditer(data):
        before = re.split(rb"[\r\n]", data[max(0, found.start() - 40) : found.start()])[-1]
        # A stretch that was cut short may end inside a character.
        cut = len(found[0]) > 2000
        parts.append(before + (_whole_characters(found[0]) if cut else found[0]))
        size += len(parts[-1])
        if cut or size > _SAMPLE_BYTES:
            break
    return b"\n".join(parts).replace(b"\0", b" ")


def _whole_characters(stretch: bytes) -> bytes:
    at = 0
    while at < len(stretch) - 1:
        at += 2 if stretch[at] > 0x7F else 1
    return stretch[:at]


def _score(text: str, encoding: str) -> float:
    good = total = 0
    for run in _RUN.finditer(text):
        before, after = text[run.start() - 1 : run.start()], text[run.end() : run.end() + 1]
        total += len(run[0])
        good += _ordinary(run[0], before.isalpha() or after.isalpha(), encoding)
    if encoding == "cp1252":
        good -= 2 * len(_NOT_WESTERN.findall(text))
    score = good / total if total else 0.0
    if encoding == "euc_jp" and re.search("[ぁ-ん]", text) and score > 0.9:
        return score + 0.1 * bool(re.search("[のはをにですま]", text))  # kana read as common Big5 too
    return score


def _ordinary(run: str, in_word: bool, encoding: str) -> int:
    """How many characters of a non-ASCII run are ordinary. `in_word`: it touches an ASCII letter."""
    if encoding in _COMMON:
        return 0 if in_word and len(run) == 1 else sum(_is_common(char, encoding) for char in run)
    if encoding == "cp1251":
        if in_word or (len(run) > 1 and run.isalpha() and not (run[1:].islower() or run.isupper())):
            return 0
        return sum("А" <= char <= "я" or char in "ёЁіїєґІЇЄ«»—–…№" for char in run) * (not _shouts(run))
    letters = [char for char in run if char.isalpha() and char not in _WESTERN_MARKS]
    marks = sum(char in _WESTERN_MARKS for char in run)
    longest = 4 if encoding == "cp1250" else 3
    if len(letters) > (longest if in_word else 1) or (not in_word and letters and marks and not _quoted(run)):
        return 0
    if encoding == "cp1250":
        return marks + sum(char.lower() in _CENTRAL_LETTERS for char in letters)
    return marks + len(letters)


def _shouts(run: str) -> bool:
    """KOI8-R's small letters are cp1251's capitals, so a long word in capitals proves nothing."""
    return len(run) > 3 and run.isupper()


def _quoted(run: str) -> bool:
    return all(char.isalpha() or char in "\xa0«»“”‘’…" for char in run)


@cache
def _is_common(char: str, encoding: str) -> bool:
    code = char.encode(encoding, "ignore")
    if len(code) != 2 or (encoding in ("gb18030", "cp949") and code[1] < 0xA1):
        return False
    return any(low <= int.from_bytes(code) <= high for low, high in _COMMON[encoding])
