"""Prices requests to Anthropic's messages API as its prompt cache is documented to."""

import hashlib
import json

from benthic.text.tokens import count_tokens
from tests.support.providers import Usage
from tests.support.wire import Anthropic, blocks

READ, WRITE = 0.1, 1.25
LOOK_BACK = 20  # blocks before a marker in which an entry is found
SHORTEST = 1024  # tokens; a shorter prefix isn't cached


def unmarked(body):
    """A request's blocks without their markers. Text is the same as a string and as one block."""
    plain = [{k: v for k, v in b.items() if k != "cache_control"} for b in Anthropic().prompt(body)]
    return [{**b, "content": blocks(b["content"])} if "content" in b else b for b in plain]


def _tokens(block):
    if block.get("type") == "text":
        return 4 + count_tokens(block["text"])
    if block.get("type") == "tool_result":
        return 8 + sum(map(_tokens, block["content"]))
    return count_tokens(json.dumps(block, ensure_ascii=False))


class PrefixCache:
    """A `usage` for `ModelServer`. Entries are written only at markers, and never expire."""

    def __init__(self):
        self.usages = []
        self._entries = set()
        self._sizes = {}

    def __call__(self, request):
        prefixes, totals, running = [], [0], hashlib.sha256()
        for block in unmarked(request.body):
            running.update(json.dumps(block, sort_keys=True).encode())
            prefixes.append(prefix := running.digest())
            if prefix not in self._sizes:
                self._sizes[prefix] = totals[-1] + _tokens(block)
            totals.append(self._sizes[prefix])
        marks = [i for i, block in enumerate(Anthropic().prompt(request.body)) if block.get("cache_control")]
        marks += [len(prefixes) - 1] if request.body.get("cache_control") else []
        marks = [mark for mark in marks if totals[mark + 1] >= SHORTEST]
        searched = {i for mark in marks for i in range(max(mark - LOOK_BACK + 1, 0), mark + 1)}
        read = max((totals[i + 1] for i in searched if prefixes[i] in self._entries), default=0)
        written = max((totals[mark + 1] for mark in marks), default=0) - read
        self._entries.update(prefixes[mark] for mark in marks)
        self.usages.append(Usage(totals[-1], 50, read, written))
        return self.usages[-1]

    @property
    def bill(self):
        """In tokens at the full input price."""
        return sum(u.input + (READ - 1) * u.cache_read + (WRITE - 1) * u.cache_write for u in self.usages)
