"""What a worker does with a thread that Temporal hands it."""

import asyncio
import logging
import os
import socket
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from langgraph.errors import GraphDrained, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from temporalio.exceptions import ApplicationError

from benthic._core.retrying import _is_passing

from ._attempt import attempt
from ._claim import Claim, take
from ._fence import LEASE, Lease, LeaseLost, is_outage
from ._storage import FencedSaver
from ._workflow import Left

logger = logging.getLogger("benthic.workers")


def worker_name() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def _may_try_again(error: Exception) -> bool:
    # LangGraph notes the tasks that an error came through, innermost first. A tool may already have acted.
    tasks = [note for note in getattr(error, "__notes__", []) if note.startswith("During task with name")]
    return not (tasks and "'tools'" in tasks[0]) and (is_outage(error) or _is_passing(error))


@dataclass
class Runner:
    agent: Pregel[Any, Any, Any, Any]
    saver: FencedSaver
    queue: str
    max_attempts: int
    control: RunControl = field(default_factory=RunControl)
    abandoning: bool = False
    """Set when the worker can wait no longer for steps to end."""

    async def advance(self, lease: Lease) -> Left:
        """Take the thread's next run as far as it goes."""
        if self.control.drain_requested:
            return "unfinished"
        try:
            claim = await asyncio.to_thread(take, self.saver.pool, lease, self.queue, worker_name())
        except LeaseLost:
            raise ApplicationError("A later attempt holds the thread.") from None
        if claim is None:
            return "nothing"
        LEASE.set(lease)
        work = asyncio.create_task(self._run(claim))
        try:
            while not (await asyncio.wait([work], timeout=1))[0]:
                if self.abandoning:
                    raise LeaseLost
                await asyncio.to_thread(claim.report)
            state, outcome = work.result()
            more = await asyncio.to_thread(claim.settle, state, outcome)
        except LeaseLost:
            logger.info("Run %s is no longer this worker's.", claim.id)
            return "unfinished"
        finally:
            # Lose the lease first, so that cancelled steps record nothing: the successor sees a crash.
            lease.lose()
            work.cancel()
            work.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.wait([work], timeout=5)
        lease.settled = state in ("done", "waiting")
        logger.info("Run %s is %s.", claim.id, state)
        return "unfinished" if state == "queued" else "next" if more else "nothing"

    async def _run(self, claim: Claim) -> tuple[str, dict[str, Any] | None]:
        if claim.fruitless >= self.max_attempts:
            return "failed", {"error": f"The run lost its worker {claim.fruitless} times at the same step."}
        try:
            return await attempt(self.agent, self.saver, claim, self.control)
        except GraphDrained:
            return "queued", None
        except Exception as error:
            if claim.lease.lost:
                raise LeaseLost from error
            cause = f"{type(error).__name__}: {error}"
            if is_invalid_resume(error) and claim.decision:
                claim.note(f"The answer was refused, so the run asks again. {cause}")
                claim.decision = None
                return await self._run(claim)
            if not _may_try_again(error) or claim.fruitless + 1 >= self.max_attempts:
                logger.error("Run %s has an error.", claim.id, exc_info=error)
                return "failed", {"error": cause}
            delay = timedelta(seconds=min(2 ** (claim.fruitless + 1), 60))
            claim.note(f"Trying again in {delay.seconds} s after {cause[:200]}")
            await asyncio.to_thread(claim.report)
            # The message stays out of Temporal: it may quote the conversation.
            raise ApplicationError(type(error).__name__, next_retry_delay=delay) from None
