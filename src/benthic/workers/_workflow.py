"""The Temporal workflow of a thread. It carries no more than the thread's id: the runs are in Postgres.

It exists only while the thread has something to run. Histories that are open must replay on the next
release, so a change to what the workflow does needs `workflow.patched` or new names.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar, Literal

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import Priority, RetryPolicy, WorkflowIDConflictPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

from benthic.workers._cluster import RPC_SECONDS

ACTIVITY = "benthic.advance.v1"
ACTIVITIES_PER_HISTORY = 20

# What an activity leaves on its thread: nothing to run, another run, or a run that is half done.
Left = Literal["nothing", "next", "unfinished"]

# Temporal repeats a failed activity without end, which adds nothing to the history: the activity decides
# when a run has failed. A dead worker's is handed back, as a retry would join the end of the queue.
_RETRY = RetryPolicy(
    initial_interval=timedelta(milliseconds=100),
    backoff_coefficient=1,
    non_retryable_error_types=["TemporalTimeout:Heartbeat"],
)


@dataclass(frozen=True)
class Ticket:
    database: str
    thread_id: str

    @property
    def workflow_id(self) -> str:
        digest = hashlib.sha256(f"{self.database}/{self.thread_id}".encode()).hexdigest()
        return f"benthic/{self.thread_id[:60]}/{digest[:16]}"


@workflow.defn(name="benthic.thread.v1", sandboxed=False)
class ThreadWorkflow:
    # How long a worker may go without a heartbeat. Replay doesn't compare time-outs, so workers may differ.
    silence: ClassVar[timedelta]

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, ticket: Ticket, left: Left) -> None:
        for _ in range(ACTIVITIES_PER_HISTORY):
            self._woken = False
            try:
                left = await workflow.execute_activity(
                    ACTIVITY,
                    ticket,
                    start_to_close_timeout=timedelta(days=365),
                    heartbeat_timeout=self.silence,
                    retry_policy=_RETRY,
                    priority=Priority(priority_key=1 if left == "unfinished" else None),
                )
            except ActivityError as error:
                if is_cancelled_exception(error):
                    raise
                left = "unfinished"
            if left == "nothing" and not self._woken:
                return
        workflow.continue_as_new(args=[ticket, left])


async def start(client: Client, queue: str, ticket: Ticket, *, wake: bool) -> None:
    """See that the thread has a workflow. `wake` one that may be about to end; others get no event."""
    await client.start_workflow(
        ThreadWorkflow.run,
        args=[ticket, "next"],
        id=ticket.workflow_id,
        task_queue=queue,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        start_signal="wake" if wake else None,
        task_timeout=timedelta(seconds=2),
        rpc_timeout=timedelta(seconds=RPC_SECONDS),
    )
