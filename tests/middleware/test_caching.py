import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool

from benthic.middleware import PromptCachingMiddleware
from benthic.testing import call
from tests.support.prefix_cache import PrefixCache
from tests.support.providers import ModelServer
from tests.support.wire import Anthropic


@tool
def look(number: int = 0) -> str:
    """Look."""
    return f"sight {number} " * 600


def marked(text, ttl="5m"):
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral", "ttl": ttl}}


def agent_for(server, api="anthropic", system="Be brief.", tools=(look,), **options):
    return create_agent(
        server.client(api), tools, system_prompt=system, middleware=[PromptCachingMiddleware(**options)]
    )


@pytest.mark.parametrize("width", [1, 30])
def test_each_request_reads_all_of_the_one_before_from_the_cache(run, width):
    script = [call("look"), [call("look", number=n) for n in range(width)], call("look"), "Done."]
    with ModelServer(script, usage=(cache := PrefixCache())) as server:
        result = run(agent_for(server), "go")
    assert [usage.cache_read for usage in cache.usages[2:]] == [usage.input for usage in cache.usages[1:-1]]
    assert "cache_control" in server.requests[0].body["system"][-1]
    assert "cache_control" not in repr(result["messages"])


@pytest.mark.parametrize("theirs", range(5))
def test_the_users_markers_count_and_stay(theirs):
    tools = [look.model_copy(update={"extras": {"cache_control": {"type": "ephemeral"}}}) if theirs else look]
    content = [*(marked(f"part {n}") for n in range(theirs - 1)), {"type": "text", "text": "go"}]
    with ModelServer(["Done."]) as server:
        agent_for(server, tools=tools).invoke({"messages": [HumanMessage(content)]})
    [request] = server.requests
    assert len(Anthropic().markers(request.body)) == min(theirs + 2, 4)
    assert request.body["messages"][0]["content"] == content


@pytest.mark.parametrize("ours", ["5m", "1h"])
@pytest.mark.parametrize("theirs", ["5m", "1h"])
@pytest.mark.parametrize("in_system", [True, False])
def test_lifetimes_stay_in_the_order_that_the_api_wants(ours, theirs, in_system):
    system = SystemMessage([marked("Be brief.", theirs)]) if in_system else "Be brief."
    message = HumanMessage("go" if in_system else [marked("go", theirs)])
    with ModelServer(["Done."]) as server:
        agent_for(server, system=system, ttl=ours).invoke({"messages": [message]})
    assert "cache_control" in server.requests[0].body


def test_other_providers_get_no_markers():
    with ModelServer(["Done."]) as server:
        agent_for(server, "openai").invoke({"messages": "go"})
        with pytest.raises(ValueError, match="ChatOpenAI"):
            agent_for(server, "openai", unsupported_model_behavior="raise").invoke({"messages": "go"})
    assert "cache_control" not in repr(server.requests[0].body)


def test_short_requests_can_be_left_unmarked():
    with ModelServer([call("look"), "Done."]) as server:
        agent_for(server, min_messages_to_cache=3).invoke({"messages": "go"})
    assert [len(Anthropic().markers(request.body)) for request in server.requests] == [0, 2]
