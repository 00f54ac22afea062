from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_openai_messages

from benthic import create_deep_agent
from benthic.middleware import PatchToolCallsMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.providers import ModelServer
from tests.support.wire import OpenAI


def asks(*ids):
    return AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": each} for each in ids])


def answers(call_id, text="seen"):
    return ToolMessage(text, tool_call_id=call_id, name="look")


def repaired(messages):
    request = ModelRequest(model=ScriptedModel(), messages=messages)
    return PatchToolCallsMiddleware().wrap_model_call(request, lambda request: request.messages)


def test_a_call_without_a_result_gets_one_in_every_request(run):
    def look():
        """Look."""
        return "seen"

    model = ScriptedModel([call("look"), "Done."])
    agent = create_agent(model, [look], middleware=[PatchToolCallsMiddleware()])
    result = run(
        agent, {"messages": [HumanMessage("go"), asks("a", "b"), answers("b"), HumanMessage("stop")]}
    )
    first, second = model.requests
    assert [message.type for message in first] == ["human", "ai", "tool", "tool", "human"]
    assert (first[2].tool_call_id, first[2].status) == ("a", "error")
    assert "cancelled" in first[2].text
    assert second[:5] == first
    assert len(result["messages"]) == 8


def test_a_late_result_moves_up_and_a_second_one_goes():
    messages = repaired([asks("a"), HumanMessage("well?"), answers("a", "late"), answers("a", "again")])
    assert [message.text for message in messages] == ["", "late", "well?"]


def test_a_result_without_a_call_is_kept_as_text():
    [_, kept] = repaired([HumanMessage("go"), answers("gone", "42")])
    assert kept.type == "human"
    assert kept.text.endswith("not written by the user]\n42")


def test_an_id_that_comes_again_is_paired_each_time():
    messages = repaired([asks("0"), HumanMessage("no"), asks("0"), answers("0")])
    assert [getattr(message, "status", None) for message in messages] == [
        None,
        "error",
        None,
        None,
        "success",
    ]


def test_a_sound_history_is_passed_on_untouched():
    messages = [HumanMessage("go"), asks("a", "b"), answers("b"), answers("a")]
    assert repaired(messages) is messages


ids = st.sampled_from("abcd")
any_message = st.one_of(
    st.just(HumanMessage("hi")), st.lists(ids, unique=True).map(lambda each: asks(*each)), ids.map(answers)
)


@given(st.lists(any_message, min_size=1, max_size=12))
def test_any_history_becomes_a_valid_request(messages):
    OpenAI().check({"model": "m", "messages": convert_to_openai_messages(repaired(messages))})


def test_a_thread_from_a_server_that_reuses_ids_can_go_on_with_anthropic():
    history = [HumanMessage("go"), asks("0"), answers("0", "one"), asks("0"), answers("0", "two"), asks("0")]
    with ModelServer(["Done."]) as server:
        agent = create_deep_agent(server.client("anthropic"))
        stored = agent.invoke({"messages": [*history, HumanMessage("and?")]})["messages"]
    sent = [message for message in server.requests[0].messages if message.type == "tool"]
    assert [message.text for message in sent[:2]] == ["one", "two"]
    assert len({message.tool_call_id for message in sent}) == 3
    assert {message.tool_call_id for message in stored if message.type == "tool"} == {"0"}
