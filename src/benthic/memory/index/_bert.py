"""Inference for small BERT models in NumPy, from the safetensors files that their authors publish."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[Any]

_MAX_TOKENS = 256
_BATCH = 16


class Bert:
    """A model, given as a Hugging Face name or as a folder."""

    def __init__(self, model: str) -> None:
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer, Truncation

        self._config = json.loads(_file(model, "config.json").read_bytes())
        if self._config.get("model_type") != "bert" or self._config.get("hidden_act") != "gelu":
            raise ValueError(
                f"{model} is not a BERT model with GELU activation, which is all that runs here."
            )
        self._weights = {
            name.removeprefix("bert."): np.ascontiguousarray(tensor, np.float32)
            for name, tensor in load_file(_file(model, "model.safetensors")).items()
        }
        tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

    def embed(self, texts: Sequence[str]) -> Matrix:
        """For each text, the mean of its tokens' vectors, at unit length."""
        means = np.stack([states.mean(axis=0) for states in self._run(texts)])
        return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True))

    def classify(self, pairs: Sequence[tuple[str, str]]) -> Matrix:
        """For each pair of texts, the logit of the model's one label."""
        first = np.stack([states[0] for states in self._run(pairs)])
        return self._linear("classifier", np.tanh(self._linear("pooler.dense", first)))[:, 0]

    def _run(self, inputs: Sequence[str | tuple[str, str]]) -> Iterator[Matrix]:
        """For each input, its tokens' vectors after the last layer."""
        for start in range(0, len(inputs), _BATCH):
            batch = [self._tokenizer.encode(item) for item in inputs[start : start + _BATCH]]
            # A batch is laid end to end, so that no time goes on padding.
            lengths = [len(item.ids) for item in batch]
            spans = [slice(first, last) for first, last in pairwise(np.cumsum([0, *lengths]))]
            words = self._look_up("word", [item.ids for item in batch])
            types = self._look_up("token_type", [item.type_ids for item in batch])
            positions = self._look_up("position", [np.arange(length) for length in lengths])
            states = self._normalize("embeddings", words + types + positions)
            for layer in range(self._config["num_hidden_layers"]):
                states = self._layer(f"encoder.layer.{layer}", states, spans)
            yield from (states[span] for span in spans)

    def _look_up(self, table: str, ids: list[Any]) -> Matrix:
        return np.asarray(self._weights[f"embeddings.{table}_embeddings.weight"][np.concatenate(ids)])

    def _layer(self, name: str, states: Matrix, spans: list[slice]) -> Matrix:
        shape = (len(states), self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(f"{name}.attention.self.{part}", states).reshape(shape).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        query *= query.shape[2] ** -0.5
        mixed = np.empty_like(states)
        for span in spans:
            logits = query[:, span] @ key[:, span].swapaxes(1, 2)
            logits -= logits.max(axis=2, keepdims=True)
            shares = np.exp(logits, out=logits)
            heads = shares @ value[:, span] / shares.sum(axis=2, keepdims=True)
            mixed[span] = heads.swapaxes(0, 1).reshape(-1, states.shape[1])
        attended = f"{name}.attention.output"
        states = self._normalize(attended, states + self._linear(f"{attended}.dense", mixed))
        inner = _gelu(self._linear(f"{name}.intermediate.dense", states))
        return self._normalize(f"{name}.output", states + self._linear(f"{name}.output.dense", inner))

    def _linear(self, name: str, states: Matrix) -> Matrix:
        result: Matrix = states @ self._weights[f"{name}.weight"].T
        result += self._weights[f"{name}.bias"]
        return result

    def _normalize(self, name: str, states: Matrix) -> Matrix:
        states -= states.mean(axis=1, keepdims=True)
        states /= np.sqrt((states * states).mean(axis=1, keepdims=True) + self._config["layer_norm_eps"])
        states *= self._weights[f"{name}.LayerNorm.weight"]
        states += self._weights[f"{name}.LayerNorm.bias"]
        return states


def _gelu(states: Matrix) -> Matrix:
    """The tanh form, in place, and a few rows at a time so that they stay in the processor's cache."""
    for start in range(0, len(states), 32):
        x = states[start : start + 32]
        x *= 0.5 + 0.5 * np.tanh(x * (0.7978846 + 0.0356774 * x * x))
    return states


def _file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))
