import pytest
from langgraph.types import Command

from benthic.memory import Refused
from benthic.testing import call
from tests.support.learning import agent_with, config, prompt, remember, results, reviewer, skill, texts


def answer(**decision):
    return Command(resume={"decisions": [decision]})


@pytest.mark.parametrize(
    ("decision", "stored", "told"),
    [
        ({"type": "approve"}, ["Likes tea"], "Saved"),
        ({"type": "reject", "message": "Not true."}, [], "rejected this change. Not true."),
        (
            {"type": "edit", "edited_action": {"name": "memory", "args": remember("Likes mate")["args"]}},
            ["Likes mate"],
            "Saved",
        ),
    ],
)
def test_inline(make, run, decision, stored, told):
    learning = make(write_approval=True)
    agent, _ = agent_with(learning, [remember("Likes tea"), "OK"])
    (pause,) = run(agent, "I like tea.", config=config())["__interrupt__"]
    (request,) = pause.value["action_requests"]
    assert request["args"] == {"action": "add", "target": "user", "content": "Likes tea"}
    assert request["diff"].endswith("\n+Likes tea")
    assert texts(learning) == []
    result = run(agent, answer(**decision), config=config())
    assert told in results(result["messages"])[0].text
    assert (texts(learning), learning.of("ann").pending()) == (stored, [])


def test_inline_approval_applies_only_what_was_shown(make, run):
    learning = make(write_approval=True)
    learning.of("ann").add("user", "Likes tea")
    agent, _ = agent_with(learning, [call("memory", action="remove", target="user", old_text="tea"), "OK"])
    run(agent, "Forget the tea.", config=config())
    learning.of("ann").replace("user", "tea", "Is allergic to tea")
    result = run(agent, answer(type="approve"), config=config())
    assert "stale" in results(result["messages"])[0].text
    assert texts(learning) == ["Is allergic to tea"]


def test_a_reviews_writes_wait_in_an_announced_queue(make, run):
    announced, model = [], reviewer(remember("Likes tea"), remember("Likes opera"))
    learning = make(write_approval=True, review_model=model, on_change=announced.append)
    agent, main = agent_with(learning)
    for _ in range(2):
        run(agent, "I like tea.", config=config())
        assert learning.flush()
    assert (texts(learning), {change.status for change in announced}) == ([], {"pending"})
    events = list(agent.stream({"messages": ["Hello."]}, config("2"), stream_mode="custom"))
    assert events == [{"type": "learning", "pending": 2}]
    assert "approval: 2" in prompt(main)

    ann = make().of("ann")
    tea, opera = ann.pending()
    ann.approve(tea.id)
    ann.reject(opera.id)
    with pytest.raises(Refused, match="it is rejected"):
        ann.approve(opera.id)
    assert learning.flush()
    assert (texts(learning), ann.pending()) == (["Likes tea"], [])


def test_queued_patches_merge_unless_they_conflict(make, use):
    learning = make(write_approval="queue")
    ann = learning.of("ann")
    ann.write_skill("release", skill("release", "Release it", "build\ntest\npush"))
    edits = [("build", "compile"), ("push", "ship"), ("push", "upload")]
    calls = [
        call("skill_manage", action="patch", name="release", old_string=a, new_string=b) for a, b in edits
    ]
    assert all("waits for the user's approval" in told.text for told in use(learning, *calls))
    first, second, third = ann.pending()
    assert "-build\n+compile" in first.diff
    ann.approve(first.id)
    ann.approve(second.id)
    with pytest.raises(Refused, match="stale"):
        ann.approve(third.id)
    assert ann.skills()[0].files["SKILL.md"].endswith("compile\ntest\nship\n")
    assert ann.pending() == []
