import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from benthic import create_deep_agent, rewind
from benthic._core.io import ASYNC, SYNC, drive
from benthic._files.files import Files
from benthic.backends import (
    CompositeBackend,
    FilesystemBackend,
    LocalShellBackend,
    PolicyBackend,
    StateBackend,
)
from benthic.testing import BackendConformance, ScriptedModel, call
from tests.support.agents import thread
from tests.support.file_model import check_against_dict
from tests.support.places import SixMethods
from tests.support.rewinding import check_a_turn_and_its_rewind, journaled


def no_keys(path, text):
    return "it holds a key" if "sk-live" in text else None


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "root").mkdir()
    return FilesystemBackend(tmp_path / "root")


@pytest.fixture(params=["sync", "async"])
def do(request):
    """`do(backend, "edit", ...)`, the way that the tools would."""

    def do(backend, name, *args, **options):
        method = getattr(Files(backend), name)
        if request.param == "sync":
            return drive(method(SYNC, *args, **options))
        return asyncio.run(method(ASYNC, *args, **options))

    return do


class TestConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, disk, tmp_path):
        limits = {"rate_limit": (1000, 1), "max_bytes": 1000, "read_only": ["/locked"]}
        return PolicyBackend(disk, check=no_keys, audit=tmp_path / "audit.jsonl", **limits)


class TestAroundAForeignBackend(BackendConformance):
    @pytest.fixture
    def backend(self):
        return PolicyBackend(SixMethods(), check=no_keys, max_bytes=1000)

    def test_what_it_lacks_is_an_error_result(self, backend):
        assert "not supported" in backend.delete("/a").error


@pytest.mark.parametrize("rule", [{"check": no_keys}, {"max_bytes": 6}])
def test_every_way_of_writing_is_judged_by_its_outcome(disk, do, rule):
    backend = PolicyBackend(disk, **rule)
    assert do(backend, "write", "/a", "sk-_").error is None
    results = [
        do(backend, "write", "/b", "sk-live"),
        do(backend, "write", "/a", "sk-live", overwrite=True),
        do(backend, "edit", "/a", "_", "live"),
        do(backend, "append", "/a", "sk-live"),
        do(backend, "append", "/b", "sk-live"),
        *do(backend, "upload", [("/b", "sk-live".encode("utf-16"))]),
    ]
    assert ["refused by policy" in result.error for result in results] == [True] * 6
    assert [(path.name, path.read_text()) for path in disk.cwd.iterdir()] == [("a", "sk-_")]


def test_a_file_over_the_limit_may_shrink_and_appends_at_once_stay_within_it(disk):
    disk.write("/big", "abcdefgh")
    backend = PolicyBackend(disk, max_bytes=5)
    assert backend.edit("/big", "ab", "").error is None
    backend.write("/a", "")
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: drive(Files(backend).append(SYNC, "/a", "x")), range(12)))
    assert (disk.cwd / "a").read_text() == "xxxxx"


def test_read_only_covers_links_other_spellings_and_folders_above(disk, do):
    disk.write("/app/config/a", "kept")
    (disk.cwd / "link").symlink_to("app/config")
    backend = PolicyBackend(disk, read_only=["/app/config/**"])
    results = [
        do(backend, "edit", "/link/a", "kept", "x"),
        do(backend, "write", "app/x/../config/new", "x"),
        do(backend, "append", "/app//config/a", "x"),
        do(backend, "delete", "/app"),
        *do(backend, "upload", [("/app/config/a", b"x")]),
    ]
    assert {result.error for result in results} == {"Error: refused by policy: '/app/config' is read-only."}
    assert do(backend, "read", "/link/a").file_data["content"] == "kept"
    assert do(backend, "write", "/app/config2", "x").error is None


def test_the_rate_limit_covers_commands_and_recovers(tmp_path, do, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr("benthic.backends.policy.time", clock := Clock())
    backend = PolicyBackend(LocalShellBackend(tmp_path), rate_limit=(2, 60))
    assert do(backend, "ls", "/").error is None
    assert do(backend, "execute", "echo hi").output == "hi\n"
    assert "try again in 60.0 s" in do(backend, "execute", "touch a").output
    assert not (tmp_path / "a").exists()
    clock.now = 60
    assert do(backend, "ls", "/").error is None


def test_the_audit_log_has_each_outcome_and_no_content(disk, do, tmp_path):
    backend = PolicyBackend(disk, check=no_keys, audit=tmp_path / "audit.jsonl")
    do(backend, "write", "/a\nb", "private words")
    do(backend, "edit", "/a\nb", "absent", "x")
    do(backend, "upload", [("/k", b"sk-live")])
    log = (tmp_path / "audit.jsonl").read_text()
    assert [
        (one["operation"], one["target"], one["outcome"]) for one in map(json.loads, log.splitlines())
    ] == [
        ("write", "/a\nb", "ok"),
        ("edit", "/a\nb", "error"),
        ("upload", "/k", "refused"),
    ]
    assert "private" not in log


def test_a_broken_check_refuses_and_a_broken_log_is_reported(disk, caplog):
    assert "ZeroDivisionError" in PolicyBackend(disk, check=lambda *_: 1 / 0).write("/a", "x").error
    assert "a reason or None" in PolicyBackend(disk, check=lambda *_: False).write("/a", "x").error
    assert PolicyBackend(disk, audit=lambda _: 1 / 0).write("/a", "x").error is None
    assert "An audit record was lost" in caplog.text
    with pytest.raises(ValueError, match="not the pattern"):
        PolicyBackend(disk, read_only=["*.lock"])


def test_the_wrapped_backends_abilities_are_kept(disk, do):
    shell = LocalShellBackend(disk.cwd)
    for inner in (disk, shell, SixMethods(), CompositeBackend(shell, {"/m/": disk})):
        wrapped, plain = Files(PolicyBackend(inner)), Files(inner)
        assert [wrapped.can("execute"), wrapped.can("delete"), wrapped.shell_note()] == [
            plain.can("execute"),
            plain.can("delete"),
            plain.shell_note(),
        ]
    backend = PolicyBackend(shell, check=no_keys)
    assert backend.id == shell.id
    assert do(backend, "write", "/a", "one").version == do(disk, "version", "/a")
    saved = do(backend, "capture", "/a", follow=True)
    do(backend, "delete", "/a")
    assert do(backend, "restore", "/a", saved["/a"]) is None
    assert (disk.cwd / "a").read_text() == "one"


def test_the_model_sees_the_refusal_and_goes_on(run):
    script = [call("write_file", file_path=f"/{text}", content=text) for text in ("sk-live", "fine")]
    agent = create_deep_agent(
        ScriptedModel([*script, "done"]), backend=PolicyBackend(StateBackend(), check=no_keys)
    )
    result = run(agent, "go")
    assert "it holds a key" in result["messages"][2].text
    assert list(result["files"]) == ["/fine"]


def test_a_turn_and_its_rewind(disk, run, tmp_path):
    backend = PolicyBackend(disk, check=no_keys, max_bytes=100, read_only=["/locked"], audit=[].append)
    check_a_turn_and_its_rewind(backend, run, tmp_path)


def test_a_rewind_keeps_a_folder_that_the_rate_limit_hides(disk, tmp_path):
    backend = PolicyBackend(disk, rate_limit=(5, 3600))
    agent = journaled(backend, tmp_path, call("write_file", file_path="/new/a", content="the agent's"))
    agent.invoke({"messages": ["go"]}, thread())
    disk.write("/new/b", "a person's")
    while not backend.ls("/").error:
        pass
    assert rewind(agent, thread()).restored == ["/new/a"]
    assert [path.name for path in (disk.cwd / "new").iterdir()] == ["b"]


def test_random_operations_agree_with_a_dict(tmp_path_factory):
    def opened():
        disk = FilesystemBackend(tmp_path_factory.mktemp("root"))
        return nullcontext(PolicyBackend(disk, check=no_keys, max_bytes=10_000))

    check_against_dict(opened)
