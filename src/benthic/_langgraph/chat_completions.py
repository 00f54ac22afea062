"""Returns to a chat-completions server the reasoning that it sent, which LangChain's clients drop.

DeepSeek refuses a history without its `reasoning_content`, and Gemini one without the thought signature in a
call's `extra_content`. The clients have no public hook for either, so a subclass extends three private
methods, the only private names of LangChain that Benthic uses. Wrapping the HTTP client wouldn't do: that
can't put a field on a streamed chunk, and the default HTTP client has no public name either.
"""

import json
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, convert_to_messages

from benthic._core import keys

logger = logging.getLogger(__name__)

EXTENDED_METHODS = ("_create_chat_result", "_convert_chunk_to_generation_chunk", "_get_request_payload")

_Pairs = list[tuple[BaseMessage, dict[str, Any]]]

# Google's stand-in for the signature of a call that Gemini didn't make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def returning_reasoning(model: BaseChatModel) -> BaseChatModel:
    """`model`, sharing its fields and connections, but keeping reasoning. Other clients come back as is."""
    # By name: importing the class would cost every other provider's users a second.
    if not any(kind.__name__ == "BaseChatOpenAI" for kind in type(model).__mro__):
        return model
    extended = model.model_copy()
    object.__setattr__(extended, "__class__", _subclass(type(model)))
    object.__setattr__(extended, "__dict__", vars(model))
    return extended


@cache
def _subclass(client: Any) -> type:
    for name in EXTENDED_METHODS:
        if not hasattr(client, name):
            logger.warning("%s has no %s in this version, so its reasoning is not returned.", client, name)
    lineage = " ".join(kind.__name__.lower() for kind in client.__mro__)

    class Extended(client):  # type: ignore[misc]
        def _create_chat_result(self, response: Any, *args: Any, **kwargs: Any) -> Any:
            result = super()._create_chat_result(response, *args, **kwargs)
            if not isinstance(response, dict):
                response = response.model_dump(include={"choices"}, warnings=False)
            for generation, choice in zip(result.generations, response["choices"], strict=False):
                _keep(choice["message"], generation.message, self.model_name)
            return result

        def _convert_chunk_to_generation_chunk(self, chunk: Any, *args: Any, **kwargs: Any) -> Any:
            generation = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
            choices = chunk.get("choices") or chunk.get("chunk", {}).get("choices")
            if generation is not None and choices:
                _keep(choices[0].get("delta") or {}, generation.message, self.model_name)
            return generation

        def _get_request_payload(self, input_: Any, **kwargs: Any) -> Any:
            payload = super()._get_request_payload(input_, **kwargs)
            messages = convert_to_messages(input_)
            server = f"{lineage} {getattr(self.root_client, 'base_url', '')}"
            replies = _pairs(messages, "ai", payload, "assistant")
            _return_reasoning(replies, self.model_name, required="deepseek" in server)
            _return_signatures(replies, self.model_name, required="generativelanguage." in server)
            if "anthropic/" in self.model_name:
                _return_cache_markers(_pairs(messages, "tool", payload, "tool"))
            return payload

    Extended.__name__ = client.__name__  # traces name the class
    return Extended


def _keep(received: Mapping[str, Any], reply: BaseMessage, model: str) -> None:
    """Copy the fields to return from a message or a delta into `reply`."""
    if isinstance(received.get("reasoning_content"), str):
        reply.additional_kwargs["reasoning_content"] = received["reasoning_content"]
        reply.additional_kwargs[keys.REASONED_BY] = {model: True}
    extras = [
        [call.get("id"), call.get("index") or position, json.dumps(call["extra_content"])]
        for position, call in enumerate(received.get("tool_calls") or ())
        if call.get("extra_content")
    ]
    if extras:
        reply.additional_kwargs[keys.CALL_EXTRAS] = {model: extras}


def _pairs(messages: list[BaseMessage], kind: str, payload: Mapping[str, Any], role: str) -> _Pairs:
    """Each message of one kind, with the form in which it is sent. Empty for the Responses API."""
    given = [message for message in messages if message.type == kind]
    sent = [message for message in payload.get("messages", ()) if message["role"] == role]
    return list(zip(given, sent, strict=True)) if len(given) == len(sent) else []


def _return_cache_markers(pairs: _Pairs) -> None:
    """The client strips a tool result's marker, and in an agent most requests end with a result."""
    for result, sent in pairs:
        if isinstance(result.content, list) and isinstance(sent["content"], list) and sent["content"]:
            last = result.content[-1]
            if isinstance(last, dict) and "cache_control" in last:
                sent["content"][-1] = {**sent["content"][-1], "cache_control": last["cache_control"]}


def _return_reasoning(pairs: _Pairs, model: str, *, required: bool) -> None:
    """A server that uses the field wants it on every reply. Others may refuse a field they don't know."""
    if required or any(model in reply.additional_kwargs.get(keys.REASONED_BY, ()) for reply, _ in pairs):
        for reply, sent in pairs:
            sent.setdefault("reasoning_content", reply.additional_kwargs.get("reasoning_content") or "")


def _return_signatures(pairs: _Pairs, model: str, *, required: bool) -> None:
    for reply, sent in pairs:
        calls = sent.get("tool_calls")
        if not calls:
            continue
        by_id = {call["id"]: call for call in calls}
        for call_id, position, extra in reply.additional_kwargs.get(keys.CALL_EXTRAS, {}).get(model, ()):
            # A call whose id was missing or used before has another by now.
            call = by_id.get(call_id) or calls[min(position, len(calls) - 1)]
            call["extra_content"] = json.loads(extra)
            required = required or "thought_signature" in extra
        if required:
            calls[0].setdefault("extra_content", _UNSIGNED)
