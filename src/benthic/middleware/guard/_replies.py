"""Repairs a model's reply, so that the graph runs only the calls that are whole.

Each repair is for a slip whose meaning is plain. A reply that needs none comes back as it is.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain.agents.middleware.types import ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic._core import keys
from benthic._core.messages import EXPLANATIONS, ending_of, is_malformed, refusal_text, scan_new_messages
from benthic._core.middleware import (
    Request,
    Response,
)
from benthic.middleware.guard._text_calls import TextCalls
from benthic.text.replies import split_reasoning, whole_characters


class StreamedCalls(BaseCallbackHandler):
    """Keeps the tool-call chunks of the latest model call that had any.

    LangChain completes streamed JSON as best it can, so `{"content": "hal` would run as `{"content": "hal"}`.
    Only the chunks still show that it was broken.
    """

    run_inline = True
    ignore_chat_model = ignore_chain = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._run_id: UUID | None = None
        self._chunks: list[AIMessageChunk] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        message: Any = getattr(chunk, "message", None)
        if getattr(message, "tool_call_chunks", None):
            if run_id != self._run_id:
                self._run_id, self._chunks = run_id, []
            self._chunks.append(message)

    def broken(self, calls: list[ToolCall]) -> dict[int, str]:
        """The arguments as they were sent, by the index in `calls` of each call that wasn't whole."""
        if not self._chunks:
            return {}
        found: dict[int, str] = {}
        for sent in (self._chunks[0] + self._chunks[1:]).tool_call_chunks:
            text = sent["args"]
            if text and not _is_json(text):
                completed = AIMessageChunk(content="", tool_call_chunks=[sent]).tool_calls
                found |= {index: text for index, call in enumerate(calls) if call in completed}
        return found


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


_current: ContextVar[StreamedCalls | None] = ContextVar("benthic_streamed_calls", default=None)
register_configure_hook(_current, inheritable=False)


@contextmanager
def watching_calls() -> Iterator[StreamedCalls]:
    """Collect the tool-call chunks of the model calls that are made in this block."""
    streamed = StreamedCalls()
    token = _current.set(streamed)
    try:
        yield streamed
    finally:
        _current.reset(token)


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
    """The reply without halves of surrogate pairs, which can't be stored, printed or sent back."""
    fields = {name: getattr(reply, name) for name in ("content", "tool_calls", "additional_kwargs")}
    whole = _with_whole_strings(fields)
    return reply if whole == fields else reply.model_copy(update=whole)


def _with_whole_strings(value: Any) -> Any:
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, dict):
        return {_with_whole_strings(key): _with_whole_strings(each) for key, each in value.items()}
    return list(map(_with_whole_strings, value)) if isinstance(value, list) else value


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
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices:
        return any(map(_takes_string, choices))
    return "string" in schema.get("type", "string")


def join_replies(first: AIMessage, second: AIMessage, *, text_only: bool) -> AIMessage:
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


_NOT_JSON = "Error: not run, because its arguments were not a valid JSON object: {args}\nSend the call again."
_MALFORMED = "Error: not run, because the provider found the reply malformed. Send the call again."
_CUT_OFF = "Error: not run, because the reply hit the output token limit. Send it again in smaller parts."


class BadReplyError(RuntimeError):
    """The model kept giving replies that can't be used. The thread can go on."""


def refuse_broken_calls(
    request: Request, response: Response, streamed: StreamedCalls, retries: int
) -> Response:
    """Answer the calls that must not run. The graph then runs the rest, and asks the model again."""
    before, reply, after = split_response(response)
    if reply is None or not (reply.tool_calls or reply.invalid_tool_calls):
        return response
    calls = list(reply.tool_calls)
    broken = streamed.broken(calls)
    for call in reply.invalid_tool_calls:
        broken[len(calls)] = str(call.get("args"))
        calls.append(ToolCall(name=call["name"] or "unknown", args={}, id=call["id"], type="tool_call"))
    refusals = {index: _NOT_JSON.format(args=whole_characters(sent[:200])) for index, sent in broken.items()}
    if is_malformed(reply):
        refusals = dict.fromkeys(range(len(calls)), _MALFORMED) | refusals
    is_cut_off = ending_of(reply) == "output_limit"
    if is_cut_off:
        refusals[len(calls) - 1] = _CUT_OFF
    tools = tools_by_name(request.tools)
    calls = _with_distinct_ids([repaired_call(call, tools) for call in calls])
    if not refusals and calls == reply.tool_calls:
        return response

    earlier = (result.response_metadata.get(keys.BAD_REPLIES, 0) for result in last_results(request.messages))
    count = 0  # the replies in a row of which no call could run
    if len(refusals) == len(calls):
        count = 1 + max(earlier, default=0)
    if count > retries:
        cause = "cut off by the output token limit" if is_cut_off else "not valid JSON"
        raise BadReplyError(f"The model's tool call was {cause} {count} times in a row.")
    answers = {
        calls[index]["id"]: ToolMessage(
            text,
            name=calls[index]["name"],
            tool_call_id=calls[index]["id"],
            status="error",
            response_metadata={keys.BAD_REPLIES: count},
        )
        for index, text in refusals.items()
    }
    # A call that gives the structured response has been answered already. If refused, it gives none.
    kept = [each for each in after if getattr(each, "tool_call_id", None) not in answers]
    structured = response.structured_response if kept == after else None
    reply = reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
    return ModelResponse([*before, reply, *kept, *answers.values()], structured)


def _with_distinct_ids(calls: list[ToolCall]) -> list[ToolCall]:
    """The calls, each with an id of its own. Some local servers give no ids, or the same one twice."""
    distinct, seen = [], set()
    for call in calls:
        if not call["id"] or call["id"] in seen:
            call = {**call, "id": f"call_{uuid.uuid4().hex[:24]}"}
        seen.add(call["id"])
        distinct.append(call)
    return distinct


def as_new_message(request: Request, response: Response) -> Response:
    """Give the reply a new id if an earlier message has its id.

    Some servers give every reply one id, and the state would take each for an edit of the first.
    """
    before, reply, after = split_response(response)
    if reply is None or reply.id not in scan_new_messages(_Ids, request.messages, _Ids).seen:
        return response
    reply = reply.model_copy(update={"id": str(uuid.uuid4())})
    return ModelResponse([*before, reply, *after], response.structured_response)


class _Ids:
    def __init__(self) -> None:
        self.seen: set[str] = set()

    def add(self, message: AnyMessage) -> None:
        if message.id is not None:
            self.seen.add(message.id)


def last_results(messages: Sequence[AnyMessage]) -> list[ToolMessage]:
    """The tool results at the end of `messages`, the latest first."""
    results = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.append(message)
    return results


def split_response(response: Response) -> tuple[list[BaseMessage], AIMessage | None, list[BaseMessage]]:
    """The reply, with the messages that inner middleware put before and after it."""
    for index, message in reversed(list(enumerate(response.result))):
        if isinstance(message, AIMessage):
            return response.result[:index], message, response.result[index + 1 :]
    return response.result, None, []


def with_reply(response: Response, change: Callable[[AIMessage], AIMessage]) -> Response:
    """The response with `change` applied to its reply."""
    before, reply, after = split_response(response)
    if reply is None:
        return response
    changed = change(reply)
    if changed is reply:
        return response
    return ModelResponse([*before, changed, *after], response.structured_response)


def is_empty(response: Response) -> bool:
    """Whether the response has no words, calls, media or structured answer."""
    _, reply, after = split_response(response)
    if reply is None or after or reply.tool_calls or reply.invalid_tool_calls:
        return False
    if response.structured_response is not None or reply.text.strip():
        return False
    return all(block["type"] in ("text", "reasoning") for block in reply.content_blocks)
