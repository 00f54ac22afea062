"""Composites, mounts, artifacts, state, and backends that are someone else's."""

import asyncio
import os
import threading

import pytest

from benthic import create_deep_agent
from benthic._backend_core.foreign import ForeignBackend, as_native
from benthic._core.io import ASYNC, SYNC, drive
from benthic._files.files import Files
from benthic.backends import CompositeBackend, FilesystemBackend, StateBackend
from benthic.backends.protocol import BackendProtocol, EditResult, ExecuteResponse, ReadResult, WriteResult
from benthic.testing import ScriptedModel, call
from tests.support.places import SixMethods, in_a_graph


@pytest.fixture(params=["sync", "async"])
def do(request):
    def do(method, *args, **options):
        if request.param == "sync":
            return drive(method(SYNC, *args, **options))
        return asyncio.run(method(ASYNC, *args, **options))

    return do


def found(entries):
    return [one["path"] for one in entries]


@pytest.fixture
def routed(tmp_path):
    disks = {name: FilesystemBackend(tmp_path / name) for name in ("default", "short", "long")}
    disks["default"].write("/x/m/hidden.md", "hit")
    files = Files(CompositeBackend(disks["default"], {"/x/m/": disks["short"], "/x/m/n": disks["long"]}))
    for path in ("/a.md", "/x/m/b.md", "/x/m/d/e.md", "x/./m/n/c.md", "/x/mm.md"):
        assert drive(files.write(SYNC, path, "hit")).path == path
    return files


def test_the_longest_prefix_wins_and_is_stripped(routed, tmp_path, do):
    assert os.listdir(tmp_path / "long") == ["c.md"]
    assert found(do(routed.ls, "/x").entries) == ["/x/m/", "/x/mm.md"]
    assert found(do(routed.ls, "/x/m").entries) == ["/x/m/b.md", "/x/m/d/", "/x/m/n/"]
    assert do(routed.read, "/x/m/none").error == "File '/x/m/none' not found"
    assert [one.content for one in do(routed.download, ["/x/m/b.md", "/x", "/a.md"])] == [
        b"hit",
        None,
        b"hit",
    ]
    assert all(do(routed.delete, path).error for path in ("/", "/x", "/x/m", "/x/m/n/"))


@pytest.mark.parametrize(
    ("pattern", "path", "wanted"),
    [
        ("*.md", None, ["/a.md", "/x/m/b.md", "/x/m/d/e.md", "/x/m/n/c.md", "/x/mm.md"]),
        ("/x/m/*.md", None, ["/x/m/b.md"]),
        ("**/m/*/*.md", "/x", ["/x/m/d/e.md", "/x/m/n/c.md"]),
        ("{b,c}.md", "/x/m", ["/x/m/b.md", "/x/m/n/c.md"]),
        ("/*.md", "/", ["/a.md"]),
    ],
)
def test_searches_cross_routes_as_if_there_were_none(routed, do, pattern, path, wanted):
    assert found(do(routed.glob, pattern, path).matches) == wanted
    assert found(do(routed.grep, "hit", path, pattern).matches) == wanted
    assert found(do(routed.grep, "hit", path, pattern, max_count=1).matches) == wanted[:1]


def test_two_routes_to_state_stay_apart(do):
    with in_a_graph() as state:
        files = Files(CompositeBackend(lambda rt: StateBackend(rt), {"/cache/": StateBackend()}))
        assert [do(files.write, path, "x").error for path in ("/a", "/cache/a")] == [None, None]
        assert found(do(files.glob, "*").matches) == ["/a", "/cache/a"]
    assert sorted(state["files"]) == ["/a", "/cache/a"]


def test_state_reads_older_forms_and_needs_no_thread(monkeypatch):
    async def scenario(backend):
        monkeypatch.setattr(asyncio.get_running_loop(), "run_in_executor", None)
        await backend.aedit("/b", "two", "2")
        return [match["text"] for match in (await backend.agrep("")).matches]

    with in_a_graph({"/a": {"content": ["one", "1"]}, "b": "two"}) as state:
        assert asyncio.run(scenario(StateBackend())) == ["one", "1", "2"]
    assert state["files"]["b"]["content"] == "2"


def test_a_mount_sees_whole_paths(tmp_path, do):
    other = FilesystemBackend(tmp_path / "other")
    files = Files(FilesystemBackend(tmp_path / "main"), {"/notes/AGENTS.md": other, "/skills/": other})
    assert do(files.ls, "/").entries == []
    for path in ("/notes/AGENTS.md", "/notes/mine.md", "/skills/s/SKILL.md"):
        do(files.write, path, "hit")
    assert found(other.glob("*").matches) == ["/notes/AGENTS.md", "/skills/s/SKILL.md"]
    everything = ["/notes/AGENTS.md", "/notes/mine.md", "/skills/s/SKILL.md"]
    assert found(do(files.glob, "**/*.md").matches) == found(do(files.grep, "hit").matches) == everything
    assert found(do(files.ls, "/notes").entries) == everything[:2]


def test_artifacts_stay_out_of_a_project_without_hiding_its_folders(tmp_path, do):
    (tmp_path / "conversation_history").mkdir()
    writer, reader = Files(FilesystemBackend(tmp_path)), Files(FilesystemBackend(tmp_path))
    with in_a_graph() as state:
        paths = [writer.artifact(folder, "a") for folder in ("conversation_history", "large_tool_results")]
        for path in paths:
            do(writer.append, path, "kept")
            assert do(reader.read_text, path) == "kept"
        assert found(do(reader.grep, "kept", "/large_tool_results").matches) == paths[1:]
        do(reader.write, "/conversation_history/theirs.py", "x")
    assert sorted(state["files"]) == paths
    assert [path.name for path in tmp_path.rglob("*")] == ["conversation_history", "theirs.py"]


class Guarded(FilesystemBackend):
    def write(self, file_path, content):
        return WriteResult(error="No secrets") if "password" in content else super().write(file_path, content)

    def edit(self, file_path, old_string, new_string, replace_all=False):
        if "password" in new_string:
            return EditResult(error="No secrets")
        return super().edit(file_path, old_string, new_string, replace_all)

    def grep(self, pattern, path=None, glob=None):
        return super().grep(pattern, path, glob)


@pytest.mark.parametrize("wrap", [lambda b: b, lambda b: lambda rt: b, lambda b: CompositeBackend(b, {})])
@pytest.mark.parametrize("kind", ["subclass", "six methods"])
def test_old_signatures_keep_their_policy_and_gain_the_options(tmp_path, do, kind, wrap):
    files = Files(wrap(Guarded(tmp_path) if kind == "subclass" else SixMethods()))
    version = do(files.write, "/a", "").version
    version = do(files.write, "/a", "one\n", if_version=version).version
    assert "already exists" in do(files.write, "/a", "x").error
    assert do(files.write, "/a", "password", overwrite=True).error == "No secrets"
    assert do(files.write, "/a", "1\nTwo\n", if_version=version).error is None
    assert do(files.append, "/a", "3").error is None
    assert do(files.read_text, "/a") == "1\nTwo\n3" and do(files.read_text, "/none") is None
    (match,) = do(files.grep, "^t.o", regex=True, ignore_case=True, context_lines=1, max_count=5).matches
    assert (match["line"], match["context_after"]) == (2, [{"line": 3, "text": "3"}])
    assert files.can("delete") == (kind == "subclass") and not files.can("execute")


def test_a_copy_that_an_overridden_write_makes_is_only_created(tmp_path, do):
    class KeepsFirstDraft(FilesystemBackend):
        def write(self, file_path, content):
            super().write("/first" + file_path, content)
            return super().write(file_path, content)

    files = Files(KeepsFirstDraft(tmp_path))
    version = do(files.write, "/a", "one").version
    assert do(files.write, "/a", "two", if_version=version).error is None
    assert do(files.write, "/a", "three", overwrite=True).error is None
    assert [(tmp_path / name).read_text() for name in ("a", "first/a")] == ["three", "one"]


def test_a_subclass_that_renames_paths_can_replace_its_files(tmp_path, do):
    class Prefixed(FilesystemBackend):
        def read(self, file_path, offset=0, limit=2000):
            return super().read("/tenant" + file_path, offset, limit)

        def write(self, file_path, content):
            return super().write("/tenant" + file_path, content)

    files = Files(Prefixed(tmp_path))
    do(files.write, "/a", "one")
    assert do(files.write, "/a", "two", if_version=do(files.read, "/a").version).error is None
    assert (tmp_path / "tenant/a").read_text() == "two"


def test_only_backends_that_are_not_ours_are_wrapped(tmp_path):
    for ours in (FilesystemBackend(tmp_path), StateBackend(), CompositeBackend(SixMethods(), {})):
        assert as_native(ours) is ours
    for theirs in (Guarded(tmp_path), SixMethods()):
        assert isinstance(as_native(theirs), ForeignBackend)


async def test_an_overridden_write_governs_awrite(tmp_path):
    backend = Guarded(tmp_path)
    assert (await backend.awrite("/a", "password")).error == "No secrets"
    assert [(await backend.awrite("/a", text, overwrite=True)).error for text in "xy"] == [None, None]
    assert (await Files(backend).append(ASYNC, "/a", "password")).error == "No secrets"


def test_write_file_replaces_a_file_through_an_overridden_write(tmp_path, run):
    (tmp_path / "a").write_bytes(b"old\r\n")
    writes = [call("write_file", file_path="/a", content=text) for text in ("new\n", "password")]
    model = ScriptedModel([call("read_file", file_path="/a"), *writes, "Done."])
    result = run(create_deep_agent(model, backend=Guarded(tmp_path)), "Go.")
    assert (tmp_path / "a").read_bytes() == b"new\r\n" and "No secrets" in result["messages"][-2].text


def test_abilities_are_told_by_shape(do):
    class Shell(SixMethods, BackendProtocol):
        shell_root = "/srv/app"

        def execute(self, command):
            return ExecuteResponse(command, 0)

    files = Files(CompositeBackend(Shell(), {"/m/": SixMethods()}))
    assert files.can("execute") and not files.can("delete")
    assert do(files.execute, "true", 5).output == "true"
    assert "not supported" in do(files.delete, "/a").error
    assert (
        files.shell_note() == "The file tools' `/` is `/srv/app/` in the shell. The shell can't reach `/m`."
    )


@pytest.mark.parametrize("text", ["a", "a\n", "a\n\n", "a\r\n", "a\r\nb\r\n\r\n", "a\nb"])
def test_a_backend_whose_read_drops_line_ends_is_changed_whole(text, do):
    backend = SixMethods()
    backend.files = {"/more": text, "/other": text}
    assert not do(Files(backend).append, "/more", "z").error
    assert not do(Files(backend).write, "/other", "z", overwrite=True).error
    assert backend.files == {"/more": text + "z", "/other": "z"}


class Flaky(SixMethods):
    """Its `write` replaces, and its `read` fails in words that don't say why."""

    def read(self, file_path, offset=0, limit=2000):
        return ReadResult(error="HTTP 503")

    def write(self, file_path, content):
        self.files[file_path] = content
        return WriteResult(path=file_path)


def test_a_file_that_cant_be_read_does_not_pass_for_new(do):
    backend = Flaky()
    backend.files["/a"] = "work"
    files = Files(backend)
    assert "HTTP 503" in do(files.write, "/a", "x").error
    assert "HTTP 503" in do(files.append, "/a", "x").error
    with pytest.raises(OSError, match="HTTP 503"):
        do(files.capture, "/a", follow=True)
    assert do(files.read_text, "/b") is None
    assert not do(files.write, "/b", "new").error
    assert backend.files == {"/a": "work", "/b": "new"}


def test_a_backend_may_raise_for_a_missing_file(do):
    class Raising(SixMethods):
        def read(self, file_path, offset=0, limit=2000):
            return ReadResult(file_data={"content": self.files[file_path], "encoding": "utf-8"})

    files = Files(Raising())
    assert do(files.read_text, "/a") is None
    assert not do(files.write, "/a", "new").error
    assert do(files.read_text, "/a") == "new"


def test_a_search_that_hangs_is_given_up(do):
    released = threading.Event()

    class Hanging(SixMethods):
        search_timeout = 0.01

        def glob(self, pattern, path="/"):
            released.wait(60)

        def grep(self, pattern, path=None, glob=None):
            released.wait(60)

        async def agrep(self, pattern, path=None, glob=None):
            await asyncio.sleep(60)

    files = Files(Hanging())
    try:
        assert "glob timed out after 0.01 s" in do(files.glob, "*").error
        assert "grep timed out after 0.01 s" in do(files.grep, "x").error
    finally:
        released.set()
