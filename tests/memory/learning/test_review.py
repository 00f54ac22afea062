import threading
from contextvars import ContextVar

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage

from benthic.memory._storage import jobs as _jobs
from benthic.testing import ScriptedModel, call
from tests.support.learning import TOKEN, agent_with, config, remember, results, reviewer, texts
from tests.support.services import wait_for


class Stalled:
    """A reviewer that saves an entry once it is released."""

    def __init__(self):
        self.started, self.release = threading.Event(), threading.Event()
        self.model = ScriptedModel(self._reply)

    def _reply(self, messages):
        self.started.set()
        self.release.wait(60)
        return "Done." if messages[-1].type == "tool" else remember("Likes tea")


def test_the_review_saves_a_preference(make, run):
    changes, model = [], reviewer(remember("Wants short answers"))
    learning = make(review_model=model, on_change=changes.append)
    run(agent_with(learning)[0], f"Keep answers short. My token is {TOKEN}", config=config("t7"))
    assert model.requests == []
    assert learning.flush()
    assert '{"user": "Keep answers short. My token is [secret]"}' in model.requests[0][-1].text
    assert [tool.name for tool in model.tools] == ["memory", "skill_manage"]
    assert [(c.summary, c.source, c.thread_id) for c in changes] == [
        ("add to profile: Wants short answers", "review", "t7")
    ]
    assert learning.flush()
    assert (len(model.requests), learning.unfinished) == (2, 0)


def test_it_runs_every_few_turns_and_reads_each_turn_once(make, run):
    model = reviewer()
    learning = make(review_model=model, review_every=2)
    agent, _ = agent_with(learning)
    for turn in ("one", "two", "three", "four"):
        run(agent, turn, config=config())
    wait_for(lambda: not learning.unfinished, "the reviews")
    seen = [
        [turn in request[-1].text for turn in ("one", "two", "three", "four")] for request in model.requests
    ]
    assert seen == [[True, True, False, False], [False, False, True, True]]


def test_an_idle_conversation_is_reviewed_by_the_agents_own_model(make, run):
    learning = make(review_model=None, review_after=0.1)
    run(agent_with(learning, ["OK", remember("Likes tea"), "Done."])[0], "I like tea.", config=config())
    wait_for(lambda: texts(learning) == ["Likes tea"], "the review")


def test_it_does_not_delay_replies_and_keeps_its_lease(make, run, monkeypatch):
    monkeypatch.setattr(_jobs, "LEASE", 2)
    stalled, other = Stalled(), reviewer()
    learning = make(review_model=stalled.model, review_every=1)
    agent, _ = agent_with(learning)
    run(agent, "I like tea.", config=config())
    assert stalled.started.wait(60)
    assert run(agent, "More.", config=config())["messages"][-1].text == "OK"
    assert not make(review_model=other).flush(timeout=0.2)
    assert other.requests == []
    stalled.release.set()
    assert learning.flush()
    assert texts(learning) == ["Likes tea"]


def test_it_inherits_nothing_from_the_run(make, run):
    variable, seen, calls = ContextVar("variable", default="clean"), [], []

    class Watcher(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **_):
            calls.append(messages)

    learning = make(
        review_model=ScriptedModel(lambda _: seen.append(variable.get()) or "Done."), review_every=1
    )
    variable.set("the run's")
    run(agent_with(learning)[0], "Hello.", config={**config(), "callbacks": [Watcher()]})
    assert learning.flush()
    assert (seen, len(calls)) == (["clean"], 1)


def test_a_failed_review_is_kept_for_later(make, run, caplog):
    learning = make(review_model=ScriptedModel(lambda _: RuntimeError("no credit")))
    run(agent_with(learning)[0], "I like tea.", config=config())
    assert not learning.flush()
    assert "no credit" in caplog.text
    learning.close()
    with pytest.raises(ValueError, match="review_model"):
        make(review_model=None).flush()
    assert make(review_model=reviewer(remember("Likes tea"))).flush()
    assert texts(learning) == ["Likes tea"]


def test_a_restarted_process_resumes_reviews_at_its_first_turn(make, run):
    stalled = Stalled()
    first = make(review_model=stalled.model, review_every=1)
    run(agent_with(first)[0], "I like coffee.", config=config())
    assert stalled.started.wait(60)
    first.close()
    second = make(review_model=reviewer(remember("Likes coffee")))
    run(agent_with(second)[0], "Hello.", config=config("2", "bob"))
    wait_for(lambda: texts(second) == ["Likes coffee"], "the review")
    stalled.release.set()


def test_a_review_in_flight_cannot_bring_back_a_forgotten_user(make, run):
    stalled = Stalled()
    learning = make(review_model=stalled.model, review_every=1)
    run(agent_with(learning)[0], "I like tea.", config=config())
    assert stalled.started.wait(60)
    make().of("ann").forget()
    stalled.release.set()
    wait_for(lambda: not learning._core.reviews._running, "the review to end")
    assert learning.of("ann").history() == []


def test_junk_and_other_tools_are_refused(make, run):
    model = reviewer(
        remember("Nothing to save."),
        remember("The user asked about the weather"),
        remember("In this conversation we fixed a test"),
        remember("Likes opera"),
        call("memory", action="undo", target="user"),
        call("execute", command="true"),
        call("memory", action="shout"),
        *(remember(f"Owns bicycle {number}") for number in range(9)),
    )
    learning = make(review_model=model)
    learning.of("ann").add("user", "Likes tea")
    learning.of("ann").add("user", "Likes opera")
    learning.of("ann").undo()
    run(agent_with(learning)[0], "Hello.", config=config())
    assert learning.flush()
    assert [r.status for r in results(model.requests[-1])] == ["error"] * 7 + ["success"] * 8 + ["error"]
    assert texts(learning) == ["Likes tea", *(f"Owns bicycle {number}" for number in range(8))]


def test_a_review_is_bounded_in_steps_and_in_what_it_reads(make, run):
    model = ScriptedModel(lambda _: call("skill_manage", action="view"))
    learning = make(review_model=model)
    history = [HumanMessage("Always use metric units."), *(AIMessage("word " * 300) for _ in range(120))]
    run(agent_with(learning)[0], {"messages": [*history, HumanMessage("Last.")]}, config=config())
    assert learning.flush()
    assert len(model.requests) == 16
    read = model.requests[0][-1].text
    assert "Always use metric units." in read
    assert len(read) < 55_000
