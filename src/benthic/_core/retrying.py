"""Which failures of a model call are worth another try, and after how long."""

import random
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError, ModelInvalidRequestError

from benthic._core.cancellation import sleep_unless_cancelled
from benthic._core.io import IO
from benthic._core.metering import seconds_left

T = TypeVar("T")

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit|overflow)|(prompt|input|conversation) (is |was )?too (long|large)"
    r"|too many (total text bytes|(input )?tokens)|token limit exceeded|max_seq_len|maximum sequence length"
    r"|(prompt|input)( token)?( count| length| tokens)?( of)?[ (\d,]*(tokens)?\)? exceeds? (the )?"
    r"(model's )?(max|limit)|`inputs` (tokens \+|must have less than)|超长|超过最大长度"
    r"|maximum (model|prompt) length|max_model_len|maximum number of tokens|exceeded model token limit"
    r"|range of input length|input tokens exceed|request_too_large|reduce the length",
    re.IGNORECASE,
)
# Bedrock's throttling also speaks of too many tokens, and inside a stream it has no status.
_THROTTLED = re.compile(r"ThrottlingException|ServiceUnavailableException|tokens per min", re.IGNORECASE)
_TRANSIENT = re.compile(r"overloaded_error|rate_limit_error|api_error|server_error")
_MEDIA = re.compile(r"image|\bpdf|document|multi-?modal|\bvision|mmproj|content (part|type)", re.IGNORECASE)
# Gemini asks for a wait in the body of its error, and not in a header.
_RETRY_DELAY = re.compile(r"""retryDelay['"]: ?['"](\d+(?:\.\d+)?)s""")
_NETWORK = {
    "ConnectionError",
    "TimeoutError",
    "APIConnectionError",
    "NetworkError",
    "ReadTimeoutError",
    "RemoteProtocolError",
    "TimeoutException",
}


@dataclass(frozen=True)
class Retries:
    max_attempts: int = 6
    initial_delay: float = 0.5
    max_delay: float = 120
    only: type[Exception] = Exception  # any other is raised at once

    async def run(
        self,
        io: IO,
        model: object,
        attempt: Callable[[], Awaitable[T]],
        notify: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> T:
        """Try until `max_attempts` requests are spent, the retries of `model`'s own client included."""
        sent = 0
        while True:
            try:
                return await attempt()
            except self.only as error:
                # No client repeats a request once its stream has begun.
                cost = 1 if _during_stream(error) else 1 + _own_retries(model)
                sent += cost
                if not is_transient(error) or sent + cost > self.max_attempts:
                    raise
                backoff = min(self.initial_delay * 2 ** (sent - 1), self.max_delay) * random.uniform(0.75, 1)
                asked = _retry_after(error)
                delay, left = backoff if asked is None else asked, seconds_left()
                if delay > self.max_delay or (left is not None and delay >= left):
                    raise
                notify({"type": "retry", "attempt": sent + 1, "seconds": delay, "error": str(error)})
            await sleep_unless_cancelled(io, delay)


def is_overflow(error: BaseException) -> bool:
    """Whether a request was refused for its size, however the server words that."""
    if isinstance(error, ContextOverflowError) or (status := _status(error)) == 413:
        return True
    if _THROTTLED.search(str(error)):
        return False
    if status is None:  # an error inside a stream, or from a client with no status on its errors
        return bool(_OVERFLOW.search(str(error))) and not isinstance(error, LookupError | AssertionError)
    return status in (200, 400, 422, 424, 500) and bool(_OVERFLOW.search(str(error)))


def is_invalid_request(error: BaseException) -> bool:
    """Whether a request was refused for what it holds, so that another might be taken."""
    if isinstance(error, ModelInvalidRequestError) or is_overflow(error) or blames_media(error):
        return True
    return any(_status(cause) in (400, 415, 422) for cause in _causes(error))


def blames_media(error: BaseException) -> bool:
    """Whether a server refused a request in words about images or documents.

    For a model without vision, llama.cpp answers with a 500 and OpenRouter with a 404.
    """
    statuses = (400, 404, 415, 422, 500)
    return any(_status(cause) in statuses and _MEDIA.search(str(cause)) for cause in _causes(error))


def is_transient(error: Exception) -> bool:
    if is_overflow(error) or "insufficient_quota" in str(error):
        return False
    if _status(error) == 500 and blames_media(error) and "support" in str(error):
        return False
    if _headers(error).get("x-should-retry") == "false":
        return False
    status = _status(error)
    if status is not None and status >= 400:
        return status in (408, 429) or (status >= 500 and status != 501)
    if _THROTTLED.search(str(error)):
        return True
    if getattr(error, "is_retryable", False) or _TRANSIENT.search(str(getattr(error, "body", ""))):
        return True
    # By name, since each provider's client brings its own HTTP library.
    return any(kind.__name__ in _NETWORK for kind in type(error).__mro__)


def _status(error: BaseException) -> int | None:
    """The HTTP status, wherever the provider's client keeps it."""
    response = getattr(error, "response", None)
    found = [getattr(error, "status_code", None), getattr(response, "status_code", None)]
    found.append(getattr(error, "code", None))
    if isinstance(response, Mapping):  # botocore's
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)


def _headers(error: Exception) -> Mapping[str, str]:
    headers = getattr(getattr(error, "response", None), "headers", None)
    return headers if isinstance(headers, Mapping) else {}


def _retry_after(error: Exception) -> float | None:
    headers = _headers(error)
    readers: tuple[tuple[str, Callable[[str], float]], ...] = (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
    )
    for name, read in readers:
        try:
            return max(0.0, read(headers[name]))
        except (KeyError, ValueError):
            continue
    if asked := _RETRY_DELAY.search(str(error)):
        return float(asked[1])
    return None


def is_gemini_client(model: object) -> bool:
    return any(kind.__name__ == "ChatGoogleGenerativeAI" for kind in type(model).__mro__)


def _own_retries(model: object) -> int:
    if is_gemini_client(model):  # its `max_retries` includes the first request
        return max(int(getattr(model, "max_retries", 1)) - 1, 0)
    found = (getattr(holder, "max_retries", None) for holder in (getattr(model, "root_client", None), model))
    return next((count for count in found if isinstance(count, int)), 0)


def _during_stream(error: BaseException) -> bool:
    """The OpenAI and Anthropic clients raise one class for both; only the traceback tells them apart."""
    return isinstance(error, IncompleteStreamError) or any(
        frame.f_globals.get("__name__") in ("openai._streaming", "anthropic._streaming")
        for cause in _causes(error)
        for frame, _ in traceback.walk_tb(cause.__traceback__)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(5):  # a chain can be a ring
        if error is not None:
            yield error
            error = error.__cause__
