"""The real langsmith client against a stand-in on loopback. The service itself was not in reach."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from benthic import rewind
from benthic.backends import ContextHubBackend
from benthic.testing import BackendConformance, call
from tests.support.agents import thread
from tests.support.file_model import check_against_dict
from tests.support.rewinding import check_a_turn_and_its_rewind, journaled
from tests.support.storage import HubServer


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


def test_a_repository_made_by_someone_else_since_the_pull_is_not_overwritten(hub):
    backend = connect(hub)
    assert not backend.has_prior_commits()
    hub.commit({"a": text("theirs")})
    assert "already exists" in backend.write("/a", "mine").error
    assert hub.files == {"a": text("theirs")}


def test_a_commit_whose_answer_is_lost_is_not_made_twice(hub):
    hub.commit({"a": text("x")})
    backend = connect(hub)
    hub.lose_answer = lambda: hub.commit({"b": text("theirs")})
    assert backend.edit("/a", "x", "x y").error is None
    assert hub.files["a"] == text("x y")
    hub.lose_answer = lambda: hub.commit({"a": text("x z y, and theirs")})
    assert "answer was lost" in backend.edit("/a", "x", "x z").error
    assert hub.files["a"] == text("x z y, and theirs")


def test_the_same_edit_from_two_clients_counts_twice(hub):
    hub.commit({"a": text("end")})
    one, other = connect(hub), connect(hub)
    one.read("/a")
    assert [client.edit("/a", "end", "+ end").error for client in (other, one)] == [None, None]
    assert hub.files["a"] == text("+ + end")


def test_a_turn_and_its_rewind(hub, run, tmp_path):
    check_a_turn_and_its_rewind(connect(hub), run, tmp_path)


def test_a_rewind_sees_commits_made_since_the_pull(hub, tmp_path):
    hub.commit({"a": text("one")})
    edit = call("edit_file", file_path="/a", old_string="one", new_string="two")
    agent = journaled(connect(hub), tmp_path, edit)
    agent.invoke({"messages": ["go"]}, thread())
    hub.commit({"a": text("two, and theirs")})
    assert rewind(agent, thread()).conflicts == ["/a"]
    assert hub.files["a"] == text("two, and theirs")


def test_random_operations_agree_with_a_dict():
    @contextmanager
    def opened():
        with closing(HubServer()) as hub:
            yield connect(hub)

    check_against_dict(opened, examples=10)
