"""Repairs of one reply, each for a slip whose meaning is plain. What needs none comes back as it is."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic._core.endings import EXPLANATIONS, refusal_text
from benthic.middleware.guard._text_calls import TextCalls
from benthic.text.replies import split_reasoning, whole_characters

_TEMPLATE_TOKEN = re.compile(r"<[^<>]*>|\[[A-Z_]+\]|\bfunctions?[.=]|[^\w-]")


def tools_by_name(tools: Sequence[Any]) -> dict[str, Any]:
    """The tools that the graph runs. A dict describes one that the provider runs."""
    return {tool.name: tool for tool in tools if not isinstance(tool, dict)}


def with_reasoning_apart(reply: AIMessage) -> AIMessage:
    """Move `<think>` blocks from the text to where LangChain keeps reasoning."""
    reasoning, words = split_reasoning(reply.text)
    if words == reply.text:
        return reply
    reply = _with_text(reply, words)
    if reasoning:
        reply.additional_kwargs = {"reasoning_content": reasoning, **reply.additional_kwargs}
    return reply


def with_whole_characters(reply: AIMessage) -> AIMessage:
    """Half a surrogate pair can't be stored, printed or sent back."""
    fields = {name: getattr(reply, name) for name in ("content", "tool_calls", "additional_kwargs")}
    whole = _whole(fields)
    return reply if whole == fields else reply.model_copy(update=whole)


def _whole(value: Any) -> Any:
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, dict):
        return {_whole(key): _whole(each) for key, each in value.items()}
    return list(map(_whole, value)) if isinstance(value, list) else value


def as_refused(reply: AIMessage, ending: str) -> AIMessage:
    """A blocked reply as plain words. Its calls may be partial, and providers refuse an empty message."""
    text = reply.text.strip() or refusal_text(reply) or f"Stopped early: {EXPLANATIONS[ending]}."
    extras = {key: value for key, value in reply.additional_kwargs.items() if key != "tool_calls"}
    return reply.model_copy(
        update={"content": text, "tool_calls": [], "invalid_tool_calls": [], "additional_kwargs": extras}
    )


def with_text_calls(reply: AIMessage, found: TextCalls, tools: Mapping[str, Any]) -> AIMessage:
    """The reply as it would be had the server understood its calls."""
    reply = _with_text(reply, found.prose)
    reply.tool_calls = []
    for call in found.calls:
        args = _decoded(call.args, tools.get(call.name)) if call.untyped else call.args
        # Mistral's templates take only ids of nine letters and digits.
        reply.tool_calls.append(
            ToolCall(name=call.name, args=args, id=uuid.uuid4().hex[:9], type="tool_call")
        )
    return reply


def repaired_call(call: ToolCall, tools: Mapping[str, Any]) -> ToolCall:
    """Take a template's token off the name, and decode lists and objects that came as JSON strings."""
    name = call["name"]
    if name not in tools:
        first = next(filter(None, _TEMPLATE_TOKEN.split(name)), name)
        if first in tools and re.search(r"[<\[]|^functions\.|^\s|\s$", name):
            name = first
    nested = {
        key: value
        for key, value in call["args"].items()
        if isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    }
    return {**call, "name": name, "args": {**call["args"], **_decoded(nested, tools.get(name))}}


def _decoded(args: Mapping[str, Any], tool: Any) -> dict[str, Any]:
    """The arguments, with JSON decoded wherever the tool's schema takes no string."""
    decoded = dict(args)
    if not args or tool is None:
        return decoded
    properties = convert_to_openai_tool(tool)["function"].get("parameters", {}).get("properties", {})
    for key, value in args.items():
        if not _takes_string(properties.get(key)):
            try:
                decoded[key] = json.loads(value, strict=False)
            except (ValueError, RecursionError):
                continue  # the tool's own validation will name it
    return decoded


def _takes_string(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_takes_string, choices))
    return "string" in schema.get("type", "string")


def joined(first: AIMessage, second: AIMessage, *, text_only: bool) -> AIMessage:
    """One reply from its two parts. It keeps the first's id, under which it has been streamed."""
    if text_only:
        content = _with_text(first, first.text + second.text).content
    else:
        content = [*_blocks(first), *_blocks(second)]
    extras = {**second.additional_kwargs, **first.additional_kwargs}
    return second.model_copy(update={"content": content, "id": first.id, "additional_kwargs": extras})


def _blocks(reply: AIMessage) -> list[Any]:
    if isinstance(reply.content, list):
        return reply.content
    return [{"type": "text", "text": reply.content}] if reply.content else []


def _with_text(reply: AIMessage, text: str) -> AIMessage:
    """A copy whose only text is `text`. Blocks of other kinds stay."""
    if isinstance(reply.content, str):
        return reply.model_copy(update={"content": text})
    content: list[Any] = []
    for block in reply.content:
        if not isinstance(block, str) and block.get("type") != "text":
            content.append(block)
        elif text:
            content.append(text if isinstance(block, str) else {**block, "text": text})
            text = ""
    return reply.model_copy(update={"content": content or ""})
