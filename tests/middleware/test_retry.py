import time
from email.utils import formatdate

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from benthic._core.io import IO
from benthic._core.retrying import is_overflow
from benthic.middleware import Budget, BudgetMiddleware, RetryMiddleware
from benthic.testing import ScriptedModel
from tests.support.providers import Drop, HttpError, ModelServer

both_apis = pytest.mark.parametrize("api", ["openai", "anthropic"])
SOON = {"retry-after-ms": 1}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The middleware's waits, which take no time."""
    asked = []

    async def sleep(_, seconds):
        asked.append(seconds)

    monkeypatch.setattr(IO, "sleep", sleep)
    return asked


def agent_for(server, api="openai", outer=(), **options):
    model = server.client(api, **{"max_retries": 0, **options})
    return create_agent(model, middleware=[*outer, RetryMiddleware()])


@both_apis
def test_passing_failures_are_retried_with_growing_waits(api, run, waits):
    with ModelServer([HttpError(429), HttpError(500), HttpError(529), Drop(), "Fine."]) as server:
        assert run(agent_for(server, api), "go")["messages"][-1].text == "Fine."
    assert len(waits) == 4
    assert waits == sorted(waits)


@both_apis
@pytest.mark.parametrize("how", ["reset", "end", "error"])
def test_a_stream_that_breaks_is_retried_even_if_the_client_has_retries(api, how, run):
    with ModelServer([Drop("Half a", how), "A whole reply."]) as server:
        messages = run(agent_for(server, api, streaming=True, max_retries=5), "go")["messages"]
    assert [message.text for message in messages] == ["go", "A whole reply."]


def test_a_server_that_never_sends_a_finish_reason_costs_one_extra_request():
    with ModelServer(lambda _: Drop("Hello", "end")) as server:
        agent = agent_for(server, streaming=True)
        replies = [agent.invoke({"messages": "go"})["messages"][-1].text for _ in range(3)]
    assert replies == ["Hello "] * 3
    assert len(server.requests) == 4


@both_apis
@pytest.mark.parametrize(("own", "total"), [(0, 6), (2, 6), (3, 4), (7, 8)])
def test_the_clients_own_retries_count(api, own, total):
    with ModelServer(lambda _: HttpError(503, headers=SOON)) as server, pytest.raises(Exception, match="503"):
        agent_for(server, api, max_retries=own).invoke({"messages": "go"})
    assert len(server.requests) == total


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        (lambda: {"retry-after": 7}, 7, 7),
        (lambda: {"retry-after-ms": 1500}, 1.5, 1.5),
        (lambda: {"retry-after": formatdate(time.time() + 100, usegmt=True)}, 40, 100),
        (lambda: {"retry-after": "soon"}, 0.3, 0.5),
        (lambda: {"retry-after": -3}, 0, 0),
    ],
)
def test_retry_after_is_honoured(headers, least, most, waits):
    with ModelServer([HttpError(429, headers=headers()), "Fine."]) as server:
        events = list(agent_for(server).stream({"messages": "go"}, stream_mode="custom"))
    assert least <= waits[0] <= most
    assert [(event["type"], event["attempt"], event["seconds"]) for event in events] == [
        ("retry", 2, waits[0])
    ]


@pytest.mark.parametrize(
    "failure",
    [
        HttpError(400),
        HttpError(401),
        HttpError(404),
        HttpError(429, "insufficient_quota"),
        HttpError(429, headers={"retry-after": 3600}),
        HttpError(500, headers={"x-should-retry": "false"}),
        HttpError(500, "the request exceeds the available context size"),
    ],
)
def test_lasting_failures_are_raised_at_once(failure):
    with ModelServer([failure, "Never."]) as server, pytest.raises(Exception, match=str(failure.status)):
        agent_for(server).invoke({"messages": "go"})
    assert len(server.requests) == 1


def test_no_wait_outlasts_the_budget(waits):
    with ModelServer([HttpError(429, headers={"retry-after": 110}), "Never."]) as server:
        agent = agent_for(server, outer=[BudgetMiddleware(Budget(max_seconds=100))])
        with pytest.raises(Exception, match="429"):
            agent.invoke({"messages": "go"})
    assert waits == []


def test_a_fault_in_the_program_is_not_retried():
    model = ScriptedModel([ValueError("a bug"), AIMessage("Never.")])
    with pytest.raises(ValueError, match="a bug"):
        create_agent(model, middleware=[RetryMiddleware()]).invoke({"messages": "go"})


@pytest.mark.parametrize(
    ("status", "words", "expected"),
    [
        (400, "the request exceeds the available context size, try increasing it", True),
        (400, "This model's maximum context length is 8192 tokens. However, you requested 9000", True),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192", True),
        (400, "The input token count (9000) exceeds the maximum number of tokens allowed", True),
        (400, "Input is too long for requested model.", True),
        (413, "Payload Too Large", True),
        (400, "temperature must be at most 2", False),
        (429, "Too many tokens, please wait before trying again.", False),
    ],
)
def test_overflows_are_known_by_their_words(status, words, expected):
    with (
        ModelServer([HttpError(status, words)]) as server,
        pytest.raises(Exception, match=str(status)) as raised,
    ):
        server.client("openai", max_retries=0).invoke("go")
    assert is_overflow(raised.value) is expected
