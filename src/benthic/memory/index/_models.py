"""Local models that find messages by meaning, and put the best candidates in order."""

import os
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._bert import Bert, Matrix


class LocalModels:
    """An embedding model and a reranker, each a Hugging Face name or a folder, loaded on first use.

    Both are BERT models in safetensors: one with mean pooling, and a cross-encoder that reads the best
    `candidates` messages of each search. `reranker=None` is many times faster and finds less.
    """

    def __init__(
        self,
        embedder: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2",
        reranker: str | os.PathLike[str] | None = "cross-encoder/ms-marco-MiniLM-L6-v2",
        *,
        candidates: int = 20,
    ) -> None:
        if not all(map(find_spec, ("huggingface_hub", "safetensors", "tokenizers"))):
            raise ImportError('LocalModels needs an extra. In the clone: pip install ".[embeddings]"')
        if candidates < 1:
            raise ValueError(f"`candidates` must be at least 1, not {candidates}.")
        for model in (embedder, reranker):
            if isinstance(model, os.PathLike) and not os.path.isdir(model):
                raise NotADirectoryError(f"There is no model folder at {model}.")
        self.embedder = os.fspath(embedder)
        self.reranker = None if reranker is None else os.fspath(reranker)
        self.candidates = candidates
        self._loaded: dict[str, Bert] = {}
        self._loading = threading.Lock()
        self._words: dict[str, Matrix] = {}

    def _embed(self, texts: Sequence[str]) -> "Matrix":
        return self._load(self.embedder).embed(texts)

    def _embed_words(self, words: Sequence[str]) -> list["Matrix"]:
        """The vectors of single words, which are cached because each search needs many of the same."""
        if len(self._words) > 20_000:
            self._words = {}
        known = self._words
        new = [word for word in words if word not in known]
        if new:
            known.update(zip(new, self._embed(new), strict=True))
        return [known[word] for word in words]

    def _rerank(self, query: str, passages: Sequence[str]) -> "Matrix":
        assert self.reranker is not None
        return self._load(self.reranker).classify([(query, passage) for passage in passages])

    def _load(self, model: str) -> "Bert":
        from ._bert import Bert

        with self._loading:
            if model not in self._loaded:
                self._loaded[model] = Bert(model)
            return self._loaded[model]
