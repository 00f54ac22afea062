"""The `glob` tool skips what `grep` skips."""

import ast

import pytest
from langgraph.store.memory import InMemoryStore

from benthic.backends import CompositeBackend, FilesystemBackend, PolicyBackend, StoreBackend
from benthic.backends._disk import search
from benthic.middleware import FilesystemMiddleware
from benthic.testing import call
from tests.support.file_tools import Driver, put
from tests.support.sandboxes import HostShell, rooted

FILES = {
    "/.gitignore": "build/\n*.gen.py\n",
    "/.git/hook.py": "x",
    "/a.py": "x",
    "/a.gen.py": "x",
    "/build/deep/b.py": "x",
    "/src/.gitignore": "!kept.gen.py\nlocal.py\n",
    "/src/kept.gen.py": "x",
    "/src/local.py": "x",
    "/src/other.gen.py": "x",
}


@pytest.fixture(params=["disk", "store", "sandbox", "policy over a route"])
def backend(request, tmp_path):
    backend = FilesystemBackend(tmp_path / "root")
    if request.param == "store":
        backend = StoreBackend(store=InMemoryStore(), namespace=lambda _: ("a",))
    elif request.param == "sandbox":
        put(tmp_path / "root", {path[1:]: text for path, text in FILES.items()})
        return rooted(HostShell(tmp_path), tmp_path / "root")
    elif request.param != "disk":
        backend = PolicyBackend(CompositeBackend(FilesystemBackend(tmp_path / "default"), {"/": backend}))
    backend.upload_files([(path, text.encode()) for path, text in FILES.items()])
    return backend


def test_ignored_files_are_listed_only_when_asked(run, backend):
    plain, asked, named, inner, only_ignored = Driver(run, FilesystemMiddleware(backend=backend)).turn(
        [
            call("glob", pattern="*.py"),
            call("glob", pattern="*.py", include_ignored=True),
            call("glob", pattern="*.py", path="/build"),
            call("glob", pattern="*.py", path="/src"),
            call("glob", pattern="local.py"),
        ]
    )
    every = sorted(path for path in FILES if path.endswith(".py"))
    assert ast.literal_eval(plain.content) == ["/a.py", "/src/kept.gen.py"]
    assert ast.literal_eval(asked.content) == every
    assert ast.literal_eval(named.content) == ["/build/deep/b.py"]
    assert ast.literal_eval(inner.content) == ["/src/kept.gen.py"]
    assert only_ignored.content.startswith("No files found") and "include_ignored" in only_ignored.content
    assert [info["path"] for info in backend.glob("*.py").matches] == every


def test_a_route_below_the_search_skips_them_too(tmp_path):
    put(tmp_path / "routed", {".gitignore": "b.py", "a.py": "", "b.py": ""})
    composite = CompositeBackend(
        FilesystemBackend(tmp_path / "top"), {"/r/": FilesystemBackend(tmp_path / "routed")}
    )
    result = composite.glob("*.py", skip_ignored=True)
    assert [info["path"] for info in result.matches] == ["/r/a.py"] and result.note


def test_an_ignored_folder_on_disk_is_never_entered(tmp_path, monkeypatch):
    put(tmp_path, {path[1:]: text for path, text in FILES.items()})
    entered, entries = [], search._entries
    monkeypatch.setattr(
        search, "_entries", lambda root, folder, *rest: entered.append(folder) or entries(root, folder, *rest)
    )
    FilesystemBackend(tmp_path).glob("*.py", skip_ignored=True)
    assert entered == ["/", "/src/"]


def test_a_subclass_with_the_older_signature_still_answers(run, tmp_path):
    class Older(FilesystemBackend):
        def glob(self, pattern, path=None):
            return super().glob(pattern, path)

    put(tmp_path, {"a.py": ""})
    assert (
        Driver(run, FilesystemMiddleware(backend=Older(tmp_path))).text(call("glob", pattern="*"))
        == "['/a.py']"
    )
