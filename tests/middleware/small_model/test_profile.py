"""The small profile in an agent. The model is scripted, and replies as a small one would."""

import json

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from benthic import FilesystemPermission, create_deep_agent, rewind
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware.small_model._intent import Intent
from benthic.testing import ScriptedModel, call
from tests.support.agents import decide, results, thread
from tests.support.providers import HttpError, ModelServer


def act(tool, **fields):
    return json.dumps({"tool": tool, **fields})


DONE = act("finish", answer="Done.")
NEW_PORT = act("replace", path="app.ini", old="port=1", new="port = 2")


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "app.ini").write_text("host = a\nport = 1\n")
    return folder


def agent_in(folder, model, **options):
    backend = options.pop("backend", None) or LocalShellBackend(folder, inherit_env=True)
    return create_deep_agent(model, backend=backend, profile="small", **options)


def offered(request):
    schema = request.body["response_format"]["json_schema"]["schema"]
    return {each["properties"]["tool"]["enum"][0]: each["properties"] for each in schema["anyOf"]}


def test_the_files_come_with_the_request_and_an_action_becomes_a_real_call(folder, run):
    model = ScriptedModel([NEW_PORT, DONE])
    state = run(agent_in(folder, model, system_prompt="Be kind."), "Set the port to 2.")
    assert (folder / "app.ini").read_text() == "host = a\nport = 2\n"
    assert [each.name for each in results(state)] == ["read_file", "edit_file"]
    assert (state["messages"][-1].text, state["usage"]["model_calls"]) == ("Done.", 2)
    first, second = model.requests
    assert "Be kind." in first[0].text
    assert (
        first[1].text
        == "Files: app.ini\n\napp.ini:\n```\nhost = a\nport = 1\n```\n\nRequest: Set the port to 2."
    )
    assert [m.text for m in second[:3]] == [*(m.text for m in first), NEW_PORT]
    assert model.tools == []


def test_the_schema_narrows_with_the_request_and_what_has_been_done(folder):
    with ModelServer([NEW_PORT, DONE, DONE, act("run", command="true"), DONE]) as server:
        agent = agent_in(folder, server.client("openai"))
        for request in ("Set the port to 2.", "What is the port?", "Run true."):
            agent.invoke({"messages": request})
    before, after, question, command, _ = map(offered, server.requests)
    assert "finish" not in before and "finish" in after and "delete_file" not in after
    assert before["replace"]["path"]["enum"] == ["app.ini"]
    assert (set(question), set(command)) == ({"run", "finish"}, {"run"})


def test_a_server_that_refuses_schemas_is_asked_without(folder, run):
    fenced = f"Sure:\n```json\n{NEW_PORT}\n```"
    with ModelServer(
        [HttpError(400, "no response_format"), "I can't reach files.", fenced, "It is 2."]
    ) as server:
        state = run(agent_in(folder, server.client("openai")), "Set the port to 2.")
    assert ["response_format" in each.body for each in server.requests] == [True, False, False, False]
    assert (state["messages"][-1].text, (folder / "app.ini").read_text()) == (
        "It is 2.",
        "host = a\nport = 2\n",
    )


@pytest.mark.parametrize(("name", "status"), [("./greet.sh", 126), ("greet.sh", 127)])
def test_a_script_that_cant_start_by_its_name_goes_to_its_interpreter(folder, name, status):
    (folder / "greet.sh").write_text("echo $1 > greeting\n")
    model = ScriptedModel([act("run", command=f"{name} hello"), DONE])
    state = agent_in(folder, model).invoke({"messages": "Run greet.sh."})
    assert [each.artifact["exit_code"] for each in results(state) if each.name == "execute"] == [status, 0]
    assert ((folder / "greeting").read_text(), state["messages"][-1].text) == ("hello\n", "Done.")


def test_a_request_for_a_copy_keeps_the_original(folder):
    model = ScriptedModel([act("move", path="app.ini", to="old/app.ini"), DONE])
    agent_in(folder, model).invoke({"messages": "Copy app.ini into old/."})
    assert (folder / "app.ini").read_text() == (folder / "old/app.ini").read_text() == "host = a\nport = 1\n"
    assert "Copied app.ini to old/app.ini." in model.requests[1][-1].text


def test_a_generated_folder_is_listed_when_named_and_can_be_removed(folder):
    (folder / "build/lib").mkdir(parents=True)
    (folder / "build/lib/a.o").write_text("o")
    with ModelServer([DONE, act("delete_file", path="build"), DONE]) as server:
        agent = agent_in(folder, server.client("openai"))
        for request in ("What is the port?", "Get rid of the build folder."):
            agent.invoke({"messages": request})
    question, removal, _ = server.requests
    assert "Files: app.ini\n" in question.body["messages"][1]["content"]
    assert "Files: app.ini, build/\n" in removal.body["messages"][1]["content"]
    assert not {"replace", "append", "create"} & set(offered(removal))
    assert [path.name for path in folder.iterdir()] == ["app.ini"]


def test_a_file_that_the_request_doesnt_name_is_not_emptied(folder):
    model = ScriptedModel([act("create", path="app.ini", text=""), act("run", command="true"), DONE])
    agent_in(folder, model).invoke({"messages": "Clear the cache."})
    assert (folder / "app.ini").read_text() == "host = a\nport = 1\n"
    assert "would empty app.ini" in model.requests[1][-1].text


@pytest.mark.parametrize(
    ("old", "new"), [('"a": 1,', '"a": 1, "c": 3'), ('"b": 2', '"b": 2,\n"c": 3,'), ('"b": 2', '"c": 3,')]
)
def test_a_comma_too_few_or_too_many_is_mended(folder, old, new):
    (folder / "a.json").write_text('{\n  "a": 1,\n  "b": 2\n}\n')
    model = ScriptedModel([act("replace", path="a.json", old=old, new=new), DONE])
    agent_in(folder, model).invoke({"messages": "Add c to a.json, as 3."})
    assert json.loads((folder / "a.json").read_text()) == {"a": 1, "b": 2, "c": 3}


def test_a_new_name_for_a_definition_reaches_its_uses(folder):
    (folder / "a.py").write_text("def go():\n    pass\n\n\ngo()\n")
    model = ScriptedModel([act("replace", path="a.py", old="def go():", new="def start():"), DONE])
    agent_in(folder, model).invoke({"messages": "In a.py, change go to start."})
    assert (folder / "a.py").read_text() == "def start():\n    pass\n\n\nstart()\n"


def test_only_actions_that_can_serve_the_request_are_offered(folder):
    create, move = act("create", path="b.txt", text="b"), act("move", path="b.txt", to="c.txt")
    with ModelServer([create, DONE, move, DONE, act("run", command="false"), NEW_PORT, DONE]) as server:
        agent = agent_in(folder, server.client("openai"))
        for request in ("Create b.txt.", "Rename b.txt to c.txt.", "Get the failing test to pass."):
            agent.invoke({"messages": request})
    new_file, _, renaming, _, testing, fixing, _ = map(offered, server.requests)
    assert "create" in new_file and not {"replace", "append"} & set(new_file)
    assert renaming["move"]["path"]["enum"] == ["app.ini", "b.txt"]
    assert set(testing) == {"run"}
    assert "replace" in fixing and not {"finish", "search"} & set(fixing)


def test_a_question_changes_nothing(folder, run):
    run(agent_in(folder, ScriptedModel([NEW_PORT, DONE])), "What is the port?")
    assert "port = 1" in (folder / "app.ini").read_text()


def test_a_repeat_does_not_run_and_a_turn_always_ends(folder, run):
    model = ScriptedModel(lambda _: act("append", path="app.ini", text="x = 1"))
    state = run(agent_in(folder, model), "Add x = 1 to app.ini.")
    assert (folder / "app.ini").read_text() == "host = a\nport = 1\nx = 1\n"
    assert state["usage"]["model_calls"] == 5


def test_an_empty_claim_of_success_is_corrected(folder, run):
    state = run(agent_in(folder, ScriptedModel(lambda _: DONE)), "Set the port to 2.")
    assert state["messages"][-1].text == "Done.\n\nNote: no file was changed."


def test_the_code_is_fixed_and_not_the_test_which_then_runs_again(folder, run):
    (folder / "n.txt").write_text("1\n")
    (folder / "test_n.sh").write_text("grep 2 n.txt\n")
    edits = [
        act("replace", path="test_n.sh", old="2", new="1"),
        act("replace", path="n.txt", old="1", new="2"),
    ]
    model = ScriptedModel([act("run", command="sh test_n.sh"), *edits, DONE])
    state = run(agent_in(folder, model), "Fix the failing test.")
    assert (folder / "test_n.sh").read_text() == "grep 2 n.txt\n"
    assert [each.artifact["exit_code"] for each in results(state) if each.name == "execute"] == [1, 0]


CALC = "def add(a, b):\n    return a - b\n\n\ndef sub(a, b):\n    return a - b\n"
FIXED = "```python\ndef add(a, b):\n    return a + b\n```\nThat adds."
CUT_OFF = AIMessage("def add(a, b):\n    return a", response_metadata={"finish_reason": "length"})


def test_a_short_program_is_written_out_once_its_test_has_failed(folder, run):
    (folder / "calc.py").write_text(CALC)
    (folder / "test_calc.py").write_text("from calc import add\nassert add(2, 3) == 5\n")
    model = ScriptedModel([act("run", command="python3 -B test_calc.py"), FIXED, DONE])
    state = run(agent_in(folder, model), "Fix the failing test.")
    assert (folder / "calc.py").read_text() == CALC.replace("-", "+", 1)
    assert "AssertionError" in model.requests[1][-1].text
    assert [each.artifact["exit_code"] for each in results(state) if each.name == "execute"] == [1, 0]


@pytest.mark.parametrize(
    "replies",
    [
        [FIXED],
        ["def add(a, b):\n    return a + b"],
        ["```python\ndef add(a, b):\n    ret", "again"],
        [CUT_OFF, "again"],
    ],
)
def test_a_short_program_is_written_out_after_a_misquoted_edit(folder, replies):
    (folder / "calc.py").write_text(CALC)
    misquoted = act("replace", path="calc.py", old="total of both", new="sum")
    again = act(
        "replace", path="calc.py", old="add(a, b):\n    return a - b", new="add(a, b):\n    return a + b"
    )
    model = ScriptedModel([misquoted, *(again if each == "again" else each for each in replies), DONE])
    agent_in(folder, model).invoke({"messages": "Make add in calc.py give the sum."})
    assert (folder / "calc.py").read_text() == CALC.replace("-", "+", 1)


ADD = "def add(a, b):\n    total = a - b\n    return round(total, DIGITS)\n"
METHODS = "class C:\n    def sub(self):\n        pass\n\n    def add(self, a, b):\n        return a - b\n"
JS = "function add(a, b) {\n  return a - b;\n}\n"


@pytest.mark.parametrize(
    ("name", "text", "part", "is_used"),
    [
        ("calc.py", f"DIGITS = 2\n\n{ADD}\nprint(add(1, 2))\n", ADD, True),
        ("calc.py", f"DIGITS = 2\n\n{ADD}", f"import math\n{ADD}", False),
        ("calc.py", METHODS, "class C:\n    def add(self, a, b):\n        return a - b\n", False),
        ("calc.js", f"{JS}module.exports = add;\n", JS, False),
        ("calc.js", JS, JS, True),
    ],
)
def test_writing_out_a_part_of_a_program_loses_none_of_the_rest(folder, name, text, part, is_used):
    (folder / name).write_text(text)
    misquoted = act("replace", path=name, old="one of both", new="sum")
    again = [] if is_used else [act("replace", path=name, old="a - b", new="a + b")]
    model = ScriptedModel([misquoted, f"```\n{part.replace('-', '+')}```", *again, DONE])
    agent_in(folder, model).invoke({"messages": f"Make add in {name} give the sum."})
    assert (folder / name).read_text() == text.replace("-", "+")


def test_tests_that_are_started_as_a_script_get_their_runner(folder):
    (folder / "calc.py").write_text(CALC)
    (folder / "tests").mkdir()
    case = "class T(unittest.TestCase):\n    def test(self):\n        assert calc.add(2, 3) == 5\n"
    (folder / "tests/test_calc.py").write_text(f"import unittest, calc\n{case}")
    model = ScriptedModel([act("run", command="python3 tests/test_calc.py"), FIXED, DONE])
    state = agent_in(folder, model).invoke({"messages": "Fix the failing test."})
    first = next(each for each in results(state) if each.name == "execute")
    assert "Ran 1 test" in first.text and "AssertionError" in first.text


def test_only_the_files_that_the_request_picks_are_deleted(folder):
    (folder / "a.tmp").touch()
    model = ScriptedModel([act("delete_file", path="a.tmp"), act("delete_file", path="app.ini"), DONE])
    agent_in(folder, model).invoke({"messages": "Delete all the .tmp files."})
    assert [each.name for each in folder.iterdir()] == ["app.ini"]


@pytest.mark.parametrize(("request_", "name"), [("into old", "app.ini"), ("to old/b.ini", "b.ini")])
def test_a_moved_file_gets_no_name_that_was_not_asked_for(folder, request_, name):
    model = ScriptedModel([act("move", path="app.ini", to="old/b.ini"), DONE])
    agent_in(folder, model).invoke({"messages": f"Move app.ini {request_}."})
    assert [each.name for each in (folder / "old").iterdir()] == [name]


def test_a_hidden_name_and_a_folders_path_count_as_asked_for():
    assert not Intent("Move env.example to config/.env").keeps_name("env.example", "config/.env")
    request = Intent("Delete everything under db/v1.")
    assert not request.spares("db/v1/a.sql") and request.spares("db/v2/a.sql")


def test_a_file_is_read_before_it_is_changed_and_a_long_one_in_part(folder, run):
    (folder / "long.txt").write_text("".join(f"entry {n} is fine\n" for n in range(900)))
    edit = act("replace", path="long.txt", old="entry 700 is fine", new="x")
    model = ScriptedModel([NEW_PORT, edit, DONE])
    state = run(agent_in(folder, model), f"In {folder}/long.txt, change entry 700 to x.")
    assert "long.txt (lines 696-706 of 900)" in model.requests[0][1].text
    assert [each.name for each in results(state)] == ["read_file", "read_file", "edit_file"]
    assert "port = 1" in (folder / "app.ini").read_text()
    assert "699 is fine\nx\nentry 701" in (folder / "long.txt").read_text()


def test_a_rename_reaches_the_files_that_use_the_name(folder, run):
    files = {
        "a.py": "def get(): ...\ndef get_all(): get()\n",
        "b.py": "from lib.a import get\n",
        "c.py": "{}.get\n",
    }
    for name, text in files.items():
        (folder / name.replace("a.py", "store.py")).write_text(text.replace("lib.a", "store"))
    model = ScriptedModel([act("replace", path="store.py", old="def get():", new="def load():"), DONE])
    run(agent_in(folder, model), "Rename get to load in store.py.")
    assert [(folder / name).read_text() for name in ("store.py", "b.py", "c.py")] == [
        "def load(): ...\ndef get_all(): load()\n",
        "from store import load\n",
        "{}.get\n",
    ]


def test_moving_creating_and_deleting(folder, run):
    name = "-a $(b).txt"
    steps = [act("create", path=name, text="a"), act("move", path=name, to="old/")]
    model = ScriptedModel([*steps, act("delete_file", path="app.ini"), DONE])
    run(agent_in(folder, model), "Create a file, move it, and delete app.ini.")
    assert [(p.relative_to(folder).as_posix(), p.read_text()) for p in folder.rglob("*.*")] == [
        (f"old/{name}", "a\n")
    ]


def test_an_edit_that_breaks_the_syntax_is_not_made(folder, run):
    (folder / "a.toml").write_text("x = 1\n")
    model = ScriptedModel([*(act("replace", path="a.toml", old="1", new=new) for new in ("(2", "2")), DONE])
    state = run(agent_in(folder, model), "Set x to 2.")
    assert "would break a.toml" in model.requests[1][-1].text
    assert [each.name for each in results(state)].count("edit_file") == 1


def test_approvals_and_the_journal_apply(folder, run, tmp_path):
    options = {
        "interrupt_on": {"edit_file": True},
        "checkpointer": InMemorySaver(),
        "journal": tmp_path / "j",
    }
    agent = agent_in(folder, ScriptedModel([NEW_PORT, DONE]), **options)
    assert "__interrupt__" in run(agent, "Set the port to 2.", "1")
    assert "port = 1" in (folder / "app.ini").read_text()
    run(agent, decide("approve"), "1")
    assert "port = 2" in (folder / "app.ini").read_text()
    rewind(agent, thread())
    assert "port = 1" in (folder / "app.ini").read_text()


def test_permissions_apply_to_what_is_shown_and_to_actions(folder, run):
    (folder / "secret.txt").write_text("hunter2")
    (folder / ".env").write_text("KEY=hunter3")
    rules = [
        FilesystemPermission(["read"], ["/secret.txt"], "deny"),
        FilesystemPermission(["write"], ["/**"], "deny"),
    ]
    model = ScriptedModel([act("replace", path="secret.txt", old="hunter", new="x"), NEW_PORT, DONE])
    agent = agent_in(folder, model, permissions=rules, backend=FilesystemBackend(folder))
    run(agent, "Set the port to 2, as in secret.txt.")
    assert model.requests[0][1].text.startswith("Files: .env, app.ini\n")
    assert not any(f"hunter{n}" in message.text for message in model.requests[-1] for n in (2, 3))
    assert "port = 1" in (folder / "app.ini").read_text()


def test_a_later_turn_sees_the_earlier_ones_and_fresh_files(folder, run):
    model = ScriptedModel([NEW_PORT, DONE, act("replace", path="app.ini", old="2", new="3"), DONE])
    agent = agent_in(folder, model, checkpointer=InMemorySaver())
    run(agent, "Set the port to 2.", "1")
    run(agent, "Now make it 3.", "1")
    assert [m.type for m in model.requests[2]] == ["system", *["human", "ai"] * 2, "human"]
    assert "port = 2\n```\n\nRequest: Now make it 3." in model.requests[2][-1].text
    assert "port = 3" in (folder / "app.ini").read_text()


def test_the_agents_own_tools_are_actions_and_native_calls_pass(run):
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"Rain in {city}"

    model = ScriptedModel([act("weather", arguments={"city": "Oslo"}), call("weather", city="Lima"), DONE])
    state = run(create_deep_agent(model, [weather], profile="small"), "How is the weather?")
    assert [each.text for each in results(state)] == ["Rain in Oslo", "Rain in Lima"]
    assert "The weather in a city." in model.requests[0][0].text


def test_a_structured_response(run):
    class Port(BaseModel):
        number: int

    agent = create_deep_agent(
        ScriptedModel([DONE, call("Port", number=1)]), response_format=Port, profile="small"
    )
    assert run(agent, "What is the port?")["structured_response"] == Port(number=1)


def test_only_the_answer_is_streamed(folder):
    agent = agent_in(folder, ScriptedModel([NEW_PORT, DONE]))
    parts = agent.stream({"messages": "Set the port to 2."}, stream_mode="messages")
    assert "".join(message.text for message, _ in parts if isinstance(message, AIMessage)) == "Done."


def test_an_unknown_profile_is_refused():
    with pytest.raises(ValueError, match="'tiny'"):
        create_deep_agent(ScriptedModel(), profile="tiny")
