"""Workers and servers that die, freeze and restart."""

import signal
from contextlib import closing

import pytest

from benthic.memory import Learning
from benthic.workers._cluster import set_up
from benthic.workers._fence import LEASE, FencedPool, Lease, LeaseLost
from benthic.workers._runner import take
from benthic.workers._storage import FencedSaver, FencedStore, set_up_storage
from tests.support.services import Postgres, wait_for
from tests.support.workers import AGENTS, Pool, Temporal, delegate, script

QUICK = ("--takeover", "9")


def test_after_kill_9_nothing_is_repeated_and_budgets_and_decisions_hold(pool):
    doomed = pool.start(*QUICK)
    client = pool.client
    tasks = {
        "plain": script("mark:plain-1", ("mark:plain-2", "gate:plain-3"), "mark:plain-4"),
        "nested": script(delegate("mark:nested-1", "gate:nested-2", "mark:nested-3")),
        "budget": script(*(f"{'gate' if n == 6 else 'mark'}:budget-{n}" for n in range(20))),
        "asks": script(delegate("deploy:asks-1", "gate:asks-2", "deploy:asks-3")),
    }
    runs = {name: client.submit(task, thread_id=name) for name, task in tasks.items()}
    client.approve(pool.finish(runs["asks"]))
    for name in ("plain-2", "plain-3", "nested-2", "budget-6", "asks-2"):
        pool.reached(name)
    doomed.kill()
    pool.start(*QUICK)
    runs = {name: pool.finish(run) for name, run in runs.items()}

    assert "outcome is unknown" in runs["plain"].answer and runs["plain"].answer.endswith("plain-4")
    assert sorted(pool.effects("plain")) == ["plain-1", "plain-2", "plain-3", "plain-4"]
    assert pool.effects("nested") == ["nested-1", "nested-2", "nested-3"]
    assert (runs["budget"].stop_reason, runs["budget"].usage["model_calls"]) == ("max_model_calls", 12)
    assert pool.effects("budget") == [f"budget-{n}" for n in range(12)]
    assert (runs["asks"].state, pool.effects("asks")) == ("waiting", ["asks-1", "asks-2"])
    assert all(pool.user_messages(name) == [task] for name, task in tasks.items())


def test_a_dead_workers_run_goes_ahead_of_the_queue(pool):
    doomed = pool.start("--concurrency", "1", *QUICK)
    run = pool.client.submit(script("gate:first", "mark:resumed"))
    pool.reached("first")
    blocker = pool.client.submit(script("gate:blocker"))
    pool.start("--concurrency", "1", *QUICK)
    pool.reached("blocker")
    queued = [pool.client.submit(script(f"mark:queued-{n}")) for n in range(12)]
    doomed.kill()
    wait_for(lambda: pool.events(run.thread_id).count("activity_task_scheduled") == 2, "the death")
    pool.open("blocker")
    assert {pool.finish(each).state for each in (run, blocker, *queued)} == {"done"}
    # On a busy machine, a few queued runs start while Temporal is still handing over the new attempt.
    effects = pool.effects()
    assert len(effects[effects.index("resumed") + 1 :]) >= 6


def test_a_frozen_worker_blocks_nobody_and_does_nothing_when_it_wakes(bounced):
    pool, learning = bounced, f"{AGENTS}:build_learning"
    frozen = pool.start(*QUICK, agent=learning)
    write = ["write_file", {"file_path": "/shared/locked.txt", "content": "from the successor"}]
    remember = ["memory", {"action": "add", "target": "user", "content": "Came from the successor."}]
    late = pool.client.submit(script("write_late:late", "mark:late-next"))
    pool.reached("late")
    learner = pool.client.submit(script("learn_slowly:learn", remember), user_id="ann")
    pool.reached("learn")
    locking = pool.client.submit(script("lock_file:lock", write))
    pool.reached("lock")
    frozen.send_signal(signal.SIGSTOP)
    successor = pool.start(*QUICK, agent=learning)
    assert {pool.finish(run).state for run in (late, learner, locking)} == {"done"}

    before = pool.stored()
    for name in ("late", "learn", "lock"):
        pool.open(name)
    frozen.send_signal(signal.SIGCONT)
    pool.reached("late-LeaseLost")
    pool.reached("learn-LeaseLost")
    frozen.terminate()
    assert frozen.wait(90) == 0
    assert pool.stored() == before
    assert pool.effects()[:4] == ["late", "learn", "lock", "late-next"] and len(pool.effects()) == 6
    assert pool.reached("late-next") is successor
    assert pool.sql("SELECT value ->> 'content' FROM store WHERE prefix = 'files'") == [
        ("from the successor",)
    ]
    with Learning(pool.direct) as learned:
        assert [entry.text for entry in learned.of("ann").entries("user")] == ["Came from the successor."]


async def test_the_database_itself_refuses_every_write_of_an_old_lease(pool):
    set_up(pool.cluster.database, set_up_storage)
    pool.client.submit("task", thread_id="t")
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "1"}}
    checkpoint = {"v": 4, "id": "2", "channel_values": {}}
    with FencedPool(pool.cluster.database, 2) as fenced:
        saver, store = FencedSaver(fenced), FencedStore(fenced)
        take(fenced, Lease("t", 2), "q", "new")
        with pytest.raises(LeaseLost):
            take(fenced, Lease("t", 1), "q", "delayed")
        writes = (
            lambda: saver.aput(config, checkpoint, {}, {}),
            lambda: saver.aput_writes(config, [("channel", 1)], "task"),
            lambda: store.aput(("files",), "key", {}),
        )
        counts = "SELECT count(*) FROM (SELECT FROM checkpoints UNION ALL SELECT FROM checkpoint_writes"
        counts += " UNION ALL SELECT FROM store) written"
        for write in writes:
            LEASE.set(Lease("t", 1))  # a holder that has had no news
            with pytest.raises(LeaseLost):
                await write()
        assert pool.sql(counts) == [(0,)]
        LEASE.set(Lease("t", 2))
        for write in writes:
            await write()
        assert pool.sql(counts) == [(3,)]


def test_sigterm_lets_steps_finish_and_hands_over(pool):
    leaving = pool.start("--takeover", "3600", fresh=True)  # no time-out can stand in for the handover
    quick = pool.client.submit(script(delegate("gate:quick", "mark:quick-next")))
    slow = pool.client.submit(script("gate:slow", "mark:slow-next"))
    pool.reached("quick")
    pool.reached("slow")
    successor = pool.start("--takeover", "3600")
    leaving.terminate()
    wait_for(lambda: "Handing" in leaving.log.read_text(), "the signal")
    pool.open("quick")
    assert pool.finish(quick).answer == "quick | quick-next"
    leaving.terminate()  # a second signal ends the grace
    assert "outcome is unknown" in pool.finish(slow).answer
    pool.open("slow")
    assert leaving.wait(90) == 0
    assert pool.reached("quick-next") is pool.reached("slow-next") is successor
    assert sorted(pool.effects()) == ["quick", "quick-next", "slow", "slow-next"]


def test_a_tool_that_blocks_the_loop_is_no_death_and_one_that_kills_workers_fails_its_run(pool):
    flags = (*QUICK, "--max-attempts", "1")
    pool.start(*flags)
    hogging = pool.finish(pool.client.submit(script(["hog", {"name": "hog", "seconds": 4}])))
    assert (hogging.answer, hogging.attempts) == ("hog", 1)
    run = pool.client.submit(script("crash:crash"))
    pool.start(*flags, wait=False)
    pool.start(*flags, wait=False)
    assert "lost its worker" in pool.finish(run).error
    assert pool.effects("crash") == ["crash", "crash"]
    exited = pool.finish(pool.client.submit(script("leave:gone", "mark:after")))
    assert "sys.exit('gone')" in exited.answer and exited.answer.endswith("after") and exited.attempts == 1


def test_runs_survive_a_restart_of_postgres_and_approvals_a_restart_of_everything(tmp_path):
    temporal = Temporal(tmp_path / "temporal.db")
    try:
        with (
            closing(Postgres()) as postgres,
            closing(Pool(temporal, postgres.new_database(), tmp_path)) as pool,
        ):
            worker = pool.start("--concurrency", "1", *QUICK)
            asked = pool.finish(pool.client.submit(script("deploy:approved"), thread_id="asks"))
            behind = pool.client.submit("behind", thread_id="asks")
            # The one slot is free for this run, so the waiting run holds none.
            write = ["write_file", {"file_path": "/shared/a.txt", "content": "a"}]
            run = pool.client.submit(script("gate:during", write, "mark:after"))
            pool.reached("during")
            postgres.stop()
            pool.open("during")
            postgres.start()
            answer = pool.finish(run).answer
            assert answer.startswith("during") and answer.endswith("after") and "Error" not in answer

            worker.kill()
            queued = pool.client.submit("queued")
            temporal.stop()
            postgres.stop()
            postgres.start()
            temporal.start()
            pool.start(*QUICK)
            assert pool.client.status(asked) == asked
            assert pool.finish(pool.client.approve(asked)).answer == "approved"
            assert [pool.finish(each).answer for each in (behind, queued)] == ["behind", "queued"]
            assert pool.effects() == ["during", "after", "approved"]
    finally:
        temporal.stop()
