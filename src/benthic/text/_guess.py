"""Guessing the encoding of text that isn't Unicode.

Each candidate is scored by the share of non-ASCII characters that are ordinary in its languages. That
works on a single word, where statistical detectors don't; charset-normalizer has the remaining cases.
"""

import re
from functools import cache

_SAMPLE_BYTES = 16_000
_HIGH_LINE = re.compile(rb"[\x80-\xff][^\r\n]{0,2000}")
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

LEGACY = (*_COMMON, "cp1252", "cp1250", "cp1251", "koi8_r", "cp1253", "cp1254", "cp1255", "cp1256", "cp874")
"""Every encoding that `guess` can answer."""


def guess(data: bytes) -> tuple[str, bool]:
    """The likeliest encoding, and whether it is clear."""
    sample = _sample(data)
    scores: dict[str, float] = {}
    for encoding in ("cp1252", *_COMMON, "cp1251", "cp1250"):
        try:
            scores[encoding] = _score(sample.decode(encoding), encoding)
        except UnicodeError:
            continue
    best = max(scores, key=lambda encoding: round(scores[encoding], 1), default="cp1252")
    if best == "gb18030" and scores.get("cp949", 0) >= scores[best]:
        # Hangul fills a part of the Chinese range, which more than a few words of Chinese would leave.
        runs = _RUN.findall(sample.decode("cp949"))
        if sum(map(len, runs)) >= 8 and len(runs) >= 3:
            best = "cp949"
    if scores.get(best, 0) >= 0.75:
        return best, True
    from charset_normalizer import from_bytes

    found = from_bytes(sample, cp_isolation=list(LEGACY)).best()
    return (found.encoding if found else "cp1252"), False


def _sample(data: bytes) -> bytes:
    """The stretches that hold non-ASCII bytes, each with a little of what comes before."""
    parts, size = [], 0
    for found in _HIGH_LINE.finditer(data):
        before = data[max(0, found.start() - 1) : found.start()]
        # A stretch that was cut short may end inside a character.
        cut = len(found[0]) > 2000
        parts.append(before + (_whole_characters(found[0]) if cut else found[0]))
        size += len(parts[-1])
        if cut or size > _SAMPLE_BYTES:
            break
    return b"\n".join(parts)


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
