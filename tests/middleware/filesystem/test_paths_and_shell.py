import json
import subprocess

import pytest

from benthic import FilesystemMiddleware, FilesystemPermission
from benthic._files.paths import HOST, ProjectPaths
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.testing import call
from benthic.text.paths import PathError
from tests.support.file_tools import Driver, put


@pytest.fixture
def agent(run, tmp_path):
    backend = LocalShellBackend(tmp_path, inherit_env=True, env={"EDITOR": "sleep 100"})
    return Driver(run, FilesystemMiddleware(backend=backend, line_numbers=True, read_limit=500))


def test_a_real_path_names_the_file_and_meets_its_rules(run, tmp_path):
    rules = [FilesystemPermission(["write"], ["/secret/**"], "deny")]
    agent = Driver(run, FilesystemMiddleware(backend=FilesystemBackend(tmp_path), permissions=rules))
    agent.turn(call("write_file", file_path=f"{tmp_path}/n.txt", content="x"))
    assert "denied" in agent.text(call("write_file", file_path=f"{tmp_path}/secret/a", content="x"))
    assert [path.name for path in tmp_path.iterdir()] == ["n.txt"]


def test_each_spelling_of_a_path(tmp_path):
    root = tmp_path / "p"
    put(root, {"src/a.py": "", "etc/mine": "", "app/b": ""})
    (tmp_path / "link").symlink_to(root)
    paths = ProjectPaths(str(root))
    for given in ("src/a.py", "/src/a.py", f"{root}/src/a.py", "../p/src/a.py", f"{tmp_path}/link/src/a.py"):
        assert paths.resolve(given) == "/src/a.py"
    assert paths.resolve("/etc/mine") == "/etc/mine"
    assert paths.resolve("../other") == f"{HOST}{tmp_path}/other"
    assert paths.resolve("//etc/new") == f"{HOST}/etc/new"
    with pytest.raises(PathError, match="'etc/new' for the project's"):
        paths.resolve("/etc/new")


def test_a_folder_that_holds_the_project_is_never_deleted(run, tmp_path):
    put(tmp_path, {"outer/p/a": ""})
    backend = FilesystemBackend(tmp_path / "outer/p")
    backend._path_map = ProjectPaths(str(backend.cwd))
    agent = Driver(run, FilesystemMiddleware(backend=backend))
    assert "holds the project" in agent.text(call("delete", file_path=".."))
    assert (tmp_path / "outer/p/a").exists()


def test_another_kind_of_space(agent, tmp_path):
    put(tmp_path, {"at 9\u202fAM.txt": "hi"})
    assert agent.text(call("read_file", file_path="at 9 AM.txt")).endswith("@@\n1\thi")
    assert "9\\u202fAM" in agent.text(call("delete", file_path="at 9 AM.txt"))


def test_the_shell_is_bash_with_plain_output_and_no_editor(agent, tmp_path):
    frames = r"for n in {1..1500}; do printf '\r\033[32m%s\033[0m' $n; done"
    assert agent.text(call("execute", command=f"{frames}; ({frames}) >&2")).startswith(
        "1500\n[stderr] 1500\n"
    )
    assert "Commands run in bash." in agent.prompt
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    commit = "git -c user.name=a -c user.email=a@example.com commit --allow-empty"
    assert "empty commit message" in agent.text(call("execute", command=commit))


def test_commands_of_one_reply_run_in_order(agent):
    reply = [call("execute", command="sleep 0.3; echo one > f"), call("execute", command="cat f")]
    assert agent.turn(reply)[1].content.startswith("one")


def test_long_output_is_saved_whole(agent):
    saved = agent.turn(call("execute", command="seq 1 60000"))[0].artifact["output_file"]
    assert "30000: 30000" in agent.text(call("grep", pattern="30000", path=saved, output_mode="content"))


def test_a_notebook_is_read_and_edited_as_cells(agent, tmp_path):
    output = {"output_type": "display_data", "data": {"image/png": "A" * 30_000}}
    cell = {"cell_type": "code", "source": ["a = 1\n", 'print("a")'], "outputs": [output]}
    put(tmp_path, {"n.ipynb": json.dumps({"cells": [cell]}, indent=1) + "\n"})
    page = agent.text(call("read_file", file_path="n.ipynb"))
    assert page.endswith('3\tprint("a")\n4\t# %% output of cell 1\n5\t[image/png, not shown]')
    agent.turn(call("edit_file", file_path="n.ipynb", old_string='1\nprint("a")', new_string='2\nprint("b")'))
    cell["source"] = ["a = 2\n", 'print("b")']
    assert (tmp_path / "n.ipynb").read_text() == json.dumps({"cells": [cell]}, indent=1) + "\n"


def test_schemas_state_their_defaults(agent):
    agent.turn()
    schemas = {tool.name: tool.tool_call_schema["properties"] for tool in agent.model.tools}
    assert schemas["read_file"]["limit"]["default"] == 500
    assert "120" in schemas["execute"]["timeout"]["description"]


def test_no_path_in_the_project_names_a_file_outside_it(run, tmp_path):
    put(tmp_path, {"p/a": "", "other": "private"})
    backend = FilesystemBackend(tmp_path / "p")
    backend._path_map = ProjectPaths(str(backend.cwd))
    agent = Driver(run, FilesystemMiddleware(backend=backend))
    for start in (HOST[1:], f"{backend.cwd}{HOST}", f"{HOST}{backend.cwd}{HOST}", f"a/..{HOST}"):
        assert "reserved" in agent.text(call("read_file", file_path=f"{start}{tmp_path}/other"))
        assert "reserved" in agent.text(call("write_file", file_path=f"{start}{tmp_path}/new", content="x"))
    assert not (tmp_path / "new").exists()
