"""Asking an engine what it remembers, without ever failing the run."""

import asyncio
import logging
import threading
from concurrent.futures import Future

from langchain_core.messages import AnyMessage

from benthic._core.io import IO
from benthic.memory import _prompts
from benthic.memory._review.transcript import cut
from benthic.memory._storage.jobs import in_background
from benthic.memory._storage.screen import planted
from benthic.memory.engines import Engine
from benthic.text.secrets import mask_secrets

LIMIT = 5
MAX_CALLS = 64  # in flight, so that an engine that hangs can't use up the process's threads

log = logging.getLogger("benthic.memory")


class Recall:
    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine, self._timeout = engine, timeout
        self._slots = threading.Semaphore(MAX_CALLS)

    async def __call__(self, io: IO, user: str, query: str) -> list[str]:
        """What the engine recalls in time."""
        if not query.strip():
            return []
        try:
            if not self._slots.acquire(blocking=False):
                raise RuntimeError(f"{MAX_CALLS} earlier calls haven't returned")
            answer: Future[list[str]] = Future()
            answer.set_running_or_notify_cancel()
            in_background(self._ask, answer, user, query)
            if io.sync:
                texts = answer.result(self._timeout)
            else:
                texts = await asyncio.wait_for(asyncio.wrap_future(answer), self._timeout)
        except Exception as error:
            cause = mask_secrets(str(error)) or f"no answer in {self._timeout:g} s"
            log.warning("The turn goes on without recall from %s: %s", type(self._engine).__name__, cause)
            return []
        return list(dict.fromkeys(texts))

    def _ask(self, answer: Future[list[str]], user: str, query: str) -> None:
        try:
            found = self._engine.recall(user, cut(mask_secrets(query), 2000), LIMIT)[:LIMIT]
            texts = [cut(" ".join(mask_secrets(text).split()), 600) for text in found]
            answer.set_result([text for text in texts if text and not planted(text)])
        except Exception as error:
            answer.set_exception(error)
        finally:
            self._slots.release()


def with_recall(message: AnyMessage, texts: list[str]) -> AnyMessage:
    note = "\n\n" + _prompts.RECALLED.format(items="\n".join(f"- {text}" for text in texts))
    content = message.content
    grown = content + note if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    return message.model_copy(update={"content": grown})
