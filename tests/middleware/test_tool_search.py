import json
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain_core.embeddings import Embeddings
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.tool_search import catalog
from benthic import HarnessProfile, create_deep_agent, load_subagents, register_harness_profile
from benthic.middleware import ToolSearchMiddleware
from benthic.middleware.summarization import context_usage
from benthic.middleware.tool_search import ToolIndex
from benthic.profiles.harness.harness_profiles import _HARNESS_PROFILES
from benthic.testing import ScriptedModel, call
from benthic.text.tokens import count_tokens
from tests.support.agents import by_task, decide, results, task, thread
from tests.support.prefix_cache import unmarked
from tests.support.providers import ModelServer

TOOLS = catalog()
SOME = [each for each in TOOLS if each.name.startswith(("stripe", "slack"))]
SEARCH = call("tool_search", query="refund a payment")
REFUND = call("call_tool", name="stripe_refund_charge", arguments={"target": "ch_1"})


def agent_with(model, tools=SOME, search=None, **options):
    return create_deep_agent(model, tools, middleware=[search or ToolSearchMiddleware()], **options)


def offered(model):
    return {each.name for each in model.tools}


def test_a_thousand_tools_take_few_tokens_and_cause_no_compaction(run):
    model = ScriptedModel([SEARCH, REFUND, "Done."], profile={"max_input_tokens": 16_000})
    agent = agent_with(model, TOOLS, checkpointer=InMemorySaver())
    found, refunded = results(run(agent, "Refund it.", "1"))
    assert json.loads(found.text.splitlines()[0]) == {
        "name": "stripe_refund_charge",
        "description": "Refund a charge fully or partly in stripe (payments).",
        "parameters": TOOLS[0].args_schema
        | {"properties": {n: {"type": "string"} for n in ("target", "options")}},
    }
    assert refunded.text == "stripe_refund_charge ran with {'target': 'ch_1'}"
    assert len(TOOLS) == 1000 and len(model.requests) == 3
    assert count_tokens(json.dumps(list(map(convert_to_openai_tool, model.tools)))) < 3000
    assert context_usage(agent, thread()).tokens < 4000


def test_each_request_extends_the_last_across_an_approval_and_a_restart():
    saver = InMemorySaver()
    with ModelServer([SEARCH, REFUND, "Done.", "Welcome."]) as server:
        for given in ({"messages": ["Refund it."]}, decide("approve"), {"messages": ["Thanks."]}):
            rules = {"stripe_refund_charge": True}
            agent = agent_with(server.client("anthropic"), interrupt_on=rules, checkpointer=saver)
            state = agent.invoke(given, thread())
    prompts = [unmarked(request.body) for request in server.requests]
    assert len(prompts) == 4
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    sent = [block for block in prompts[-1] if block.get("type") == "tool_use"]
    assert [(block["name"], block["input"]) for block in sent][1] == ("call_tool", REFUND["args"])
    assert results(state)[1].name == "stripe_refund_charge"


def test_an_approval_names_the_real_tool_in_a_subagent(run):
    model = by_task({"go": [task("refund"), "Done."], "refund": [SEARCH, REFUND, "Refunded."]})
    agent = agent_with(model, interrupt_on={"stripe_refund_charge": True}, checkpointer=InMemorySaver())
    [request] = run(agent, "go", "1")["__interrupt__"][0].value["action_requests"]
    assert (request["name"], request["args"]) == ("stripe_refund_charge", {"target": "ch_1"})
    assert "tool_search" in offered(model) and "stripe_refund_charge" not in offered(model)
    run(agent, decide("reject"), "1")
    assert "rejected" in model.requests[-2][-1].text


def test_a_subagent_with_few_tools_has_them_listed(tmp_path):
    (tmp_path / "limited.md").write_text(
        "---\ndescription: Refunds\ntools: stripe_refund_charge\n---\nRefund."
    )
    few = {"name": "few", "description": "Has one tool", "system_prompt": "Go.", "tools": SOME[:1]}
    seen = []

    def note(messages):
        seen.append(offered(model))
        return "Done."

    model = ScriptedModel([task("a", "few"), note, task("b", "limited"), note, "Done."])
    agent_with(model, subagents=[few, *load_subagents(tmp_path)]).invoke({"messages": ["go"]})
    assert SOME[0].name in seen[0] and not {"tool_search", "call_tool"} & seen[0]
    assert seen[1] == {"stripe_refund_charge"}


def test_kept_tools_are_listed_and_excluded_ones_are_not_found(request):
    request.addfinalizer(_HARNESS_PROFILES.clear)
    register_harness_profile(
        "scriptedmodel", HarnessProfile(excluded_tools=frozenset({"stripe_refund_charge"}))
    )
    model = ScriptedModel([SEARCH, REFUND, "Done."])
    search = ToolSearchMiddleware(keep=["slack_set_status"])
    found, refused = results(agent_with(model, search=search).invoke({"messages": ["go"]}))
    assert {"slack_set_status", "read_file", "task"} <= offered(model)
    assert "stripe_refund_charge" not in found.text and "no tool named" in refused.text


@pytest.mark.parametrize(
    ("made", "answer"),
    [
        (call("stripe_get_balance"), "stripe_get_balance ran with {}"),
        (call("call_tool", name="stripe_get_balance"), "stripe_get_balance ran with {}"),
        (call("call_tool", name="stripe_get_balance", arguments='{"target": "a"}'), "with {'target': 'a'}"),
        (call("call_tool", name="ls", arguments={"path": "/"}), "No files"),
        (call("call_tool", name="stripe_get_balanc"), "The nearest name is 'stripe_get_balance'"),
        (call("call_tool", name="stripe_get_balance", target="a"), "inside `arguments`"),
        (call("call_tool", name="stripe_get_balance", arguments=[1]), "valid dictionary"),
        (call("tool_search", query="zebra"), "No tool matches"),
        (call("tool_search", query=" "), "No tool matches"),
    ],
)
def test_other_ways_to_call(made, answer):
    assert answer in results(agent_with(ScriptedModel([made, "Done."])).invoke({"messages": ["go"]}))[0].text


def test_ranking_by_name_by_word_and_by_meaning():
    @tool
    def getWeatherReport(city: str) -> str:
        """查询城市的天气。"""

    index = ToolIndex([*SOME, getWeatherReport])
    for query in ("weather reports", "北京天气", "getWeatherReport", "refund a charge or getWeatherReport"):
        assert index.search(query, 5)[0] is getWeatherReport
    assert index.search("remove a coupon", 5)[0].name == "stripe_delete_coupon"

    class Money(Embeddings):
        def embed_query(self, text):
            return [1.0, 0.0] if "cash" in text or "balance" in text else [0.0, 1.0]

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    assert ToolIndex(SOME, Money()).search("cash", 1)[0].name == "stripe_get_balance"


def test_misuse_is_refused():
    def call_tool() -> str:
        """A tool of the user's."""

    with pytest.raises(ValueError, match="call_tool"):
        agent_with(ScriptedModel(), [call_tool])
    with pytest.raises(TypeError, match="names"):
        ToolSearchMiddleware(keep="ls")
    with pytest.raises(TypeError, match="create_deep_agent"):
        create_agent(ScriptedModel(), SOME, middleware=[ToolSearchMiddleware()]).invoke({"messages": ["go"]})
