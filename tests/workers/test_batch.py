import json

import pytest

from benthic.workers import AsyncClient, WorkersError
from benthic.workers._batch import read_tasks
from tests.support.workers import script

CLEAN = '{"task": "café 你好\u2028!", "id": 7}\n{"task": "two", "thread_id": "t", "user_id": "ann"}\n'


def save(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def rows(result):
    return [json.loads(line) for line in result.path.read_text().splitlines()]


def test_a_rerun_repeats_nothing_and_retries_failures(served, tmp_path):
    same, failing = script("mark:batch-same"), script("mark:batch-half", {"name": "mend", "status": 401})
    path = save(tmp_path / "rerun.jsonl", same, same, {"task": failing, "id": "f", "n": 1})
    seen = []
    first = served.client.batch(path, on_progress=lambda *counts: seen.append(counts))
    assert [(row["line"], row["id"], row["state"]) for row in rows(first)] == [
        (1, None, "done"),
        (2, None, "done"),
        (3, "f", "failed"),
    ]
    assert (seen[0], seen[-1]) == ((0, 3), (3, 3)) and "HTTP 401" in rows(first)[2]["error"]
    assert rows(first)[2]["extra"] == {"n": 1}

    served.open("mend")
    first.path.unlink()
    second = served.client.batch(save(path, "a new line", same, same, {"id": "f", "task": failing}))
    assert [row["answer"] for row in rows(second)] == ["a new line", "batch-same", "batch-same", "Mended."]
    assert second.already_done == 2
    assert sorted(served.effects("batch")) == ["batch-half", "batch-same", "batch-same"]
    assert served.client.batch(save(path, same), name="anew").already_done == 0


async def test_a_batch_does_not_hang_on_an_approval(served, tmp_path):
    lines = [{"task": task, "thread": "batched"} for task in (script("deploy:in-batch"), "after")]
    path = save(tmp_path / "asks.jsonl", *lines)
    async with AsyncClient(served.cluster) as client:
        assert [run.state for run in (await client.batch(path)).runs] == ["waiting", "queued"]
        await client.approve("batched")
        assert [run.answer for run in (await client.batch(path)).runs] == ["in-batch", "after"]


def test_every_bad_line_is_named_and_nothing_is_submitted(pool, tmp_path):
    path = tmp_path / "bad.jsonl"
    path.write_text(
        '"fine"\n\n{"task": "x",}\n{"thred_id": "x"}\n[1]\n{"task": " "}\n{"task": "x", "thread": []}\n'
    )
    with pytest.raises(WorkersError) as raised:
        pool.client.batch(path)
    for part in (
        "3: not JSON",
        "4: unknown key 'thred_id'. Did you mean 'thread_id'?",
        "5: expected",
        "6: The task is empty",
        "7: thread_id",
    ):
        assert f"line {part}" in str(raised.value)
    with pytest.raises(WorkersError, match="would overwrite"):
        pool.client.batch(save(path, "fine"), path)
    with pytest.raises(WorkersError, match="Can't write"):
        pool.client.batch(path, tmp_path / "absent" / "results.jsonl")
    assert pool.client.runs() == []


def test_a_line_may_use_other_usual_names_and_carry_notes(tmp_path, caplog):
    messages = [{"role": "user", "content": "x"}]
    lines = [{"Prompt": "x", "thread": 7, "user-id": "ann", "expected": 1}, {"messages": messages}]
    first, second = read_tasks(save(tmp_path / "tasks.jsonl", *lines))
    assert first.arguments == {"task": "x", "thread_id": "7", "user_id": "ann"}
    assert second.arguments == {"task": {"messages": messages}}
    assert "not to the agent: expected." in caplog.text
    with pytest.raises(WorkersError, match="line 1: 'input' gives 'task' a second time"):
        read_tasks(save(tmp_path / "tasks.jsonl", {"task": "x", "input": "y"}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\r\n", "\r", " \n\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(CLEAN.encode())
    clean = read_tasks(path)
    path.write_bytes(CLEAN.replace("\n", end).encode(encoding))
    assert [(task.key, task.arguments) for task in read_tasks(path)] == [(t.key, t.arguments) for t in clean]
    assert clean[0].arguments == {"task": "café 你好\u2028!"}


def test_a_legacy_encoding_is_read_and_a_binary_file_is_refused(tmp_path):
    path = tmp_path / "tasks.jsonl"
    path.write_bytes('"Don’t touch the café menu."\r\n'.encode("cp1252"))
    assert read_tasks(path)[0].arguments == {"task": "Don’t touch the café menu."}
    path.write_bytes(b"PK\3\4\0\0\xff")
    with pytest.raises(WorkersError, match="Save it as UTF-8"):
        read_tasks(path)
