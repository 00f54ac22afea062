"""What was said or done later stands, in whatever order conversations are reviewed."""

import re

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint

from benthic import create_deep_agent, rewind
from benthic.memory import Learning
from benthic.testing import ScriptedModel, call
from tests.memory.learning.test_review import Stalled
from tests.support.learning import (
    ListEngine,
    agent_with,
    config,
    create,
    prompt,
    remember,
    reviewer,
    skill,
    texts,
)

TABS, SPACES = "Prefers tabs for indentation", "Prefers spaces for indentation"


def say(learning, text, thread, *replies):
    agent, model = agent_with(learning, [*replies, "OK"])
    agent.invoke({"messages": [text]}, config(thread))
    return model


def swap(old, new):
    return call("memory", action="replace", target="user", old_text=old, content=new)


@pytest.mark.parametrize(
    ("late", "pending"),
    [
        (remember(TABS), 0),
        (remember(TABS, "memory"), 0),
        (swap("spaces", TABS), 0),
        (call("memory", action="remove", target="user", old_text="spaces"), 0),
        (remember("Always indent Python files with a tab"), 1),
    ],
)
def test_an_old_conversation_does_not_override_a_newer_entry(make, late, pending):
    review = reviewer(late, remember("Prefers short answers"))
    learning = make(review_model=review)
    say(learning, "Use tabs for indentation, and keep answers short.", "old")
    say(make(review_every=0), "Use spaces now.", "new", remember(SPACES))
    assert learning.flush()
    assert (texts(learning), texts(learning, "memory")) == (["Prefers short answers", SPACES], [])
    assert len(learning.of("ann").pending()) == pending
    stamp = r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] "
    assert re.search(stamp + SPACES, prompt(review))
    assert re.search(stamp + '{"user": "Use tabs', review.requests[0][-1].text)


def test_two_old_conversations_count_in_the_order_in_which_they_were_held(make):
    def answer(messages):
        if messages[-1].type == "tool":
            return "Done."
        return swap("tabs", SPACES) if "spaces" in messages[-1].text else remember(TABS)

    learning = make(review_model=ScriptedModel(answer))
    say(learning, "Use tabs.", "monday")
    say(learning, "Use spaces.", "tuesday")
    assert learning.flush()
    assert texts(learning) == [SPACES]


@pytest.mark.parametrize("by_agent", [False, True])
def test_a_removal_stands_until_the_user_says_it_again(make, by_agent):
    learning = make(review_model=reviewer(remember("The user prefers tabs for indentation")))
    say(learning, "Use tabs for indentation.", "1", remember(TABS))
    if by_agent:
        say(learning, "Forget that.", "1", call("memory", action="remove", target="user", old_text="tabs"))
    else:
        learning.of("ann").remove("user", "tabs")
    assert learning.flush()
    say(learning, "Thanks.", "1")  # whose review sees the turn before
    assert learning.flush()
    assert texts(learning) == []
    say(learning, "Use tabs for indentation after all.", "1")
    assert learning.flush()
    assert len(texts(learning)) == 1


def test_an_old_conversation_neither_revives_a_skill_nor_takes_back_an_edit(make):
    patch = call("skill_manage", action="patch", name="tidy", old_string="ruff", new_string="black")
    learning = make(review_model=reviewer(create("release"), patch))
    ann = learning.of("ann")
    ann.write_skill("release", skill("release", "Release it", "Run make."))
    ann.write_skill("tidy", skill("tidy", "Tidy up", "Run black."))
    say(learning, "Release it, and format with black.", "old")
    ann.delete_skill("release")
    ann.write_skill("tidy", skill("tidy", "Tidy up", "Run ruff."))
    assert learning.flush()
    assert [each.files["SKILL.md"] for each in ann.skills()] == [skill("tidy", "Tidy up", "Run ruff.")]


def test_a_review_changes_a_pinned_entry_only_with_approval(make):
    learning = make(review_model=reviewer(swap("Ann", "Is called Anna")))
    ann = learning.of("ann")
    ann.add("user", "Is called Ann")
    ann.pin_entry("user", "Ann")
    say(learning, "Call me Anna.", "1")
    assert learning.flush()
    assert texts(learning) == ["Is called Ann"]
    ann.approve(ann.pending()[0].id)
    assert [(entry.text, entry.pinned) for entry in ann.entries("user")] == [("Is called Anna", True)]


def test_a_replaced_fact_is_marked_wherever_it_turns_up(make, use):
    engine = ListEngine()
    learning = make(review_every=0, engine=engine)
    ann = learning.of("ann")
    say(learning, "I live in Oslo.", "1", remember("Lives in Oslo"))
    say(learning, "What is the weather in Oslo?", "2")
    say(learning, "I have moved from Oslo, and live in Rome.", "3", swap("Oslo", "Lives in Rome"))
    ann.replace("user", "Rome", "Lives in Lima")
    said = [hit for hit in ann.search("Oslo") if hit.role == "user"]
    marks = {hit.thread_id: hit.replaced and hit.replaced.split("by: ")[1] for hit in said}
    assert marks == {"1": "Lives in Lima", "2": None, "3": "Lives in Lima"}
    assert learning.flush()
    recalled = say(learning, "Where do I live?", "4").requests[0][-1].text
    found, read = use(learning, call("session_search", query="Oslo"), call("session_search", thread_id="1"))
    for text in (recalled, found.text, read.text):
        assert re.search(r"I live in Oslo. \[Replaced on [\d-]+ by: Lives in Lima\]", text)
    ann.remove("user", "Lima")
    assert ann.search("I live in Oslo")[0].replaced.startswith("Removed from memory")


def test_an_archived_entry_is_marked_when_a_later_one_overtakes_it(make):
    ann = make(user_chars=35).of("ann")
    for text in ("Owns a canoe", TABS, SPACES):
        ann.add("user", text)
    assert ann.search("tabs")[0].replaced.endswith(SPACES)
    assert ann.search("canoe")[0].replaced is None


@tool
def build() -> str:
    """Build the shop."""
    return "Error: ERR_WALRUS"


@pytest.fixture
def two_turns(tmp_path):
    def start(learning):
        model = ScriptedModel(["OK", call("build"), "Failed.", "OK"])
        options = {"checkpointer": InMemorySaver(), "journal": tmp_path / "journal"}
        agent = create_deep_agent(model, [build], learning=learning, **options)
        agent.invoke({"messages": ["The otter is first."]}, config())
        agent.invoke({"messages": ["The heron is second."]}, config())
        return agent

    return start


@pytest.mark.parametrize("redone", [False, True])
def test_a_rewound_turn_leaves_search_and_review_until_it_is_back(make, two_turns, redone):
    review = reviewer()
    learning = make(review_model=review)
    agent, ann = two_turns(learning), learning.of("ann")
    before, error = agent.get_state(config()), ann.search("ERR_WALRUS")[0]
    rewind(agent, config())
    assert ann.search("heron ERR_WALRUS") == []
    if redone:
        agent.update_state(config(), {"messages": before.values["messages"][2:]})
    agent.invoke({"messages": ["The gecko is last."]}, config())
    assert learning.flush()
    assert [hit.at for hit in ann.search("ERR_WALRUS") if hit.role == "tool"] == [error.at] * redone
    assert any("heron" in request[-1].text for request in review.requests) == redone


def test_the_hook_for_redo_brings_a_turn_back_at_once(tmp_path, two_turns):
    with Learning(tmp_path / "learned", review_model=reviewer()) as learning:
        agent, ann = two_turns(learning), learning.of("ann")
        before = ann.search("heron")
        rewind(agent, config())
        # Like the hook for a rewind, it is called inside a run, which says who the user is.
        entrypoint()(lambda ids: learning._redone("1", ids)).invoke({before[0].message_id}, config())
        assert ann.search("heron") == before


def test_a_review_in_flight_cannot_save_from_a_rewound_turn(tmp_path, two_turns):
    stalled = Stalled()
    script = ScriptedModel(
        lambda messages: stalled._reply(messages) if "heron" in messages[1].text else "Done."
    )
    with Learning(tmp_path / "learned", review_model=script, review_every=2) as learning:
        agent = two_turns(learning)
        assert stalled.started.wait(60)
        rewind(agent, config())
        stalled.release.set()
        assert learning.flush(60)
        assert texts(learning) == []


@pytest.mark.parametrize(
    ("older", "newer"),
    [("Der Benutzer mag Tee", "Der Benutzer wohnt in Oslo"), ("用户喜欢喝茶", "用户喜欢猫")],
)
def test_a_newer_entry_on_another_topic_stops_nothing_in_other_languages(tmp_path, older, newer):
    with Learning(tmp_path, review_model=reviewer(remember(older))) as learning:
        say(learning, older, "old")
        learning.of("ann").add("user", newer)
        assert learning.flush()
        assert texts(learning) == [older, newer]


def test_an_allergy_is_not_dropped_for_a_newer_one(tmp_path):
    allergy = call("memory", action="add", target="user", content="Allergic to peanuts", pinned=True)
    with Learning(tmp_path, review_model=reviewer(allergy)) as learning:
        say(learning, "I am allergic to peanuts.", "old")
        learning.of("ann").add("user", "Allergic to penicillin")
        assert learning.flush()
        assert "peanuts" in learning.of("ann").pending()[0].summary
