"""`benthic run` against the loopback model server."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import pytest
from langchain_core.messages import AIMessage

from benthic.testing import call
from tests.support.command import COMMAND, in_new_process, is_running, pid_in, served_by
from tests.support.providers import Drop, HttpError, ModelServer
from tests.support.services import free_port, program, wait_for

WRITE = call("write_file", file_path="/note.txt", content="hello\n")
SLEEP = call("execute", command="echo once >> count; echo $$ > pid; exec sleep 120")


def test_progress_goes_to_stderr_and_the_answer_alone_to_stdout(benthic, project):
    script = [
        AIMessage("First a note.", tool_calls=[WRITE]),
        call("execute", command="cat note.txt"),
        "**Done.**",
    ]
    with ModelServer(script) as server:
        ran = benthic("run", "write a note", "--yes", *served_by(server))
    assert (ran.status, ran.out) == (0, "**Done.**\n")
    assert "First a note.\n\n● write_file /note.txt · 1 line\n● execute cat note.txt · hello\n" in ran.err
    assert "Done." not in ran.err and "\x1b" not in ran.err
    assert "hello" in server.requests[-1].messages[-1].text
    assert [path.name for path in project.iterdir()] == ["note.txt"]


def test_an_anthropic_key_alone_chooses_the_model(benthic, monkeypatch):
    with ModelServer([call("ls", path="/"), "Empty."]) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        ran = benthic("run", "look", "--no-learning")
    assert ran.out == "Empty.\n"
    assert server.requests[0].api == "anthropic" and "secret" in str(server.requests[0].headers)


@pytest.mark.parametrize("spec", ["qwen3:8b", "openai:qwen3:8b", "ollama:qwen3:8b"])
def test_a_local_model_needs_no_key_and_may_have_a_colon_in_its_name(benthic, spec):
    with ModelServer(["Hi."]) as server:
        ran = benthic("run", "hi", *served_by(server), "--model", spec)
    assert (ran.out, server.requests[0].body["model"]) == ("Hi.\n", "qwen3:8b")


def test_json_reports_the_answer_exactly_with_its_usage(benthic):
    with ModelServer(["好\x1b[2J\x9b"]) as server:
        ran = benthic("run", "hi", "--json", "--thread", "t", *served_by(server))
    result = json.loads(ran.out)
    assert (result["thread_id"], result["status"], result["answer"]) == ("t", "done", "好\x1b[2J\x9b")
    assert result["usage"]["total_tokens"] == 110
    assert "好" in ran.out and not {"\x1b", "\x9b"} & set(ran.out)


def test_a_thread_goes_on_with_its_history_and_its_model(benthic):
    with ModelServer(["One.", "Two.", "Three."]) as server:
        benthic("run", "first", "--thread", "t", *served_by(server))
        assert benthic("run", "second", "--thread", "t", "--no-learning").out == "Two.\n"
        assert benthic("run", "third", "--continue", "--no-learning").out == "Three.\n"
        assert benthic("run", "--continue", "--no-learning").out == "Three.\n"
    assert [m.text for m in server.requests[-1].messages[1:]] == ["first", "One.", "second", "Two.", "third"]


def test_flags_may_come_before_the_command_and_a_task_needs_no_quotes(benthic):
    with ModelServer(["One."]) as server:
        ran = benthic("--thread", "t", "--json", *served_by(server), "run", "say", "one")
        assert (json.loads(ran.out)["thread_id"], server.requests[0].messages[1].text) == ("t", "say one")
        assert "before: say one" in benthic("rewind", "t", "--yes", *served_by(server)).out
    assert benthic("threads", "delete", "t", "--yes").status == 0


@pytest.mark.parametrize("kind", ["application/json; charset=utf-8", "text/html"])
def test_a_server_that_never_streams_and_sends_no_ids_or_usage(benthic, project, kind):
    calls = [
        {"function": {"name": "execute", "arguments": json.dumps({"command": f"touch {name}"})}}
        for name in "ab"
    ]
    replies = [{"content": None, "tool_calls": calls}, {"content": "Done."}]

    class Bare(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", kind)
            self.end_headers()
            reply = {"choices": [{"message": {"role": "assistant", **replies.pop(0)}}]}
            self.wfile.write(json.dumps(reply).encode() if "json" in kind else b"<p>Welcome</p>")

    with HTTPServer(("127.0.0.1", 0), Bare) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        ran = benthic("run", "go", "--yes", "--model", "m", "--base-url", url, "--no-learning")
        server.shutdown()
    if "json" in kind:
        assert ran.out == "Done.\n" and "2 model calls · tokens unknown" in ran.err
        assert sorted(path.name for path in project.iterdir()) == ["a", "b"]
    else:
        assert ran.status == 1 and "Check --base-url" in ran.err


def test_going_on_as_told_keeps_the_budget_and_keeps_learning_off(benthic):
    with ModelServer([WRITE, "Done."]) as server:
        paused = benthic("run", "go", "-t", "t", "--max-tokens", "9000", *served_by(server))
        assert "benthic run --thread t --max-tokens=9000 --yes" in paused.err
        assert benthic("run", "--thread", "t", "--max-tokens=9000", "--yes").out == "Done.\n"
    assert "memory" not in server.requests[-1].tools


def test_a_thread_stays_in_its_folder(benthic, project, monkeypatch):
    with ModelServer([WRITE]) as server:
        benthic("run", "write", "--thread", "t", *served_by(server))
        monkeypatch.chdir(project.parent)
        ran = benthic("run", "--thread", "t", "--yes")
    assert ran.status == 1 and f"belongs to {project}" in ran.err
    assert not list(project.parent.rglob("note.txt"))


def test_with_no_terminal_it_pauses_and_each_answer_covers_one_pause(benthic, project):
    with ModelServer([WRITE, call("execute", command="touch ran"), "Skipped."]) as server:
        paused = benthic("run", "go", "--thread", "my job", *served_by(server))
        assert (paused.status, paused.out) == (3, "")
        assert "+hello" in paused.err and "benthic run --thread 'my job' --yes" in paused.err
        again = benthic("run", "--thread", "my job", "--no-learning", "--json")
        assert (again.status, json.loads(again.out)["pending"][0]["name"]) == (3, "write_file")
        assert not (project / "note.txt").exists()

        second = benthic("run", "--thread", "my job", "--no-learning", "--approve")
        assert second.status == 3 and "$ touch ran" in second.err
        last = benthic("run", "--thread", "my job", "--no-learning", "--reject", "not now")
    assert (last.status, last.out) == (0, "Skipped.\n")
    assert "not now" in server.requests[-1].messages[-1].text
    assert [path.name for path in project.iterdir()] == ["note.txt"]


def test_a_pause_can_be_answered_in_another_mode(benthic, project):
    with ModelServer([[WRITE, call("execute", command="touch ran")], "Done."]) as server:
        paused = benthic("run", "go", "-t", "t", "--mode", "accept-edits", "--json", *served_by(server))
        assert [action["name"] for action in json.loads(paused.out)["pending"]] == ["execute"]
        assert benthic("run", "-t", "t", "--no-learning", "--reject", "no").status == 0
    assert [path.name for path in project.iterdir()] == ["note.txt"]


def test_a_new_task_drops_what_a_thread_waited_for(benthic, project):
    with ModelServer([WRITE, "Fine."]) as server:
        benthic("run", "write", "-t", "t", *served_by(server))
        assert benthic("run", "never mind", "-t", "t", "--yes", *served_by(server)).out == "Fine.\n"
    assert not list(project.iterdir())


def test_parallel_subagents_pause_together_and_are_named(benthic, project):
    def reply(messages):
        job = messages[1].text
        if messages[-1].type == "tool":
            return "Done."
        if job == "go":
            return [call("task", subagent_type="general-purpose", description=name) for name in "ab"]
        return call("write_file", file_path=f"/{job}", content=job)

    with ModelServer(reply) as server:
        paused = benthic("run", "go", "-t", "t", *served_by(server))
        assert paused.status == 3 and paused.err.count("Subagent general-purpose wants to write") == 2
        resumed = benthic("run", "-t", "t", "--approve", "--no-learning")
    assert resumed.out == "Done.\n" and resumed.err.count("general-purpose › write_file") == 2
    assert sorted(path.name for path in project.iterdir()) == ["a", "b"]


def test_plan_mode_changes_nothing(benthic, project):
    with ModelServer(
        [[WRITE, call("execute", command="touch ran"), call("ls", path="/")], "A plan."]
    ) as server:
        ran = benthic("run", "go", "--mode", "plan", *served_by(server))
    assert (ran.status, ran.out, list(project.iterdir())) == (0, "A plan.\n", [])
    assert "plan mode" in server.requests[0].messages[-1].text
    assert sum("Plan mode is on" in message.text for message in server.requests[1].messages) == 2


def test_a_spent_budget_stops_cleanly_and_the_thread_goes_on(benthic):
    with ModelServer([call("ls", path="/"), call("glob", pattern="*"), "Done."]) as server:
        ran = benthic("run", "go", "-t", "t", "--max-model-calls", "2", "--json", *served_by(server))
        assert (ran.status, json.loads(ran.out)["stop_reason"]) == (4, "max_model_calls")
        assert "--max-model-calls" in ran.err
        assert benthic("run", "-t", "t", "continue", "--no-learning").out == "Done.\n"


def test_text_from_a_dropped_stream_is_not_shown_twice(benthic):
    with ModelServer(
        [Drop(after="Half of it"), AIMessage("All of it.", tool_calls=[WRITE]), "Ok."]
    ) as server:
        ran = benthic("run", "go", "--yes", *served_by(server))
    assert ran.out == "Ok.\n" and "All of it." in ran.err and "Half" not in ran.err


@pytest.mark.parametrize(
    ("failure", "said"),
    [(HttpError(401, "bad key"), ["bad key", "OPENAI_API_KEY"]), (HttpError(404, "no model"), ["--model"])],
)
def test_a_refusal_is_explained_and_the_turn_can_be_tried_again(benthic, failure, said):
    with ModelServer([failure, "Now."]) as server:
        ran = benthic("run", "hi", "-t", "t", "--json", *served_by(server))
        assert benthic("run", "-t", "t", "--no-learning").out == "Now.\n"
    assert (ran.status, json.loads(ran.out)["status"]) == (1, "error")
    assert all(words in ran.err for words in said) and len(ran.err.splitlines()) <= 3
    assert "To try again: benthic run --thread t\n" in ran.err


def test_an_unreachable_server_is_named(benthic):
    url = f"http://127.0.0.1:{free_port()}/v1"
    ran = benthic("run", "hi", "--model", "m", "--base-url", url, "--no-learning")
    assert ran.status == 1 and f"Can't reach {url}" in ran.err and "--base-url" in ran.err
    assert "Traceback" not in ran.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hi"], "--model provider:name"),
        (["hi", "--model", "openai:gpt-4.1"], "set OPENAI_API_KEY"),
        (["hi", "--model", "nobody:x"], "--model provider:name"),
        (["hi", "--model", "cohere:x"], "pip install langchain-cohere"),
        (["hi", "--base-url", "localhost:8000"], "must start with http://"),
        (["hi", "--max-tokens", "0"], "--max-tokens can't be 0"),
        (["hi", "--sandbox", "chroot"], "'bubblewrap'"),
        (["hi", "--yes", "--mode", "plan"], "contradict"),
        (["hi", "--thread", " "], "can't be a thread's id"),
        (["  "], "empty"),
        ([], "Give a task"),
        (["--thread", "absent"], "no thread 'absent'"),
        (["--continue"], "no thread yet"),
    ],
)
def test_a_mistake_gets_a_few_clear_lines(benthic, arguments, said):
    ran = benthic("run", *arguments)
    assert ran.status in (1, 2) and ran.out == ""
    assert said in ran.err and len(ran.err.splitlines()) <= 6 and "BENTHIC_DEBUG" not in ran.err


def test_a_cost_limit_needs_a_known_price(benthic):
    with ModelServer(["Hi."]) as server:
        ran = benthic("run", "hi", *served_by(server), "--model", "homemade", "--max-cost-usd", "1")
    assert ran.status != 0 and "price" in ran.err and not server.requests


def test_a_sandbox_keeps_the_host_out_and_is_remembered_by_its_thread(benthic, project):
    program("bwrap", "apt-get install bubblewrap")
    (project.parent / "outside.txt").write_text("private")
    (project / "AGENTS.md").write_text("Use tabs.")
    look = call("execute", command="cat ../outside.txt; echo made > made.txt")
    edit = call("edit_file", file_path=f"{project}/made.txt", old_string="made", new_string="edited")
    with ModelServer([look, edit, "Done."]) as server:
        assert benthic("run", "go", "-t", "t", "--sandbox", "bubblewrap", *served_by(server)).status == 3
        assert benthic("run", "-t", "t", "--yes", "--no-learning").status == 0
    assert "Use tabs." in server.requests[0].messages[0].text
    assert "No such file" in server.requests[1].messages[-1].text
    assert (project / "made.txt").read_text() == "edited\n"
    assert benthic("rewind").status == 0 and not (project / "made.txt").exists()


@pytest.mark.parametrize("kind", ["bubblewrap", "docker"])
def test_a_missing_sandbox_is_an_error_and_never_the_host(benthic, project, monkeypatch, kind):
    monkeypatch.setenv("PATH", str(project))
    with ModelServer([]) as server:
        ran = benthic("run", "go", "--yes", "--sandbox", kind, *served_by(server))
    assert ran.status == 1 and f"Can't start the {kind} sandbox" in ran.err and not server.requests


def test_a_real_code_base_is_changed_across_a_pause_by_two_processes(project):
    import pathspec

    shutil.copytree(Path(pathspec.__file__).parent, project / "pathspec")
    source = project / "pathspec/util.py"
    before = source.read_bytes()
    new = 'def greeting():\n\treturn "from the copy"\n\n\ndef normalize_file('

    def read_what_grep_found(messages):
        assert "/pathspec/util.py" in messages[-1].text
        return call("read_file", file_path="/pathspec/util.py", limit=2000)

    script = [
        call("grep", pattern="def normalize_file("),
        read_what_grep_found,
        call("edit_file", file_path="/pathspec/util.py", old_string="def normalize_file(", new_string=new),
        call("execute", command=f"{sys.executable} -c 'import pathspec.util as u; print(u.greeting())'"),
        lambda messages: messages[-1].text.splitlines()[0],
    ]
    with ModelServer(script) as server:
        paused = in_new_process("--thread", "job", *served_by(server), stdin="add a greeting\n")
        assert paused.status == 3 and "+def greeting():" in paused.err and source.read_bytes() == before
        finished = in_new_process("run", "--thread", "job", "--yes", "--no-learning")
    assert (finished.status, finished.out) == (0, "from the copy\n")
    assert source.read_bytes() == before.replace(b"def normalize_file(", new.encode())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_running_thread_is_exclusive_and_goes_on_after_its_process_dies(benthic, project, number):
    with ModelServer([SLEEP, "Recovered."]) as server:
        arguments = ["run", "go", "-t", "t", "--yes", *served_by(server)]
        with subprocess.Popen([*COMMAND, *arguments], stdin=subprocess.DEVNULL) as first:
            try:
                sleeper = pid_in("pid")
                for second in (benthic(*arguments), benthic("rewind"), benthic("threads", "delete", "t")):
                    assert second.status == 1 and "running in another process" in second.err
            finally:
                first.send_signal(number)
        if number == signal.SIGKILL:
            subprocess.run(["kill", str(sleeper)], check=False)
        wait_for(lambda: not is_running(sleeper), "the command to end")
        assert benthic("run", "-t", "t", "--yes", "--no-learning").out == "Recovered.\n"
    assert "unknown" in server.requests[-1].messages[-1].text
    assert (project / "count").read_text() == "once\n"


def test_learning_is_on_by_default_and_reaches_the_next_thread(benthic, monkeypatch):
    monkeypatch.setattr("benthic.cli.session.opening.finish_learning", lambda learning, *_: learning.close())

    def reply(messages):
        asked = messages[-1].type == "human" and messages[-1].text == "I like tabs"
        return call("memory", action="add", target="user", content="Prefers tabs.") if asked else "Ok."

    with ModelServer(reply) as server:
        assert benthic("run", "I like tabs", *served_by(server, learning=True)).status == 0
        benthic("run", "with", *served_by(server, learning=True))
        benthic("run", "without", *served_by(server))
    prompts = {request.messages[1].text: request.messages[0].text for request in server.requests}
    assert "Prefers tabs." in prompts["with"] and "Prefers tabs." not in prompts["without"]


def test_a_review_starts_at_exit_only_if_the_conversation_has_ended(benthic, monkeypatch):
    started = []
    starter = Mock(run=subprocess.run, Popen=lambda *a, **k: started.append((*a, k)))
    monkeypatch.setattr("benthic.cli.session.learning.subprocess", starter)
    with ModelServer([WRITE, "Ok.", "Ok."]) as server:
        flags = ["--review-model", "cheap", *served_by(server, learning=True)]
        assert benthic("run", "write", *flags).status == 3
        assert benthic("run", "--continue", "--yes", *flags).status == 0
        assert not started
        assert benthic("run", "I prefer tabs", *flags).status == 0
    [(command, options)] = started
    assert command[command.index("review") + 1] == "--model=cheap"
    assert options["env"]["BENTHIC_BASE_URL"] == f"{server.url}/v1"


def test_the_demo_needs_no_key_and_leaves_nothing_behind(benthic, project, benthic_home):
    ran = benthic("demo")
    assert ran.status == 0 and "min(heights)" in ran.out
    for said in (
        "scripted model",
        "· exit 1: FAILED (failures=1)",
        "● task",
        "+    return max(heights) - min(heights)",
        "tests pass",
    ):
        assert said in ran.err
    assert not [*project.iterdir(), *benthic_home.iterdir()]


def test_the_demo_doesnt_take_a_models_word_for_it(benthic):
    with ModelServer([call("execute", command="python3 -B -m unittest -v"), "All fixed."]) as server:
        ran = benthic("demo", *served_by(server))
    assert ran.status == 1 and "The tests still fail." in ran.err


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported and "rewind" in done.stdout
    assert not imported & {"asyncio", "langchain_core", "langgraph", "prompt_toolkit", "pydantic", "rich"}
