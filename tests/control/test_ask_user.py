import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import ask_user, create_deep_agent
from benthic.testing import ScriptedModel, call
from tests.support.agents import decide, results, task

QUESTIONS = [{"question": "Which database?", "options": ["SQLite", "Postgres"]}, {"question": "Its name?"}]
ASK = call("ask_user", questions=QUESTIONS)


def respond(text):
    return {"type": "respond", "message": text}


@pytest.mark.parametrize("delegated", [False, True])
def test_it_pauses_and_another_process_may_answer(run, tmp_path, delegated):
    saver = InMemorySaver()

    def build(model):
        return create_deep_agent(model, [ask_user], checkpointer=saver, journal=tmp_path)

    (paused,) = run(build(ScriptedModel([task("Set up.")] * delegated + [ASK])), "Go.", "1")["__interrupt__"]
    first, second = paused.value["action_requests"]
    assert first["args"] == {**QUESTIONS[0], "multi_select": False} and second["args"]["options"] == []
    assert first.get("agent") == ("general-purpose" if delegated else None)

    model = ScriptedModel(["Done.", "Done."])
    with pytest.raises(ValueError, match="not allowed"):
        run(build(model), decide("approve", "approve"), "1")
    state = run(build(model), decide(respond("Neither: 用 DuckDB"), "reject"), "1")
    assert state["messages"][-1].text == "Done."
    assert model.requests[0][-1].text == (
        "Question: Which database?\nAnswer: Neither: 用 DuckDB\n\n"
        "Question: Its name?\nAnswer: The user declined to answer."
    )


@pytest.mark.parametrize("questions", [[], [{"question": " "}], QUESTIONS * 3])
def test_a_bad_question_goes_back_to_the_model(questions):
    model = ScriptedModel([call("ask_user", questions=questions), "Done."])
    state = create_deep_agent(model, [ask_user]).invoke({"messages": "Go."})
    assert results(state)[0].status == "error" and "question" in results(state)[0].text
