"""Messages as text: their size, their transcript, and shorter copies."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote_to_bytes

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage

from benthic.text.tokens import count_tokens

MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file", "document")
_MEDIA_TOKENS = 1500  # a large image; the provider's own count corrects this at the next step
_FRAME_TOKENS = 4
_OUR_TAGS = re.compile(r"<(?=/?(?:message|messages|tool_call)[ >])")


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def message_tokens(message: BaseMessage) -> int:
    total = _FRAME_TOKENS
    for block in _blocks(message):
        if block.get("type") in MEDIA:
            total += _MEDIA_TOKENS
        elif block.get("type") not in ("tool_use", "tool_call", "function_call"):  # counted below
            total += count_tokens(str(block.get("text") or block.get("thinking") or as_json(block)))
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        total += _FRAME_TOKENS + count_tokens(f"{call['name']} {as_json(call['args'])}")
    return total


def count_messages(messages: Iterable[BaseMessage]) -> int:
    """The default `token_counter`."""
    return sum(map(message_tokens, messages))


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part]


def transcript(message: AnyMessage, locate: Callable[[dict[str, Any]], str | None] = lambda _: None) -> str:
    """A message as text that grep can search. `locate` says where a media block was saved."""
    lines = []
    for block in message.content_blocks:
        part: dict[str, Any] = dict(block)
        if part["type"] in ("text", "text-plain"):
            lines.append(part.get("text", ""))
        elif part["type"] in MEDIA:
            place = part.get("url")
            if part.get("base64") or str(place).startswith("data:"):
                place = locate(part)
            lines.append(f"[{part['type']}: {place}]" if place else f"[{part['type']}]")
        elif part["type"] not in ("tool_call", "reasoning"):
            lines.append(as_json(part))
    text = _escape_tags("\n".join(lines))
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        text += f'\n<tool_call name="{call["name"]}">{_escape_tags(as_json(call["args"]))}</tool_call>'
    name = f' name="{message.name}"' if isinstance(message, ToolMessage) and message.name else ""
    return f'<message type="{message.type}"{name}>{text}</message>'


def inline_media(block: dict[str, Any]) -> tuple[bytes, str]:
    """The bytes and MIME type of a block that has `base64` or a data URL. Raises ValueError if malformed."""
    if block.get("base64"):
        return base64.b64decode(block["base64"]), block.get("mime_type") or ""
    header, payload = block["url"].removeprefix("data:").split(",", 1)
    mime_type, *options = header.lower().split(";")
    data = unquote_to_bytes(payload)
    return base64.b64decode(data) if "base64" in options else data, mime_type


def _escape_tags(text: str) -> str:
    """Escape the transcript's own tags, so that no tool's output can pass for another speaker's message."""
    return _OUR_TAGS.sub("&lt;", text)


def shorten(text: str, tokens: int, gap: str = "\n[...]\n") -> str:
    """The start and the end of `text`, about `tokens` in all."""
    size = count_tokens(text)
    if size <= tokens:
        return text
    half = len(text) * tokens // size // 2
    return text[:half] + gap + text[len(text) - half :]


def map_arguments(message: AIMessage, change: Callable[[str, str], str]) -> AIMessage:
    """A copy with `change(tool name, text)` in place of each string in its calls' arguments."""

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(name, each) for key, each in value.items()}
        if isinstance(value, list):
            return [visit(name, each) for each in value]
        return change(name, value) if isinstance(value, str) else value

    calls = [{**call, "args": visit(call["name"], call["args"])} for call in message.tool_calls]
    return message.model_copy(update={"tool_calls": calls})


def without_thinking(message: AnyMessage) -> AnyMessage:
    """The message without its signed thinking blocks.

    Anthropic signs such a block for the messages before it, and refuses it once those have changed.
    """
    if not isinstance(message, AIMessage) or isinstance(message.content, str):
        return message
    signed = {"thinking", "redacted_thinking"}
    if message.response_metadata.get("model_provider") == "anthropic":
        signed.add("reasoning")
    rest = [block for block in message.content if isinstance(block, str) or block.get("type") not in signed]
    return message if len(rest) == len(message.content) else message.model_copy(update={"content": rest})


def clip(message: AnyMessage, tokens: int, gap: str) -> AnyMessage:
    """A copy whose text, and each argument of its calls, is cut to `tokens`."""
    if isinstance(message, AIMessage):
        message = map_arguments(message, lambda _, text: shorten(text, tokens, gap))
    text = shorten(message.text, tokens, gap)
    if text == message.text:
        return message
    rest = [block for block in _blocks(message) if block.get("type") != "text"]
    return message.model_copy(update={"content": [*rest, {"type": "text", "text": text}] if rest else text})
