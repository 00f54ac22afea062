"""Fits each request to the rules of the provider that gets it. The stored thread stays as it is."""

import logging
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from benthic._agent.thinking import ValidThinking, binds_thinking, is_thinking_refusal
from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic._core.metering import reserve_call
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, Response
from benthic._langgraph.chat_completions import returning_reasoning
from benthic._langgraph.models import identify
from benthic.text.tokens import count_tokens

logger = logging.getLogger(__name__)

AFTER_RESULTS = "I have the results of these calls."
BETWEEN_REPLIES = "Go on."
# Clients that take roles in any order, or join neighbours themselves.
_ANY_ORDER = {"ChatAnthropic", "ChatAnthropicVertex", "ChatBedrock", "ChatBedrockConverse", "ScriptedModel"}
# A smaller count is no window, but a server's way of not counting.
_SMALLEST_WINDOW = 1024


class ProviderRules(Middleware):
    """Goes inside all other middleware, so that it sees the request as the provider will."""

    _updates_state = False

    def __init__(self) -> None:
        self._client: _Client | None = None

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        reserve_call()  # a summary may have used the call that this step was admitted with
        client = self._client
        if client is None or client.given is not request.model:
            client = self._client = _Client(request.model)
        turns = None
        if not client.takes_any_order:
            turns = scan_new_messages(_Turns, request.messages, _Turns)
            request = request.override(model=client.model, messages=list(turns.messages))
        try:
            if client.binds_thinking:
                response = await _call_with(_valid_thinking(request), request, handler)
            else:
                response = await handler(request)
        except Exception as error:
            if not is_thinking_refusal(error):
                raise
            # The model's name hid its version, or the prompt changed in a way that isn't seen here.
            client.binds_thinking = True
            response = await _call_with(_no_thinking(request), request, handler)
        if turns is not None:
            client.warn_if_cut(turns.tokens, request, response)
        return response


def _valid_thinking(request: Request) -> ValidThinking:
    key = request.system_prompt, list(request.tools)
    return scan_new_messages(ValidThinking, request.messages, partial(ValidThinking, request), key)


def _no_thinking(request: Request) -> ValidThinking:
    thinking = ValidThinking(request, keep=False)
    for message in request.messages:
        thinking.add(message)
    return thinking


async def _call_with(thinking: ValidThinking, request: Request, handler: ModelHandler) -> Response:
    response = await handler(request.override(messages=list(thinking.messages)))
    for reply in response.result[:1]:
        thinking.stamp(reply)
    return response


class _Client:
    """A model, and what is known of the server behind it."""

    def __init__(self, model: BaseChatModel) -> None:
        provider, name = identify(model)
        self.given = model
        self.model = returning_reasoning(model)
        self.binds_thinking = binds_thinking(name or "")
        self.takes_any_order = any(kind.__name__ in _ANY_ORDER for kind in type(model).__mro__)
        self._may_cut = provider in ("ollama", "openai")

    def warn_if_cut(self, message_tokens: int, request: Request, response: Response) -> None:
        """Warn, once, if the server counted far fewer tokens than were sent."""
        usage = getattr(next(iter(response.result), None), "usage_metadata", None)
        if not self._may_cut or not usage or usage["input_tokens"] < _SMALLEST_WINDOW:
            return
        # Tools and calls are left out, so that the estimate errs low.
        counted, sent = usage["input_tokens"], message_tokens + count_tokens(request.system_prompt or "")
        if counted < sent * 0.6:
            self._may_cut = False
            logger.warning(
                "The server counted %d tokens of a prompt of at least %d, so it has probably cut the prompt. "
                "Give it a larger window. For Ollama, use ollama:NAME with --context-window (num_ctx in "
                "Python), or start it with OLLAMA_CONTEXT_LENGTH.",
                counted,
                sent,
            )


class _Turns:
    """Reads a conversation into `messages`, in which the user and the model take turns.

    Strict chat templates require that. A summary, a failed turn or a reminder would break it.
    """

    def __init__(self) -> None:
        self.messages: list[AnyMessage] = []
        self.tokens = 0

    def add(self, message: AnyMessage) -> None:
        self.tokens += count_tokens(message.text)
        previous = self.messages[-1].type if self.messages else None
        if (previous, message.type) == ("human", "human"):
            content = _joined(self.messages.pop().content, message.content)
            message = message.model_copy(update={"content": content})
        elif (previous, message.type) == ("tool", "human"):
            self.messages.append(AIMessage(AFTER_RESULTS))
        elif (previous, message.type) == ("ai", "ai"):
            self.messages.append(HumanMessage(BETWEEN_REPLIES))
        self.messages.append(message)


def _joined(first: str | list[Any], second: str | list[Any]) -> str | list[Any]:
    """Two strings stay a string: some servers take no list."""
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_blocks(first), *_blocks(second)]


def _blocks(content: str | list[Any]) -> list[Any]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part]
