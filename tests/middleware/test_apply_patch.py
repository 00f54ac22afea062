"""The profile for GPT models, with a scripted model."""

import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import FilesystemMiddleware, FilesystemPermission, create_deep_agent, rewind
from benthic.backends import BubblewrapSandbox, FilesystemBackend, PolicyBackend
from benthic.middleware import SyntaxCheckMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import contents, decide, given, results, task, thread
from tests.support.services import program

UPDATE = "*** Update File: a.txt\n@@\n one\n-two\n+2"
ADD = "*** Add File: new/deep/c.txt\n+c"
DELETE = "*** Delete File: b.bin"
MOVE = "*** Update File: run.sh\n*** Move to: bin/run.sh\n@@\n-echo é\n+echo è"


def patch(*sections):
    return call("apply_patch", input="\n".join(["*** Begin Patch", *sections, "*** End Patch"]))


def tree(folder):
    found = {}
    for path in folder.rglob("*"):
        found[str(path.relative_to(folder))] = (path.is_file() and path.read_bytes(), path.stat().st_mode)
    return found


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "a.txt").write_bytes(b"one\r\ntwo\r\nthree")
    (folder / "b.bin").write_bytes(b"\0\1\2")
    (folder / "run.sh").write_text("echo é\n", "utf-16")
    (folder / "run.sh").chmod(0o755)
    return folder


@pytest.fixture
def make(folder):
    def make(*script, **options):
        defaults = {"backend": FilesystemBackend(folder), "checkpointer": InMemorySaver(), "profile": "gpt"}
        return create_deep_agent(ScriptedModel([*script, "Done."]), **{**defaults, **options})

    return make


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_patch_keeps_bytes_and_modes_and_is_rewound(make, folder, tmp_path, run, sandboxed):
    before, backend = tree(folder), FilesystemBackend(folder)
    if sandboxed:
        program("bwrap", "apt-get install bubblewrap")
        backend = BubblewrapSandbox(folder)
    agent = make(patch(UPDATE, ADD, DELETE, MOVE), backend=backend, journal=tmp_path / "journal")
    (result,) = results(run(agent, "go", "1"))
    assert [line.split()[0] for line in result.text.split("\n")] == ["Updated", "Added", "Deleted", "Moved"]
    after = tree(folder)
    assert {path for path, (data, _) in after.items() if data} == {"a.txt", "new/deep/c.txt", "bin/run.sh"}
    assert after["a.txt"][0] == b"one\r\n2\r\nthree" and after["new/deep/c.txt"][0] == b"c\n"
    assert after["bin/run.sh"] == ("echo è\n".encode("utf-16"), before["run.sh"][1])
    rewind(agent, thread())
    assert tree(folder) == before


@pytest.mark.parametrize(
    ("last", "error"),
    [
        ("*** Update File: a.txt\n@@\n-two\n+again", "hunk 1 doesn't fit"),
        ("*** Update File: gone.txt\n@@\n+x", "not found"),
        ("*** Add File: a.txt\n+x", "already exists"),
        ("*** Add File: /a.txt\n+x", "in two ways"),
        ("*** Add File: ../out.txt\n+x", "Error"),
        ("*** Delete File: link", "is a link"),
        ("*** Delete File: /", "is a folder"),
        # These fail only once the other changes have been made.
        ("*** Add File: a.txt/under\n+x", "No file was changed"),
        ("*** Add File: keys.txt\n+SECRET", "refused by policy"),
    ],
)
def test_if_one_part_fails_nothing_changes(make, folder, run, last, error):
    (folder / "link").symlink_to("a.txt")
    before = tree(folder)
    backend = PolicyBackend(
        FilesystemBackend(folder), check=lambda _, text: "no" if "SECRET" in text else None
    )
    (result,) = results(run(make(patch(UPDATE, ADD, DELETE, MOVE, last), backend=backend), "go", "1"))
    assert result.status == "error" and error in result.text
    assert tree(folder) == before


def test_in_state_and_in_a_subagent(make, run):
    rewrite = ["*** Delete File: b", "*** Add File: b\n+new"]
    failing = patch("*** Delete File: a", "*** Add File: c\n+c", "*** Add File: b/under\n+x")
    script = [task("edit"), patch("*** Update File: a\n@@\n+x", *rewrite), "Edited.", failing]
    state = run(make(*script, backend=None), given(a="", b="old"), "1")
    assert results(state)[-1].status == "error" and contents(state) == {"/a": "x\n", "/b": "new\n"}


def test_a_change_that_someone_makes_meanwhile_is_kept(make, folder):
    class Busy(FilesystemBackend):
        def edit(self, *args, **options):
            (folder / "a.txt").write_text("one\ntheirs\n")
            return super().edit(*args, **options)

    (result,) = results(make(patch(ADD, UPDATE), backend=Busy(folder)).invoke(given(), thread()))
    assert result.status == "error" and not (folder / "new").exists()
    assert (folder / "a.txt").read_text() == "one\ntheirs\n"


@pytest.mark.parametrize(
    ("operation", "path"),
    [("write", "/bin/**"), ("write", "/run.sh"), ("read", "/run.sh"), ("write", "/b.bin")],
)
def test_permissions_hold_for_every_path(make, folder, run, operation, path):
    before = tree(folder)
    agent = make(patch(UPDATE, DELETE, MOVE), permissions=[FilesystemPermission([operation], [path], "deny")])
    assert "permission denied" in results(run(agent, "go", "1"))[0].text and tree(folder) == before


@pytest.mark.parametrize(
    ("rules", "section", "asks"),
    [
        ({"edit_file": True}, UPDATE, True),
        ({"edit_file": True}, ADD, False),
        ({"write_file": True}, ADD, True),
        ({"write_file": True}, MOVE, True),
        ({"delete": True}, DELETE, True),
        ({"delete": True}, MOVE, True),
        ({"edit_file": {"when": lambda r: r.tool_call["args"]["file_path"] == "/a.txt"}}, UPDATE, True),
        ({"edit_file": {"when": lambda r: r.tool_call["args"]["file_path"] == "/a.txt"}}, MOVE, False),
        ({"edit_file": {"interrupt_before": False, "interrupt_after": True}}, UPDATE, True),
        ({"edit_file": True, "apply_patch": False}, UPDATE, False),
    ],
)
def test_the_rules_for_the_other_file_tools_apply(make, rules, section, asks):
    assert ("__interrupt__" in make(patch(section), interrupt_on=rules).invoke(given(), thread())) == asks


def test_the_question_shows_one_diff_and_the_decisions_that_all_rules_allow(make, folder, run):
    rules = {"edit_file": {"allowed_decisions": ["approve", "reject"]}, "write_file": True}
    before, agent = tree(folder), make(patch(UPDATE, MOVE), interrupt_on=rules)
    question = run(agent, "go", "1")["__interrupt__"][0].value
    assert tree(folder) == before
    assert question["review_configs"][0]["allowed_decisions"] == ["approve", "reject"]
    diff = question["action_requests"][0]["diff"]
    assert "-two\n+2\n" in diff and "+++ /bin/run.sh\n@@ -0,0 +1,1 @@\n+echo è\n" in diff
    run(agent, decide("approve"), "1")
    assert (folder / "bin/run.sh").exists()


def test_a_notebook_is_patched_as_it_is_shown_and_syntax_is_checked(make, folder):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "source": ["x = 1\n", "y = 2"]}
    (folder / "n.ipynb").write_text(json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}))
    script = patch("*** Update File: n.ipynb\n@@\n x = 1\n-y = 2\n+y = 3", "*** Add File: bad.py\n+def (")
    (result,) = results(make(script, middleware=[SyntaxCheckMiddleware()]).invoke(given(), thread()))
    assert "".join(json.loads((folder / "n.ipynb").read_text())["cells"][0]["source"]) == "x = 1\ny = 3"
    assert "bad.py was saved, but" in result.text


def offered(name, **options):
    model = ScriptedModel([call("write_file", file_path="/a", content="x"), "Done."], model_name=name)
    state = create_deep_agent(model, **options).invoke(given())
    return {tool.name for tool in model.tools} & {"apply_patch", "edit_file", "write_file"}, contents(state)


def test_only_the_profile_changes_the_tools_and_the_old_ones_still_run():
    usual = {"edit_file", "write_file"}
    assert offered("gpt-5.5") == (usual, {"/a": "x"})
    for name in ("gpt-5.5", "openai/gpt-5.3-codex", "gpt-6"):
        assert offered(name, profile="auto") == ({"apply_patch"}, {"/a": "x"})
    for name in ("gpt-4.1", "gpt-35-turbo", "gpt-oss-120b", "claude-sonnet-4-6"):
        assert offered(name, profile="auto")[0] == usual


def test_a_patch_gives_no_ability_that_the_agent_lacks(make, folder):
    read_only = FilesystemMiddleware(tools=["read_file"])
    assert offered("gpt-5.5", profile="gpt", middleware=[read_only]) == (set(), {})
    tools = FilesystemMiddleware(
        backend=FilesystemBackend(folder), tools=["read_file", "write_file", "edit_file"]
    )
    (result,) = results(make(patch(DELETE), middleware=[tools]).invoke(given(), thread()))
    assert "can't delete" in result.text and (folder / "b.bin").exists()


def test_a_subagent_with_another_model_keeps_the_usual_tools(make):
    other = ScriptedModel(["Hi."], model_name="claude-sonnet-4-6")
    spec = {"name": "other", "description": "x", "system_prompt": "x", "model": other}
    make(task("go", "other"), subagents=[spec]).invoke(given(), thread())
    assert {tool.name for tool in other.tools} & {"apply_patch", "edit_file"} == {"edit_file"}
