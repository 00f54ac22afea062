"""Work for a backend. Each function takes the library, a size and the folder of its input."""

import os
import subprocess
from importlib import import_module

from inputs import FILES_A_FOLDER, LOG_LINE
from meters import cpu_ms, peak_mb, wall_ms

NEEDLE = "import asyncio"


def _backends(library):
    return import_module(f"{library.__name__}.backends")


def _disk(library, folder):
    return _backends(library).FilesystemBackend(root_dir=folder, virtual_mode=True)


def store_ls(library, size, folder):
    from langgraph.store.sqlite import SqliteStore

    kind = _backends(library).StoreBackend
    with SqliteStore.from_conn_string(str(folder / "store.db")) as store:
        kind(store=store, namespace=lambda _: ("empty",)).ls("/")  # imports
        spent, result = cpu_ms(lambda: kind(store=store, namespace=lambda _: ("files",)).ls("/d7"))
    assert len(result.entries) == FILES_A_FOLDER, result.error
    return {"ms": spent}


def glob(library, size, folder):
    spent, result = cpu_ms(lambda: _disk(library, folder).glob("**/*.py"), times=3)
    assert len(result.matches) == size, f"{len(result.matches)} of {size} files"
    return {"ms": spent}


def log_head(library, size, folder):
    backend = _disk(library, folder)
    before = peak_mb()
    spent, result = cpu_ms(lambda: backend.read("/app.log", 0, 100))
    assert result.file_data["content"].rstrip("\n") == (LOG_LINE * 100).rstrip("\n")
    return {"ms": spent, "MB": peak_mb() - before}


def grep(library, size, folder, times=5):
    spent, result = wall_ms(lambda: _disk(library, folder).grep(NEEDLE), times)
    assert not result.error and not result.truncated, result.error or "the search was cut short"
    return {"ms": spent, "found": len(result.matches)}


def grep_in_python(library, size, folder):
    os.environ["PATH"] = ""
    return grep(library, size, folder, times=1)


def plain_rg(library, size, folder):
    command = ["rg", "--line-number", "--fixed-strings", NEEDLE, folder]
    spent, result = wall_ms(lambda: subprocess.run(command, capture_output=True, check=True), times=5)
    return {"ms": spent, "found": result.stdout.count(b"\n")}
