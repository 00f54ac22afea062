"""Tries a model call again after a transient failure."""

import copy
from dataclasses import replace
from functools import partial
from typing import Self

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from benthic._core.io import IO
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, Response, emit
from benthic._core.retrying import Retries, is_gemini_client


class _BrokeOffError(IncompleteStreamError):
    """A stream ended early, and its client took that for success."""


class RetryMiddleware(Middleware):
    """Retries after a 408, a 429, a 5xx or a lost connection, also in the middle of a stream.

    Args:
        max_attempts: The most requests for one reply, counting the retries of the model's own client.
        initial_delay: Seconds before the second request; it doubles for each one after. A server's
            `Retry-After` or `retryDelay` takes its place.
        max_delay: The longest wait. If a server asks for more, its error is raised at once.
    """

    _updates_state = False

    def __init__(self, max_attempts: int = 6, *, initial_delay: float = 0.5, max_delay: float = 120) -> None:
        if max_attempts < 1 or initial_delay < 0 or max_delay < 0:
            raise ValueError("max_attempts must be at least 1, and delays must not be negative.")
        self._retries = Retries(max_attempts, initial_delay, max_delay)
        self._server_sends_finish_reason: bool | None = None

    def _for_silent_failures(self) -> Self:
        """A copy that leaves every exception to another middleware, and retries only what that can't see."""
        limited = copy.copy(self)
        limited._retries = replace(self._retries, only=_BrokeOffError)
        return limited

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        broke_off = False
        retrying_client: object = request.model
        retries_errors = self._retries.max_attempts > 1 and self._retries.only is Exception
        if retries_errors and is_gemini_client(request.model):
            # Its own retries would use up the attempts, and they ignore the delay that the server asks for.
            request = request.override(model_settings={**request.model_settings, "max_retries": 1})
            retrying_client = None

        async def attempt() -> Response:
            nonlocal broke_off
            response = await handler(request)
            if getattr(request.model, "require_finish_signal", False) is not None or not _broke_off(response):
                self._server_sends_finish_reason = True
            elif self._server_sends_finish_reason is None and broke_off:
                # Twice running, and never otherwise: this server just doesn't send a finish reason.
                self._server_sends_finish_reason = False
            elif self._server_sends_finish_reason is not False and self._retries.max_attempts > 1:
                broke_off = True
                raise _BrokeOffError("The model's stream ended before its reply did.")
            return response

        return await self._retries.run(io, retrying_client, attempt, partial(emit, request.runtime))


def _broke_off(response: Response) -> bool:
    """Whether a stream closed with neither a finish reason nor usage, which clients take for success."""
    reply = next(iter(getattr(response, "result", ())), None)
    if not isinstance(reply, AIMessage) or reply.usage_metadata:
        return False
    metadata = reply.response_metadata
    ends = ("finish_reason", "stop_reason", "status", "token_usage", "usage")
    return metadata.get("model_provider") in ("openai", "anthropic") and not any(
        end in metadata for end in ends
    )
