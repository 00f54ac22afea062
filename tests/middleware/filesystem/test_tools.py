import json
import re

import pytest
from langchain.tools import ToolRuntime
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware import Budget, BudgetMiddleware, FilesystemMiddleware
from benthic.testing import ScriptedModel, call
from benthic.text.tokens import count_tokens
from tests.support.file_tools import Driver, put
from tests.support.providers import ModelServer


@pytest.fixture
def disk(run, tmp_path):
    return Driver(run, FilesystemMiddleware(backend=FilesystemBackend(tmp_path)))


def test_each_tool_answers_on_state_files(run):
    driver = Driver(run, FilesystemMiddleware())
    results = driver.turn(
        call("write_file", file_path="notes/a.txt", content="one\ntwo\n"),
        call("edit_file", file_path="/notes/a.txt", old_string="two", new_string="2"),
        call("edit_file", file_path="/notes/a.txt", new_string="three\n", append=True),
        call("read_file", file_path="/notes/a.txt", offset=1, limit=1),
        call("ls", path="/"),
        call("glob", pattern="*.txt"),
        call("grep", pattern="e", output_mode="content"),
        call("grep", pattern="e", output_mode="count"),
        call("delete", file_path="/notes"),
        call("ls", path="/"),
    )
    assert [result.content for result in results] == [
        "Updated file /notes/a.txt",
        "Successfully replaced 1 instance(s) of the string in '/notes/a.txt'",
        "Appended to '/notes/a.txt'",
        "@@ lines 2-2 of 3 | next offset 2 @@\n2",
        "['/notes/']",
        "['/notes/a.txt']",
        "/notes/a.txt:\n  1: one\n  3: three",
        "/notes/a.txt: 2",
        "Deleted /notes",
        "No files found",
    ]
    assert "execute" not in driver.offered


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (call("read_file", file_path="/none"), "Error: File '/none' not found"),
        (call("read_file", file_path="../a"), "traversal"),
        (call("read_file", file_path="~/a"), "traversal"),
        (call("read_file", file_path="/a\0"), "NUL"),
        (call("read_file", file_path="/a", offset=5), "exceeds file length"),
        (call("read_file", file_path="/a", char_offset=5), "past the end of line 1"),
        (call("write_file", file_path="/b", content="\ud800"), "surrogate"),
        (call("edit_file", file_path="/a", old_string="", new_string="x"), "cannot be empty"),
        (call("edit_file", file_path="/a", old_string="a", new_string="x", append=True), "not both"),
        (call("delete", file_path=""), "root"),
        (call("delete", file_path="."), "root"),
        (call("grep", pattern="(", regex=True), "reg"),
        (call("execute", command="true"), "Execution not available"),
    ],
)
def test_bad_input_is_an_error_result_and_changes_nothing(disk, tmp_path, bad, cause):
    put(tmp_path, {"a": "a\n"})
    [result] = disk.turn(bad)
    assert result.status == "error" and cause in result.content
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a\n"}


def test_the_edits_of_one_reply_apply_in_order(disk, tmp_path):
    put(tmp_path, {"a": "<0>"})
    disk.turn(
        [call("edit_file", file_path="/a", old_string=f"<{n}>", new_string=f"<{n + 1}>") for n in range(12)]
    )
    assert (tmp_path / "a").read_text() == "<12>"


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        pytest.param(
            "first\n" + "".join(f"{n:09}," for n in range(500_000)) + "\nlast", 20000, id="5 MB line"
        ),
        pytest.param("\n".join("汉字" * (n % 90) for n in range(300)), 100, id="Chinese"),
        pytest.param("\n\n\nab\n\n\n" + "x" * 40 + "\n\n\nend", 1, id="blank lines"),
    ],
)
def test_following_the_headers_reaches_every_character(tmp_path, text, tokens):
    put(tmp_path, {"a": text})
    read_file = FilesystemMiddleware(
        backend=FilesystemBackend(tmp_path), tool_token_limit_before_evict=tokens
    ).tools[1]
    runtime = ToolRuntime(
        state={}, context=None, tool_call_id="1", store=None, stream_writer=print, config={}
    )
    where, parts = {}, []
    while where is not None:
        page = read_file.invoke({"file_path": "/a", "limit": 2, "runtime": runtime, **where}).content
        header, body = re.search(r"@@ (.*?) @@\n(.*)", page, re.DOTALL).groups()
        assert count_tokens(body) <= tokens
        if found := re.search(r"offset=(\d+), char_offset=(\d+)", header):
            where = {"offset": int(found[1]), "char_offset": int(found[2])}
        elif found := re.search(r"next offset (\d+)", header):
            where, body = {"offset": int(found[1])}, body + "\n"
        else:
            where = None
        parts.append(body)
    assert "".join(parts) == text


def test_empty_files_and_empty_windows_are_explained(disk, tmp_path):
    put(tmp_path, {"empty": "", "a": "a\n"})
    assert "empty contents" in disk.text(call("read_file", file_path="/empty"))
    assert "empty contents" in disk.text(call("read_file", file_path="/empty", offset=5))
    assert "`limit` of 0 asks for no lines" in disk.text(call("read_file", file_path="/a", limit=0))
    assert disk.text(call("read_file", file_path="/a", offset=-3)).endswith("@@ lines 1-1 of 1 @@\na")


def test_grep_options(disk, tmp_path):
    put(tmp_path, {"a.py": "x\nFoo\nfoo\ny\nz\n", "out/b.py": "foo\n", ".gitignore": "out/\n"})
    assert disk.text(call("grep", pattern="foo")) == "/a.py"
    assert disk.text(call("grep", pattern="foo", include_ignored=True)) == "/a.py\n/out/b.py"
    assert "regex=true" in disk.text(call("grep", pattern="x|y"))
    assert disk.text(call("grep", pattern="x|y", regex=True, output_mode="count")) == "/a.py: 2"
    shown = disk.text(call("grep", pattern="foo", ignore_case=True, context_lines=1))
    assert shown == "/a.py:\n  1- x\n  2: Foo\n  3: foo\n  4- y"
    assert "incomplete" in disk.text(call("grep", pattern="oo", max_count=1))


def test_long_listings_are_cut_and_say_so(run, tmp_path):
    put(tmp_path, {f"file{n:03}": "hit" for n in range(200)})
    driver = Driver(
        run, FilesystemMiddleware(backend=FilesystemBackend(tmp_path), tool_token_limit_before_evict=100)
    )
    for result in driver.turn([call("ls", path="/"), call("glob", pattern="*"), call("grep", pattern="hit")]):
        assert "/file000" in result.content and "results truncated" in result.content
        assert len(result.content) <= 400


def test_execute(run, tmp_path):
    driver = Driver(run, FilesystemMiddleware(backend=LocalShellBackend(tmp_path), max_execute_timeout=50))
    _, ran, refused = driver.turn(
        [
            call("write_file", file_path="/t.sh", content="echo hi; exit 3"),
            call("execute", command=". ./t.sh"),
        ],
        call("execute", command="true", timeout=51),
    )
    assert ran.content.startswith("hi\n") and ran.content.endswith("[Command failed with exit code 3]")
    assert ran.artifact == {"truncated": False, "exit_code": 3}
    assert "exceeds maximum allowed (50s)" in refused.content
    assert str(tmp_path) in driver.prompt


@pytest.mark.parametrize(
    ("seconds", "asked", "most"), [(60, None, 60), (60, 500, 60), (60, 5, 5), (3000, None, None)]
)
def test_a_budget_shortens_a_time_out_and_never_extends_it(run, tmp_path, seconds, asked, most):
    given = []

    class Shell(LocalShellBackend):
        def execute(self, command, *, timeout=None):
            given.append(timeout)
            return super().execute(command, timeout=timeout)

    files = FilesystemMiddleware(backend=Shell(tmp_path, timeout=100))
    Driver(run, BudgetMiddleware(Budget(max_seconds=seconds)), files).turn(
        call("execute", command=":", timeout=asked)
    )
    assert given == [None] if most is None else 0 < given[0] <= most


def test_a_tool_of_the_users_named_execute_stays_on_offer(run):
    @tool
    def execute(query: str) -> str:
        """Run a query."""
        return "rows"

    driver = Driver(run, FilesystemMiddleware(), tools=[execute])
    assert driver.text(call("execute", query="q")) == "rows"
    assert "execute" in driver.offered


def test_choosing_and_describing_tools():
    tools = FilesystemMiddleware(
        tools=["grep", "read_file"], custom_tool_descriptions={"grep": "Mine."}
    ).tools
    assert [each.name for each in tools] == ["read_file", "grep"]
    assert tools[1].description == "Mine."


def test_the_schemas_are_short_and_only_readers_are_idempotent():
    tools = FilesystemMiddleware().tools
    assert len(json.dumps([convert_to_openai_tool(each) for each in tools])) < 5000
    assert [each.name for each in tools if each.metadata] == ["ls", "read_file", "glob", "grep"]


@pytest.mark.parametrize(
    "settings", [{"max_execute_timeout": 0}, {"grep_max_count": 0}, {"tools": ["ls"]}, {"overwrite": True}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        FilesystemMiddleware(**settings)


def test_a_file_named_mkv_is_text_or_video_by_its_content(disk, tmp_path):
    put(tmp_path, {"notes.mkv": "plain words", "film.mkv": b"\x1aE\xdf\xa3" + bytes(range(256))})
    assert disk.text(call("read_file", file_path="/notes.mkv")).endswith("\nplain words")
    (block,) = disk.text(call("read_file", file_path="/film.mkv"))
    assert (block["type"], block["mime_type"]) == ("video", "video/x-matroska")


@pytest.mark.parametrize(("name", "kind"), [("a.mp3", "audio"), ("a.mp4", "video")])
def test_sound_and_video_are_blocks_and_never_base64_text(run, tmp_path, name, kind):
    put(tmp_path, {name: bytes(range(256))})
    model = ScriptedModel([call("read_file", file_path=name), "Done."])
    state = run(create_deep_agent(model, backend=FilesystemBackend(tmp_path)), "Go.")
    (block,) = state["messages"][-2].content
    assert block["type"] == kind
    assert not any(block["base64"] in message.text for message in model.requests[-1])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_client_that_can_send_no_video_sends_a_note(tmp_path, api):
    put(tmp_path, {"a.mp4": bytes(range(256))})
    with ModelServer([call("read_file", file_path="a.mp4"), "Done."]) as server:
        model = server.client(api, profile={})
        create_deep_agent(model, backend=FilesystemBackend(tmp_path)).invoke({"messages": "Go."})
    assert "does not support video" in json.dumps(server.requests[-1].body)
