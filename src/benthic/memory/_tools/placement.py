"""Telling, by its words, what holds only in the project in which it was said."""

import re
from collections.abc import Sequence

from benthic.memory._storage.likeness import topic, words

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
_I = re.compile(r"(?i)\b(?:i|me|my|ich|mein\w*|yo|soy|sou|je|я|меня|мой)\b|我(?!们)|私(?!たち)")
_SENTENCE_END = re.compile(r"[.!?;]\s|[。！？；\n]")


def points_at_project(entry: str) -> bool:
    """Whether an entry has words that would point at another project when they are read there."""
    return bool(_NAMES_THE_PROJECT.search(entry) or re.search(_HERE, entry, re.I) or _says_we_here(entry))


def was_said_of_project(entry: str, said: Sequence[str]) -> bool:
    """Whether an entry restates a sentence that the user `said` of this project, and not of themselves."""
    fact = topic(entry)
    sentences = [sentence for text in said for sentence in _SENTENCE_END.split(text)]
    source = max(reversed(sentences), key=lambda sentence: len(fact & words(sentence)), default="")
    if 2 * len(fact & words(source)) <= len(fact) or _I.search(source):
        return False
    return bool(_NAMES_THE_PROJECT.search(source)) or _says_we_here(source)


def _says_we_here(text: str) -> bool:
    return any(re.search(here, text, re.I) and re.search(we, text, re.I) for here, we in _HERE_AND_WE)
