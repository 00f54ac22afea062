"""Learning under a lease, with the worker's part driven in this process."""

import asyncio
import contextvars

import pytest

from benthic import create_deep_agent
from benthic._core.worker import FENCE
from benthic.memory import Learning
from benthic.memory._storage.jobs import in_background
from benthic.memory._storage.tables import SCHEMA
from benthic.testing import ScriptedModel, call
from benthic.workers._cluster import set_up
from benthic.workers._fence import LEASE, FencedPool, Lease, LeaseLost
from benthic.workers._runner import take
from benthic.workers._storage import set_up_storage

SKILL = "---\nname: tidy\ndescription: Tidy a folder.\n---\nSort the files by date.\n"


@pytest.fixture
def fenced(pool):
    """A worker's connections, after lease 2 has taken the thread `t`."""
    set_up(pool.direct, set_up_storage)
    pool.client.submit("task", thread_id="t")
    with FencedPool(pool.direct, 2) as fenced:
        take(fenced, Lease("t", 2), "queue", "worker")
        yield fenced


@pytest.fixture(params=["the same database", "another database", "a folder"])
def where(request, pool, postgres, tmp_path):
    if request.param == "the same database":
        return pool.direct
    if request.param == "another database":
        return postgres.new_database()
    return tmp_path / "learned"


def holding(fenced, number):
    """The context of a run that has had no news since it got this lease."""
    context = contextvars.Context()
    context.run(LEASE.set, Lease("t", number))
    context.run(FENCE.set, fenced.fence)
    return context


def test_only_the_latest_lease_writes_memory_skills_the_index_and_jobs(fenced, where):
    def reply(messages):
        if messages[-1].type == "tool":
            return "Done."
        return [
            call("memory", action="add", target="user", content="Prefers tabs."),
            call("skill_manage", action="create", name="tidy", content=SKILL),
        ]

    with Learning(where) as learning:
        # With no checkpointer to stop it, the run tries every write.
        agent, user = create_deep_agent(ScriptedModel(reply), learning=learning), learning.of()

        def learned():
            threads = learning._service.index.threads(user.user_id)
            return [len(user.entries("user")), len(user.skills()), len(threads), learning.unfinished]

        assert learned() == [0, 0, 0, 0]  # and now the tables exist
        for number, count in ((1, 0), (2, 1)):
            run = agent.ainvoke({"messages": ["Remember."]}, {"configurable": {"thread_id": "t"}})
            assert holding(fenced, number).run(asyncio.run, run)["messages"][-1].text == "Done."
            assert learned() == [count] * 4


def test_a_write_that_a_takeover_overtakes_is_never_committed(fenced, where):
    with Learning(where) as learning:

        def write():
            with learning._service.database.write(SCHEMA, "ann"):
                learning.of("ann").add("user", "Too late.")
                contextvars.Context().run(take, fenced, Lease("t", 3), "queue", "successor")

        with pytest.raises(Exception, match=r"terminating connection|closed the connection|taken it over"):
            holding(fenced, 2).run(write)
        assert learning.of("ann").entries("user") == []
        with pytest.raises(LeaseLost):
            holding(fenced, 2).run(learning.of("ann").add, "user", "Later still.")


def test_postgres_ends_a_frozen_runs_or_reviews_transaction_but_not_an_import(fenced, pool):
    limits = []
    with Learning(pool.direct) as learning:

        def look():
            with learning._service.database.write(SCHEMA, "ann") as tx:
                limits.extend(tx.one("SELECT current_setting('idle_in_transaction_session_timeout')"))

        holding(fenced, 2).run(look)
        in_background(look).join()
        look()
    assert limits == ["30s", "30s", "0"]
