"""Tools and middleware from outside get what the built-in ones get, by declaring it."""

import asyncio
import traceback
from typing import NotRequired

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentState
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import benthic
from benthic import FilesystemPermission, Middleware, ToolTraits, create_deep_agent, tool_files, with_traits
from benthic._core.errors import error_code
from benthic.backends import FilesystemBackend
from benthic.middleware import FilesystemMiddleware
from benthic.testing import ScriptedModel, call

THREAD = {"configurable": {"thread_id": "t"}}
SHOUTING = ToolTraits(
    effect="write",
    paths=lambda args: args["paths"],
    also_reads=True,
    preview=lambda args, path, text: text and text.upper(),
)


@with_traits(SHOUTING)
@tool
def shout(paths: list[str]) -> str:
    """Put files in capitals."""
    files = tool_files()
    for path in paths:
        files.write_text(path, files.read_text(path).upper())
    return "Shouted."


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "a").write_bytes(b"one\r\n")
    (folder / "b").write_bytes(b"two\n")
    return folder


def contents(folder):
    return [path.read_bytes() for path in sorted(folder.iterdir())]


def test_a_tool_that_writes_several_files_is_undone(run, project, tmp_path):
    model = ScriptedModel([call("shout", paths=["a", "/b"]), "Done."])
    options = {"checkpointer": InMemorySaver(), "journal": tmp_path / "journal"}
    agent = create_deep_agent(model, [shout], backend=FilesystemBackend(project), **options)
    run(agent, "Go.", "t")
    assert contents(project) == [b"ONE\r\n", b"TWO\n"]
    benthic.rewind(agent, THREAD)
    assert contents(project) == [b"one\r\n", b"two\n"]


@pytest.mark.parametrize("operation", ["read", "write"])
def test_one_denied_path_stops_the_whole_call(run, project, operation):
    model = ScriptedModel([call("shout", paths=["/a", "/b"]), "Done."])
    rules = [FilesystemPermission([operation], ["/b"], "deny")]
    state = run(
        create_deep_agent(model, [shout], backend=FilesystemBackend(project), permissions=rules), "Go."
    )
    assert error_code(state["messages"][2]) == "denied"
    assert contents(project) == [b"one\r\n", b"two\n"]


@pytest.mark.parametrize("deep", [True, False])
def test_a_person_is_asked_once_with_a_diff(run, project, deep):
    model = ScriptedModel([call("shout", paths=["/a", "/b"]), "Done."])
    rules = [FilesystemPermission(["write"], ["/b"], "interrupt")]
    files = FilesystemMiddleware(backend=FilesystemBackend(project), permissions=rules)
    create = create_deep_agent if deep else create_agent
    agent = create(model, [shout], middleware=[files], checkpointer=InMemorySaver())
    [request] = run(agent, "Go.", "t")["__interrupt__"][0].value["action_requests"]
    assert "+ONE" in request["diff"] and "+TWO" in request["diff"]
    assert contents(project) == [b"one\r\n", b"two\n"]
    state = run(agent, Command(resume={"decisions": [{"type": "approve"}]}), "t")
    assert state["messages"][-1].text == "Done."
    assert contents(project) == [b"ONE\r\n", b"TWO\n"]


def test_it_runs_in_call_order(run):
    calls = [
        call("write_file", file_path="/a", content="one"),
        call("shout", paths=["/a"]),
        call("read_file", file_path="/a"),
        call("shout", paths=["/missing"]),
    ]
    messages = run(create_deep_agent(ScriptedModel([calls, "Done."]), [shout]), "Go.")["messages"]
    assert messages[4].text.endswith("ONE")
    assert error_code(messages[5]) == "not_found"


@pytest.mark.parametrize(
    ("mistake", "error"),
    [("other path", "not among the paths"), ("unread", "already exists"), ("stale", "changed while")],
)
def test_a_careless_tool_loses_nothing(project, mistake, error):
    @with_traits(ToolTraits(effect="write", paths="path"))
    @tool
    async def careless(path: str) -> str:
        """Replace a file."""
        if mistake == "stale":
            await tool_files().aread_text(path)
            (project / "a").write_text("theirs")
        await tool_files().awrite_text("/b" if mistake == "other path" else path, "mine")
        return "Replaced."

    model = ScriptedModel([call("careless", path="/a"), "Done."])
    agent = create_deep_agent(model, [careless], backend=FilesystemBackend(project))
    assert error in asyncio.run(agent.ainvoke({"messages": ["Go."]}))["messages"][2].text
    assert b"mine" not in contents(project)


def test_bad_traits_are_refused():
    with pytest.raises(ValueError, match="must declare its paths"):
        ToolTraits(effect="write")
    with pytest.raises(ValueError, match="effect must be one of"):
        ToolTraits(effect="edit")
    with pytest.raises(ValueError, match="no argument named 'path'"):
        with_traits(ToolTraits(effect="read", paths="path"))(shout)
    with pytest.raises(RuntimeError, match="only inside a tool"):
        tool_files()


def test_a_users_own_execute_is_asked_about_on_a_backend_with_no_shell():
    @tool
    def execute(command: str) -> str:
        """Run a command elsewhere."""
        raise AssertionError("It ran unasked.")

    model = ScriptedModel([call("execute", command="ls")])
    agent = create_deep_agent(model, [execute], interrupt_on={"execute": True}, checkpointer=InMemorySaver())
    assert "__interrupt__" in agent.invoke({"messages": ["Go."]}, THREAD)


def test_each_agent_binds_a_shared_middleware_and_keeps_its_private_keys(run):
    class State(AgentState):
        mine: NotRequired[str]
        ours: NotRequired[str]

    seen = []

    class Marking(Middleware):
        state_schema = State
        private_keys = ("mine",)
        role = None

        def bind(self, setup):
            bound = Marking()
            bound.role = setup.role
            return bound

        def before_agent(self, state, runtime):
            seen.append((self.role, state.get("mine"), state.get("ours")))
            return {"mine": self.role, "ours": self.role}

    model = ScriptedModel(
        [call("task", subagent_type="general-purpose", description="Look."), "Seen.", "Done."]
    )
    state = run(create_deep_agent(model, shared_middleware=[Marking()]), "Go.")
    assert seen == [("main", None, None), ("subagent", None, "main")]
    assert (state["mine"], state["ours"]) == ("main", "subagent")


def test_the_way_to_the_model_is_short():
    ours, frames = benthic.__path__[0], []

    class Tracing(ScriptedModel):
        def _generate(self, *args, **kwargs):
            frames.extend(each.name for each in traceback.extract_stack() if each.filename.startswith(ours))
            return super()._generate(*args, **kwargs)

    create_deep_agent(Tracing(["Done."])).invoke({"messages": ["Go."]})
    assert 0 < len(frames) <= 20, frames
