"""`benthic threads` and `benthic rewind`."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from benthic.testing import call
from tests.support.command import served_by
from tests.support.providers import ModelServer


@pytest.fixture
def thread(benthic, project):
    """A thread "job" of two turns, each of which changed /a.txt."""
    (project / "a.txt").write_bytes(b"one\r\n")
    first = call("edit_file", file_path="/a.txt", old_string="one", new_string="two")
    second = call("edit_file", file_path="/a.txt", old_string="two", new_string="```three")
    with ModelServer([first, "It is [red]two.", second, "It is three.", "Again."]) as server:
        for task in ("改成 two\x1b[2J", "make it three"):
            assert benthic("run", task, "-t", "job", "--yes", *served_by(server)).status == 0
        yield server


def test_threads_are_listed_shown_and_exported(benthic, thread, project, monkeypatch):
    assert benthic("threads").out == "job\tjust now\t改成 two\\x1b[2J\n"
    shown = benthic("threads", "show", "job").out
    assert "[2] > make it three" in shown and "It is [red]two." in shown and "\x1b" not in shown

    markdown = benthic("threads", "export", "job").out
    assert "## User\n\nmake it three" in markdown and "````json" in markdown
    assert benthic("threads", "export", "job", "-o", "job.json").status == 0
    exported = json.loads((project / "job.json").read_text())
    assert [message["type"] for message in exported["messages"]] == ["human", "ai", "tool", "ai"] * 2
    assert benthic("threads", "export", "job", "-o", "a.txt").status == 1
    assert (project / "a.txt").read_bytes() == b"```three\r\n"

    monkeypatch.chdir(project.parent)
    assert benthic("threads").out == ""
    assert json.loads(benthic("threads", "list", "--all", "--json").out)[0]["folder"] == str(project)


def test_a_deleted_thread_starts_afresh(benthic, thread):
    missing = benthic("threads", "delete", "job", "jab")
    assert missing.status == 1 and "Did you mean 'job'?" in missing.err and benthic("threads").out
    assert benthic("threads", "delete", "job").status == 0
    assert benthic("threads").out == ""
    benthic("run", "hello", "-t", "job", *served_by(thread))
    assert len(thread.requests[-1].messages) == 2


def test_rewind_undoes_turn_by_turn_in_the_threads_own_folder(benthic, thread, project, monkeypatch):
    assert "/a.txt" in benthic("rewind").out
    assert (project / "a.txt").read_bytes() == b"two\r\n"
    monkeypatch.chdir(project.parent)
    assert benthic("rewind", "--thread", "job").status == 0
    assert (project / "a.txt").read_bytes() == b"one\r\n"
    nothing = benthic("rewind", "--thread", "job")
    assert nothing.status == 1 and "BENTHIC_DEBUG" not in nothing.err


@pytest.mark.parametrize(("flags", "content"), [([], b"mine"), (["--force"], b"one\r\n")])
def test_rewind_leaves_a_persons_change_unless_forced(benthic, thread, project, flags, content):
    (project / "a.txt").write_bytes(b"mine")
    assert "/a.txt" in benthic("rewind", "--to", "1", *flags).out
    assert (project / "a.txt").read_bytes() == content


@pytest.mark.parametrize(("settings", "content"), [("", b"```three\r\n"), ("undo_days = 32", b"two\r\n")])
def test_undo_history_lasts_thirty_days(
    benthic, thread, project, benthic_home, monkeypatch, settings, content
):
    (benthic_home / "config.toml").write_text(settings)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 31 * 86400)
    assert benthic("run", "another thread", *served_by(thread)).status == 0
    assert "BENTHIC_DEBUG" not in benthic("rewind", "job").err
    assert (project / "a.txt").read_bytes() == content


def test_a_project_cant_shorten_everyones_undo_history(benthic, project):
    (project / "benthic.toml").write_text("undo_days = 1")
    assert "goes in" in benthic("run", "hi").err


def test_a_newer_or_damaged_index_is_refused_by_name(benthic, benthic_home):
    with closing(sqlite3.connect(benthic_home / "threads.sqlite")) as index:
        index.execute("PRAGMA user_version = 99")
    assert "newer Benthic" in benthic("threads").err
    (benthic_home / "threads.sqlite").write_text("not a database" * 20)
    assert "threads.sqlite: file is not a database" in benthic("threads").err


def test_commands_are_rewound_and_redone_by_their_real_paths(benthic, project):
    (project / "a.txt").write_text("one")
    with ModelServer([call("execute", command="mv a.txt b.txt; sed -i s/one/two/ b.txt"), "Done."]) as server:
        assert benthic("run", "move it", "--yes", "--no-check-work", *served_by(server)).status == 0
    assert f"Restored {project}/a.txt" in benthic("rewind").out
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [("a.txt", "one")]
    assert "Brought back: move it" in benthic("redo").out
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [("b.txt", "two")]
    assert "nothing to redo" in benthic("redo").err


def test_rewind_refuses_a_project_that_was_renamed(benthic, thread, project, monkeypatch):
    monkeypatch.chdir(project.rename(project.with_name("renamed")))
    refused = benthic("rewind", "job")
    assert refused.status == 1 and f"{project}, which is gone" in refused.err


def test_a_damaged_journal_is_named_with_the_way_out(benthic, benthic_home):
    (benthic_home / "journal").mkdir()
    (benthic_home / "journal/journal.sqlite").write_text("not a database" * 100)
    with ModelServer(["OK"] * 4) as server:
        checked = benthic("doctor", *served_by(server))
        ran = benthic("run", "hi", *served_by(server))
    assert checked.status == 1 and "journal.sqlite is damaged" in checked.out
    assert "journal.sqlite is damaged" in ran.err and "Move the folder" in ran.err
