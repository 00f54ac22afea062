"""The release's runs go on under today's workers, and its workflow histories replay."""

import json
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from benthic.workers import Client
from tests.released.stored import RELEASE
from tests.support.workers import Pool, Temporal


def test_done_waiting_and_queued_runs_go_on(released_database, tmp_path):
    with (
        closing(Temporal()) as temporal,
        closing(Pool(temporal, released_database, tmp_path)) as pool,
        Client(replace(pool.cluster, queue="released")) as client,
    ):
        done, waiting, queued = map(client.status, ("done", "waiting", "queued"))
        assert (done.state, waiting.state, queued.state) == ("done", "waiting", "queued")
        assert (done.answer, done.usage["model_calls"]) == ("first", 1)

        pool.environment["BENTHIC_QUEUE"] = "released"
        pool.start(agent="tests.released.programs:worker_agent")
        client.submit("again", thread_id="queued")  # this Temporal is new, and has no workflow for the thread
        runs = [client.submit("second", thread_id="done"), client.approve(waiting), queued]
        answers = [client.wait(run, timeout=120).answer for run in runs]
    assert answers == ["first, second", "Deployed to staging.", "later"]


async def test_workflow_histories_replay(monkeypatch):
    from benthic.workers._workflow import ThreadWorkflow  # a replay needs the class, which has no public name

    monkeypatch.setattr(ThreadWorkflow, "silence", timedelta(seconds=10), raising=False)
    histories = json.loads((RELEASE / "workers/histories.json").read_text())
    assert len(histories) == 2
    for workflow_id, history in histories.items():
        replayed = await Replayer(workflows=[ThreadWorkflow]).replay_workflow(
            WorkflowHistory.from_json(workflow_id, history), raise_on_replay_failure=False
        )
        assert replayed.replay_failure is None
