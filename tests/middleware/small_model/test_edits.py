"""Reading a request, and a small model's rough edits."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.middleware.small_model._actions import parse
from benthic.middleware.small_model._calls import _first_valid
from benthic.middleware.small_model._edits import Unusable, appended, as_edit, replaced, rewritten
from benthic.middleware.small_model._intent import Intent


@pytest.mark.parametrize(
    ("request_", "may", "must"),
    [
        ("Set x to 2.", True, True),
        ("Could you fix the typo?", True, True),
        ("What is in a.txt? Write that to b.txt.", True, True),
        ("The title is wrong.", True, False),
        ("把端口改成 9090", True, False),
        ("Which files read and set x?", False, False),
        ("Can you tell me the port?", False, False),
        ("How do I change the port?", False, False),
        ("Run update.py and tell me the result.", False, False),
    ],
)
def test_whether_a_request_changes_files(request_, may, must):
    assert (Intent(request_).may_change, Intent(request_).must_change) == (may, must)


@pytest.mark.parametrize(
    ("request_", "protected"),
    [
        ("Make the tests pass.", True),
        ("test_a.py fails. Fix it.", True),
        ("Add a failing test for the bug.", False),
        ("It fails because the test is wrong.", False),
        ("Rename f to g in the tests.", False),
    ],
)
def test_tests_are_protected_only_when_the_job_is_to_pass_them(request_, protected):
    assert (Intent(request_).protects("tests/test_a.py"), Intent(request_).protects("a.py")) == (
        protected,
        False,
    )


def test_removing_from_a_file_is_not_removing_the_file():
    assert Intent("Delete a.py.").may_delete("a.py")
    assert Intent("Get rid of a.py.").may_delete("a.py")
    assert not Intent("Delete the print from src/a.py.").may_delete("src/a.py")


@pytest.mark.parametrize(
    ("request_", "only"),
    [
        ("Throw away the old log files.", True),
        ("Remove the cache directory and all that it holds.", True),
        ("Remove the print from every file.", False),
        ("Delete the old folder, and update the README.", False),
    ],
)
def test_whether_a_request_only_removes_files(request_, only):
    assert Intent(request_).only_removes_files is only


@pytest.mark.parametrize(
    ("request_", "text", "old", "new", "result"),
    [
        ("Set x.", 'x = "a"\n', "x='a'", 'x = "b"', 'x = "b"\n'),
        ("Set x.", "x = 8\ny = 80\n", "8", "9", "x = 9\ny = 80\n"),
        ("Set the read limit.", "READ_MAX = 1\nSEND_MAX = 1\n", "1", "2", "READ_MAX = 2\nSEND_MAX = 1\n"),
        (
            "Set the two port.",
            "['one']\nport = 1\n['two']\nport = 1\n",
            "port = 1",
            "port = 2",
            "['one']\nport = 1\n['two']\nport = 2\n",
        ),
        ("Set y.", "['a']\nx = 1\ny = 2\n", "['a']\ny =", "['a']\ny = 3", "['a']\nx = 1\ny = 3\n"),
        ("Set y.", "y = 2\n", "y =", "y = 3", "y = 3\n"),
        ("Set y.", "y = 8080  # a\n", "y = 80", "y = 90", "y = 90  # a\n"),
        ("Set y.", "y = 2\n", "a.y = 2", "a.y = 3", "y = 3\n"),
        ("Add b.", "x = {\n  'a': 1\n}\n", "'a': 1", "'b': 2", "x = {\n  'a': 1,\n  'b': 2\n}\n"),
        ("Fix the typo.", "teh\nteh\n", "teh", "the", "the\nthe\n"),
        ("Remove b.", "if a:\n    b\n    c\n", "b", "", "if a:\n    c\n"),
        ("Change it.", "def f():\n    a\n", "a", "if b:\n    c", "def f():\n    if b:\n        c\n"),
        (
            "Change it.",
            "def f():\n    return 1\n",
            "return 1",
            "a = 2\nreturn a",
            "def f():\n    a = 2\n    return a\n",
        ),
        ("Add c.", "a = 1\nb = 2\n", "b = 2", "c = 3", "a = 1\nb = 2\nc = 3\n"),
    ],
)
def test_replacing(request_, text, old, new, result):
    assert _first_valid("a.py", text, replaced(text, old, new, Intent(request_))) == result


@pytest.mark.parametrize("old", ["1", "z"])
def test_a_replacement_that_points_to_no_one_place_is_refused(old):
    with pytest.raises(Unusable):
        list(replaced("a = 1\nb = 1\n", old, "2", Intent("Set it.")))


def test_an_item_is_added_to_a_list_and_replaces_none():
    text, adds = "# Food\n- rice\n", Intent("Put tea on the list.")
    assert next(replaced(text, "rice", "tea", adds)) == next(appended(text, "tea", adds)) == f"{text}- tea\n"
    assert next(appended(text, "Bye", Intent("Add the line Bye after the list."))) == f"{text}Bye\n"
    assert next(replaced(text, "rice", "tea", Intent("Put tea in place of rice."))) == "# Food\n- tea\n"
    with pytest.raises(Unusable, match="would remove rice"):
        next(replaced("Buy rice today\n", "rice", "tea", adds))


def test_adding_keeps_what_is_there():
    adds = Intent("Add b.")
    assert next(appended("a", "b", adds)) == next(appended("a\n", "a\nb", adds)) == "a\nb\n"
    assert next(rewritten("a\n", "b", adds)) == "a\nb\n"
    assert next(appended("#!/bin/sh\na\n", "b", Intent("Add b at the top."))) == "#!/bin/sh\nb\na\n"
    text = '{\n  "a": 1\n}\n'
    assert json.loads(_first_valid("a.json", text, appended(text, '{"b": 2}', adds))) == {"a": 1, "b": 2}
    with pytest.raises(Unusable, match="erase"):
        next(rewritten("a = 1\nb = 2\nc = 3\n", "a = 2", Intent("Set a to 2.")))


@given(st.text("ab\n", max_size=12), st.text("ab\n", max_size=12))
def test_an_edit_call_gives_exactly_the_new_text(text, result):
    edit = as_edit(text, result)
    if edit.get("append"):
        assert text + edit["new_string"] == result
    else:
        assert text.count(edit["old_string"]) == 1
        assert text.replace(edit["old_string"], edit["new_string"]) == result


def test_replies_are_parsed_leniently():
    native = (
        '<think>\n{"tool": 1}</think><tool_call>{"name": "run", "arguments": {"command": "ls"}}</tool_call>'
    )
    assert parse(native) == {"tool": "run", "command": "ls"}
    assert parse('It holds {"name": "x"}')["tool"] == "finish"
    with pytest.raises(Unusable, match="cut off"):
        parse('{"tool": "create", "path": "a", "text": "hal')
