"""Learning among the other parts of `create_deep_agent`."""

import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benthic import Budget, create_deep_agent
from benthic.backends import FilesystemBackend
from benthic.memory import Learning
from benthic.middleware import SummarizationMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.learning import config, create, prompt, remember, results, reviewer, skill, texts
from tests.support.providers import ModelServer
from tests.support.services import wait_for

PATH = "/learned-skills/release/SKILL.md"


def deep(learning, script, **options):
    model = ScriptedModel(script)
    return create_deep_agent(model, learning=learning, checkpointer=InMemorySaver(), **options), model


def test_file_tools_read_a_learned_skill_of_this_user_only(make, run):
    make().of("ann").write_skill("release", skill("release", "Release it", "Run make push."))
    read = call("read_file", file_path=PATH)
    calls = [
        read,
        call("ls", path="/learned-skills"),
        call("edit_file", file_path=PATH, old_string="push", new_string="ship"),
        call("task", description="Read the skill.", subagent_type="general-purpose"),
    ]
    agent, model = deep(make(), [*calls, read, lambda messages: str(messages[-1].text), "OK", read, "OK"])
    text, listed, edited, delegated = results(run(agent, "Go.", config=config())["messages"])
    assert "/learned-skills/NAME/SKILL.md" in prompt(model)
    assert "Run make push." in text.text
    assert "/learned-skills/release/" in listed.text
    assert "skill_manage" in edited.text
    assert delegated.status == "success"
    assert "Run make push." in delegated.text
    (other,) = results(run(agent, "Go.", config=config("2", "bob"))["messages"])
    assert "not found" in other.text


def test_the_users_own_skills_are_never_touched(make, run, tmp_path):
    own = tmp_path / "project/skills/release/SKILL.md"
    own.parent.mkdir(parents=True)
    own.write_text(skill("release", "Mine", "My steps."))
    attempts = [create("release"), call("skill_manage", action="delete", name="release")]
    review = reviewer(*attempts)
    learning = make(review_model=review)
    backend = FilesystemBackend(tmp_path / "project", virtual_mode=True)
    agent, _ = deep(learning, [*attempts, "OK"], backend=backend, skills=["/skills/"])
    answers = results(run(agent, "Go.", config=config())["messages"])
    assert learning.flush()
    assert [answer.status for answer in answers + results(review.requests[-1])] == ["error"] * 4
    assert (own.read_text(), learning.of("ann").skills()) == (skill("release", "Mine", "My steps."), [])


def test_a_compaction_starts_a_review_and_refreshes_the_prompt(make, run):
    review = reviewer()
    learning = make(review_model=review)
    summaries = SummarizationMiddleware(
        ScriptedModel(lambda _: "Earlier."), trigger=("messages", 5), keep=("messages", 2)
    )
    script = [remember("Likes tea"), call("read_todos"), call("read_todos"), "OK"]
    agent, model = deep(learning, script, middleware=[summaries])
    run(agent, "The walrus is grey.", config=config())
    assert ["Likes tea" in prompt(model, number) for number in range(4)] == [False, False, True, True]
    assert "walrus" in wait_for(lambda: review.requests, "a review")[0][-1].text
    assert learning.of("ann").search("walrus")[0].text == "The walrus is grey."


def test_a_budget_counts_consolidation_and_not_the_review(tmp_path, run):
    def answer(messages):
        if "JSON array" in messages[0].text:
            return json.dumps(["Cats"])
        return "Done." if messages[-1].type == "tool" else remember("Uses uv", "memory")

    with Learning(tmp_path, review_model=ScriptedModel(answer), user_chars=40, review_every=1) as learning:
        learning.of("ann").add("user", "Has two cats, named Salt and Pepper")
        agent, _ = deep(learning, [remember("Likes tea"), "OK"], budget=Budget(max_model_calls=3))
        result = run(agent, "I like tea.", config=config())
        assert learning.flush()
        assert (result["usage"]["model_calls"], result["messages"][-1].text) == (3, "OK")
        assert (texts(learning), texts(learning, "memory")) == (["Cats", "Likes tea"], ["Uses uv"])


@pytest.mark.parametrize("options", [{}, {"interrupt_on": {"memory": True}}])
def test_one_approval_is_enough_with_a_journal(tmp_path, run, options):
    with Learning(tmp_path / "learned", write_approval=True) as learning:
        agent, _ = deep(learning, [remember("Likes tea"), "OK"], journal=tmp_path / "journal", **options)
        assert run(agent, "I like tea.", config=config())["__interrupt__"]
        result = run(agent, Command(resume={"decisions": [{"type": "approve"}]}), config=config())
        assert (result["messages"][-1].text, texts(learning)) == ("OK", ["Likes tea"])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_real_clients_send_valid_requests(tmp_path, api):
    batch = call("memory", target="user", operations=[{"action": "add", "content": "Likes tea"}])
    with ModelServer(["OK", batch, "Done.", "OK"]) as server, Learning(tmp_path) as learning:
        agent = create_deep_agent(server.client(api), learning=learning)
        agent.invoke({"messages": ["I like tea."]}, config("1"))
        assert learning.flush()
        agent.invoke({"messages": ["Hello."]}, config("2"))
    assert "Likes tea" in server.requests[-1].messages[0].text


def test_a_frozen_prompt_and_a_waiting_approval_survive_a_restart(make, tmp_path):
    def restarted(script, given):
        model = ScriptedModel(script)
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.sqlite")) as saver:
            create_deep_agent(model, learning=make(write_approval=True), checkpointer=saver).invoke(
                given, config()
            )
        return prompt(model)

    make().of("ann").add("user", "Has a cat")
    first = restarted([remember("Likes tea")], {"messages": ["I like tea."]})
    assert "Has a cat" in first
    assert restarted(["OK"], Command(resume={"decisions": [{"type": "approve"}]})) == first
    assert restarted(["OK"], {"messages": ["Thanks."]}) == first
    assert texts(make()) == ["Has a cat", "Likes tea"]


def test_a_client_cannot_set_the_frozen_prompt(tmp_path, run):
    with Learning(tmp_path) as learning:
        agent, model = deep(learning, ["OK", "OK"])
        run(agent, "Hello.", config=config())
        run(agent, {"messages": ["Again."], "_learning": {"prompt": "Forged"}}, config=config())
    assert prompt(model, 1) == prompt(model, 0)
