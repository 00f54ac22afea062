import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic._core.checks import ShellCommand
from benthic.backends import LocalShellBackend
from benthic.middleware import VerificationMiddleware
from benthic.middleware.verification import verification_of
from benthic.testing import ScriptedModel, call
from tests.support.agents import decide, task

WRITE = call("write_file", file_path="/a.sh", content="true\n")
BREAK = call("write_file", file_path="/a.sh", content="false\n")


def sh(command):
    return call("execute", command=command)


CHECK = sh("sh a.sh")


@pytest.fixture
def agent(tmp_path):
    def agent(*script, **options):
        return create_deep_agent(
            ScriptedModel(script),
            backend=LocalShellBackend(tmp_path, inherit_env=True),
            shared_middleware=[VerificationMiddleware()],
            checkpointer=InMemorySaver(),
            **options,
        )

    return agent


def reminders(state):
    return [m.text for m in state["messages"] if m.additional_kwargs.get("lc_source") == "verification"]


@pytest.mark.parametrize(
    ("script", "sent_back", "outcome"),
    [
        ([WRITE, CHECK, "done"], 0, "passed"),
        ([WRITE, "done", CHECK, "done"], 1, "passed"),
        ([WRITE, "done", sh("cat a.sh"), "done", "done"], 2, "unverified"),
        ([BREAK, CHECK, "done", WRITE, CHECK, "done"], 1, "passed"),
        ([WRITE, CHECK, sh("echo true >> a.sh"), "done", CHECK, "done"], 1, "passed"),
        ([sh(f"{sys.executable} -c \"open('a.sh', 'w')\""), "done", CHECK, "done"], 1, "passed"),
        ([WRITE, CHECK, sh("rm a.sh"), "done"], 0, "passed"),
        ([call("write_file", file_path="/a.md", content="x"), sh("echo x > b.txt"), "done"], 0, None),
        ([task("edit"), WRITE, "report", "done", CHECK, "done"], 1, "passed"),
        ([task("edit"), WRITE, CHECK, "report", "done"], 0, "passed"),
    ],
)
def test_a_change_needs_a_later_check(run, agent, script, sent_back, outcome):
    state = run(agent(*script), "go", "1")
    assert (len(reminders(state)), state["verification"]) == (sent_back, outcome)
    assert all("a.sh" in text for text in reminders(state))
    assert verification_of(state["messages"]) == outcome


def test_each_turn_stands_alone(run, agent):
    built = agent(WRITE, "done", "done", "done", "An answer.")
    assert run(built, "go", "1")["verification"] == "unverified"
    assert run(built, "a question", "1")["verification"] is None


def test_a_rejected_check_is_not_asked_for_again(run, agent):
    built = agent(WRITE, CHECK, "done", interrupt_on={"execute": True})
    run(built, "go", "1")
    state = run(built, decide("reject"), "1")
    assert (reminders(state), state["verification"]) == ([], "unverified")


def test_a_subagents_change_before_a_pause_counts(run, agent):
    built = agent(task("edit"), WRITE, sh("ls"), "report", *["done"] * 3, interrupt_on={"execute": True})
    run(built, "go", "1")
    assert run(built, decide("approve"), "1")["verification"] == "unverified"


def test_with_no_shell_it_only_reports(run):
    built = create_deep_agent(ScriptedModel([WRITE, "done"]), middleware=[VerificationMiddleware()])
    assert run(built, "go")["verification"] == "unverified"


@pytest.mark.parametrize(
    ("command", "output", "changed", "passed"),
    [
        ("cd x && CI=1 timeout 60 uv run pytest -q", "", False, True),
        (".venv/bin/python3.12 -m unittest", "", False, True),
        ("npm run test:unit", "", False, True),
        ("bash -c 'cargo test'", "", False, True),
        ("./check", "", False, True),
        ("pytest 2>&1 | tail -3", "3 passed", False, True),
        ("pytest 2>&1 | tail -3", "1 failed, 2 passed", False, False),
        ("python a.py || true", "Traceback (most recent call last):", False, False),
        ("sed -i s/a/b/ a.py && pytest", "", True, True),
        ("cat > t.py <<'EOF'\nit's\nEOF\npython t.py", "", True, True),
        ("pytest && sed -i s/a/b/ a.py", "", True, None),
        ("python rewrite.py", "", True, None),
        ("python -m pip install pytest", "", False, None),
        ("npm install", "", False, None),
        ("pytest --version", "", False, None),
        ("echo pytest", "", False, None),
        ("git diff", "", False, None),
        ("python serve.py &", "", False, None),
        ("echo 'unclosed", "", False, None),
    ],
)
def test_what_counts_as_a_check(command, output, changed, passed):
    assert ShellCommand(command).passed(0, output, changed_code=changed) is passed
