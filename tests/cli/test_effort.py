"""`--effort`, as each provider's real client sends it to the loopback server."""

import json

import pytest
from langchain_core.messages import AIMessageChunk

from benthic.cli.chat.slash import slash_effort
from benthic.cli.common import Failure
from benthic.cli.session.events import Reader, Reasoning, Words
from benthic.cli.session.opening import open_session
from tests.support.providers import ModelServer
from tests.support.wire_others import DeepSeek, ThinkingClaude

FIELDS = ("reasoning", "reasoning_effort", "output_config", "thinking", "think")
HIGH = {"output_config": {"effort": "high"}}


def run(benthic, server, model, effort, *more):
    path = "" if model.startswith(("anthropic:", "ollama:")) else "/v1"
    flags = ["--model", model, "--base-url", server.url + path, "--no-learning", "--profile", "standard"]
    ran = benthic("run", "go", *flags, "--effort", effort, *more)
    assert ran.status == 0, ran.err
    return ran


def sent(server):
    return {key: value for key, value in server.requests[-1].body.items() if key in FIELDS}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("openai:gpt-5.5", {"reasoning_effort": "high"}),
        ("openai:gpt-5.6", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("openai:unheard-of", {"reasoning_effort": "high"}),
        ("anthropic:claude-opus-4-5", HIGH),
        ("anthropic:claude-sonnet-4-6", {**HIGH, "thinking": {"type": "adaptive"}}),
        ("anthropic:claude-opus-4-7", {**HIGH, "thinking": {"type": "adaptive", "display": "summarized"}}),
        ("ollama:gpt-oss", {"think": "high"}),
    ],
)
def test_each_client_sends_the_effort_in_its_providers_form(benthic, model, expected):
    with ModelServer(["Ok."]) as server:
        run(benthic, server, model, "high")
    assert sent(server) == expected


@pytest.mark.parametrize(
    ("model", "told"),
    [
        ("openai:gpt-4.1", "has no setting for its reasoning effort"),
        ("anthropic:claude-haiku-4-5", "has no setting for its reasoning effort"),
        ("openai:gpt-5.5", "takes only the efforts none, low, medium, high, xhigh"),
    ],
)
def test_an_effort_that_the_model_lacks_is_named_and_not_sent(benthic, model, told):
    with ModelServer(["Ok."]) as server:
        ran = run(benthic, server, model, "max")
    assert f"{model} {told}" in ran.err and sent(server) == {}


async def test_the_chats_command_changes_the_client(project):
    with ModelServer() as server:
        flags = {"model": "openai:gpt-5.5", "base_url": f"{server.url}/v1", "learning": False}
        async with open_session(project, flags) as session:
            assert slash_effort(session, "Low").startswith("Effort: low.")
            for wrong, told in (("max", "takes only"), ("hard", "The effort can't be 'hard'")):
                with pytest.raises(Failure, match=told):
                    slash_effort(session, wrong)
            assert session.model.reasoning_effort == session.settings.kept_by_thread()["effort"] == "low"
            assert slash_effort(session, "default").startswith("Effort: default.")
            assert session.model.reasoning_effort is None


@pytest.mark.parametrize(
    ("model", "rules", "start"),
    [
        ("anthropic:claude-sonnet-4-6", ThinkingClaude, "Hm."),
        ("deepseek:deepseek-v4-pro", DeepSeek, "About "),
    ],
)
def test_reasoning_comes_once_and_before_the_words(benthic, model, rules, start):
    with ModelServer(["Ok."], rules=rules) as server:
        lines = list(map(json.loads, run(benthic, server, model, "high", "--stream-json").out.splitlines()))
    kinds = [line["type"] for line in lines]
    reasoning = "".join(line["text"] for line in lines if line["type"] == "reasoning")
    assert reasoning.count(start) == 1 and "reasoning" not in kinds[kinds.index("text") :]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_a_think_block_streams_as_reasoning(size):
    reply, reader = "<think>Is 1 < 2? It is.</think>\nYes.", Reader()
    chunks = [AIMessageChunk(reply[n : n + size]) for n in range(0, len(reply), size)]
    events = [event for chunk in chunks for event in reader.read((), "messages", (chunk, {}))]
    assert "".join(event.text for event in events if isinstance(event, Reasoning)) == "Is 1 < 2? It is."
    assert "".join(event.text for event in events if isinstance(event, Words)).strip() == "Yes."
