import pytest
from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from benthic import Budget, create_deep_agent
from benthic.middleware import BudgetMiddleware, SummarizationMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, decide, task
from tests.support.providers import ModelServer, Usage


@tool
def ping() -> str:
    """Answer."""
    return "pong"


def endless(messages):
    return call("write_file", file_path=f"/{len(messages)}", content="x")


@pytest.mark.parametrize(
    ("limits", "calls"),
    [
        ({"max_model_calls": 3}, 3),
        ({"max_model_calls": 0}, 0),
        ({"max_tokens": 220}, 2),
        ({"max_cost_usd": 0.5, "prices": {"scripted": (1000, 10_000)}}, 3),
        ({"max_seconds": 0}, 0),
    ],
)
def test_a_spent_budget_keeps_the_work_and_the_thread_goes_on(run, limits, calls):
    model = ScriptedModel(endless)
    agent = create_deep_agent(model, budget=Budget(**limits), checkpointer=InMemorySaver())
    for turn in (1, 2):
        state = run(agent, "go", "1")
        assert (
            state["stop_reason"] == next(iter(limits)) and state["stop_reason"] in state["messages"][-1].text
        )
        assert state["usage"]["model_calls"] == calls
        assert len(contents(state)) == len(model.requests) == calls * turn


@pytest.mark.parametrize("kind", ["general-purpose", "foreign"])
def test_one_budget_covers_parallel_subagents(run, kind, caplog):
    model = ScriptedModel(lambda m: [task("job", kind)] * 6 if m[-1].text == "go" else call("ping"))
    foreign = {"name": "foreign", "description": "Plain.", "runnable": create_agent(model, [ping])}
    state = run(
        create_deep_agent(model, [ping], subagents=[foreign], budget=Budget(max_model_calls=10)), "go"
    )
    assert len(model.requests) == 10 and state["stop_reason"] == "max_model_calls"
    assert {name: usage["model_calls"] for name, usage in state["usage"]["agents"].items()} == {
        "main": 1,
        kind: 9,
    }
    # A graph that isn't ours is stopped from a callback, and LangChain logs what a callback raises.
    assert all(kind == "foreign" and "BudgetSpentError" in each.message for each in caplog.records)


def test_spending_before_a_pause_still_counts(run):
    model = by_task(
        {"go": [[task("quick"), task("slow")], "done"], "quick": ["ok"], "slow": [call("ping")] * 9}
    )
    options = {
        "checkpointer": InMemorySaver(),
        "interrupt_on": {"ping": True},
        "budget": Budget(max_model_calls=4),
    }
    state = run(create_deep_agent(model, [ping], **options), "go", "1")
    while "__interrupt__" in state:
        state = run(create_deep_agent(model, [ping], **options), decide("approve"), "1")
    assert len(model.requests) == state["usage"]["model_calls"] == 4
    assert state["usage"]["total_tokens"] == 440


def test_summaries_count(run):
    writer, model = ScriptedModel(lambda messages: "A summary."), ScriptedModel(endless)
    summaries = SummarizationMiddleware(writer, trigger=("messages", 5), keep=("messages", 2))
    state = run(create_deep_agent(model, middleware=[summaries], budget=Budget(max_model_calls=8)), "go")
    assert (
        writer.requests and len(writer.requests) + len(model.requests) == state["usage"]["model_calls"] == 8
    )


def test_an_unknown_price_is_reported_as_unknown_and_refused(run):
    state = run(create_deep_agent(ScriptedModel(["hi"])), "go")
    assert (state["usage"]["cost_usd"], state["usage"]["input_tokens"], state["stop_reason"]) == (
        None,
        100,
        None,
    )
    with pytest.raises(ValueError, match="price of model 'scripted' is unknown"):
        create_deep_agent(ScriptedModel(), budget=Budget(max_cost_usd=1))


def test_cached_tokens_are_reported_and_priced(run):
    with ModelServer(["hi"], usage=lambda request: Usage(1000, 100, 800, 100)) as server:
        state = run(
            create_deep_agent(server.client("anthropic", model="claude-sonnet-4-6"), name="boss"), "go"
        )
    counts = state["usage"]["agents"]["boss"]
    assert (counts["cached_tokens"], counts["cache_write_tokens"]) == (800, 100)
    assert counts["cost_usd"] == pytest.approx((100 * 3 + 800 * 0.3 + 100 * 3.75 + 100 * 15) / 1e6)


@pytest.mark.parametrize("limits", [{"max_tokens": -1}, {"max_seconds": "9"}, {"prices": {"m": 3}}])
def test_a_senseless_budget_is_refused(limits):
    with pytest.raises(ValueError):
        Budget(**limits)


def test_it_works_in_a_plain_agent(run):
    model = ScriptedModel(lambda messages: call("ping"))
    state = run(create_agent(model, [ping], middleware=[BudgetMiddleware(Budget(max_model_calls=2))]), "go")
    assert len(model.requests) == 2 and state["stop_reason"] == "max_model_calls"
