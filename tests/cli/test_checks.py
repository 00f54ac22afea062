import json

from benthic.testing import call
from tests.support.command import served_by
from tests.support.providers import ModelServer

WRITE = call("write_file", file_path="/a.py", content="def f(:\n")


def test_an_unverified_run_says_so_and_still_exits_with_0(benthic):
    with ModelServer([WRITE, "First.", "Second.", "Third."]) as server:
        ran = benthic("run", "go", "--yes", *served_by(server))
    assert (ran.status, ran.out) == (0, "Third.\n")
    assert "syntax error" in ran.err and ran.err.count("Sent back") == 2 and "Unverified" in ran.err
    assert "First.Second." not in ran.err


def test_nobody_is_asked_for_a_check_that_could_not_be_approved(benthic):
    with ModelServer([WRITE, "Done."]) as server:
        ran = benthic("run", "go", "--mode", "accept-edits", "--json", *served_by(server))
    assert (ran.status, json.loads(ran.out)["verification"]) == (0, "unverified")


def test_an_allowed_check_is_asked_for(benthic, benthic_home):
    (benthic_home / "config.toml").write_text('allow_commands = ["git diff", "sh a.sh"]')
    write = call("write_file", file_path="/a.sh", content="true")
    with ModelServer([write, "Done.", call("execute", command="sh a.sh"), "Checked."]) as server:
        ran = benthic("run", "go", "--mode", "accept-edits", "--json", *served_by(server))
    assert "run `sh a.sh`." in server.requests[2].messages[-1].text
    assert json.loads(ran.out)["verification"] == "passed"


def test_the_checks_can_be_turned_off(benthic):
    with ModelServer([WRITE, "Done."]) as server:
        ran = benthic("run", "go", "--yes", "--no-check-work", *served_by(server))
    assert (ran.status, ran.out) == (0, "Done.\n") and "syntax" not in ran.err
