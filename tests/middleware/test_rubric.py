import pytest

from benthic import Budget, RubricMiddleware, create_deep_agent
from benthic.testing import ScriptedModel, call


def verdict(result, **gaps):
    criteria = [
        {"name": name, "passed": not gap, **({"gap": gap} if gap else {})} for name, gap in gaps.items()
    ]
    return call("GraderResponse", result=result, explanation="Why.", criteria=criteria)


@pytest.fixture
def grade(run):
    def grade(*verdicts, rubric="Rhymes. Short.", budget=None):
        model, seen = ScriptedModel(["one", "two", "three"]), []
        grader = RubricMiddleware(model=ScriptedModel(verdicts), max_iterations=2, on_evaluation=seen.append)
        state = run(
            create_deep_agent(model, middleware=[grader], budget=budget), {"messages": "go", "rubric": rubric}
        )
        return state, [evaluation["result"] for evaluation in seen]

    return grade


def test_work_is_sent_back_with_its_gaps(grade):
    state, results = grade(verdict("needs_revision", rhymes="Line 2."), verdict("satisfied", rhymes=""))
    assert results == ["needs_revision", "satisfied"] and state["messages"][-1].text == "two"
    assert "rhymes: Line 2." in state["messages"][-2].text and state["messages"][-2].name == "rubric_grader"
    assert state["usage"]["agents"]["rubric_grader"]["model_calls"] == 2


def test_a_pass_that_leaves_criteria_out_is_not_accepted(grade):
    _, results = grade(verdict("needs_revision", a="No.", b=""), *[verdict("satisfied", b="")] * 2)
    assert results == ["needs_revision", "max_iterations_reached"]


def test_a_failing_grader_leaves_the_answer(grade):
    state, results = grade(RuntimeError("down"))
    assert (state["messages"][-1].text, results) == ("one", ["grader_error"])


def test_the_budget_covers_the_grader(grade):
    state, _ = grade(verdict("satisfied", a=""), budget=Budget(max_model_calls=1))
    assert (state["stop_reason"], state["usage"]["model_calls"]) == ("max_model_calls", 1)


def test_without_a_rubric_nothing_is_graded(grade):
    assert grade(rubric="")[1] == []
