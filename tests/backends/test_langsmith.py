"""The real langsmith client against stand-ins on loopback. Neither service itself was in reach."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from benthic.backends import ContextHubBackend, LangSmithSandbox
from benthic.testing import BackendConformance
from tests.support.sandboxes import alive, rooted
from tests.support.services import wait_for
from tests.support.storage import HubServer, SandboxServer


@pytest.fixture
def hub():
    with closing(HubServer()) as server:
        yield server


def connect(hub, name="agent"):
    return ContextHubBackend(name, client=hub.client())


def text(content):
    return {"type": "file", "content": content}


class TestHubConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, hub):
        return connect(hub)

    def test_transfers_keep_exact_bytes(self, backend):
        data = "\ufeffa\r\nb\n你好".encode()
        responses = backend.upload_files([("/a", data), ("/b", b"\xff")])
        assert [one.error for one in responses] == [None, "invalid_path"]  # the Hub holds only UTF-8
        backend.refresh()
        assert [one.content for one in backend.download_files(["/a", "/b"])] == [data, None]

    def test_an_edit_keeps_the_encoding_and_line_ends(self, backend):
        backend.upload_files([("/a", "\ufeffa\r\nb\r\nc".encode())])
        backend.edit("/a", "a\nb", "x\ny")
        assert backend.download_files(["/a"])[0].content == "\ufeffx\r\ny\r\nc".encode()


def test_it_pulls_once_and_each_change_is_a_commit(hub):
    hub.commit({"a.md": text("one"), "skills/s": {"type": "skill", "repo_handle": "shared"}})
    backend = connect(hub)
    assert hub.pulls == 0
    backend.edit("/a.md", "one", "two")
    backend.upload_files([("/d/b", b"b"), ("/d/c", b"c")])
    backend.delete("/d")
    assert backend.read("/a.md").file_data["content"] == "two"
    assert (hub.pulls, len(hub.commits), sorted(hub.files)) == (1, 4, ["a.md", "skills/s"])
    assert backend.get_linked_entries() == {"skills/s": "shared"}


def test_the_first_write_creates_the_repository(hub):
    backend = connect(hub)
    assert not backend.has_prior_commits()
    backend.write("/a.md", "one")
    assert backend.has_prior_commits()
    assert hub.files == {"a.md": text("one")}


def test_a_change_is_made_again_on_top_of_someone_elses(hub):
    hub.commit({"a": text("one two")})
    backend = connect(hub)
    version = backend.read("/a").version
    hub.commit({"a": text("ONE two"), "d/x": text("x")})
    assert "changed" in backend.write("/a", "mine", if_version=version).error
    hub.commit({"a": text("ONE two three")})
    assert backend.edit("/a", "two", "TWO").error is None
    hub.commit({"b": text("theirs")})
    assert "already exists" in backend.write("/b", "mine").error
    hub.commit({"c": text("c")})
    assert backend.delete("/d").error is None
    hub.commit({"e": text("e")})
    assert backend.upload_files([("/f", b"f")])[0].error is None
    assert hub.conflicts == 5
    assert [entry["content"] for entry in hub.files.values()] == ["ONE TWO three", "theirs", "c", "e", "f"]


def test_many_clients_lose_no_edit(hub):
    hub.commit({"a": text("end")})
    clients = [connect(hub) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda n: clients[n % 4].edit("/a", "end", f"{n} end").error, range(16))) == {
            None
        }
    assert sorted(map(int, hub.files["a"]["content"].split()[:-1])) == list(range(16))


@pytest.mark.parametrize("status", [403, 409])
def test_a_refused_commit_changes_nothing(hub, status):
    hub.commit({"a": text("one")})
    hub.refuse = status
    backend = connect(hub)
    assert "Hub unavailable" in backend.edit("/a", "one", "two").error
    assert "Hub unavailable" in backend.upload_files([("/a", b"two")])[0].error
    assert backend.read("/a").file_data["content"] == "one"


def test_a_pinned_commit_is_read_only(hub):
    first = hub.commit({"a": text("one")})
    hub.commit({"a": text("two")})
    backend = connect(hub, f"agent:{first[:8]}")
    assert backend.read("/a").file_data["content"] == "one"
    assert "read-only" in backend.write("/b", "x").error


@pytest.fixture(scope="module")
def sandbox_server():
    with closing(SandboxServer()) as server:
        yield server


@pytest.fixture
def sandbox(sandbox_server):
    return LangSmithSandbox(sandbox_server.sandbox())


class TestSandboxConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, sandbox, tmp_path):
        return rooted(sandbox, tmp_path)


def test_commands_and_time_outs(sandbox):
    result = sandbox.execute("printf out; printf err >&2; exit 3")
    assert (sandbox.id, result.output, result.exit_code) == ("test", "out\nerr", 3)
    result = sandbox.execute("echo so far; sleep 300", timeout=2)
    assert (result.output[:6], result.exit_code) == ("so far", 124)


async def test_cancelling_kills_the_command(sandbox, tmp_path):
    task = asyncio.create_task(sandbox.aexecute(f"cd {tmp_path}; echo $$ >p; mv p pid; sleep 300"))
    await asyncio.to_thread(wait_for, (tmp_path / "pid").exists, "the command to start")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_for(lambda: not alive(int((tmp_path / "pid").read_text())), "the command to end", 30)


def test_large_files_go_through_the_services_own_transfer(sandbox, sandbox_server, tmp_path):
    before = len(sandbox_server.commands)
    assert sandbox.write(f"{tmp_path}/a", "x" * 3_000_000 + "y").error is None
    assert sandbox.edit(f"{tmp_path}/a", "y", "z").error is None
    assert (tmp_path / "a").read_text() == "x" * 3_000_000 + "z"
    assert len(sandbox_server.commands) - before < 15
    errors = [one.error for one in sandbox.download_files([f"{tmp_path}/none", str(tmp_path), "relative"])]
    assert errors == ["file_not_found", "is_directory", "invalid_path"]
