"""Other people's saves, odd names, failures and interruptions lose nothing."""

import asyncio
import os
import shutil
import sqlite3
import threading
import tracemalloc

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from benthic import Journal, rewind
from benthic.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from benthic.testing import call
from tests.support.agents import given, results, thread
from tests.support.rewinding import edit, said, tree, write

DELETE = call("delete", file_path="/d")
ODD_NAMES = [
    "caf\udce9",
    "caf\udce8",
    "caf\ufffd",
    "a\\b",
    "caf\xe9",
    "cafe\u0301",
    "new\nline",
    " ",
    "..\\a",
]


class Slow(InMemoryStore):
    """A journal that lets someone else act during its nth write."""

    def __init__(self, nth, act):
        super().__init__()
        self.nth, self.act = nth, act

    def batch(self, ops):
        ops = list(ops)
        if isinstance(ops[0], PutOp):
            self.nth -= 1
            if self.nth == 0:
                self.act()
        return super().batch(ops)


@pytest.mark.parametrize("nth", [1, 2, 3, 4])
@pytest.mark.parametrize("saved", ["old, and mine", "all mine"])
def test_a_save_while_an_edit_waits_for_the_journal_stays(run, build, disk, nth, saved):
    agent = build({"go": [edit("/a")]}, journal=Slow(nth, lambda: (disk / "a").write_text(saved)))
    run(agent, "go", "1")
    rewind(agent, thread())
    assert (disk / "a").read_text() == saved


@pytest.mark.parametrize("nth", [1, 2, 3])
@pytest.mark.parametrize("where", ["disk", "store"])
def test_a_save_while_a_folder_is_copied_is_copied_too(build, disk, nth, where):
    backend = FilesystemBackend(disk)
    if where == "store":
        backend = StoreBackend(store=InMemoryStore(), namespace=lambda _: ("files",))
    backend.upload_files([("/d/x", b"old"), ("/d/y", b"old")])
    theirs = [("/d/x", b"mine"), ("/d/z", b"mine")]
    journal = Slow(nth, lambda: run_apart(backend.upload_files, theirs))
    agent = build({"go": [DELETE]}, journal=journal, backend=backend)
    agent.invoke({"messages": "go"}, thread())
    assert backend.ls("/d").error
    assert not rewind(agent, thread()).conflicts
    found = backend.download_files(["/d/x", "/d/y", "/d/z"])
    assert [each.content for each in found] == [b"mine", b"old", b"mine"]


def run_apart(function, *args):
    other = threading.Thread(target=function, args=args)
    other.start()
    other.join()


def test_a_save_during_a_rewind_stays(build, disk):
    journal = Slow(0, lambda: (disk / "a").write_text("mine"))
    agent = build({"go": [edit("/a")]}, journal=journal)
    agent.invoke({"messages": "go"}, thread())
    journal.nth = 1
    assert rewind(agent, thread()).conflicts == ["/a"] and (disk / "a").read_text() == "mine"


@pytest.mark.parametrize("route", ["", "/routed"])
def test_a_folder_of_odd_names_comes_back(undo, again, build, disk, route):
    for name in ODD_NAMES:
        (disk / "d" / f"{name}.d").mkdir(parents=True)
        for path in (disk / "d" / name, disk / "d" / f"{name}.d" / name):
            path.write_bytes(os.fsencode(name))
    (disk / "d/link").symlink_to("caf\udce9")
    before, backend = tree(disk), FilesystemBackend(disk)
    if route:
        backend = CompositeBackend(StateBackend(), {route: backend})
    agent = build({"go": [call("delete", file_path=f"{route}/d")]}, backend=backend)
    agent.invoke({"messages": "go"}, thread())
    result = undo(agent)
    assert tree(disk) == before and not result.conflicts and b"caf\\udce9" in str(result).encode()
    again(agent)
    assert list(tree(disk)) == ["a"]


@pytest.mark.parametrize("obstacle", ["a file", "too large"])
def test_a_rewind_that_cant_finish_keeps_its_turn(undo, build, disk, obstacle):
    (disk / "d").mkdir()
    (disk / "d/x").write_text("old")
    before = tree(disk)
    backend = FilesystemBackend(disk, max_file_size_mb=0.001)
    agent = build({"hi": [], "go": [edit("/a"), write("/b"), DELETE]}, backend=backend)
    for text in ("hi", "go"):
        agent.invoke({"messages": text}, thread())
    blocking = disk / ("d" if obstacle == "a file" else "b")
    blocking.write_text("x" * (10 if obstacle == "a file" else 2000))
    result = undo(agent)
    assert not result.finished and "/a" in result.restored and "Couldn't restore" in str(result)
    assert said(agent) == ["hi", "go"] and blocking.read_text().startswith("x")
    blocking.unlink()
    assert undo(agent).finished and (tree(disk), said(agent)) == (before, ["hi"])


def test_force_gets_past_a_file_that_never_can_be_restored(build, disk):
    agent = build({"go": [edit("/a")]}, backend=FilesystemBackend(disk, max_file_size_mb=0.001))
    agent.invoke({"messages": "go"}, thread())
    (disk / "a").write_text("x" * 2000)
    assert not rewind(agent, thread(), force=True).finished
    assert rewind(agent, thread(), force=True).conflicts == ["/a"] and said(agent) == []


def test_a_folder_is_copied_and_restored_in_bounded_memory(build, disk, monkeypatch):
    (disk / "d").mkdir()
    monkeypatch.setattr("benthic.journal._watch._BATCH_BYTES", 2**20)
    for number in range(40):
        (disk / "d" / str(number)).write_bytes(b"%04d" % number * 2**17)
    agent = build({"go": [DELETE]})
    tracemalloc.start()
    try:
        agent.invoke({"messages": "go"}, thread())
        assert len(rewind(agent, thread()).restored) == 40
        assert tracemalloc.get_traced_memory()[1] < 12 * 2**20  # of 20 MB
    finally:
        tracemalloc.stop()


def test_a_folder_over_the_limit_is_not_deleted(build, disk, tmp_path):
    (disk / "d").mkdir()
    (disk / "d/x").write_bytes(bytes(2**21))
    agent = build({"go": [DELETE]}, journal=Journal(tmp_path / "journal", max_store_mb=1))
    assert "over 1 MB" in results(agent.invoke({"messages": "go"}, thread()))[0].text
    assert (disk / "d/x").exists()


@pytest.mark.parametrize("lands", [True, False])
def test_ctrl_c_as_an_edit_lands(build, disk, monkeypatch, lands):
    rename = os.replace

    def interrupted(*names):
        if lands:
            rename(*names)
        raise KeyboardInterrupt

    agent = build({"go": [edit("/a")]})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupted)
        agent.invoke({"messages": "go"}, thread())
    assert (disk / "a").read_text() == ("new" if lands else "old")
    assert not rewind(agent, thread()).conflicts and (disk / "a").read_text() == "old"


def test_cancelling_as_an_edit_lands(build, disk, monkeypatch):
    agent, rename, cancelled = build({"go": [edit("/a")]}), os.replace, threading.Event()

    async def main():
        loop, running = asyncio.get_running_loop(), asyncio.create_task(agent.ainvoke(given("go"), thread()))

        def interrupted(*names):
            rename(*names)
            loop.call_soon_threadsafe(running.cancel)
            cancelled.wait(30)

        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(os, "replace", interrupted)
            await running
        cancelled.set()

    asyncio.run(main())
    assert rewind(agent, thread()).restored == ["/a"] and (disk / "a").read_text() == "old"


def test_a_rewind_writes_into_no_other_folder(build, disk, tmp_path):
    saver = InMemorySaver()
    agent = build({"go": [call("delete", file_path="/a")]}, checkpointer=saver)
    agent.invoke({"messages": "go"}, thread())
    (other := tmp_path / "other").mkdir()
    renamed = disk.rename(tmp_path / "renamed")
    with pytest.raises(ValueError, match="which is gone"):
        rewind(agent, thread())
    with pytest.raises(ValueError, match="not in"):
        rewind(build({}, checkpointer=saver, backend=FilesystemBackend(other)), thread())
    assert not disk.exists() and not tree(other)
    rewind(build({}, checkpointer=saver, backend=FilesystemBackend(renamed)), thread())
    assert (renamed / "a").read_text() == "old"


def test_a_journal_that_is_gone_or_damaged_is_named(build, tmp_path):
    saver = InMemorySaver()
    build({"go": [edit("/a")]}, checkpointer=saver).invoke({"messages": "go"}, thread())
    shutil.rmtree(tmp_path / "journal")
    agent = build({}, checkpointer=saver)
    with pytest.raises(ValueError, match="no record of its call of edit_file"):
        rewind(agent, thread())
    assert said(agent) == ["go"]

    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/journal.sqlite").write_text("not a database" * 100)
    agent = build({"next": [write("/b")]}, checkpointer=saver, journal=tmp_path / "bad")
    with pytest.raises(sqlite3.DatabaseError, match=r"bad/journal.sqlite is damaged.*Move the folder"):
        rewind(agent, thread())
    with pytest.raises(RuntimeError, match=r"bad/journal.sqlite is damaged"):
        agent.invoke({"messages": "next"}, thread())


def test_a_long_rewind_rebuilds_few_states(build, monkeypatch):
    agent = build({str(n): [write(f"/{n}")] for n in range(30)}, backend=None, journal=InMemoryStore())
    for number in range(30):
        agent.invoke({"messages": str(number)}, thread())
    rebuilt, get_state = [], agent.get_state
    monkeypatch.setattr(agent, "get_state", lambda config: rebuilt.append(1) or get_state(config))
    assert len(rewind(agent, thread(), to=1).restored) == 30
    assert len(rebuilt) < 22  # a search by halves, and none for each turn
