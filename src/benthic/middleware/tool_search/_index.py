"""Ranks tools for a query: by its words with BM25, and by its meaning if there is an embedding model."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic.text.terms import query_terms, terms

# What one occurrence of a word counts for, in each part of a tool.
_NAME, _DESCRIPTION, _PARAMETERS = 1.0, 1.0, 0.7
_K1, _B = 1.2, 0.5
_SYNONYM = 0.6  # of the weight of the query's own word
_MEANING = 5.0  # the weight of the cosine, beside that of the words' score as a share of the best

# People and tools' authors say these common actions in different words.
_SYNONYMS = """
    create add new make insert append open post write
    delete remove drop cancel erase destroy discard
    update edit change modify set rename adjust
    list get show see view read fetch retrieve display
    search find lookup look query
    restart reboot
    retry rerun
    run execute start launch trigger
    stop halt terminate kill end
    copy duplicate clone
"""


def schema_of(tool: BaseTool) -> dict[str, Any]:
    """The tool's name, description and parameters, as a model is told them."""
    schema: dict[str, Any] = convert_to_openai_tool(tool)["function"]
    return schema


class ToolIndex:
    """Built at the first search, since many runs make none."""

    def __init__(self, tools: Iterable[BaseTool], embeddings: Embeddings | None = None) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._embeddings = embeddings
        self._lock = threading.Lock()
        self._postings: dict[str, dict[str, float]] | None = None
        self._vectors: Any = None

    def search(self, query: str, limit: int) -> list[BaseTool]:
        """The best tools, best first. One that the query names in full comes before all others."""
        if not self.tools or not query.strip():
            return []
        scores = self._by_words(query)
        if self._embeddings is not None:
            for name, cosine in self._by_meaning(self._embeddings, query).items():
                scores[name] = scores.get(name, 0) + _MEANING * cosine
        words = query.replace(",", " ").split()
        for word in words:
            # A name that is also a plain word counts only if it is the whole query.
            if word in self.tools and (len(words) == 1 or not (word.isalpha() and word.islower())):
                scores[word] = math.inf
        best = sorted(scores, key=lambda name: (-scores[name], name))[:limit]
        return [self.tools[name] for name in best]

    def _by_words(self, query: str) -> dict[str, float]:
        """Each matching tool's score, as a share of the best."""
        with self._lock:
            if self._postings is None:
                self._postings = _postings(self.tools)
        scores: dict[str, float] = defaultdict(float)
        for term, weight in query_terms(query).items():
            matches = dict(self._postings.get(term, {}))
            for synonym in _synonyms().get(term, ()):
                for name, score in self._postings.get(synonym, {}).items():
                    matches[name] = max(matches.get(name, 0), _SYNONYM * score)
            for name, score in matches.items():
                scores[name] += weight * score
        best = max(scores.values(), default=1)
        return {name: score / best for name, score in scores.items()}

    def _by_meaning(self, embeddings: Embeddings, query: str) -> dict[str, float]:
        import numpy as np

        with self._lock:
            if self._vectors is None:
                texts = [f"{name.replace('_', ' ')}: {tool.description}" for name, tool in self.tools.items()]
                self._vectors = np.array(embeddings.embed_documents(texts))
        wanted = np.array(embeddings.embed_query(query))
        lengths = np.linalg.norm(self._vectors, axis=1) * np.linalg.norm(wanted)
        return dict(zip(self.tools, (self._vectors @ wanted / lengths.clip(1e-9)).tolist(), strict=True))


def _postings(tools: Mapping[str, BaseTool]) -> dict[str, dict[str, float]]:
    """For each term, its BM25 score in each tool that has it."""
    counts = {name: _term_counts(tool) for name, tool in tools.items()}
    holders = Counter(term for each in counts.values() for term in each)
    mean_length = sum(sum(each.values()) for each in counts.values()) / len(counts) or 1
    postings: dict[str, dict[str, float]] = defaultdict(dict)
    for name, each in counts.items():
        damping = _K1 * (1 - _B + _B * sum(each.values()) / mean_length)
        for term, count in each.items():
            rarity = math.log(1 + (len(counts) - holders[term] + 0.5) / (holders[term] + 0.5))
            postings[term][name] = rarity * count / (count + damping)
    return postings


def _term_counts(tool: BaseTool) -> dict[str, float]:
    parameters = []
    for name, schema in schema_of(tool).get("parameters", {}).get("properties", {}).items():
        parameters.append(name)
        if isinstance(schema, dict):
            parameters += [schema.get("description", ""), *schema.get("enum", ())]
    counts: dict[str, float] = defaultdict(float)
    for text, weight in (
        (tool.name, _NAME),
        (tool.description, _DESCRIPTION),
        (" ".join(map(str, parameters)), _PARAMETERS),
    ):
        for term in terms(text):
            counts[term] += weight
    return counts


@cache
def _synonyms() -> dict[str, list[str]]:
    groups = [terms(line) for line in _SYNONYMS.splitlines()]
    return {term: [other for other in group if other != term] for group in groups for term in group}
