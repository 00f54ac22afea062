"""`benthic run --stream-json`, and that docs/scripting.md describes exactly what it prints."""

import inspect
import json
import re
import subprocess
import threading
from typing import get_args

import pytest
from langchain_core.messages import AIMessage

from benthic.cli.commands.json_events import JsonFrontend
from benthic.cli.commands.json_lines import FIELDS, VERSION, JsonLines
from benthic.cli.session import events
from benthic.testing import call
from tests.support.command import COMMAND, served_by
from tests.support.providers import Drop, HttpError, ModelServer
from tests.support.services import ROOT


def documented():
    """The fields of each type of line, from the page's table."""
    page = (ROOT / "docs/scripting.md").read_text().partition("## A stream of events")[2]
    rows = re.findall(r"^\| `(\w+)` \| (`.*?) \|", page, re.MULTILINE)
    return {kind: tuple(re.findall(r"`(\w+)`", fields)) for kind, fields in rows if kind != "type"}


def parsed(ran):
    lines = [json.loads(line) for line in ran.out.splitlines()]
    for line in lines[:-1]:
        assert tuple(line)[1:] == documented()[line["type"]]
    assert lines[-1]["type"] == "result" and lines[-1]["version"] == VERSION
    return lines


def of(lines, kind, *fields):
    return [tuple(line[field] for field in fields) for line in lines if line["type"] == kind]


def test_the_docs_list_every_line_and_field():
    assert {kind: fields for kind, fields in documented().items() if kind != "result"} == FIELDS


@pytest.mark.parametrize("event", get_args(events.Event), ids=lambda kind: kind.__name__)
def test_every_event_has_a_json_form(event):
    assert f"case events.{event.__name__}(" in inspect.getsource(JsonFrontend.show)


def test_a_turn_is_told_line_by_line(benthic, project):
    (project / "a.txt").write_text("one")
    (project / "benthic.toml").write_text('allow_commands = ["ls"]')
    plan = call("write_todos", todos=[{"content": "Survey", "status": "completed"}])
    script = [
        AIMessage("First é\x1b[2J\u2028 this.", tool_calls=[plan, call("execute", command="echo hi; false")]),
        call("task", subagent_type="general-purpose", description="Look"),
        call("ls", path="/"),
        "Nothing there.",
        Drop("Half of"),
        "<think>Enough.</think>All done.",
    ]
    with ModelServer(script) as server:
        ran = benthic("run", "see @a.txt @b.txt", "-t", "job", "--stream-json", "-y", *served_by(server))
    lines = parsed(ran)
    assert ran.status == 0 and ran.out.isascii() and "\x1b" not in ran.out
    assert lines[0] == {
        "type": "start",
        "version": 1,
        "thread_id": "job",
        "model": "openai:gpt-4.1",
        "mode": "everything",
        "folder": str(project),
    }
    [(untrusted,), (missing,)] = of(lines, "warning", "text")
    assert "benthic trust" in untrusted and "@b.txt" in missing
    assert of(lines, "attachment", "name", "kind") == [("/a.txt", "text")]
    said = "".join(text for (text,) in of(lines, "text", "text"))
    assert said.startswith("First é\x1b[2J\u2028 this.") and said.endswith("All done.")
    assert of(lines, "notice", "discards_text") == [(True,)]
    calls = dict(of(lines, "tool_call", "name", "id"))
    assert len(of(lines, "tool_call")) == 4
    assert sorted(of(lines, "tool_result", "name", "agent", "is_error")) == [
        *[("execute", None, True), ("ls", calls["task"], False)],
        *[("task", None, False), ("write_todos", None, False)],
    ]
    assert of(lines, "subagent", "id", "status") == [(calls["task"], "started"), (calls["task"], "finished")]
    assert "".join(text for (text,) in of(lines, "reasoning", "text")).strip() == "Enough."
    assert (calls["task"], "Nothing there.") in of(lines, "reply", "agent", "text")
    assert of(lines, "todos", "items")[-1] == ([{"content": "Survey", "status": "completed"}],)
    assert of(lines, "usage", "usage")[-1] == (lines[-1]["usage"],)
    assert tuple(lines[-1])[1:] == documented()["result"] and lines[-1]["answer"] == "All done."


async def test_a_commands_output_and_steering_have_their_lines(capsys):
    frontend = JsonFrontend(JsonLines())
    await frontend.show(events.Output("call_1", "hi\n", agent="task_1", job_id="job-1"))
    await frontend.show(events.Steered("Use tabs."))
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"type": "command_output", "agent": "task_1", "id": "call_1", "job_id": "job-1", "text": "hi\n"},
        {"type": "steer", "text": "Use tabs."},
    ]


def test_a_pause_and_its_approval(benthic, project):
    with ModelServer([call("write_file", file_path="a.txt", content="one"), "Done.", "Again."]) as server:
        paused = benthic("--stream-json", "run", "write", "-t", "job", *served_by(server))
        approved = benthic("run", "-t", "job", "--approve", "--stream-json", "--no-check-work")
        plain = json.loads(benthic("run", "again", "-t", "job", "--json").out)
    *_, asked, result = parsed(paused)
    assert (paused.status, result["status"], asked["type"]) == (3, "paused", "approval_needed")
    assert asked["name"] == "write_file" and "+one" in asked["diff"]
    lines = parsed(approved)
    assert (
        of(lines, "tool_call", "id")
        == of(lines, "tool_result", "id")
        == of(parsed(paused), "tool_call", "id")
    )
    assert list(lines[-1]) == ["type", "version", *plain] and (project / "a.txt").read_text() == "one"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["go"], 1, "The API key was refused"),
        (["go", "--max-tokens", "many"], 2, "--max-tokens"),
        (["go", "--json"], 2, "not both"),
        (["go", "--resume", "none"], 1, "There is no thread"),
        ([], 2, "Give a task"),
    ],
)
def test_any_failure_ends_with_a_result(benthic, arguments, status, words):
    with ModelServer([HttpError(401, "bad key")]) as server:
        ran = benthic("run", "--stream-json", *arguments, *served_by(server))
    result = parsed(ran)[-1]
    assert list(result) == ["type", "version", "thread_id", "status", "error"]
    assert (ran.status, result["status"]) == (status, "error") and words in result["error"]


def test_lines_come_as_they_happen_and_a_signal_still_gives_a_result(project):
    asked, release = threading.Event(), threading.Event()
    with ModelServer(lambda _: asked.set() or (release.wait(120) and "Late.")) as server:
        command = [*COMMAND, "run", "go", "--stream-json", *served_by(server)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            start = json.loads(process.stdout.readline())
            assert asked.wait(120)
            process.terminate()
            result = json.loads(process.stdout.readlines()[-1])
        release.set()
    assert (result["thread_id"], result["status"]) == (start["thread_id"], "interrupted")
    assert process.returncode == 143
