"""A worker's part of a run, driven in this process so that it can die at a chosen transaction."""

import asyncio
import itertools

import pytest

from benthic.workers._cluster import set_up
from benthic.workers._fence import LEASE, FencedPool, Lease
from benthic.workers._runner import Runner
from benthic.workers._storage import FencedSaver, FencedStore, set_up_storage
from tests.support import workers_agent
from tests.support.workers import script


class Mortal(FencedPool):
    """Loses its lease once `lives` transactions have begun, after which it writes no more than the dead."""

    lives = float("inf")

    def _begin(self, connection):
        if lease := LEASE.get():
            self.lives -= 1
            lease.lost |= self.lives < 0
        super()._begin(connection)


@pytest.fixture
def fenced(pool, monkeypatch):
    monkeypatch.setattr(workers_agent, "FOLDER", pool.folder)
    set_up(pool.cluster.database, set_up_storage)
    with Mortal(pool.cluster.database, 4) as fenced:
        yield fenced


def worker(fenced, **options):
    """Return `advance(thread, lives)`, which tells whether the worker died."""
    saver, store, numbers = FencedSaver(fenced), FencedStore(fenced), itertools.count(10, 10)
    agent = workers_agent.build(checkpointer=saver, store=store, journal=store, **options)

    def advance(thread, lives=float("inf")):
        fenced.lives = lives
        asyncio.run(Runner(agent, saver, "queue", 6).advance(Lease(thread, next(numbers))))
        return fenced.lives < 0

    return advance


def test_a_death_at_any_transaction_loses_no_task_and_repeats_nothing(pool, fenced):
    advance, client = worker(fenced), pool.client
    for lives in itertools.count():
        name = f"t{lives}."
        # The cancelled run leaves a finished call, which the next must first commit.
        tasks = [script((f"mark:{name}0", f"ask_twice:{name}never")), script(f"mark:{name}1")]
        first, second = (client.submit(task, thread_id=name) for task in tasks)
        advance(name)
        client.cancel(first)
        died = advance(name, lives)
        advance(name)
        answer = client.status(second).answer
        assert pool.user_messages(name) == tasks
        assert answer == f"{name}1" or "outcome is unknown" in answer
        assert pool.effects(name) == [f"{name}0", f"{name}1"]
        if not died:
            break
    assert lives > 10


def test_a_death_at_any_transaction_after_an_approval_uses_it_once(pool, fenced):
    advance, client = worker(fenced), pool.client
    for lives in itertools.count():
        name = f"t{lives}."
        run = client.submit(script(f"deploy:{name}approved", f"deploy:{name}not"), thread_id=name)
        advance(name)
        client.approve(run.id)
        died = advance(name, lives)
        advance(name)
        [asked] = client.status(run).interrupts.values()
        assert asked["action_requests"][0]["args"] == {"name": f"{name}not"}
        assert pool.effects(name) == [f"{name}approved"]
        if not died:
            break
    assert lives > 10


def test_a_tool_that_raises_a_passing_error_is_not_run_again(pool, fenced):
    run = pool.client.submit(script("time_out:sent"))
    worker(fenced, tool_errors="raise")(run.thread_id)
    assert (pool.client.status(run).error, pool.effects()) == ("TimeoutError: sent", ["sent"])
