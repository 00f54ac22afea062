"""8 processes make 50 edits each to one file."""

import multiprocessing
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module

import pytest

from benthic.backends import FilesystemBackend, StoreBackend
from tests.support.services import ROOT
from tests.support.stores import open_store


@contextmanager
def connect(kind, where, is_async=False):
    if kind.startswith("disk"):
        yield FilesystemBackend(where)
    else:
        with open_store("async " * is_async + kind, where) as store:
            yield StoreBackend(namespace=lambda _: ("n",), store=store)


def make_edits(kind, where, me, start):
    with connect(kind, where, is_async=me % 2) as backend:
        start.wait(120)
        for number in range(50):
            assert backend.edit("/a.txt", "END", f"{me}-{number}\nEND").error is None


def race(kind, where):
    """Runs in a fresh process, where forking is safe and saves eight imports."""
    if not kind.startswith("disk"):
        import_module(f"langgraph.store.{kind}")
    context = multiprocessing.get_context("fork")
    start = context.Barrier(8)
    workers = [context.Process(target=make_edits, args=(kind, where, me, start)) for me in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 8


@pytest.mark.parametrize("kind", ["disk", "disk with a hard link", "sqlite", "postgres"])
def test_every_edit_survives(kind, tmp_path, request):
    """On the stores, half of the processes use the async variant."""
    where = request.getfixturevalue("postgres_url") if kind == "postgres" else str(tmp_path / "files")
    with connect(kind, where) as backend:
        backend.write("/a.txt", "END")
        if "link" in kind:
            (tmp_path / "link").hardlink_to(tmp_path / "files/a.txt")
        code = "import sys; from tests.backends.test_processes import race; race(*sys.argv[1:])"
        subprocess.run([sys.executable, "-c", code, kind, where], cwd=ROOT, check=True)
        found = backend.read("/a.txt").file_data["content"].split("\n")
        assert sorted(found[:-1]) == sorted(f"{me}-{number}" for me in range(8) for number in range(50))
        assert [entry["path"] for entry in backend.ls("/").entries] == ["/a.txt"]


@pytest.mark.parametrize("kind", ["sqlite", "async sqlite"])
def test_a_store_waits_for_another_writer(kind, tmp_path):
    with connect(kind, str(tmp_path / "files")) as backend:
        backend.write("/a.txt", "one")
        with closing(sqlite3.connect(tmp_path / "files", check_same_thread=False)) as other:
            # SQLite gives up after 5 s by default, and at once on a read that goes on to write.
            for seconds, work in [
                (0.3, partial(backend.read, "/a.txt")),
                (5.5, partial(backend.write, "/b", "")),
            ]:
                other.execute("BEGIN IMMEDIATE")
                release = threading.Timer(seconds, other.rollback)
                release.start()
                assert work().error is None
                release.join()
