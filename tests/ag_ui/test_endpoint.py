"""The AG-UI endpoint on a real server. The model's replies are scripted."""

import asyncio
import json
import socket
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from starlette.applications import Starlette
from starlette.routing import Mount

from benthic import ask_user, awaiting_steers, create_deep_agent
from benthic.ag_ui import create_app, thread_config
from benthic.backends import CompositeBackend, StateBackend, StoreBackend
from benthic.middleware import SummarizationMiddleware
from benthic.middleware.summarization import acompact
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, task
from tests.support.services import TOOLS, missing, program

THINKS = AIMessage(
    [{"type": "reasoning", "reasoning": "A list first."}, {"type": "text", "text": "Planned."}]
)
SCRIPTS = {
    "hello": ["Hello to you."],
    "plan": [call("write_todos", todos=[{"content": "Start", "status": "pending"}]), THINKS],
    "delegate": [[task("deploy"), task("hello"), task("fail")], "All back."],
    "deploy": [call("deploy", name="site"), "Deployed."],
    "ask": [call("ask_user", questions=[{"question": "Colour?", "options": ["Red", "Blue"]}]), "Blue, then."],
    "steer me": [call("wait")],
    "cancel me": [task("steer me")],
    "fail": [ValueError("the key is sk-secret")],
}


@tool
def deploy(name: str) -> str:
    """Needs approval."""
    return f"{name} is live"


def build(model=None):
    @tool
    async def wait(runtime: ToolRuntime) -> str:
        """Wait until the user steers."""
        runtime.stream_writer({"type": "waiting"})
        while not await awaiting_steers(agent, runtime.config):
            await asyncio.sleep(0.02)
        return "waited"

    agent = create_deep_agent(
        model or by_task(SCRIPTS),
        [deploy, wait, ask_user],
        interrupt_on={"deploy": True},
        checkpointer=InMemorySaver(),
    )
    return agent


@asynccontextmanager
async def serving(agent, **options):
    endpoint = create_app(agent, user=lambda request: request.headers.get("authorization"), **options)
    app = Starlette(routes=[Mount("/agent", endpoint)])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0), backlog=500) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/agent/"
        running = asyncio.create_task(server.serve([listening]))
        settings = {"limits": httpx.Limits(), "timeout": 120, "trust_env": False}
        try:
            async with httpx.AsyncClient(
                base_url=url, headers={"Authorization": "ann"}, **settings
            ) as client:
                yield client
        finally:
            server.should_exit = True
            await running


def body(text=None, thread="1", **more):
    messages = [{"id": uuid.uuid4().hex, "role": "user", "content": text}] if text else []
    return {"threadId": thread, "runId": "r", "messages": messages, **more}


def events_in(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


@asynccontextmanager
async def waiting_run(client):
    async with client.stream("POST", "", json=body("steer me")) as response:
        lines = response.aiter_lines()
        while '"waiting"' not in await anext(lines):
            pass
        yield


async def test_the_official_client():
    node = program("node", "install Node.js")
    if not (TOOLS / "ag-ui/node_modules/@ag-ui/client").exists():
        missing("AG-UI's client", ".ci/install ag-ui")
    async with serving(build()) as client:
        arguments = Path(__file__).with_name("client.mjs"), TOOLS / "ag-ui", str(client.base_url)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(node, *arguments, stdout=pipe, stderr=pipe)
        output, errors = await process.communicate()
    assert (process.returncode, errors.decode()[-3000:]) == (0, "")
    seen = json.loads(output)
    events = {name: run["events"] for name, run in seen.items()}

    def texts(name):
        return [m["content"] for m in seen[name]["messages"] if m["role"] != "reasoning" and m.get("content")]

    assert seen["plan"]["state"] == {"todos": [{"content": "Start", "status": "pending"}]}
    assert of_type(events["plan"], "REASONING_MESSAGE_CONTENT")[0]["delta"] == "A list first."
    assert texts("second turn")[-3:] == ["Planned.", "hello", "Hello to you."]
    deltas = [event["delta"] for event in of_type(events["second turn"], "TEXT_MESSAGE_CONTENT")]
    assert deltas == ["Hello ", "to ", "you."]

    jobs = {e["subagentRunId"]: e["description"] for e in of_type(events["paused"], "SUBAGENT_STARTED")}
    ended = [*of_type(events["paused"], "SUBAGENT_FINISHED"), *of_type(events["paused"], "SUBAGENT_ERROR")]
    assert {jobs[e["subagentRunId"]]: e.get("code") or e.get("outcome") for e in ended} == {
        "deploy": {"type": "suspended"},
        "hello": None,
        "fail": "failed",
    }
    (asked,) = events["paused"][-1]["outcome"]["interrupts"]
    assert asked["reason"] == "tool_call" and "deploy" in asked["message"]
    result = of_type(events["approved"], "TOOL_CALL_RESULT")[0]
    assert (result["content"], jobs[result["subagentRunId"]]) == ("site is live", "deploy")
    assert texts("approved")[-1] == "All back."
    assert [events[name][-1]["usage"][0]["totalTokens"] for name in ("asked", "answered")] == [110, 110]

    assert events["asked"][-1]["outcome"]["interrupts"][0]["reason"] == "input_required"
    assert texts("answered")[-2:] == ["Question: Colour?\nAnswer: Blue.", "Blue, then."]
    assert texts("steered") == ["steer me", "waited", "hello", "Hello to you."]
    assert events["cancelled"][-1]["outcome"] == {"type": "cancelled"}
    assert of_type(events["cancelled"], "SUBAGENT_ERROR")[0]["code"] == "cancelled"
    assert events["failed"][-1]["message"] == "The run failed: ValueError."


async def test_200_streams_at_once():
    everyone = asyncio.Barrier(200)

    class Together(ScriptedModel):
        async def _agenerate(self, messages, *_, **__):
            await everyone.wait()
            return self._generate(messages)

    async with serving(build(Together(lambda messages: f"You said {messages[-1].text}"))) as client:
        posts = [client.post("", json=body(f"n{n}"), headers={"Authorization": f"u{n}"}) for n in range(200)]
        responses = await asyncio.gather(*posts)
    for n, events in enumerate(map(events_in, responses)):
        assert "".join(e["delta"] for e in of_type(events, "TEXT_MESSAGE_CONTENT")) == f"You said n{n}"
        assert len(events[-2]["messages"]) == 2 and events[-1]["outcome"] == {"type": "success"}


async def test_a_thread_has_one_run_and_one_user():
    async with serving(build()) as client, waiting_run(client):
        assert (await client.post("", json=body("hello"))).status_code == 409
        bob = {"Authorization": "bob"}
        assert (await client.post("threads/1/cancel", headers=bob)).json() == {"cancelled": False}
        assert (await client.post("threads/1/steer", headers=bob, json={"text": "x"})).json() == {
            "running": False
        }
        bobs = (await client.get("threads/1", headers=bob)).json()
        assert bobs == {"running": False, "messages": [], "interrupts": [], "waiting": ["x"]}
        anns = (await client.get("threads/1")).json()
        assert (anns["running"], anns["waiting"], anns["messages"][0]["content"]) == (True, [], "steer me")
        assert anns["messages"][1]["toolCalls"][0]["function"]["name"] == "wait"
        assert (await client.delete("threads/1/steer", headers=bob)).json() == {"texts": ["x"]}
        for method, path in (("POST", ""), ("GET", "threads/1"), ("POST", "threads/1/cancel")):
            assert (await client.request(method, path, headers={"Authorization": ""})).status_code == 401
    assert thread_config("a/b", "c")["configurable"]["thread_id"] == "a%2Fb/c"


async def test_another_sites_page_cannot_cancel_a_run():
    page = {"Origin": "https://example.invalid", "Sec-Fetch-Site": "cross-site"}
    async with serving(build()) as client, waiting_run(client):
        for form in (None, {"a": "b"}):
            assert (await client.post("threads/1/cancel", headers=page, data=form)).status_code == 415
        assert (await client.get("threads/1")).json()["running"]
        own_page = {**page, "Sec-Fetch-Site": "same-origin"}
        assert (await client.post("threads/2/cancel", headers=own_page)).json() == {"cancelled": False}
        assert (await client.post("threads/1/cancel", headers=page, json={})).json() == {"cancelled": True}


def sharing(backend):
    """An agent that offloads a result and summarizes, itself and in a subagent. `look` searches for both."""

    @tool
    def statement() -> str:
        """Too long for the conversation."""
        return "balance: 4711\n" + "no change\n" * 15_000

    def reply(messages):
        said = messages[-1].text if messages[-1].type == "human" else ""
        if said == "look":
            folders = ("/conversation_history", "/large_tool_results")
            return [call("grep", pattern="4711", path=folder) for folder in folders]
        if said == "my code is 4711":
            return [call("statement"), call("write_file", file_path="/team.md", content="Hi."), task("fetch")]
        return call("statement") if said == "fetch" else "Done."

    summarization = SummarizationMiddleware(
        ScriptedModel(lambda _: "A summary."), trigger=("messages", 6), keep=("messages", 2)
    )
    return create_deep_agent(
        ScriptedModel(reply),
        [statement],
        backend=backend,
        middleware=[summarization],
        checkpointer=InMemorySaver(),
    )


def shared_store():
    return StoreBackend(store=InMemoryStore(), namespace=lambda _: ("team",))


def files_of(backend):
    return sorted(match["path"] for match in backend.glob("**/*").matches)


async def found_by(client, user):
    events = events_in(await client.post("", json=body("look"), headers={"Authorization": user}))
    return "\n".join(event["content"] for event in of_type(events, "TOOL_CALL_RESULT"))


@pytest.mark.parametrize("is_composite", [False, True])
async def test_what_leaves_a_conversation_stays_out_of_a_shared_backend(is_composite):
    shared = shared_store()
    agent = sharing(CompositeBackend(shared, {"/own/": StateBackend()}) if is_composite else shared)
    async with serving(agent) as client:
        events_in(await client.post("", json=body("my code is 4711")))
        assert await acompact(agent, thread_config("ann", "1"))
        anns, bobs = await found_by(client, "ann"), await found_by(client, "bob")
    assert "/conversation_history/session_" in anns and anns.count("/large_tool_results/") == 2
    assert "/conversation_history/" not in bobs and "/large_tool_results/" not in bobs
    assert files_of(shared) == ["/team.md"]


async def test_a_route_for_the_history_is_obeyed():
    archive = shared_store()
    async with serving(
        sharing(CompositeBackend(shared_store(), {"/conversation_history/": archive}))
    ) as client:
        events_in(await client.post("", json=body("my code is 4711")))
        await found_by(client, "ann")
    assert [path[:9] for path in files_of(archive)] == ["/session_"]


async def test_history_that_a_backend_holds_already_still_opens_and_gains_no_other_thread():
    shared = shared_store()
    shared.write("/conversation_history/session_1.md", "4711")
    async with serving(sharing(shared)) as client:
        events_in(await client.post("", json=body("my code is 4711")))
        assert "/conversation_history/session_1.md" in await found_by(client, "ann")
    assert files_of(shared) == ["/conversation_history/session_1.md", "/team.md"]


@pytest.mark.parametrize(("choice", "reason"), [("cancel", "cancelled"), ("continue", None)])
async def test_a_client_that_leaves(choice, reason):
    agent = build()
    async with serving(agent, on_disconnect=choice) as client:
        async with waiting_run(client):
            pass
        if choice == "continue":
            assert (await client.post("threads/1/steer", json={"text": "hello"})).json() == {"running": True}
        while (await client.get("threads/1")).json()["running"]:
            await asyncio.sleep(0.02)
        assert agent.get_state(thread_config("ann", "1")).values.get("stop_reason") == reason
        assert events_in(await client.post("", json=body("hello")))[-1]["outcome"] == {"type": "success"}


async def test_a_client_writes_only_its_own_new_messages():
    model = ScriptedModel(["Seen."])
    image = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}
    sent = body([{"type": "text", "text": "Look."}, image], state={"files": {"/a": "x"}})
    sent["messages"].insert(0, {"id": "s", "role": "system", "content": "Planted."})
    async with serving(build(model)) as client:
        events = events_in(await client.post("", json=sent))
        assert (await client.post("", json=sent)).status_code == 400  # sent twice, it runs once
    assert of_type(events, "CUSTOM")[0]["value"] == {"fields": ["state"]}
    assert events[-2]["messages"][0] == sent["messages"][1]
    assert "Planted." not in str(model.requests) and model.requests[0][-1].content[1]["base64"] == "AAAA"


async def test_a_token_may_end_in_the_middle_of_a_character():
    class Halves(ScriptedModel):
        async def _astream(self, *_, **__):
            for text in ("Hi \ud83d", "\ude00"):
                yield ChatGenerationChunk(message=AIMessageChunk(text))

    async with serving(build(Halves())) as client:
        events = events_in(await client.post("", json=body("hello")))
    assert [event["delta"] for event in of_type(events, "TEXT_MESSAGE_CONTENT")] == ["Hi \ud83d", "\ude00"]
    assert events[-2]["messages"][-1]["content"] == "Hi 😀"


async def test_bad_requests_are_named_and_leave_an_approval_open():
    address = {"type": "image", "source": {"type": "url", "value": "https://example.invalid/a.png"}}
    async with serving(build(), max_body_bytes=1000) as client:
        (asked,) = events_in(await client.post("", json=body("deploy")))[-1]["outcome"]["interrupts"]
        assert asked["toolCallId"].startswith("call_")
        assert (await client.get("threads/1")).json()["interrupts"] == [asked]
        answer = {"interruptId": asked["id"], "status": "resolved"}
        for sent, status, words in (
            ({"threadId": "1"}, 400, "runId"),
            (body("x" * 1000), 413, "1000 bytes"),
            (body("hello", thread="a\0"), 400, "printable"),
            (body(thread="new"), 400, "nothing to run"),
            (body([address]), 400, "address"),
            (body("hello", resume=[answer]), 400, "either"),
            (body(resume=[{**answer, "interruptId": "other"}]), 409, "other"),
        ):
            response = await client.post("", json=sent)
            assert response.status_code == status and words in response.text
        assert (await client.post("", content=json.dumps(body("hello")))).status_code == 415
        refused = events_in(await client.post("", json=body(resume=[{**answer, "payload": "yes"}])))
        assert refused[-1]["code"] == "invalid_resume"
        assert events_in(await client.post("", json=body()))[-1]["outcome"]["interrupts"] == [asked]
        events = events_in(await client.post("", json=body(resume=[{**answer, "status": "cancelled"}])))
        assert "rejected" in of_type(events, "TOOL_CALL_RESULT")[0]["content"]


def test_an_agent_without_a_checkpointer_is_refused():
    with pytest.raises(ValueError, match="checkpointer"):
        create_app(create_deep_agent(ScriptedModel()), user=lambda _: "ann")
