"""The real OpenAI and Anthropic clients drive whole runs against a server that checks each request."""

import base64

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend
from benthic.testing import call
from tests.support.conversations import THREAD, is_summary_request
from tests.support.providers import ModelServer
from tests.support.wire import Anthropic

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def script():
    main = iter(
        [
            call("write_todos", todos=[{"content": "Survey the logs", "status": "in_progress"}]),
            [
                call("read_file", file_path="/dot.png"),
                call("ls", path="/"),
                call("read_file", file_path="/none"),
            ],
            call("write_file", file_path="/notes.md", content="draft\n"),
            [call("task", description=f"Write {name}", subagent_type="general-purpose") for name in "ab"],
            *(call("read_file", file_path="/log.txt", offset=offset) for offset in range(0, 800, 100)),
            call("edit_file", file_path="/notes.md", old_string="draft", new_string="final"),
            call("grep", pattern="final"),
            "The survey is complete.",
        ]
    )

    def reply(messages):
        if is_summary_request(messages):
            return "The logs are being read."
        job = next(message.text for message in messages if message.type == "human")
        if not job.startswith("Write "):
            return next(main)
        return (
            "Written."
            if messages[-1].type == "tool"
            else call("write_file", file_path=f"/{job[-1]}", content=job)
        )

    return reply


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_a_many_step_run_makes_only_valid_requests(api, streaming, mode, tmp_path):
    (tmp_path / "dot.png").write_bytes(base64.b64decode(PNG))
    (tmp_path / "log.txt").write_text(
        "".join(f"{n}: the pump ran and then it stopped again\n" for n in range(800))
    )
    with ModelServer(script()) as server:
        model = server.client(api, max_retries=0)
        model.profile = {**model.profile, "max_input_tokens": 12_000}
        backend = FilesystemBackend(tmp_path, virtual_mode=True)
        agent = create_deep_agent(
            model, backend=backend, system_prompt="Be exact.", checkpointer=InMemorySaver()
        )
        given, options = (
            {"messages": "Survey the logs"},
            {"stream_mode": "messages" if streaming else "updates"},
        )
        if mode == "sync":
            events = list(agent.stream(given, THREAD, **options))
        else:
            events = [event async for event in agent.astream(given, THREAD, **options)]

    assert [(tmp_path / name).read_text() for name in ("notes.md", "a", "b")] == [
        "final\n",
        "Write a",
        "Write b",
    ]
    state, asked = agent.get_state(THREAD).values, [request for request in server.requests if request.tools]
    assert state["messages"][-1].text == "The survey is complete."
    assert state["usage"]["model_calls"] == len(server.requests) > len(asked) == 19
    assert any(PNG in str(request.body) for request in asked)
    assert "The logs are being read." in asked[-1].messages[1].text
    assert {bool(request.body.get("stream")) for request in asked if "task" in request.tools} == {streaming}
    if streaming:
        words = [chunk.text for chunk, _ in events if chunk.type == "AIMessageChunk" and chunk.text]
        assert words == ["The ", "survey ", "is ", "complete."]
    if api == "anthropic":
        assert all(Anthropic().markers(request.body) for request in asked)
