import json

import pytest
from langchain_core.messages import AIMessage

from tests.support.command import Terminal, served_by
from tests.support.providers import ModelServer

WRITE = '<tool_call>{"name": "write_file", "arguments": {"file_path": "a.txt", "content": "x"}}</tool_call>'


def ended(text, reason):
    return AIMessage(text, response_metadata={"finish_reason": reason})


def test_a_local_models_call_as_text_runs(benthic, project):
    with ModelServer([f"<think>secret</think>Writing.\n{WRITE}", "<think>secret</think>Ok \ud83d"]) as server:
        ran = benthic("run", "go", "--yes", *served_by(server), "--model", "openai:local")
    assert (ran.status, ran.out, (project / "a.txt").read_text()) == (0, "Ok \ufffd\n", "x")
    assert "Writing." in ran.err and "secret" not in ran.err and "tool_call" not in ran.err


@pytest.mark.parametrize(
    ("finish", "reason", "requests", "told"),
    [("length", "output_limit", 4, "token limit"), ("content_filter", "content_filter", 1, "content filter")],
)
def test_an_unfinished_answer_exits_with_4(benthic, finish, reason, requests, told):
    with ModelServer(lambda _: ended("a", finish)) as server:
        ran = benthic("run", "go", "--json", *served_by(server))
    out = json.loads(ran.out)
    assert (ran.status, out["stop_reason"], out["answer"]) == (4, reason, "a" * requests)
    assert told in ran.err


def test_the_chat_shows_a_continued_reply_once_and_its_reasoning_dimmed(project):
    script = [ended("<think>Count up from one.</think>One [t", "length"), "wo] three."]
    with ModelServer(script) as server, Terminal(*served_by(server)) as chat:
        chat.type("count")
        chat.see("three.")
        chat.at_prompt()
        assert chat.text.count("One") == 1 and "One [two] three." in chat.text and "think" not in chat.raw
        assert chat.lines.count("Count up from one.") == 1 and "\x1b[2;3mCount up from one." in chat.raw
