"""8 processes make 50 edits each to one file."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from benthic.backends import FilesystemBackend, StoreBackend
from tests.support.services import ROOT
from tests.support.stores import open_store

WORKER = """
import contextlib, sys
from benthic.backends import FilesystemBackend
kind, where, me = sys.argv[1:]
with contextlib.ExitStack() as stack:
    if kind.startswith("disk"):
        backend = FilesystemBackend(where)
    else:
        from benthic.backends import StoreBackend
        from tests.support.stores import open_store
        store = stack.enter_context(open_store(("async " if int(me) % 2 else "") + kind, where))
        backend = StoreBackend(namespace=lambda _: ("n",), store=store)
    print("ready", flush=True)
    sys.stdin.read()
    for number in range(50):
        error = backend.edit("/a.txt", "END", f"{me}-{number}\\nEND").error
        assert error is None, error
"""


@contextmanager
def connect(kind, where):
    if kind.startswith("disk"):
        yield FilesystemBackend(where)
    else:
        with open_store(kind, where) as store:
            yield StoreBackend(namespace=lambda _: ("n",), store=store)


@pytest.mark.parametrize("kind", ["disk", "disk with a hard link", "sqlite", "postgres"])
def test_every_edit_survives(kind, tmp_path, request):
    """On the stores, half of the processes use the async variant."""
    where = request.getfixturevalue("postgres_url") if kind == "postgres" else str(tmp_path / "files")
    with connect(kind, where) as backend:
        backend.write("/a.txt", "END")
        if "link" in kind:
            (tmp_path / "link").hardlink_to(tmp_path / "files/a.txt")
        commands = [[sys.executable, "-c", WORKER, kind, where, str(me)] for me in range(8)]
        workers = [
            subprocess.Popen(one, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for one in commands
        ]
        try:
            assert [worker.stdout.readline() for worker in workers] == [b"ready\n"] * 8
        finally:
            for worker in workers:
                worker.stdin.close()
            statuses = [worker.wait() for worker in workers]
        assert statuses == [0] * 8
        found = backend.read("/a.txt").file_data["content"].split("\n")
        assert sorted(found[:-1]) == sorted(f"{me}-{number}" for me in range(8) for number in range(50))
        assert [entry["path"] for entry in backend.ls("/").entries] == ["/a.txt"]
