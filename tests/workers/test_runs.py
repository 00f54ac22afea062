"""Runs on workers that stay alive."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from benthic.workers import AsyncClient, Client, Cluster, WorkersError
from benthic.workers._cluster import set_up
from benthic.workers._storage import set_up_storage
from benthic.workers._workflow import ACTIVITIES_PER_HISTORY
from tests.support.services import free_port, wait_for
from tests.support.workers import delegate, script


@pytest.fixture(scope="module", autouse=True)
def second_worker(served):
    served.start("--max-attempts", "2")


def test_a_run_reports_its_answer_usage_and_progress(served):
    lines = []
    run = served.client.submit(script("mark:plain-1", delegate("mark:plain-2")))
    run = served.client.wait(run, on_progress=lines.append, timeout=120)
    assert (run.state, run.answer, run.attempts) == ("done", "plain-1 | plain-2", 1)
    assert run.usage["model_calls"] == 5
    assert (lines[0], lines[-1], len(lines)) == ("mark plain-1", "  mark plain-2", 3)
    assert served.client.status(run.thread_id) == run == served.client.runs(thread_id=run.thread_id)[0]


async def test_the_async_client_has_every_method_and_the_sync_one_works_inside_a_loop(served):
    assert {name for name in dir(Client) if name[0] != "_"} == {
        name for name in dir(AsyncClient) if name[0] != "_"
    }
    async with AsyncClient(served.cluster) as client:
        asked = await client.wait(await client.submit(script("deploy:async")))
        assert (await client.wait(await client.approve(asked))).answer == "async"
    assert served.finish(served.client.submit("inside")).answer == "inside"


def test_a_thread_runs_one_task_at_a_time_in_order(served):
    tasks = [script("gate:order-0"), *(script(f"mark:order-{n}") for n in range(1, 6))]
    runs = [served.client.submit(task, thread_id="order") for task in tasks]
    served.reached("order-0")
    assert served.finish(served.client.submit("another thread")).state == "done"
    assert [served.client.status(run).state for run in runs] == ["running"] + ["queued"] * 5
    served.open("order-0")
    served.finish(runs[-1])
    assert served.effects("order") == [f"order-{n}" for n in range(6)]
    assert served.user_messages("order") == tasks


def test_tasks_submitted_at_once_all_run_once(served):
    with ThreadPoolExecutor(6) as threads:
        runs = list(threads.map(lambda n: served.client.submit(f"t{n}", thread_id="rush"), range(12)))
    assert [served.finish(run).answer for run in runs] == [f"t{n}" for n in range(12)]
    assert served.user_messages("rush") == [run.answer for run in served.client.runs(thread_id="rush")][::-1]


def test_a_busy_thread_keeps_each_history_short(served):
    served.client.submit(script("gate:long"), thread_id="long")
    runs = [served.client.submit(f"t{n}", thread_id="long") for n in range(2 * ACTIVITIES_PER_HISTORY + 5)]
    served.open("long")
    assert served.finish(runs[-1]).answer == f"t{len(runs) - 1}"
    wait_for(lambda: len(served.histories("long")) == 3, "three histories")
    for history in served.histories("long"):
        kinds = [event.WhichOneof("attributes") for event in history.events]
        assert kinds.count("workflow_execution_signaled_event_attributes") <= 1
        assert len(kinds) < 10 * ACTIVITIES_PER_HISTORY


def test_large_tasks_and_answers_stay_out_of_temporal(served):
    text = "秘密 secret\0\n" * 400_000  # Temporal refuses a payload over 2 MB
    given = {"messages": [{"role": "user", "content": "hi"}], "files": {"/big.txt": text}}
    assert served.finish(served.client.submit(given, thread_id="large")).answer == "hi"
    run = served.finish(served.client.submit(text, thread_id="large"))
    assert run.state == "done", run.error
    assert served.user_messages("large")[-1].startswith("秘密 secret\0")
    run = served.client.submit(script({"say": "秘密 secret\0\n", "times": 400_000}), thread_id="large")
    assert served.finish(run).answer == text
    for history in wait_for(lambda: served.histories("large"), "a history"):
        stored = b"".join(event.SerializeToString() for event in history.events)
        assert len(stored) < 10_000 and b"secret" not in stored


def test_settings_of_a_run_reach_its_tools(served):
    run = served.client.submit(
        script(["whoami", {}]), user_id="张三", configurable={"tenant": {"id": 7}}, context={"plan": "pro"}
    )
    assert json.loads(served.finish(run).answer) == ["张三", {"id": 7}, {"plan": "pro"}]


def test_workers_editing_one_store_file_lose_no_edit(served):
    words = [f"<{n}>" for n in range(24)]
    write = ["write_file", {"file_path": "/shared/all.txt", "content": " ".join(words)}]
    served.finish(served.client.submit(script(write)))
    edits = [
        ["edit_file", {"file_path": "/shared/all.txt", "old_string": w, "new_string": "done"}] for w in words
    ]
    for run in [served.client.submit(script(*edits[at : at + 2])) for at in range(0, 24, 2)]:
        assert "Error" not in served.finish(run).answer
    [(content,)] = served.sql("SELECT value ->> 'content' FROM store WHERE key = '/all.txt'")
    assert content.split() == ["done"] * 24


@pytest.mark.parametrize("thread", ["it's; DROP TABLE x --", "100%s \\ 线程", "x" * 255])
def test_any_text_is_a_thread_id(served, thread):
    run = served.finish(served.client.submit("hello", thread_id=thread))
    assert (run.answer, run.thread_id) == ("hello", thread)


def test_the_same_run_id_adds_nothing(served):
    first = served.finish(served.client.submit(script("mark:once"), run_id="once"))
    assert served.client.submit(script("mark:once"), run_id="once") == first
    with pytest.raises(WorkersError, match="another task"):
        served.client.submit("something else", run_id="once")
    assert served.effects("once") == ["once"]


def test_a_permanent_error_fails_the_run_at_once_and_retry_goes_on_from_there(served):
    task = script("mark:key-before", {"name": "key-call", "status": 401})
    run = served.finish(served.client.submit(task, thread_id="key"))
    assert (run.state, run.attempts, run.error) == ("failed", 1, "HttpFailure: HTTP 401 from the provider")
    served.open("key-call")
    assert served.finish(served.client.retry(run)).answer == "Mended."
    assert served.effects("key") == ["key-before", "key-call", "key-call"]
    assert served.user_messages("key") == [task]


def test_a_thread_goes_on_after_a_failure(served):
    failed = served.client.submit(script({"name": "bad", "status": 400}), thread_id="after")
    assert served.finish(served.client.submit("next", thread_id="after")).answer == "next"
    with pytest.raises(WorkersError, match="has gone on"):
        served.client.retry(failed)


def test_a_passing_error_is_retried_but_not_for_ever(served):
    lasting = served.client.submit(script({"name": "down", "status": 503}))
    passing = served.client.submit(script({"name": "blip", "status": 503}))
    wait_for(lambda: served.client.status(passing).progress, "the first failure")
    served.open("blip")
    assert served.finish(passing).answer == "Mended."
    assert "HTTP 503" in served.finish(lasting).error
    assert len(served.effects("down")) == 3  # the first attempt made checkpoints; two more made none


def test_cancel_stops_a_run_wherever_it_stands(served):
    client = served.client
    running = client.submit(script("write_late:cancel-late", "mark:cancel-never"), thread_id="cancel")
    queued = client.submit(script("mark:cancel-queued"), thread_id="cancel")
    waiting = client.submit(script("deploy:cancel-asked"), thread_id="cancel")
    last = client.submit("still usable", thread_id="cancel")
    served.reached("cancel-late")
    assert client.cancel(queued).state == client.cancel("cancel").state == "cancelled"
    served.open("cancel-late")
    served.reached("cancel-late-LeaseLost")
    assert served.finish(waiting).state == "waiting"
    client.cancel(waiting)
    assert served.finish(last).answer == "still usable"
    assert client.cancel(last).state == "done"
    assert client.status(running).state == "cancelled"
    assert served.effects("cancel") == ["cancel-late", "cancel-late-LeaseLost"]


def test_a_decision_is_for_the_request_that_was_seen(served):
    client = served.client
    first = served.finish(client.submit(script("deploy:two-1", "deploy:two-2"), thread_id="two"))
    later = client.submit("later", thread_id="two")
    assert (first.state, later.behind) == ("waiting", first.id)
    second = served.finish(client.approve(first))
    with pytest.raises(WorkersError, match="now asks another"):
        client.approve(first)
    assert served.effects("two") == ["two-1"]
    assert "not on Fridays" in served.finish(client.reject(second, "not on Fridays")).answer
    assert served.finish(later).answer == "later"
    assert served.effects("two") == ["two-1"]
    with pytest.raises(WorkersError, match="isn't waiting"):
        client.approve(first.id)


def test_parallel_subagents_are_approved_together(served):
    asked = served.finish(served.client.submit(script((delegate("deploy:par-a"), delegate("deploy:par-b")))))
    assert len(asked.interrupts) == 2
    assert served.finish(served.client.approve(asked)).answer == "par-a | par-b"


def test_a_bad_answer_leaves_the_run_open_to_a_good_one(served):
    client = served.client
    asked = served.finish(client.submit(script("deploy:edit-old")))
    [key] = asked.interrupts

    def edit(name):
        action = {"name": name, "args": {"name": "edit-new"}}
        return {key: {"decisions": [{"type": "edit", "edited_action": action}]}}

    for bad in ({}, {"other": 1}, {key: "yes"}, {key: {"decisions": [{"type": "respond", "message": "hi"}]}}):
        with pytest.raises(ValueError):
            client.resume(asked, bad)
    again = served.finish(client.resume(asked, edit("no_such_tool")))
    assert again.state == "waiting" and "no_such_tool" in again.progress[-1]
    assert served.finish(client.resume(again, edit("deploy"))).state == "done"
    assert served.effects("edit") == ["edit-new"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_used_answer_is_not_given_to_the_next_question(served, nested):
    client, name = served.client, f"twice-{nested}"
    task = script(delegate(f"ask_twice:{name}")) if nested else script(f"ask_twice:{name}")
    first = served.finish(client.submit(task))
    with pytest.raises(WorkersError, match="no approval"):
        client.approve(first)
    [before] = served.sql("SELECT decision::text, outcome::text FROM benthic_runs WHERE id = %s", first.id)
    answers = dict.fromkeys(first.interrupts, "one")
    assert list(served.finish(client.resume(first, answers)).interrupts.values()) == ["second?"]
    # As if the worker had died after it stored the second question: the next still has the first answer.
    served.sql("UPDATE benthic_runs SET decision = %s, outcome = %s WHERE id = %s", *before, first.id)
    second = served.finish(client.resume(first.id, answers))
    assert list(second.interrupts.values()) == ["second?"]
    assert served.finish(client.resume(second, dict.fromkeys(second.interrupts, "two"))).answer == "one two"


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        (" ", {}, "empty"),
        ("\ud800", {}, "surrogate"),
        ("x", {"thread_id": ""}, "thread's id"),
        ("x", {"thread_id": "a\0"}, "control character"),
        ("x", {"configurable": {"thread_id": "other"}}, "sets 'thread_id' itself"),
        ("x", {"configurable": {"when": object()}}, "must be JSON"),
    ],
)
def test_bad_input_is_refused(served, task, options, cause):
    with pytest.raises(ValueError, match=cause):
        served.client.submit(task, **options)


def test_nothing_is_submitted_if_temporal_cannot_be_told(pool):
    for change, cause in (
        ({"temporal": f"127.0.0.1:{free_port()}"}, "refused"),
        ({"namespace": "nope"}, "nope"),
    ):
        with Client(replace(pool.cluster, **change)) as client, pytest.raises(WorkersError, match=cause):
            client.submit("lost?")
    assert pool.client.runs() == []


def test_a_thread_stays_with_its_queue(pool):
    pool.client.submit("first", thread_id="t")
    with Client(replace(pool.cluster, queue="other")) as client, pytest.raises(WorkersError, match="belongs"):
        client.submit("second", thread_id="t")


def test_settings_name_their_servers_and_hide_their_secrets():
    with pytest.raises(ValueError, match="database"):
        Cluster("127.0.0.1:1", "")
    assert "hunter2" not in repr(
        Cluster("127.0.0.1:1", "postgresql://u:hunter2@127.0.0.1:1", api_key="hunter2")
    )


def test_many_may_set_up_at_once_and_newer_tables_are_refused(bounced):
    pool = bounced
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(set_up, [pool.cluster.database] * 8, [None, set_up_storage] * 4))) == 1
    assert pool.sql("SELECT count(*) FROM pg_index WHERE NOT indisvalid") == [(0,)]
    pool.sql("UPDATE benthic_workers SET version = 99")
    with pytest.raises(WorkersError, match=r"version 99.*Upgrade"):
        pool.client.runs()
