"""A worker process: the agent on the main thread's event loop, and Temporal's client on another.

They are apart so that a tool that blocks the agent's loop for a while doesn't look like a dead worker.
"""

import asyncio
import inspect
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from langgraph.pregel import Pregel
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from benthic._core.worker import survive_exits
from benthic.workers._cluster import Cluster, WorkersError, connect, set_up
from benthic.workers._fence import FencedPool, Lease
from benthic.workers._runner import Runner, logger, worker_name
from benthic.workers._storage import FencedSaver, FencedStore, set_up_storage
from benthic.workers._workflow import ACTIVITY, Left, ThreadWorkflow, Ticket

# An agent's loop that has been blocked this long counts as dead.
_STUCK_SECONDS = 300
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class BuildError(WorkersError):
    """The function that builds the agent raised an exception, which is this one's `__cause__`."""


def run_worker(
    factory: Callable[..., Any],
    cluster: Cluster,
    *,
    concurrency: int = 20,
    connections: int = 10,
    takeover: float = 15,
    grace: float = 25,
    max_attempts: int = 6,
) -> None:
    """Serve the cluster's queue until SIGTERM or SIGINT. Call it from the main thread.

    Args:
        factory: Called once with `checkpointer=`, `store=` and `journal=`. Returns the agent; may be async.
        concurrency: Runs at once.
        connections: The most connections to Postgres.
        takeover: Seconds within which another worker goes on with a dead one's run.
        grace: Seconds that steps in flight get to finish after a signal. A second signal ends them.
        max_attempts: Attempts without a new checkpoint after which a run fails.
    """
    if min(concurrency, connections, max_attempts) < 1:
        raise ValueError("`concurrency`, `connections` and `max_attempts` must be at least 1.")
    if takeover < 5 or grace < 0:
        raise ValueError("`takeover` must be at least 5 seconds, and `grace` at least 0.")
    # A frozen worker's open polls can swallow the workflow's task and then the new activity, so the
    # silence may have to be waited out twice, with the workflow task's time-out between.
    ThreadWorkflow.silence = timedelta(seconds=takeover / 3)
    database = set_up(cluster.database, set_up_storage)

    async def serve(client: Client, runner: Runner) -> None:
        stop = _stop_on_signals(runner, grace)
        poller = _Poller(runner, database, asyncio.get_running_loop())
        logger.info("Worker %s serves the queue %r.", worker_name(), cluster.queue)
        try:
            await asyncio.to_thread(asyncio.run, poller.poll(client, concurrency, stop))
        finally:
            stop.set()  # also when this loop is interrupted
        for number in _SIGNALS:  # sync tools may still be running: let another signal end the process
            asyncio.get_running_loop().remove_signal_handler(number)

    with FencedPool(cluster.database, connections) as pool, asyncio.Runner() as loop:
        # Sync tools and every query run on these threads, and must not queue behind each other.
        loop.get_loop().set_default_executor(ThreadPoolExecutor(32 + 16 * concurrency))
        survive_exits(loop.get_loop())
        try:
            client, saver = loop.run(connect(cluster)), FencedSaver(pool)
            agent = _build(factory, saver, loop)
            loop.run(serve(client, Runner(agent, saver, cluster.queue, max_attempts)))
        finally:
            pool.close()  # before the loop waits for its threads, which may be waiting for the database


def _build(
    factory: Callable[..., Any], saver: FencedSaver, loop: asyncio.Runner
) -> Pregel[Any, Any, Any, Any]:
    store = FencedStore(saver.pool)
    try:
        # Outside the loop, so that a plain function may use asyncio.run().
        agent = factory(checkpointer=saver, store=store, journal=store)
        if inspect.iscoroutine(agent):
            agent = loop.run(agent)
    except Exception as error:
        raise BuildError(f"The agent's function failed: {type(error).__name__}: {error}") from error
    if not isinstance(agent, Pregel):
        raise WorkersError(f"The agent's function must return the agent, not {type(agent).__name__}.")
    if not isinstance(agent.checkpointer, FencedSaver):
        raise WorkersError("The agent's function must build the agent with the `checkpointer` it is given.")
    return agent


def _stop_on_signals(runner: Runner, grace: float) -> threading.Event:
    loop, stop = asyncio.get_running_loop(), threading.Event()

    def abandon() -> None:
        runner.abandoning = True

    def drain() -> None:
        logger.info("Handing runs over.")
        loop.call_later(0 if stop.is_set() else grace, abandon)
        stop.set()
        runner.control.request_drain()

    for number in _SIGNALS:
        loop.add_signal_handler(number, drain)
    return stop


class _Poller:
    """The Temporal side: takes threads from the queue and heartbeats while the runner has them."""

    def __init__(self, runner: Runner, database: str, agent_loop: asyncio.AbstractEventLoop) -> None:
        self._runner, self._database, self._agent_loop = runner, database, agent_loop
        self._tick()

    def _tick(self) -> None:
        self._last_tick = self._agent_loop.time()
        self._agent_loop.call_later(1, self._tick)

    async def poll(self, client: Client, concurrency: int, stop: threading.Event) -> None:
        # One poll of each kind, few workflow tasks and none tied to this worker: little is lost with it.
        worker = Worker(
            client,
            task_queue=self._runner.queue,
            workflows=[ThreadWorkflow],
            activities=[self.advance],
            max_concurrent_activities=concurrency,
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_concurrent_workflow_tasks=2,
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=ThreadWorkflow.silence / 4,
            graceful_shutdown_timeout=timedelta(days=1),  # the runner keeps the time
            debug_mode=True,  # or a busy machine is reported as a deadlocked workflow
        )
        async with worker:
            while not stop.is_set():
                if self._stuck():
                    logger.error("The agent has blocked the event loop for minutes: taking no more runs.")
                    break
                await asyncio.sleep(0.1)

    def _stuck(self) -> bool:
        return self._agent_loop.time() - self._last_tick > _STUCK_SECONDS

    @activity.defn(name=ACTIVITY)
    async def advance(self, ticket: Ticket) -> Left:
        if ticket.database != self._database:
            raise ApplicationError(
                "The run was submitted with another database than this worker's.",
                next_retry_delay=timedelta(seconds=10),
            )
        # Temporal's clock orders the attempts, so a delayed one can't take the thread from a later one.
        lease = Lease(ticket.thread_id, round(activity.info().started_time.timestamp() * 1e6))
        work = asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._runner.advance(lease), self._agent_loop)
        )
        try:
            while not (await asyncio.wait([work], timeout=0.25))[0]:
                if self._stuck():
                    raise ApplicationError("The worker's event loop is blocked.")
                activity.heartbeat()
            return work.result()
        finally:
            work.cancel()
