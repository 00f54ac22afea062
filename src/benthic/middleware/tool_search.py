"""Keeps a large set of tools out of the prompt, and lets the model search it and call them with `call_tool`.

The thread stores the real call, so approvals, permissions and the journal need know nothing of this. The
model is shown the call as it made it, and its list of tools never changes, so the cached prefix holds.
"""

import copy
import json
import math
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any, Self

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from benthic._core import keys
from benthic._core.errors import Refusal
from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request
from benthic._core.setup import AgentParts, AgentSetup
from benthic._core.tools import Arguments, Context, is_built_in, make_tool
from benthic.text.terms import query_terms, terms
from benthic.text.tokens import count_tokens

__all__ = ["ToolSearchMiddleware"]


_SEARCH, _CALL = "tool_search", "call_tool"
_SEARCH_DESCRIPTION = (
    "Search {count} more tools, which are not listed here. Search before you say that you can't do something."
)
_CALL_DESCRIPTION = "Run a tool that tool_search found."
_FOUND = "Run one with call_tool. If none fits, search again in other words."
_NOT_FOUND = "No tool matches. Search again in other words: name the service, the action and its object."
_LISTED_PREFIXES = 60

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


class _Search(Arguments):
    query: str = Field(description="The service, action and object that you need, or a tool's exact name.")


class _Call(Arguments):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict, description="As the tool's parameters describe.")


class ToolSearchMiddleware(Middleware):
    """Offers `tool_search` and `call_tool` in place of the agent's tools. Benthic's own tools stay listed.

    Subagents get it too, and each searches only the tools that it has.

    Args:
        keep: The names of other tools that stay listed.
        max_results: How many tools a search shows.
        min_tokens: An agent whose other tools' schemas take fewer tokens than this has them all listed.
        embeddings: A model with which to match by meaning, as well as by words.
    """

    _chooses_tools = True
    _updates_state = False

    def __init__(
        self,
        *,
        keep: Collection[str] = (),
        max_results: int = 5,
        min_tokens: int = 1000,
        embeddings: Embeddings | None = None,
    ) -> None:
        if isinstance(keep, str) or not all(isinstance(name, str) for name in keep):
            raise TypeError(f"keep takes a list of tools' names, not {keep!r}.")
        if max_results < 1:
            raise ValueError(f"max_results must be at least 1, got {max_results}.")
        self.keep = frozenset(keep)
        self.max_results = max_results
        self.min_tokens = min_tokens
        self.embeddings = embeddings
        self._hidden: frozenset[str] = frozenset()
        self._callable: frozenset[str] = frozenset()
        self._index: ToolIndex | None = None
        self.tools = self._tools()

    def bind(self, setup: AgentSetup) -> Self | None:
        taken = [name for name in (_SEARCH, _CALL) if not is_built_in(setup.tools[name])]
        if taken:
            raise ValueError(
                f"ToolSearchMiddleware needs the names {taken}. Rename the tools that have them."
            )
        if {_SEARCH, _CALL} & setup.hidden_tools:
            return None
        bound = copy.copy(self)
        bound._hidden = setup.hidden_tools
        bound.tools = bound._tools()
        return bound

    def _tools(self) -> list[BaseTool]:
        return [
            make_tool(_SEARCH, _SEARCH_DESCRIPTION, _Search, self._search, idempotent=True),
            make_tool(_CALL, _CALL_DESCRIPTION, _Call, self._refuse_call, idempotent=True),
        ]

    def _compiled(self, parts: AgentParts, state_schema: type) -> None:
        offered = [
            tool for tool in parts.tools if isinstance(tool, BaseTool) and tool.name not in self._hidden
        ]
        searchable = [tool for tool in offered if not is_built_in(tool) and tool.name not in self.keep]
        if not _reaches(searchable, self.min_tokens):
            searchable = []
        self._callable = frozenset(tool.name for tool in offered) - {_CALL}
        self._index = ToolIndex(searchable, self.embeddings)
        self.tools[0].description = _describe_search(self._index.tools)

    def _edit_request(self, request: Request) -> Request:
        if self._index is None:
            raise TypeError("Benthic's ToolSearchMiddleware works only in an agent from create_deep_agent.")
        unlisted: Collection[str] = self._index.tools or (_SEARCH, _CALL)
        tools = [tool for tool in request.tools if isinstance(tool, dict) or tool.name not in unlisted]
        if not self._index.tools:
            return request.override(tools=tools)
        messages = scan_new_messages(self, request.messages, _AsCalled).messages
        return request.override(tools=tools, messages=list(messages))

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        response = await handler(self._edit_request(request))
        return replace(response, result=[self._with_real_calls(message) for message in response.result])

    def _with_real_calls(self, message: BaseMessage) -> BaseMessage:
        if not isinstance(message, AIMessage):
            return message
        calls, dispatched = [], []
        for call in message.tool_calls:
            real = self._real_call(call)
            calls.append(real or call)
            if real is not None:
                dispatched.append(call["id"])
        if not dispatched:
            return message
        metadata = {**message.response_metadata, keys.DISPATCHED: dispatched}
        return message.model_copy(update={"tool_calls": calls, "response_metadata": metadata})

    def _real_call(self, call: ToolCall) -> ToolCall | None:
        real = dispatched_call(call)
        return real if real is not None and real["name"] in self._callable else None

    async def _search(self, io: IO, context: Context, call: _Search) -> str:
        assert self._index is not None
        found = await io.run(self._index.search, call.query, self.max_results)
        if not found:
            return _NOT_FOUND
        return "\n".join([*map(_schema_text, found), _FOUND])

    async def _refuse_call(self, io: IO, context: Context, call: _Call) -> ToolMessage:
        """Only a `call_tool` that stands for no real call gets as far as the tool."""
        if call.name in self._callable:
            refusal = Refusal("Put all of the tool's arguments inside `arguments`.", "invalid_arguments")
        else:
            text = f"There is no tool named {call.name!r}. Find one with tool_search."
            for nearest in get_close_matches(call.name, self._callable, n=1, cutoff=0.8):
                text += f" The nearest name is {nearest!r}."
            refusal = Refusal(text, "not_found")
        return refusal.result(_CALL, context.tool_call_id)


def dispatched_call(call: ToolCall) -> ToolCall | None:
    """The call that a well-formed `call_tool` stands for, whether or not there is such a tool."""
    if call["name"] != _CALL or not call["args"].keys() <= {"name", "arguments"}:
        return None
    name, arguments = call["args"].get("name"), call["args"].get("arguments") or {}
    if isinstance(arguments, str):  # models often write the object as a string of JSON
        with suppress(ValueError):
            arguments = json.loads(arguments)
    if not isinstance(name, str) or not isinstance(arguments, dict):
        return None
    return {**call, "name": name, "args": arguments}


class _AsCalled:
    """A reader for `scan_new_messages`: the conversation with each `call_tool` as the model made it."""

    def __init__(self) -> None:
        self.messages: list[AnyMessage] = []
        self._dispatched: Collection[str] = ()  # of the latest reply

    def add(self, message: AnyMessage) -> None:
        if isinstance(message, AIMessage):
            self._dispatched = message.response_metadata.get(keys.DISPATCHED, ())
            if self._dispatched:
                message = message.model_copy(update={"tool_calls": list(map(self._call, message.tool_calls))})
        elif isinstance(message, ToolMessage) and message.tool_call_id in self._dispatched:
            message = message.model_copy(update={"name": _CALL})
        self.messages.append(message)

    def _call(self, call: ToolCall) -> ToolCall:
        if call["id"] not in self._dispatched or call["name"] == _CALL:
            return call
        return {**call, "name": _CALL, "args": {"name": call["name"], "arguments": call["args"]}}


def _schema_text(tool: BaseTool) -> str:
    return json.dumps(schema_of(tool), ensure_ascii=False, separators=(",", ":"), default=str)


def _reaches(tools: Iterable[BaseTool], tokens: int) -> bool:
    """Whether the tools' schemas take that many tokens. It builds no more of them than it must."""
    for tool in tools:
        tokens -= count_tokens(_schema_text(tool))
        if tokens <= 0:
            return True
    return False


def _describe_search(names: Collection[str]) -> str:
    """A model searches only for what it expects to find, so it is told how most of the names begin."""
    description = _SEARCH_DESCRIPTION.format(count=len(names))
    counts = Counter(re.split(r"[_.-]", name.removeprefix("mcp__"))[0][:20] for name in sorted(names))
    common = sorted(prefix for prefix, _ in counts.most_common(_LISTED_PREFIXES) if prefix)
    return f"{description} Their names include: {', '.join(common)}."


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
