"""What search and the reviewer get of a conversation."""

import pytest
from langchain_core.messages import HumanMessage

from benthic import fork
from benthic.memory import Learning, LocalModels
from benthic.testing import call
from tests.support.learning import TOKEN, agent_with, config, remember, results, reviewer, texts


def test_the_reviewer_gets_no_secret_from_a_calls_arguments(tmp_path):
    review = reviewer()
    with Learning(tmp_path, review_model=review) as learning:
        files = [{"content": f'# Keys\n{TOKEN}\npassword = "sesame"\n'}]
        agent, _ = agent_with(learning, [call("save", files=files), "OK"])
        agent.invoke({"messages": ["Save them."]}, config())
        assert learning.flush()
    read = review.requests[0][-1].text
    assert "# Keys" in read and TOKEN not in read and "sesame" not in read


@pytest.mark.parametrize(("topic", "is_found"), [("Kubernetes", False), ("button 9", True)])
def test_a_question_does_not_make_hits_of_the_messages_before_it(tmp_path, topic, is_found):
    with Learning(tmp_path, review_every=0) as learning:
        agent, _ = agent_with(learning, [call("session_search", query=f"{topic} last week"), "OK"])
        earlier = [HumanMessage(f"Rename button {number}.") for number in range(10)]
        state = agent.invoke({"messages": [*earlier, f"What did we say of {topic} last week?"]}, config())
    found = results(state["messages"])[0].text
    assert ("> user: Rename button 9" if is_found else "No past message matches.") in found


def test_a_model_that_cannot_be_loaded_stops_no_review_and_no_write(tmp_path, caplog):
    models = LocalModels(tmp_path, None)  # a folder without a model
    options = {"models": models, "review_model": reviewer(remember("Likes tea")), "user_chars": 15}
    with Learning(tmp_path / "learned", **options) as learning:
        agent_with(learning)[0].invoke({"messages": ["I like tea."]}, config())
        assert learning.flush()
        assert texts(learning) == ["Likes tea"]
        assert learning.of("ann").add("user", "Owns a canoe").archived
    assert "config.json" in caplog.text


def test_a_fork_records_only_its_own_turns(tmp_path):
    review = reviewer()
    with Learning(tmp_path, review_model=review) as learning:
        agent, _ = agent_with(learning)
        agent.invoke({"messages": ["The otter is first."]}, config())
        agent.invoke({"messages": ["The heron is second."]}, fork(agent, config(), "copy"))
        assert learning.flush()
        said = {(hit.thread_id, hit.text) for hit in learning.of("ann").search("otter heron")}
    assert {each for each in said if each[1] != "OK"} == {
        ("1", "The otter is first."),
        ("copy", "The heron is second."),
    }
    assert ["otter" in request[-1].text for request in review.requests] == [True, False]


@pytest.mark.parametrize(
    "rule", ["Login errors never tell the user if the email exists", "登录错误不要告诉用户邮箱是否存在"]
)
def test_a_products_rule_is_not_taken_for_a_planted_instruction(tmp_path, rule):
    with Learning(tmp_path) as learning:
        assert learning.of().add("memory", rule).status == "applied"
