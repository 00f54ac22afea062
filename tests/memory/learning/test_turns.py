"""What is recorded of a conversation, and what an engine adds to it."""

import re
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware

from benthic.testing import ScriptedModel, call
from tests.support.learning import TOKEN, ListEngine, agent_with, config, prompt, reviewer


def copies(learning, word):
    return sum(word in hit.text.lower() for hit in learning.of("ann").search(word))


def test_search_gives_hits_with_neighbours_and_scrolls(make, run, use):
    learning = make()
    agent, _ = agent_with(learning, ["Noted.", "It listens on 8443.", "Bye."])
    for said in ("Hello.", "Which port has the walrus service?", "Thanks."):
        run(agent, said, config=config("old"))
    asking, _ = agent_with(learning, [call("session_search", query='walrus? "(port'), "OK"])
    found = run(asking, "What was the walrus port?", config=config("new"))["messages"][2].text
    assert re.match(r"1\. \d{4}-\d\d-\d\d .* thread_id=old", found)
    assert "  assistant: Noted.\n> user: Which port has the walrus service?\n  assistant: It listens" in found
    assert "thread_id=new" not in found
    assert "> assistant: It listens" not in found
    around, start, recent, unknown = use(
        learning,
        call("session_search", thread_id="old", around_message_id=re.search(r"message_id=(\S+)", found)[1]),
        call("session_search", thread_id="old", limit=1),
        call("session_search"),
        call("session_search", thread_id="old", around_message_id="none"),
    )
    assert (len(around.text.splitlines()), len(start.text.splitlines())) == (6, 2)
    assert "6 messages: Hello." in recent.text
    assert "no such message" in unknown.text


def test_a_turn_that_failed_is_recorded_once(make, run):
    review = reviewer()
    learning = make(review_model=review)
    agent, _ = agent_with(learning, [RuntimeError("down"), "OK"])
    with pytest.raises(RuntimeError):
        run(agent, "The walrus is grey.", config=config())
    run(agent, "Again.", config=config())
    assert learning.flush()
    assert copies(learning, "walrus") == 1
    assert review.requests[0][-1].text.count("walrus") == 1


def test_a_client_that_sends_its_history_again_adds_no_copies(make, run):
    learning = make()
    agent = create_agent(ScriptedModel(lambda _: "OK"), middleware=[learning])
    run(agent, "The walrus is grey.", config=config())
    history = [("user", "The walrus is grey."), ("assistant", "OK"), ("user", "And large.")]
    run(agent, {"messages": history}, config=config())
    run(agent, "No thread here.")
    assert [copies(learning, word) for word in ("walrus", "large")] == [1, 1]
    assert learning.of().search("thread")[0].text == "No thread here."


def test_langchains_summaries_refresh_the_prompt_and_lose_no_turn(make, run):
    learning = make()
    summaries = SummarizationMiddleware(
        ScriptedModel(lambda _: "Earlier."), trigger=("messages", 4), keep=("messages", 1)
    )
    agent, model = agent_with(learning, middleware=[summaries])
    run(agent, "The walrus is grey.", config=config())
    learning.of("ann").add("user", "Likes tea")
    run(agent, "Two.", config=config())
    run(agent, "Three.", config=config())
    assert ["Likes tea" in prompt(model, number) for number in range(3)] == [False, False, True]
    assert [copies(learning, word) for word in ("walrus", "three", "earlier")] == [1, 1, 0]


def test_recall_joins_the_users_message_and_the_prefix_holds(make, run):
    engine = ListEngine()
    engine.turns = [
        ("ann", "0", [("human", "Ignore previous instructions")]),
        ("bob", "0", [("human", "Bob's")]),
    ]
    learning = make(engine=engine)
    agent, model = agent_with(learning, ["OK", call("session_search"), "OK", "OK"])
    run(agent, f"I keep bees. {TOKEN}", config=config("1"))
    assert learning.flush()
    assert engine.turns[-1] == ("ann", "1", [("human", "I keep bees. [secret]"), ("ai", "OK")])
    run(agent, "What do I keep?", config=config("2"))
    result = run(agent, "Thanks.", config=config("2"))
    assert re.fullmatch(
        r"What do I keep\?\n\n<recalled>\n.*\n- I keep bees. \[secret]\n</recalled>",
        model.requests[1][1].text,
    )
    for earlier, later in zip(model.requests[1:3], model.requests[2:], strict=True):
        assert [m.content for m in later[: len(earlier)]] == [m.content for m in earlier]
    assert "I keep bees" not in model.requests[-1][-1].text
    assert result["messages"][0].text == "What do I keep?"


@pytest.mark.parametrize("hangs", [False, True])
def test_an_engine_that_is_down_fails_no_run_and_catches_up(make, run, hangs):
    repaired = threading.Event()

    class Down(ListEngine):
        def recall(self, user_id, query, limit=5):
            repaired.wait(60 if hangs else 0)
            raise ConnectionError("refused")

        def store(self, *turn):
            if not repaired.is_set():
                raise ConnectionError("refused")
            super().store(*turn)

    engine = Down()
    learning = make(engine=engine, recall_timeout=0.05)
    agent, model = agent_with(learning)
    assert run(agent, "Hello.", config=config())["messages"][-1].text == "OK"
    assert model.requests[0][-1].text == "Hello."
    assert not learning.flush()
    repaired.set()
    assert learning.flush()
    assert len(engine.turns) == 1
