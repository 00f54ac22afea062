"""What the release stored opens whole, and goes on. The models are scripted."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command
from obstore.store import MemoryStore

from benthic import Journal, rewind
from benthic.backends import FilesystemBackend, ObjectStoreBackend, PolicyBackend
from benthic.memory import Learning, LocalModels, SessionIndex
from benthic.testing import ScriptedModel, call
from tests.released import programs
from tests.released.programs import config, say
from tests.released.stored import RELEASE, restore
from tests.support.command import benthic, project  # noqa: F401
from tests.support.providers import ModelServer

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


@pytest.fixture
def threads(tmp_path):
    restore("threads", tmp_path)
    with (
        SqliteSaver.from_conn_string(tmp_path / "checkpoints.sqlite") as saver,
        SqliteStore.from_conn_string(tmp_path / "store.sqlite") as store,
    ):
        yield saver, store


def test_a_paused_thread_goes_on_with_its_files_and_usage(threads):
    model = ScriptedModel([call("read_file", file_path="/shared/log.txt"), "Done."])
    agent = programs.careful_agent(model, *threads)
    paused = agent.get_state(config("paused"))
    assert paused.interrupts[0].value["action_requests"][0]["args"] == {"target": "staging"}
    assert (paused.values["usage"]["model_calls"], paused.values["usage"]["input_tokens"]) == (2, 200)

    state = agent.invoke(APPROVE, config("paused"))
    deployed, _, read, answer = state["messages"][-4:]
    assert (deployed.text, answer.text) == ("Deployed to staging.", "Done.") and "one" in read.text
    assert state["files"]["/plan.md"]["content"] == "计划"
    assert (state["usage"]["model_calls"], state["usage"]["output_tokens"]) == (4, 40)


def test_a_thread_paused_in_a_subagent_goes_on_there(threads):
    model = ScriptedModel(["It is deployed.", "Done."])
    state = programs.careful_agent(model, *threads).invoke(APPROVE, config("delegated"))
    assert [model.requests[0][at].text for at in (1, -1)] == ["Deploy the shop.", "Deployed to staging."]
    assert [message.text for message in state["messages"]] == ["Delegate.", "", "It is deployed.", "Done."]
    assert state["files"]["/plan.md"]["content"] == "计划"
    assert state["usage"]["agents"]["general-purpose"]["model_calls"] == 3


def test_a_summarized_thread_goes_on_from_its_summary(threads):
    model = ScriptedModel(["Go on."])
    state = programs.summarizing_agent(model, threads[0], after=50).invoke(
        say("fourth"), config("summarized")
    )
    summary, *rest = [message.text for message in model.requests[0] if message.type != "system"]
    assert "The user is counting." in summary and rest == ["third", "Go on.", "fourth"]
    assert [message.text for message in state["messages"][::2]] == ["first", "second", "third", "fourth"]
    assert any("second" in file["content"] for file in state["files"].values())


def test_a_journaled_turn_rewinds_to_the_exact_bytes(tmp_path):
    restore("journal", tmp_path)
    assert len(Journal(tmp_path / "journal").changes("tidy")) == 3
    with SqliteSaver.from_conn_string(tmp_path / "checkpoints.sqlite") as saver:
        agent = programs.journaled_agent(ScriptedModel(["Again."]), saver, tmp_path)
        assert not rewind(agent, config("tidy")).conflicts
        files = {path.name: path.read_bytes() for path in (tmp_path / "project").iterdir()}
        assert files == {"notes.txt": programs.NOTES, "picture.bin": programs.PICTURE}
        state = agent.invoke(say("Next."), config("tidy"))
    assert [message.text for message in state["messages"]] == ["Hello.", "Hello.", "Next.", "Again."]


def test_a_crashed_thread_goes_on(tmp_path):
    restore("journal", tmp_path)
    with SqliteSaver.from_conn_string(tmp_path / "checkpoints.sqlite") as saver:
        agent = programs.journaled_agent(ScriptedModel(["Done."]), saver, tmp_path)
        state = agent.invoke(None, config("crashed"))
    assert [each.text for each in state["messages"]] == ["Deploy.", "", "Deployed to staging.", "Done."]


@pytest.fixture(params=["sqlite", "postgres"])
def learned(request, tmp_path):
    if request.param == "sqlite":
        return restore("learning", tmp_path)
    return request.getfixturevalue("released_database")


def test_learning_keeps_its_memory_skill_archive_queue_and_review(learned):
    reviewer = ScriptedModel(
        [call("memory", action="add", target="memory", content="Bills in euros"), "Done."]
    )
    with Learning(learned, review_model=reviewer) as learning:
        ann = learning.of("ann")
        assert [entry.text for entry in ann.entries("memory")] == ["The shop's tests run with make check"]
        assert ann.search("Rotterdam")[0].thread_id == "memory-archive"
        assert ann.search("billing")[0].thread_id == "chat"
        assert [(skill.name, skill.status) for skill in ann.skills()] == [("release", "pinned")]

        (waiting,) = ann.pending()
        ann.approve(waiting.id)
        assert [entry.text for entry in ann.entries("user")] == ["Prefers short answers", "Likes tea"]
        ann.undo(ann.history()[-1].id)
        assert [entry.text for entry in ann.entries("user")] == ["Likes tea"]

        assert learning.unfinished == 1 and learning.flush(60)
        assert "Frankfurt" in reviewer.requests[0][-1].text
        assert ann.entries("memory")[-1].text == "Bills in euros"

        model = ScriptedModel(
            [call("read_file", file_path="/learned-skills/release/scripts/push.sh"), "Done."]
        )
        programs.careful_agent(model, InMemorySaver(), learning=learning).invoke(
            say("Release."), config("next")
        )
        assert "Likes tea" in model.requests[0][0].text and "make push" in model.requests[1][-1].text


def test_search_finds_by_stored_words_and_stored_vectors(tmp_path):
    with closing(SessionIndex(restore("search", tmp_path))) as plain:
        hit = plain.search("ann", "北京")[0]
        assert (hit.thread_id, hit.at) == ("trip", datetime(2025, 5, 8, tzinfo=UTC))
    with closing(SessionIndex(tmp_path, models=LocalModels(reranker=None))) as index:
        index.add("ann", "music", ["I play the cello"])
        found = [index.search("ann", query)[0].thread_id for query in ("dog", "allergies", "instrument")]
    assert found == ["pet", "food", "music"]


def test_the_commands_home_lists_resumes_and_rewinds(benthic, project, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("BENTHIC_HOME", str(restore("command", tmp_path) / "home"))
    listed = json.loads(benthic("threads", "--json").out)
    assert [(each["thread_id"], each["title"]) for each in listed] == [
        ("paused", "Copy it"),
        ("done", "Make it two"),
    ]
    assert "It is two." in benthic("threads", "show", "done").out

    write = call("write_file", file_path="/c.txt", content="three\n")
    with ModelServer([write, "Copied."]) as server:
        with closing(sqlite3.connect(tmp_path / "home/threads.sqlite")) as index, index:
            index.execute(
                "UPDATE threads SET settings = replace(settings, 'http://model.invalid', ?)", [server.url]
            )
        # The model comes from the thread's settings, and leave to write from the trusted project's.
        ran = benthic("run", "--thread", "paused", "--approve")
    assert (ran.status, ran.out.strip()) == (0, "Copied."), ran.err
    assert [(project / name).read_text() for name in ("b.txt", "c.txt")] == ["two\n", "three\n"]

    assert benthic("rewind", "--thread", "done").status == 0
    assert (project / "a.txt").read_text() == "one\n"


def test_an_audit_log_grows_by_records_of_the_same_form(tmp_path):
    log = restore("backends", tmp_path) / "audit.jsonl"
    backend = PolicyBackend(FilesystemBackend(tmp_path), audit=log, read_only=["/kept"])
    backend.write("/a.txt", "one")
    backend.read("/missing.txt")
    backend.write("/kept/a.txt", "one")
    records = [json.loads(line) for line in log.read_text().splitlines()]
    for old, new in zip(records[:3], records[3:], strict=True):
        assert datetime.fromisoformat(old.pop("time")) != datetime.fromisoformat(new["time"])
        assert old.items() <= new.items()


def test_an_object_keeps_the_changes_in_its_metadata():
    stored, store = json.loads((RELEASE / "backends/object.json").read_text()), MemoryStore()
    store.put("a.txt", stored["content"].encode(), attributes=stored["attributes"])
    assert ObjectStoreBackend(store).edit("/a.txt", "two", "three").error is None
    found = store.get("a.txt")
    assert (
        found.attributes["benthicchangesv1"].split()[1:] == stored["attributes"]["benthicchangesv1"].split()
    )
    assert bytes(found.bytes()) == b"three"
