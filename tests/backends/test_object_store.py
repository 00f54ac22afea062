import subprocess
import sys
import uuid
from contextlib import closing, nullcontext

import pytest
from obstore.store import MemoryStore, S3Store

from benthic.backends import ObjectStoreBackend
from benthic.testing import BackendConformance
from tests.support.file_model import check_against_dict
from tests.support.rewinding import check_a_turn_and_its_rewind
from tests.support.storage import LossyProxy, S3Server


@pytest.fixture(scope="module")
def s3():
    server = S3Server()
    yield server
    server.close()


@pytest.fixture
def options(s3, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return {**s3.options, "prefix": uuid.uuid4().hex}


@pytest.fixture
def backend(options):
    return ObjectStoreBackend(S3Store(**options))


class TestOnS3(BackendConformance):
    strict = True


class TestInMemory(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self):
        return ObjectStoreBackend(MemoryStore())


def test_random_operations_agree_with_a_dict(options):
    check_against_dict(
        lambda: nullcontext(ObjectStoreBackend(S3Store(**{**options, "prefix": uuid.uuid4().hex})))
    )


EDITOR = """
import sys
from obstore.store import S3Store
from benthic.backends import ObjectStoreBackend
backend = ObjectStoreBackend(S3Store(**{options!r}))
print(flush=True)
input()
print(backend.write("/once", sys.argv[1]).error is None)
for number in range(8):
    assert backend.edit("/log", "end", f"{{sys.argv[1]}}{{number}} end").error is None
"""


def test_processes_lose_no_edit_and_only_one_creates_a_file(backend, options):
    backend.write("/log", "end")
    command, pipe = [sys.executable, "-c", EDITOR.format(options=options)], subprocess.PIPE
    editors = [subprocess.Popen([*command, name], stdin=pipe, stdout=pipe, bufsize=0) for name in "abcd"]
    for editor in editors:
        editor.stdout.readline()
    for editor in editors:
        editor.stdin.write(b"\n")
    assert sorted(editor.communicate()[0].strip() for editor in editors) == [b"False"] * 3 + [b"True"]
    assert {editor.returncode for editor in editors} == {0}
    words = backend.read("/log").file_data["content"].split()[:-1]
    assert sorted(words) == [f"{name}{number}" for name in "abcd" for number in range(8)]


def test_listings_go_past_one_page(backend):
    for number in range(1050):
        backend.store.put(f"d/{number}.txt", b"")
    assert len(backend.ls("/d").entries) == len(backend.glob("*.txt").matches) == 1050
    assert backend.delete("/d").error is None
    assert backend.ls("/").entries == []


def test_a_file_over_the_limit_is_still_paged_and_searched(options):
    backend = ObjectStoreBackend(S3Store(**options), max_file_size_mb=0.1)
    backend.store.put("big.log", "".join(f"row {number}\n" for number in range(700_000)).encode())
    assert backend.read("/big.log", 699_999).file_data["content"] == "row 699999\n"
    assert [one["line"] for one in backend.grep("row 650000").matches] == [650_001]
    assert "max_file_size_mb" in backend.edit("/big.log", "row 1\n", "").error


def test_a_url_names_the_bucket_and_the_prefix(backend, options):
    backend.write("/a", "shared")
    url = f"s3://{options.pop('bucket')}/{options.pop('prefix')}"
    assert ObjectStoreBackend(url, **options).read("/a").file_data["content"] == "shared"


def test_failures_are_results_that_name_the_cause(backend, options):
    assert "control characters" in backend.write("/a\nb", "x").error
    refused = ObjectStoreBackend(S3Store(**{**options, "secret_access_key": "wrong"}))
    for result in (refused.read("/a"), refused.write("/a", "x"), refused.ls("/"), refused.grep("x")):
        assert "credentials" in result.error
        assert "127.0.0.1" not in result.error
    assert "no such bucket" in ObjectStoreBackend(S3Store(**{**options, "bucket": "absent"})).ls("/").error


def test_a_store_without_conditional_writes_is_refused(tmp_path):
    with pytest.raises(ValueError, match="FilesystemBackend"):
        ObjectStoreBackend(tmp_path.as_uri())


def test_a_change_whose_answer_is_lost_is_made_once(backend, options):
    with closing(LossyProxy(options["endpoint"])) as proxy:
        unlucky = ObjectStoreBackend(S3Store(**{**options, "endpoint": proxy.url}))
        proxy.lose_answer = lambda: backend.edit("/a", "end", "theirs end")
        assert unlucky.write("/a", "end").error is None
        proxy.lose_answer = lambda: backend.edit("/a", "theirs", "THEIRS")
        assert unlucky.edit("/a", "end", "mine end").error is None
    assert backend.read("/a").file_data["content"] == "THEIRS mine end"


def test_an_edit_keeps_the_content_type_and_metadata(backend):
    attributes = {"Content-Type": "text/html", "Cache-Control": "no-cache", "owner": "docs"}
    backend.store.put("a.html", b"one", attributes=attributes)
    assert backend.edit("/a.html", "one", "two").error is None
    assert backend.store.get("a.html").attributes.items() > attributes.items()


def test_a_turn_and_its_rewind(backend, run, tmp_path):
    check_a_turn_and_its_rewind(backend, run, tmp_path)
