"""The commands, run as a user would."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benthic.cli.app import app
from tests.support.services import free_port
from tests.support.workers import AGENTS, script


@pytest.fixture
def benthic(served, monkeypatch, tmp_path):
    """Run a command in this process, which spares each the start of a new one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("benthic.cli.commands.worker_views.show_log", lambda: None)

    def run(*arguments, **options):
        return CliRunner().invoke(app, arguments, env=served.environment, catch_exceptions=False, **options)

    return run


def test_wait_prints_progress_on_stderr_and_the_answer_alone_on_stdout(served):
    result = served.command("submit", script("mark:cli-1", "mark:cli-2"), "--wait")
    assert (result.returncode, result.stdout) == (0, "cli-1 | cli-2\n")
    assert result.stderr.endswith("mark cli-1\nmark cli-2\n")


def test_model_output_is_shown_as_text(benthic):
    result = benthic("submit", "-", "--wait", input="see \x1b[2J [bold]你好[/bold]")
    assert result.stdout == "see \\x1b[2J [bold]你好[/bold]\n"


def test_approve_reject_and_status(benthic, served):
    task = script("deploy:cmd-1", "deploy:cmd-2")
    asked = benthic("submit", task, "--thread", "cmd", "--id", "cmd-run", "--wait")
    assert (asked.exit_code, asked.stdout) == (3, "")
    assert (
        'deploy {"name": "cmd-1"}' in asked.stderr and "benthic approve cmd-run --request 1" in asked.stderr
    )
    assert "waiting" in benthic("status", "cmd").stdout and "cmd-run" in benthic("status").stdout
    assert benthic("approve", "cmd-run", "--request", "1", "--wait").exit_code == 3
    assert "now waits on request 2" in benthic("approve", "cmd-run", "--request", "1").stderr
    assert "too risky" in benthic("reject", "cmd", "--message", "too risky", "--wait").stdout
    assert json.loads(benthic("status", "cmd-run", "--json").stdout)["state"] == "done"
    assert served.effects("cmd") == ["cmd-1"]


def test_a_thread_may_be_named_by_its_flag_even_if_a_run_has_its_id(benthic):
    def flagged(*arguments):
        return benthic(*arguments, "--thread", "same")

    assert flagged("submit", "first", "--id", "same", "--wait").stdout == "first\n"
    flagged("submit", script("deploy:flag-1", "deploy:flag-2", "deploy:flag-3"), "--wait")
    assert "flag-2" in flagged("approve", "--wait").stderr
    assert "flag-3" in flagged("reject", "--wait").stderr
    assert flagged("cancel").exit_code == 0
    assert "cancelled" in flagged("status").stdout
    assert "is on thread same, not other" in benthic("cancel", "same", "--thread", "other").stderr


def test_a_start_of_several_ids_lists_them(benthic):
    for name in ("feed000000000001", "feed000000000002", "beef-10"):
        benthic("submit", "hi", "--id", name)
    listed = benthic("status", "feed").stderr
    assert "feed000000000001" in listed and "feed000000000002" in listed
    assert "There is no run" in benthic("status", "beef").stderr


def test_cancel_and_the_statuses_of_runs_that_end_badly(benthic, served):
    run = benthic("submit", script("deploy:unwanted")).stdout.strip()
    assert benthic("cancel", run[:8]).exit_code == 0
    assert "was cancelled" in benthic("status", run, "--wait").stderr
    failed = benthic("submit", script({"name": "denied", "status": 401}), "--wait")
    assert (failed.exit_code, failed.stdout) == (1, "") and "HTTP 401" in failed.stderr
    assert benthic("submit", script(*(f"mark:spend-{n}" for n in range(13))), "--wait").exit_code == 4


def test_steer_reaches_a_run_on_a_worker_or_waits_for_the_next(benthic, served):
    run = benthic("submit", script("gate:steer"), "--thread", "steered").stdout.strip()
    served.reached("steer")
    assert benthic("steer", run, "Change of plan: 你好").exit_code == 0
    served.open("steer")
    assert served.finish(run).answer == "Change of plan: 你好"
    assert "next run" in benthic("steer", "--thread", "steered", "-", input="Later.").stderr
    assert benthic("submit", "Go on.", "--thread", "steered", "--wait").stdout == "Later.\n"
    assert served.user_messages("steered")[1:] == ["Change of plan: 你好", "Go on.", "Later."]
    for arguments in ([run, " "], ["no-such-run", "Hi."], [run]):
        assert benthic("steer", *arguments).exit_code != 0


def test_user_and_config_reach_the_agent(benthic):
    result = benthic("submit", script(["whoami", {}]), "--user", "ann", "--config", '{"tenant": 7}', "--wait")
    assert json.loads(result.stdout) == ["ann", 7, None]


def test_a_batch_shows_a_bar_and_says_what_it_skipped(benthic, tmp_path):
    (tmp_path / "cli.jsonl").write_text('{"task": "one"}\n"two"\n')
    first, second = (benthic("submit", "--batch", "cli.jsonl") for _ in range(2))
    assert first.exit_code == second.exit_code == 0
    assert "2/2" in first.stderr and "2 done. Results: cli.results.jsonl" in first.stderr
    assert "2 had finished earlier" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["submit"], "Give a TASK"),
        (["submit", "x", "--config", "{"], "isn't JSON"),
        (["submit", "x", "--config", "[1]"], "must be an object"),
        (["submit", "--batch", "absent.jsonl"], "No such file"),
        (["submit", "x", "--temporal", "127.0.0.1:{port}"], "Can't use Temporal at 127.0.0.1"),
        (["submit", "x", "--tls"], "Can't use Temporal"),  # the test server speaks no TLS
        (["submit", "x", "--tls-ca", "absent.pem"], "Can't read absent.pem"),
        (["status", "--database", "postgresql://u:hunter2@127.0.0.1:{port}/x"], "Can't use the database"),
        (["status", "--database", "mysql://u:hunter2@127.0.0.1/x"], "must be a URL like"),
        (["approve", "nobody"], "no run or thread 'nobody'"),
        (["cancel"], "Give the ID of a run or a thread"),
        (["worker", "--agent", "nothing"], "MODULE:FUNCTION"),
        (["worker", "--agent", "no_such_module:build"], "No module named 'no_such_module'"),
        (["worker", "--agent", f"{AGENTS}:record"], "unexpected keyword argument 'checkpointer'"),
        (["worker", "--agent", f"{AGENTS}:build_forgetful"], "with the `checkpointer` it is given"),
    ],
)
def test_errors_are_a_few_clear_lines(benthic, arguments, cause):
    result = benthic(*(each.replace("{port}", str(free_port())) for each in arguments))
    assert result.exit_code in (1, 2) and cause in result.stderr
    assert len(result.stderr.splitlines()) <= 3 and "hunter2" not in result.stderr


def test_the_commands_load_nothing_heavy_and_name_the_missing_extra():
    code = """if True:
        import sys, benthic.cli.workers
        assert not {"temporalio", "psycopg", "langgraph"} & set(sys.modules)
        from benthic.workers import Client
        assert "langgraph" not in sys.modules
        del sys.modules["benthic.workers"]
        sys.modules["temporalio"] = None
        sys.argv[1:] = ["status", "--temporal", "127.0.0.1:1", "--database", "postgresql://127.0.0.1:1/x"]
        benthic.cli.main()
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (
        result.stderr.startswith("benthic: Workers need an extra")
        and 'pip install ".[workers]"' in result.stderr
    )
