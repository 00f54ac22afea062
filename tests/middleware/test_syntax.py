import pytest

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware import SyntaxCheckMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import contents, given, results


def agent(*replies, **options):
    model = ScriptedModel([*replies, "done"])
    return create_deep_agent(model, middleware=[SyntaxCheckMiddleware()], **options)


@pytest.mark.parametrize(
    ("name", "text", "new", "told"),
    [
        ("a.py", "x = 0\ny = 1\n", "(1", "never closed (line 2)"),
        ("a.py", "1\n", "return", "'return' outside function"),
        ("a.json", '{"a": 1}', "1,", "not valid JSON"),
        ("a.toml", "a = 1\n", "one", "not valid TOML"),
        ("a.yml", "z: !Ref x\n---\na: 1\n", "b: c", "not allowed here (line 3)"),
        ("a.ipynb", '{"cells": [], "nbformat": 1}', '"', "not valid notebook"),
    ],
)
def test_a_break_is_reported_and_the_edit_stands(run, name, text, new, told):
    edit = call("edit_file", file_path=f"/{name}", old_string="1", new_string=new)
    state = run(agent(edit), given(**{name: text}))
    assert told in results(state)[0].text and results(state)[0].status == "success"
    assert contents(state)[f"/{name}"] == text.replace("1", new)


@pytest.mark.parametrize(
    ("name", "text"), [("a.py", "x = '\\d1'"), ("a.json", '// note\n{"a": 1}'), ("a.md", "(1")]
)
def test_only_what_the_edit_broke_is_reported(run, name, text):
    edit = call("edit_file", file_path=f"/{name}", old_string="1", new_string="2")
    assert "Warning" not in results(run(agent(edit), given(**{name: text})))[0].text


def test_new_files_on_disk(run, tmp_path):
    files = {"a.py": "def f(:", "a.ipynb": "{}", "tsconfig.json": "// c\n{}", "t.yaml": "{{- if .x }}\na: 1"}
    writes = [call("write_file", file_path=f"/{name}", content=text) for name, text in files.items()]
    state = run(agent(writes, backend=FilesystemBackend(tmp_path, virtual_mode=True)), "go")
    assert ["Warning" in result.text for result in results(state)] == [True, True, False, False]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-8", "\r\n")])
def test_a_file_saved_on_windows_and_named_by_its_real_path(run, tmp_path, encoding, end):
    edits = []
    for name, text in {"a.py": "a = 1\n", "a.toml": "a = 1\n", "a.json": "[1]\n", "a.yaml": "a: 1\n"}.items():
        (tmp_path / name).write_text(text, encoding=encoding, newline=end)
        for old, new in ("12", "2["):
            edits.append(call("edit_file", file_path=str(tmp_path / name), old_string=old, new_string=new))
    state = run(agent(edits, backend=LocalShellBackend(tmp_path)), "go")
    assert ["Warning" in result.text for result in results(state)] == [False, True] * 4


def test_of_two_edits_in_one_reply_the_guilty_one_is_named(run):
    edits = [call("edit_file", file_path="/a.py", old_string=a, new_string=b) for a, b in ("1(", "23")]
    state = run(agent(edits), given(**{"a.py": "x = 1\ny = 2\n"}))
    assert ["Warning" in result.text for result in results(state)] == [True, False]
