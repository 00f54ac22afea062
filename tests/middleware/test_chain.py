"""Running built-in hooks as one, and binding tools once, must change nothing that a user can see."""

import asyncio
import threading

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.backends import StateBackend
from benthic.middleware import FilesystemMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.providers import ModelServer

GO = {"messages": ["Go."]}
THREAD = {"configurable": {"thread_id": "t"}}


def test_a_subclass_keeps_the_hooks_that_it_overrides():
    seen = []

    class Watching(FilesystemMiddleware):
        name = "FilesystemMiddleware"

        def wrap_tool_call(self, request, handler):
            seen.append(request.tool_call["name"])
            return super().wrap_tool_call(request, handler)

    model = ScriptedModel([call("write_file", file_path="/a", content="x"), "Done."])
    state = create_deep_agent(model, middleware=[Watching()]).invoke(GO)
    assert seen == ["write_file"]
    assert state["files"]["/a"]["content"] == "x"


def test_nodes_keep_their_names():
    agent = create_deep_agent(
        ScriptedModel(), memory=["/AGENTS.md"], interrupt_on={"ls": True}, checkpointer=InMemorySaver()
    )
    assert {"MemoryMiddleware.before_agent", "HumanInTheLoopMiddleware.after_model"} <= set(agent.nodes)


def test_tools_are_bound_once_and_again_when_they_change(monkeypatch):
    @tool
    def look() -> str:
        """Before."""
        return "Seen."

    @wrap_model_call
    def changing(request, handler):
        assert request.model is model
        if len(request.messages) == 5:
            look.description = "After."
        return handler(request.override(tools=[look] if len(request.messages) > 5 else request.tools))

    with ModelServer([*[call("look")] * 3, "Done."]) as server:
        model, binds = server.client("openai"), []
        bind = type(model).bind_tools
        monkeypatch.setattr(type(model), "bind_tools", lambda *a, **k: binds.append(1) or bind(*a, **k))
        create_deep_agent(model, [look], middleware=[changing]).invoke(GO)
    offered = [[each["function"]["description"] for each in r.body["tools"]] for r in server.requests]
    assert [each[-1] for each in offered] == ["Before.", "Before.", "After.", "After."]
    assert offered[3] == ["After."]
    assert len(binds) == 3


def test_a_backend_may_start_an_event_loop_under_a_running_one():
    class Looping(StateBackend):
        def ls(self, path):
            asyncio.run(asyncio.sleep(0))
            return super().ls(path)

    async def notebook():
        return create_deep_agent(ScriptedModel([call("ls", path="/"), "Done."]), backend=Looping()).invoke(GO)

    assert asyncio.run(notebook())["messages"][2].status == "success"


def test_a_users_tool_gets_a_thread_of_its_own():
    @tool
    def where() -> str:
        """Name the thread."""
        return threading.current_thread().name

    state = create_deep_agent(ScriptedModel([call("where"), "Done."]), [where]).invoke(GO)
    assert state["messages"][2].text != threading.current_thread().name


def test_usage_is_read_back_and_a_newer_form_is_refused():
    saver = InMemorySaver()
    agent = create_deep_agent(ScriptedModel(["Done."]), checkpointer=saver)
    usage = agent.invoke(GO, THREAD)["usage"]
    assert usage["agents"]["main"]["total_tokens"] == 110
    assert agent.get_state(THREAD).values["usage"] == usage
    with pytest.raises(ValueError, match="newer Benthic"):
        agent.channels["usage"].from_checkpoint([2, 0.0, {}])


def test_callbacks_hear_of_built_in_tools():
    started = []

    class Listener(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, *, inputs, **options):
            started.append((serialized["name"], inputs))

    create_deep_agent(ScriptedModel([call("ls", path="/"), "Done."])).invoke(GO, {"callbacks": [Listener()]})
    assert started == [("ls", {"path": "/"})]


def test_a_tool_that_returns_directly_ends_the_run():
    @tool(return_direct=True)
    def finish() -> str:
        """Finish."""
        return "Finished."

    state = create_deep_agent(ScriptedModel([call("finish")]), [finish]).invoke(GO)
    assert state["messages"][-1].text == "Finished."


def test_a_malformed_call_in_the_input_is_still_answered_in_the_thread():
    broken = AIMessage("", invalid_tool_calls=[{"name": "ls", "args": "{", "id": "c", "error": None}])
    state = create_deep_agent(ScriptedModel(["Done."])).invoke({"messages": ["Go.", broken, "Again."]})
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "human", "ai"]
