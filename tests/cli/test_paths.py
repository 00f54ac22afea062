import json

from benthic.testing import call
from tests.support.command import served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer


def test_real_and_relative_paths_are_the_project_and_the_prompt_is_true(benthic, project):
    put(project, {".claude/skills/s/SKILL.md": "---\nname: s\ndescription: d\n---\n", "a.txt": "x\n" * 300})
    write = call("write_file", file_path=f"{project}/n.json", content="{")
    with ModelServer([[write, call("read_file", file_path="a.txt")], "Done."]) as server:
        ran = benthic("run", "go", "--mode", "accept-edits", *served_by(server))
        sent = str(server.requests[-1])
    assert (ran.status, (project / "n.json").read_text()) == (0, "{")
    assert "syntax error" in ran.err and "300\\tx" in sent
    assert "<environment>" in sent and "t reach `" not in sent


def test_a_path_outside_asks_first_and_can_be_undone(benthic, project):
    put(project.parent, {"lib/a.txt": "old"})
    other = project.parent / "lib/a.txt"
    replies = [
        call("read_file", file_path=str(other)),
        call("write_file", file_path="../lib/a.txt", content="new"),
    ]
    with ModelServer([*replies, "Done."]) as server:
        first = json.loads(benthic("run", "go", "--mode", "accept-edits", "--json", *served_by(server)).out)
        thread = ["--thread", first["thread_id"]]
        assert first["status"] == "paused"
        benthic("run", *thread, "--approve", "--mode", "accept-edits", *served_by(server))
        assert other.read_text() == "old"
        assert benthic("run", *thread, "--approve", *served_by(server)).status == 0
    assert other.read_text() == "new"
    benthic("rewind", *thread)
    assert other.read_text() == "old"
