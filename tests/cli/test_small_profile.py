"""`--profile small`, with a scripted model behind the real client."""

import json

from tests.support.command import served_by
from tests.support.providers import ModelServer


def test_a_change_by_real_path_waits_for_approval_and_the_thread_keeps_the_profile(benthic, project):
    (project / "a.ini").write_text("port = 1\n")
    (project / "AGENTS.md").write_text("Keep it tidy.\n")
    edit = {"tool": "replace", "path": f"{project}/a.ini", "old": "1", "new": "2"}
    with ModelServer([json.dumps(edit), '{"tool": "finish", "answer": "It is 2."}']) as server:
        task = f"Set the port in {project}/a.ini to 2."
        paused = benthic("run", task, "--thread", "t", "--profile", "small", *served_by(server))
        assert "needs approval" in paused.err and (project / "a.ini").read_text() == "port = 1\n"
        done = benthic("run", "--thread", "t", "--approve")
    assert (done.status, done.out, (project / "a.ini").read_text()) == (0, "It is 2.\n", "port = 2\n")
    assert [request.tools for request in server.requests] == [[], []]
    system, asked = server.requests[0].messages
    assert "Keep it tidy." in system.text and "a.ini:\n```\nport = 1\n```" in asked.text


def test_an_unknown_profile_is_refused(benthic):
    ran = benthic("run", "go", "--profile", "tiny")
    assert ran.status == 2 and "--profile can't be 'tiny'" in ran.err
