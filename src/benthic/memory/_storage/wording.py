"""Judging facts by their words, without a model: how alike two are, and whether one is a project's."""

import re
from collections.abc import Sequence

_CJK = "\u3040-\u9fff"  # scripts that put no spaces between words
_FILLER = frozenset(
    """a about all also am an and any are as at be but by can d do does for from had has have he her here his
    how i if in into is it its just ll m me my of on or our please re s she should so t than that the their
    them there they this to us use user ve was we were when which will with would you your
    benutzer das dem den der des die ein eine für ist mit nutzer und von wir zu
    con da de del el em en es la las los o para por que um uma un una usuaria usuario usuário y
    au avec dans du est et l le les nous pour une utilisateur utilisatrice à di il per utente
    в для и к мы на пользователь пользователю пользователя с у""".split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?:(?<=sh|ss)|(?<=x))es\b")  # of "pushes" and "fixes"
_UNSPACED_FILLER = re.compile("用户|用戶|ユーザー?|我们")
# The stems of words that say how someone stands to a thing, and not which thing it is.
_ATTITUDES = frozenset(
    """prefe like liked want use used using alway never not no don doesn now
    bevor mag gusta prefi aime préfè любит предп 喜欢 偏好 使用""".split()  # noqa: SIM905
)

_NAMES_THE_PROJECT = re.compile(
    r"(?i)\b(?:this|the current|our) (?:repo|repository|monorepo|project|code ?base|workspace)\b"
    r"|\b(?:diese[sm]|[nd]?este|ce|questo|это\w+) "
    r"(?:repo(?!rt)|proje[kc]?t|proyecto|progetto|dépôt|репо|проект)"
    r"|(?:本|这个|此)(?:项目|仓库)|この(?:リポジトリ|プロジェクト)|\b이 (?:저장소|프로젝트)"
)
_HERE = r"\bhere\b(?! in\b)"  # "here in Oslo" is a place
_HERE_AND_WE = (
    (_HERE, r"\b(?:we|our|this)\b"),
    (r"\bhier\b(?! in\b)", r"\b(?:wir|unser\w*)\b"),
    (r"\baqu[ií]\b(?! e[nm]\b)", r"\w[aei]mos\b"),
    (r"\bici\b(?! à\b)", r"\b(?:nous|on|notre)\b"),
    (r"\b(?:здесь|тут)\b(?! в\b)", r"\b(?:мы|нас)\b"),
    ("这里", "我们"),
)
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|me|my|ich|mein\w*|yo|soy|sou|je|я|меня|мой)\b|我(?!们)|私(?!たち)")
_SENTENCE_END = re.compile(r"[.!?;]\s|[。！？；\n]")


def words(text: str) -> set[str]:
    """Rough stems, and pairs of characters for scripts that use no spaces."""
    text = _UNSPACED_FILLER.sub(" ", _ENDING.sub("", text))
    found = re.findall(rf"[^\W_{_CJK}]+", text.lower())
    stems = {word[:5].rstrip("s") or word for word in found if word not in _FILLER}
    return stems | set(re.findall(rf"(?=([{_CJK}]{{2}}))", text))


def topic(text: str) -> set[str]:
    """The words that say what a text is about."""
    return words(text) - _ATTITUDES


def overlap(one: str, other: str) -> float:
    """The share of their words that both have, from 0 to 1."""
    ours, theirs = words(one), words(other)
    return len(ours & theirs) / (len(ours | theirs) or 1)


def same_topic(one: str, other: str) -> bool:
    """Whether two facts are about one thing, as "Lives in Oslo" and "Lives in Rome" are."""
    ours, theirs = topic(one), topic(other)
    shared = ours & theirs
    return bool(shared) and 2 * len(shared) >= max(len(ours), len(theirs))


def related(one: str, other: str) -> bool:
    """Whether two facts might be about one thing: they share a word, or are like "Prefers X", "Prefers Y"."""
    ours, theirs = topic(one), topic(other)
    if ours & theirs:
        return True
    return len(ours) == len(theirs) == 1 and bool(words(one) & words(other))


def points_at_project(entry: str) -> bool:
    """Whether an entry has words that would point at another project when they are read there."""
    return bool(_NAMES_THE_PROJECT.search(entry) or re.search(_HERE, entry, re.I) or _says_we_here(entry))


def was_said_of_project(entry: str, said: Sequence[str]) -> bool:
    """Whether an entry restates a sentence that the user `said` of this project, and not of themselves."""
    fact = topic(entry)
    sentences = [sentence for text in said for sentence in _SENTENCE_END.split(text)]
    source = max(reversed(sentences), key=lambda sentence: len(fact & words(sentence)), default="")
    if 2 * len(fact & words(source)) <= len(fact) or _FIRST_PERSON.search(source):
        return False
    return bool(_NAMES_THE_PROJECT.search(source)) or _says_we_here(source)


def _says_we_here(text: str) -> bool:
    return any(re.search(here, text, re.I) and re.search(we, text, re.I) for here, we in _HERE_AND_WE)
