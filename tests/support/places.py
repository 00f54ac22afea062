"""An empty backend of each core kind, and a backend as a user would write it."""

import fnmatch
import tempfile
import threading
import uuid
from contextlib import contextmanager

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph import StateGraph

from benthic._backend_core.state import FilesState
from benthic.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from benthic.backends.protocol import EditResult, GlobResult, GrepResult, LsResult, ReadResult, WriteResult
from tests.support.stores import open_store

STORES = ["memory", "other store", "sqlite", "async sqlite", "postgres", "async postgres", "postgres pool"]
PLACES = ["state", "disk", "composite", *STORES]


@contextmanager
def in_a_graph(files=None):
    """Lend this thread the context of a node that is running. Gives the final state, once the block ends."""
    lent, started, done, final = [], threading.Event(), threading.Event(), {}

    def node(state):
        lent.append(var_child_runnable_config.get())
        started.set()
        done.wait()

    graph = StateGraph(FilesState).add_node(node).set_entry_point("node").compile()
    thread = threading.Thread(
        target=lambda: final.update(graph.invoke({"messages": [], "files": files or {}}))
    )
    thread.start()
    assert started.wait(60)
    before = var_child_runnable_config.get()
    var_child_runnable_config.set(lent[0])
    try:
        yield final
    finally:
        var_child_runnable_config.set(before)
        done.set()
        thread.join()


@contextmanager
def opener(place, request):
    """Gives a function whose context is an empty backend, and which takes the backend's limits."""
    where = ":memory:"
    if "postgres" in place:
        server = request.getfixturevalue("postgres")
        where = vars(server).get("files_url") or vars(server).setdefault("files_url", server.new_database())
    with open_store(place if place in STORES else "memory", where) as store:

        @contextmanager
        def opened(**limits):
            namespace = (uuid.uuid4().hex,)
            if place == "state":
                with in_a_graph():
                    yield StateBackend(**limits)
            elif place in STORES:
                yield StoreBackend(namespace=lambda _: namespace, store=store, **limits)
            else:
                with tempfile.TemporaryDirectory() as folder:
                    disk = FilesystemBackend(folder, **limits)
                    kept = StoreBackend(namespace=lambda _: namespace, store=store, **limits)
                    yield disk if place == "disk" else CompositeBackend(kept, {"/": lambda _: disk})

        yield opened


class SixMethods:
    """The least that a backend can be. It inherits nothing, and its `read` drops the last line end."""

    def __init__(self):
        self.files = {}

    def ls(self, path):
        folder = path.rstrip("/") + "/"
        names = {"".join(p[len(folder) :].partition("/")[:2]) for p in self.files if p.startswith(folder)}
        return LsResult(
            entries=[{"path": folder + name, "is_dir": name[-1] == "/"} for name in sorted(names)]
        )

    def read(self, file_path, offset=0, limit=2000):
        if file_path not in self.files:
            return ReadResult(error=f"File '{file_path}' not found")
        text = "\n".join(self.files[file_path].splitlines()[offset : offset + limit])
        return ReadResult(file_data={"content": text, "encoding": "utf-8"})

    def write(self, file_path, content):
        if "password" in content:
            return WriteResult(error="No secrets")
        if file_path in self.files:
            return WriteResult(error=f"{file_path} already exists")
        self.files[file_path] = content
        return WriteResult(path=file_path)

    def edit(self, file_path, old_string, new_string, replace_all=False):
        times = self.files[file_path].count(old_string) if file_path in self.files else 0
        if times == 0 or (times > 1 and not replace_all):
            return EditResult(error="Not found, or found twice")
        self.files[file_path] = self.files[file_path].replace(old_string, new_string)
        return EditResult(path=file_path, occurrences=times)

    def glob(self, pattern, path="/"):
        return GlobResult(matches=[{"path": p} for p in self._under(path, pattern.removeprefix("**/"))])

    def grep(self, pattern, path=None, glob=None):
        lines = [
            (p, n, s) for p in self._under(path, glob) for n, s in enumerate(self.files[p].splitlines(), 1)
        ]
        return GrepResult(matches=[{"path": p, "line": n, "text": s} for p, n, s in lines if pattern in s])

    def _under(self, path, pattern):
        folder = (path or "").rstrip("/") + "/"
        return [
            p
            for p in sorted(self.files)
            if (p + "/").startswith(folder) and fnmatch.fnmatch(p, pattern or "*")
        ]
