import operator
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from typing import Annotated, NotRequired

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ToolCallLimitMiddleware,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benchmarks.code_mode import SCRIPT, get_order, list_orders
from benthic import Budget, DeepAgentState, FilesystemPermission, cancel, create_deep_agent, rewind
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware import CodeModeMiddleware, ToolSearchMiddleware, VerificationMiddleware
from benthic.middleware.code_mode._interpreter import Interpreter
from benthic.testing import ScriptedModel, call
from tests.support import paying_agent
from tests.support.agents import by_task, contents, decide, results, thread
from tests.support.services import ROOT


def agent_for(code, tools=(), *, limits=None, middleware=(), before=(), **options):
    model = ScriptedModel([*before, call("run_code", code=code), "Done."])
    middleware = [CodeModeMiddleware(**limits or {}), *middleware]
    return create_deep_agent(model, tools, middleware=middleware, **options)


def output(code, tools=(), **options):
    return results(agent_for(code, tools, **options).invoke({"messages": ["go"]}))[-1].text


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    def send(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return f"sent to {to}"

    return send


LETTERS = "for name in 'abc':\n    print(send(to=name))"


def test_the_thread_holds_only_what_the_script_printed(run):
    state = run(agent_for(SCRIPT, [list_orders, get_order]), "go")
    total = sum(get_order(each)["amount"] for each in range(0, 100, 3))
    assert [message.text for message in state["messages"]] == ["go", "", str(total), "Done."]
    assert state["usage"]["model_calls"] == 2


def test_a_call_gives_what_the_tool_returned(run):
    values = ["12", 12, '{"a": 1}', {"a": [None]}, ["x"], [], None, True, "é" * 200_000]

    @tool("get-value", return_direct=True)
    def value(index: int):
        """Get a value."""
        return values[index]

    code = "f = get_value\nprint([f(index=i) for i in range(8)], len(f(index=8)))"
    state = run(agent_for(code, [value]), "go")
    assert results(state)[0].text == f"{values[:8]} 200000"
    assert contents(state) == {}  # the large result went to the script, and not to a file


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("1 + 1", "2"),
        ("x = 1", "The script printed nothing."),
        ("def (", "SyntaxError"),
        ("print(send(to='a'))\n1 / 0", "ZeroDivisionError: division by zero\n\nThe script had made 1 of"),
        ("send('a')", "send() takes keyword arguments only"),
        ("send(too='a')", "to: Field required"),
        ("send(to=b'\\xff')", "takes only what JSON can hold"),
        ("sned(to='a')", "NameError: name 'sned' is not defined"),
        ("run_code(code='1')", "NameError"),
        (
            "try:\n    read_file(file_path='/no')\nexcept Exception as e:\n    print('caught', e)",
            "caught Error",
        ),
        ("open('notes.txt').read()", "PermissionError"),
        ("import os\nprint(os.environ)", "not supported"),
        ("import socket", "ModuleNotFoundError"),
        ("while True: pass", "TimeoutError"),
        ("import time\ntime.sleep(60)", "may sleep for 0.5 seconds"),
        ("x = 'a' * 50_000_000", "MemoryError"),
        ("while True:\n    try: send(to='a')\n    except BaseException: pass", "limit of 3 tool calls"),
    ],
)
def test_errors_and_limits(code, expected, send):
    assert expected in output(code, [send], limits={"timeout": 0.5, "max_memory": 20_000_000, "max_calls": 3})


def test_a_script_reads_a_file_whole_and_bare(tmp_path):
    text = "".join(f"row {number}\n" for number in range(30_000))
    (tmp_path / "rows").write_text(text)
    (tmp_path / "empty").touch()
    code = """\
write_file(file_path='/copy', content=read_file(file_path='/rows'))
print([read_file(file_path='/rows', offset=1, limit=2), read_file(file_path='/empty')])
"""
    assert output(code, backend=FilesystemBackend(tmp_path)) == str(["row 1\nrow 2\n", ""])
    assert (tmp_path / "copy").read_text() == text


def test_long_output_is_cut_and_goes_to_a_file():
    state = agent_for("print('a b ' * 300_000)").invoke({"messages": ["go"]})
    [saved] = contents(state).values()
    assert saved.endswith("[200,001 more characters were printed, and not kept.]")


def test_each_decision_reaches_the_script_and_no_call_repeats(run, send, sent):
    code = "for name in 'abcd':\n    try: print(send(to=name))\n    except PermissionError: print('refused')"
    agent = agent_for(
        code, [send], interrupt_on={"send": True, "run_code": True}, checkpointer=InMemorySaver()
    )
    run(agent, "go", "1")
    state = run(agent, decide("approve"), "1")
    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"to": "z"}}}
    answers = ["approve", edit, "reject", {"type": "respond", "message": "by hand"}]
    for name, decision in zip("abcd", answers, strict=True):
        [request] = state["__interrupt__"][0].value["action_requests"]
        assert (request["name"], request["args"]) == ("send", {"to": name})
        state = run(agent, decide(decision), "1")
    printed, edited, rejected = results(state)[0].text.split("\n\n")
    assert printed == "sent to a\nsent to z\nrefused\nby hand" and sent == ["a", "z"]
    assert "edited call 2" in edited and "Call 3: User rejected" in rejected


def test_a_script_goes_on_in_other_processes_after_a_pause_and_a_crash(tmp_path):
    assert paying_agent.main(tmp_path, "start")["__interrupt__"]
    crashed = subprocess.run([sys.executable, "-m", paying_agent.__name__, tmp_path, "approve"], cwd=ROOT)
    assert crashed.returncode == 9
    state = paying_agent.main(tmp_path, "recover")
    assert results(state)[0].text == "paid ada\npaid bo\ncy unknown\npaid di"
    assert (tmp_path / "paid").read_text().split() == ["ada", "bo", "cy", "di"]


def test_a_stored_thread_goes_on(send, sent):
    """It called `send` through `call_tool`, and then its script paused at the second of three letters."""
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.executescript((ROOT / "tests/stored_names/paused_script_v1.sql").read_text())
        model = ScriptedModel(["Done."])
        agent = create_deep_agent(
            model,
            [send],
            middleware=[CodeModeMiddleware(), ToolSearchMiddleware(min_tokens=0)],
            interrupt_on={"send": {"when": lambda request: request.tool_call["args"]["to"] == "b"}},
            checkpointer=SqliteSaver(database),
        )
        state = agent.invoke(decide("approve"), thread())
    assert results(state)[1].text == "sent to a\nsent to b\nsent to c" and sent == ["b", "c"]
    assert [made["name"] for each in model.requests[0] for made in getattr(each, "tool_calls", ())] == [
        "call_tool",
        "run_code",
    ]


def test_a_script_whose_tools_changed_during_its_pause_stops(send, sent):
    code = "try: ping()\nexcept NameError: pass\nsend(to='a')"
    options = {"interrupt_on": {"send": True}, "checkpointer": InMemorySaver()}
    agent_for(code, [send, tool("ping", description="Ping.")(lambda: "")], **options).invoke(
        {"messages": ["go"]}, thread()
    )
    later = create_deep_agent(ScriptedModel(["Done."]), [send], middleware=[CodeModeMiddleware()], **options)
    assert "no longer made the same calls" in results(later.invoke(decide("approve"), thread()))[0].text
    assert sent == ["a"]


def test_permissions_hold_and_a_rewind_undoes_the_writes(run, tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    (root / "seen").write_text("old")
    agent = agent_for(
        "for name in ['seen', 'asked', 'denied']:\n    write_file(file_path='/' + name, content='new')",
        before=[call("read_file", file_path="/seen")],
        backend=FilesystemBackend(root),
        permissions=[
            FilesystemPermission(["write"], ["/denied"], "deny"),
            FilesystemPermission(["write"], ["/asked"], "interrupt"),
        ],
        checkpointer=InMemorySaver(),
        journal=tmp_path / "journal",
    )
    assert "+new" in run(agent, "go", "1")["__interrupt__"][0].value["action_requests"][0]["diff"]
    assert "PermissionError" in results(run(agent, decide("approve"), "1"))[1].text
    assert {path.name: path.read_text() for path in root.iterdir()} == {"seen": "new", "asked": "new"}
    assert rewind(agent, thread()).tools == []
    assert {path.name: path.read_text() for path in root.iterdir()} == {"seen": "old"}


def test_changes_to_the_state_come_back_once_after_a_pause(run, send):
    class State(DeepAgentState):
        log: NotRequired[Annotated[list[str], operator.add]]

    def note(text: str, runtime: ToolRuntime) -> Command:
        """Log a note."""
        seen = ToolMessage(" ".join(runtime.state["log"]), tool_call_id=runtime.tool_call_id)
        return Command(update={"log": [text], "messages": [seen]})

    code = """\
note(text='b')
write_file(file_path='/copy', content=read_file(file_path='/first'))
write_todos(todos=[{'content': 'x', 'status': 'pending'}])
send(to='a')
print(note(text='c'))
"""
    model = ScriptedModel(
        [[call("write_file", file_path="/first", content="1"), call("run_code", code=code)], "."]
    )
    options = {"state_schema": State, "interrupt_on": {"send": True}, "checkpointer": InMemorySaver()}
    agent = create_deep_agent(model, [note, send], middleware=[CodeModeMiddleware()], **options)
    run(agent, {"messages": ["go"], "log": ["a"]}, "1")
    state = run(agent, decide("approve"), "1")
    assert results(state)[1].text == "a b" and state["log"] == ["a", "b", "c"]
    assert contents(state) == {"/first": "1", "/copy": "1"} and state["todos"][0]["content"] == "x"


def test_the_users_middleware_sees_each_call_and_the_conversation(run, send, sent):
    seen = []

    class Guard(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return self.refusal(request) or handler(request)

        async def awrap_tool_call(self, request, handler):
            return self.refusal(request) or await handler(request)

        def refusal(self, request):
            seen.append((request.tool_call["name"], request.state["messages"][0].text))
            if request.tool_call["args"].get("to") == "b":
                return ToolMessage("not b", tool_call_id=request.tool_call["id"])
            return None

    assert results(run(agent_for(LETTERS, [send], middleware=[Guard()]), "go"))[0].text == (
        "sent to a\nnot b\nsent to c"
    )
    assert seen == [("run_code", "go"), *[("send", "go")] * 3] and sent == ["a", "c"]


def test_langchains_limits_and_approvals_apply(run, send, sent):
    limits = [
        ToolCallLimitMiddleware(tool_name="send", thread_limit=3),
        ModelCallLimitMiddleware(run_limit=4),
    ]
    script = call("run_code", code=LETTERS)
    model = ScriptedModel([call("send", to="first"), script, call("send", to="last"), "Done."])
    state = run(create_deep_agent(model, [send], middleware=[CodeModeMiddleware(), *limits]), "go")
    assert sent == ["first", "a", "b"] and state["messages"][-1].text == "Done."

    ending = ToolCallLimitMiddleware(tool_name="send", run_limit=1, exit_behavior="end")
    assert "limit" in results(run(agent_for(LETTERS, [send], middleware=[ending]), "go"))[0].text

    asking = HumanInTheLoopMiddleware({"send": True})
    agent = agent_for("print(send(to='a'))", [send], middleware=[asking], checkpointer=InMemorySaver())
    assert run(agent, "go", "1")["__interrupt__"]
    assert results(run(agent, decide("approve"), "1"))[0].text == "sent to a"


def test_scripts_and_subagents_nest_and_the_budget_counts_them(run, send, sent):
    delegate = call("run_code", code="print(task(description='inner', subagent_type='general-purpose'))")
    model = by_task({"go": [delegate, "Done."], "inner": [call("run_code", code="send(to='a')"), "Sent."]})
    options = {"shared_middleware": [CodeModeMiddleware()], "checkpointer": InMemorySaver()}
    agent = create_deep_agent(model, [send], interrupt_on={"send": True}, **options)
    assert run(agent, "go", "1")["__interrupt__"][0].value["action_requests"][0]["agent"] == "general-purpose"
    state = run(agent, decide("approve"), "1")
    assert results(state)[0].text == "Sent." and sent == ["a"] and state["usage"]["model_calls"] == 4

    state = run(create_deep_agent(model, [send], budget=Budget(max_model_calls=2), **options), "go", "2")
    assert state["stop_reason"] == "max_model_calls" and state["usage"]["model_calls"] == 2


@pytest.mark.parametrize("rest", ["while True: pass", "import time\ntime.sleep(1000)", "send(to='b')"])
def test_a_cancel_ends_a_script_and_keeps_its_work(run, rest, send, sent, monkeypatch):
    def on_print(interpreter, stream, text):
        keep(interpreter, stream, text)
        canceller = threading.Thread(target=cancel, args=(agent, thread()))
        canceller.start()
        canceller.join()

    keep = Interpreter._print
    monkeypatch.setattr(Interpreter, "_print", on_print)
    code = f"write_file(file_path='/a', content='1')\nprint('begun')\n{rest}"
    agent = agent_for(code, [send], limits={"timeout": 2000})
    state = run(agent, "go", "1")
    assert state["stop_reason"] == "cancelled" and contents(state) == {"/a": "1"} and sent == []
    assert results(state)[0].text.startswith("begun\n\nError: The user cancelled")


def test_a_scripts_edits_need_a_check(tmp_path):
    code = "write_file(file_path='a.py', content='x = 1')\nprint(send(to='a'))"
    agent = agent_for(
        code + "\nwrite_file(file_path='notes.txt', content='')",
        [tool("send", description="Send.")(lambda to: to)],
        backend=LocalShellBackend(tmp_path),
        middleware=[VerificationMiddleware(max_reminders=0)],
        interrupt_on={"send": True},
        checkpointer=InMemorySaver(),
    )
    agent.invoke({"messages": ["go"]}, thread())
    assert agent.invoke(decide("approve"), thread())["verification"] == "unverified"


def test_a_script_calls_tools_that_search_hides(send):
    assert (
        output("print(send(to='a'))", [send], middleware=[ToolSearchMiddleware(min_tokens=0)]) == "sent to a"
    )


def test_two_scripts_of_one_reply_pause_apart(run, send, sent):
    model = ScriptedModel([[call("run_code", code=f"print(send(to='{name}'))") for name in "ab"], "Done."])
    options = {"interrupt_on": {"send": True}, "checkpointer": InMemorySaver()}
    agent = create_deep_agent(model, [send], middleware=[CodeModeMiddleware()], **options)
    pauses = run(agent, "go", "1")["__interrupt__"]
    state = run(agent, Command(resume={each.id: decide("approve").resume for each in pauses}), "1")
    assert [each.text for each in results(state)] == ["sent to a", "sent to b"] and sorted(sent) == ["a", "b"]
