"""What `benthic._langgraph` needs of its dependencies' insides. After an upgrade, look here first."""

import ast
import asyncio
import inspect
import operator
import re
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.graph import StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import Command, interrupt

import benthic
from benthic._core.io import ASYNC, SYNC, drive
from benthic._langgraph import checkpoints
from benthic._langgraph.channels import NoneUntilSet, keeps_input, messages_channel, private_keys
from benthic._langgraph.chat_completions import EXTENDED_METHODS, returning_reasoning
from benthic._langgraph.graph import DeepAgentGraph
from benthic._langgraph.models import identify
from benthic._langgraph.stash import stash, stashed, stashed_in
from benthic._langgraph.step import current_step
from benthic._langgraph.stores import Items
from benthic._langgraph.undo import files_undone_on_failure
from benthic.testing import ScriptedModel, call
from tests.support.agents import results, thread


class State(TypedDict, total=False):
    messages: Annotated[list, messages_channel()]
    files: Annotated[list, operator.add]
    note: Annotated[str, NoneUntilSet]


def graph_of(body, saver=None):
    """A graph of one node that runs `body(io)`, sync or async."""
    from langchain_core.runnables import RunnableLambda

    async def in_async(_):
        return await body(ASYNC)

    node = RunnableLambda(lambda _: drive(body(SYNC)), in_async)
    return StateGraph(State).add_node("node", node).set_entry_point("node").compile(checkpointer=saver)


def test_a_step_reads_channels_and_its_own_writes(run):
    async def body(io):
        step = current_step()
        assert step.task_id and step.has("files") and not step.has("other")
        assert (step.value("files"), step.value("note")) == (["a"], None)
        assert step.reducer("files")(["a"], ["b"]) == ["a", "b"] and step.reducer("note") is None
        assert step.reducer("messages")([], [HumanMessage("x", id="1")])[0].text == "x"
        step.send("files", ["b"])
        assert step.written("files") == step.writes("files") == [["b"]]
        assert step.writes_around("files") == ([["b"]], [])
        assert current_step().shared is step.shared and current_step().run_shared is step.run_shared

    assert run(graph_of(body), {"files": ["a"]})["files"] == ["a", "b"]


def test_a_step_waits_for_its_checkpoint(run):
    stored = []

    class Slow(InMemorySaver):
        def put(self, config, checkpoint, *rest):
            time.sleep(0.05)
            stored.append(checkpoint["id"])
            return super().put(config, checkpoint, *rest)

        async def aput(self, *args):
            return await asyncio.to_thread(self.put, *args)

    async def body(io):
        await current_step().saved()
        assert get_config()["configurable"]["checkpoint_map"][""] in stored
        interrupt("go on?")
        return {"note": "done"}

    graph = graph_of(body, Slow())
    run(graph, {"files": []}, "1")
    assert run(graph, Command(resume="yes"), "1")["note"] == "done"


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_step_knows_when_the_run_saves(run, durability):
    async def body(io):
        await current_step().saved()
        return {"note": checkpoints.saves_only_at_exit(get_config())}

    state = run(graph_of(body, InMemorySaver()), {"files": []}, "1", durability=durability)
    assert state["note"] is (durability == "exit")


def test_a_step_that_is_tried_again_finds_its_question_and_its_stash(run):
    tries = []

    async def body(io):
        step = current_step()
        kept = stashed_in(step, "kept"), await stashed(io, "kept")
        tries.append((step.task_id, step.question(), step.resumed_with_none(), *kept))
        await stash(io, "kept", 7)
        interrupt("why?")

    graph = graph_of(body, InMemorySaver())
    run(graph, {"files": []}, "1")
    run(graph, None, "1")
    task = tries[0][0]
    assert tries == [(task, None, False, [], []), (task, "why?", True, [7], [7])]


def test_a_failed_task_takes_back_its_files_and_runs_again(run):
    failures = [OSError()]

    async def body(io):
        with files_undone_on_failure():
            current_step().send("files", [len(failures)])
            if failures:
                raise failures.pop()

    graph = graph_of(body, InMemorySaver())
    with pytest.raises(OSError):
        run(graph, {"files": []}, "1")
    assert run(graph, None, "1")["files"] == [0]


def test_a_call_sees_that_an_earlier_one_has_paused(run):
    @tool
    def first() -> str:
        """Pause."""
        return interrupt("wait")

    @tool
    def second() -> str:
        """Wait for the first."""
        step = current_step()
        (earlier,) = step.earlier_calls(frozenset({"first"}))
        deadline = time.monotonic() + 20
        while not step.has_ended(earlier):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        assert not step.has_ended(step.calls()[1])
        return " ".join(each.call["name"] for each in step.calls())

    model = ScriptedModel([[call("first"), call("second")], "Done."])
    agent = DeepAgentGraph.of(create_agent(model, [first, second], checkpointer=InMemorySaver()))
    run(agent, "go", "1")
    assert len(checkpoints.task_writes(agent.checkpointer.get_tuple(thread()), "messages")) == 1
    # A new message keeps the finished call's result.
    assert "first second" in [each.text for each in results(run(agent, "never mind", "1"))]


def test_a_checkpoint_is_written_with_exact_values():
    async def body(io):
        return None

    graph = graph_of(body, InMemorySaver())
    graph.invoke({"messages": [HumanMessage("a", id="1"), HumanMessage("b", id="2")], "note": "x"}, thread())
    state = graph.invoke({"messages": [RemoveMessage("1"), HumanMessage("c", id="2")]}, thread())
    assert [each.text for each in state["messages"]] == ["c"]
    head = graph.checkpointer.get_tuple(thread())
    drive(checkpoints.put_state(SYNC, graph, head, {"messages": [HumanMessage("d", id="3")]}, head, {}))
    after = graph.get_state(thread())
    assert [each.text for each in after.values["messages"]] == ["d"]
    assert after.values.get("note") is None and after.next == ()


def test_a_commands_update_is_told_from_a_tasks_writes():
    async def body(io):
        interrupt("wait")

    graph = graph_of(body, InMemorySaver())
    graph.invoke({"files": []}, thread())
    graph.invoke(Command(update={"note": "edited"}), thread())
    saved = list(graph.checkpointer.list(thread()))
    assert [value for each in saved for value in checkpoints.command_writes(each, "note")] == ["edited"]
    assert not any(checkpoints.task_writes(each, "note") for each in saved)


def test_any_graph_reads_a_checkpoint_of_a_graph_inside_a_node():
    async def inner(io):
        return {"note": "inner"}

    async def outer(io):
        graph_of(inner).invoke({"files": []})

    saver = InMemorySaver()
    graph_of(outer, saver).invoke({"files": []}, thread())
    saved = next(each for each in saver.list(thread()) if each.config["configurable"]["checkpoint_ns"])
    assert graph_of(inner, saver).get_state(checkpoints.for_reading(saved, saver)).values["note"] == "inner"


def test_a_schema_tells_its_private_and_its_merged_keys():
    class Schema(AgentState):
        outer: Annotated[NotRequired[int], PrivateStateAttr]
        inner: NotRequired[Annotated[int, PrivateStateAttr]]
        shown: NotRequired[Annotated[list, OmitFromInput, operator.add]]

    assert private_keys(Schema) - private_keys(AgentState) == {"outer", "inner"}
    agent = create_agent(ScriptedModel([]), state_schema=Schema)
    assert [key for key in ("messages", "inner", "shown") if keeps_input(agent, key)] == ["messages"]


def check_items(store):
    items = Items(store, ("a", "b"), None)
    assert items.put_if("/x/1", None, {"n": 1}) and items.put_if("/y", None, {"n": 2})
    assert not items.put_if("/x/1", {"n": 0}, {"n": 3}) and items.put_if("/x/1", {"n": 1}, {"n": 4})
    assert items.keys(("/x/",)) == ["/x/1"] and items.get(["/x/1"])[0].value == {"n": 4}
    return items


def test_sync_stores_list_keys_and_put_conditionally():
    check_items(InMemoryStore())
    with closing(sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)) as connection:
        store = SqliteStore(connection)
        store.setup()
        statements = []
        connection.set_trace_callback(statements.append)
        check_items(store)
    assert statements.count("BEGIN IMMEDIATE") == 4


async def test_an_async_store_lists_keys_and_puts_conditionally():
    async with AsyncSqliteStore.from_conn_string(":memory:") as store:
        await store.setup()
        await asyncio.to_thread(check_items, store)


def test_a_postgres_store_lists_keys_and_puts_conditionally(postgres_url):
    from langgraph.store.postgres import PostgresStore

    with PostgresStore.from_conn_string(postgres_url) as store:
        store.setup()
        assert check_items(store)._sql == "postgres"


def test_the_chat_completions_client_has_the_methods_that_are_extended():
    from langchain_openai import ChatOpenAI

    firsts = [list(inspect.signature(getattr(ChatOpenAI, name)).parameters)[1] for name in EXTENDED_METHODS]
    assert firsts == ["response", "chunk", "input_"]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_chat_completions_client_calls_the_methods_that_are_extended(streamed):
    import json
    from http.server import BaseHTTPRequestHandler, HTTPServer

    from langchain_openai import ChatOpenAI

    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            message = {"role": "assistant", "content": "Hi.", "reasoning_content": "Hm."}
            choice = {"index": 0, "delta" if streamed else "message": message, "finish_reason": "stop"}
            body = json.dumps({"id": "1", "model": "m", "choices": [choice]})
            self.send_response(200)
            self.send_header("content-type", "text/event-stream" if streamed else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streamed else body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        model = returning_reasoning(ChatOpenAI(model="m", base_url=url, api_key="k", streaming=streamed))
        model.invoke(["a", model.invoke("a"), "b"])
        server.shutdown()
    assert sent[1]["messages"][1]["reasoning_content"] == "Hm."


def test_a_model_is_identified_without_a_call_or_a_trace(caplog):
    heard = []

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, *args, **kwargs):
            heard.append(kwargs)

    class Named(ScriptedModel):
        def _get_ls_params(self, **kwargs):
            return {"ls_provider": "acme", "ls_model_name": "big"}

    model = Named([], callbacks=[Listener()])
    assert identify(model) == identify(model.bind(temperature=0)) == ("acme", "big")
    assert not (heard or model.requests or caplog.records)


@pytest.mark.parametrize("ending", [None, ValueError, GraphInterrupt])
def test_a_step_hears_how_its_run_ends(run, ending):
    heard = []

    def last(state):
        assert not heard
        if ending is GraphInterrupt:
            interrupt("?")
        if ending is ValueError:
            raise ValueError

    builder = StateGraph(AgentState).add_node("first", lambda _: current_step().at_end_of_run(heard.append))
    builder.add_node(last).add_edge("__start__", "first").add_edge("first", "last")
    with suppress(ValueError):
        run(builder.compile(InMemorySaver()), "go", "1")
    assert [error and type(error) for error in heard] == [ending]


def test_only_the_one_package_imports_private_names():
    source, found = Path(benthic.__file__).parent, set()
    for path in source.rglob("*.py"):
        for statement in re.findall(
            r"^ *((?:from|import) lang[^(\n]*(?:\([^)]*\))?)", path.read_text("utf-8"), re.M
        ):
            (node,) = ast.parse(statement).body
            for alias in node.names:
                parts = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
                is_private = any(part.startswith(("_", "CONFIG_KEY_")) for part in parts)
                if is_private and parts[0].startswith(("langchain", "langgraph")):
                    found.add((path.relative_to(source).parts[0], parts[0]))
    assert found == {("_langgraph", "langgraph")}
