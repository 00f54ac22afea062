"""The profile is the user's. Notes, skills and conversations may belong to a project."""

import pytest

from benthic.memory import Learning, Refused
from benthic.testing import call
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


def prompt_in(learning, run):
    agent, model = agent_with(learning)
    run(agent, "Hello.", config=config("new"))
    return prompt(model)


def test_a_prompt_holds_the_users_and_this_projects(make, use, run):
    debian = call("memory", action="add", target="memory", content="Runs Debian", everywhere=True)
    use(
        make(project="shop"),
        remember("Likes tea"),
        remember("Pushes to main", "memory"),
        debian,
        create("ship"),
    )
    facts = ("Likes tea", "Runs Debian", "Pushes to main", "- ship")
    seen = {name: [f in prompt_in(make(project=name), run) for f in facts] for name in ("shop", "blog", None)}
    assert seen == {"shop": [True] * 4, "blog": [True, True, False, False], None: [True, True, False, False]}


def test_what_is_said_of_this_repo_never_reaches_the_profile(make, run):
    review = reviewer(remember("We push straight to main here"), remember("This repo uses pnpm"))
    run(agent_with(make(project="shop"))[0], "We push straight to main here.", config=config())
    elsewhere = make(project="blog", review_model=review)  # the job knows its own project
    assert elsewhere.flush()
    assert "The current project is shop." in prompt(review)
    assert (texts(elsewhere), texts(elsewhere, "memory")) == ([], [])
    assert len(elsewhere.of("ann", "shop").entries("memory")) == 2


@pytest.mark.parametrize("by_review", [False, True])
@pytest.mark.parametrize(
    ("said", "fact", "target"),
    [
        ("Thanks. We push straight to main here.", "Prefers to push straight to main", "memory"),
        ("Wir pushen hier direkt auf main.", "Pusht direkt auf main", "memory"),
        ("В этом репозитории тесты запускают через make.", "Запускает тесты через make", "memory"),
        ("Wir wohnen hier in Bonn.", "Wohnen in Bonn", "user"),
        ("In this repo, use tabs.", "Prefers tabs", "memory"),
        ("I'm colour-blind, so redo the charts in this repo.", "Is colour-blind", "user"),
        ("Fix the tests in this repo. Keep answers short.", "Keep answers short", "user"),
    ],
)
def test_the_users_sentence_says_where_a_fact_belongs(tmp_path, by_review, said, fact, target):
    review, script = (reviewer(remember(fact)), ["OK"]) if by_review else (reviewer(), [remember(fact), "OK"])
    with Learning(tmp_path, project="shop", review_model=review) as learning:
        agent_with(learning, script)[0].invoke({"messages": [said]}, config())
        assert learning.flush()
        assert texts(learning, target) == [fact]


def test_each_has_its_own_room(make):
    ann = make(memory_chars=30).of("ann")
    for project in (None, "shop", "blog"):
        assert not ann.in_project(project).add("memory", "Uses make check for tests").archived
    for project in ("shop", "blog"):
        assert ann.in_project(project).add("memory", "Deploys on Fridays").archived
    assert {hit.project for hit in ann.search("make check")} == {"shop", "blog"}
    assert (ann.projects(), len(ann.entries("memory"))) == (["blog", "shop"], 1)


def test_an_edit_finds_the_users_note_and_undo_stays_in_the_project(make, use):
    ann = make().of("ann")
    ann.add("memory", "Runs Debian")
    ann.in_project("blog").add("memory", "Uses Hugo")
    edit = call("memory", action="replace", old_text="Debian", content="Runs Fedora")
    answers = use(make(project="shop"), edit, call("memory", action="remove", old_text="Hugo"))
    assert [answer.status for answer in answers] == ["success", "error"]
    assert [entry.text for entry in ann.entries("memory")] == ["Runs Fedora"]
    use(make(project="shop"), call("memory", action="undo"), call("memory", action="undo"))
    assert (len(ann.entries("memory")), len(ann.in_project("blog").entries("memory"))) == (0, 1)


def test_one_skills_name_in_two_projects(make, use):
    view = call("skill_manage", action="view", name="deploy")
    use(make(project="shop"), create("deploy", body="Run helm."))
    _, blog = use(make(project="blog"), create("deploy", body="Run rsync."), view)
    (shop,) = use(make(project="shop"), view)
    assert shop.text.endswith("---\nRun helm.\n") and blog.text.endswith("---\nRun rsync.\n")


def test_search_prefers_this_project_and_labels_the_others(make, use, run):
    for project in ("shop", "blog"):
        run(agent_with(make(project=project))[0], "The walrus port is 8443.", config=config(project))
    (found,) = use(make(project="shop"), call("session_search", query="walrus port"))
    first, second = found.text.split("\n\n")[:2]
    assert "thread_id=shop" in first and "another project" not in first
    assert "(another project: blog)" in second


def test_an_engine_is_told_the_project(make, run):
    engine = ListEngine()
    learning = make(engine=engine, project="shop")
    run(agent_with(learning)[0], "We push to main.", config=config())
    assert learning.flush()
    assert engine.turns[0][2][0] == ("human", "[In the project shop] We push to main.")


@pytest.mark.parametrize(
    ("option", "given", "project"),
    [
        (None, None, None),
        (None, "a", "a"),
        ("b", "a", "b"),
        (lambda _: "c", "a", "c"),
        (lambda _: None, "a", None),
    ],
)
def test_where_the_project_comes_from(tmp_path, run, option, given, project):
    with Learning(tmp_path, project=option) as learning:
        agent, _ = agent_with(learning, [remember("Uses uv", "memory"), "OK"])
        run(agent, "Hello.", config={"configurable": {"thread_id": "1", "project_id": given}})
        assert learning.of().history()[0].project == project


def test_a_projects_rule_reaches_the_profile_by_no_batch_or_replacement(tmp_path):
    def batch(*facts):
        operations = [{"action": "add", "content": fact} for fact in facts]
        return call("memory", target="user", operations=operations)

    swap = call("memory", action="replace", target="user", old_text="spaces", content="Prefers tabs")
    script = [swap, batch("Pushes to main", "Likes tea"), batch("Pushes to main"), "OK"]
    with Learning(tmp_path, project="shop", review_every=0) as learning:
        learning.of("ann").add("user", "Prefers spaces")
        said = "In this repo, use tabs. We push to main here. I like tea."
        agent_with(learning, script)[0].invoke({"messages": [said]}, config())
        assert texts(learning) == ["Prefers spaces"]
        assert texts(learning, "memory") == ["Prefers tabs", "Pushes to main"]


def test_a_renamed_project_takes_all_that_it_has(make):
    learning = make(project="old", memory_chars=40, review_model=reviewer(remember("Uses uv", "memory")))
    old, new = learning.of("ann"), learning.of("ann", "new")
    old.add("memory", "Deploys on Fridays only")
    new.add("memory", "Tests run with make check")
    old.write_skill("ship", skill("ship", "Ship it", "Run helm."))
    old.pin("ship")
    new.write_skill("ship", skill("ship", "Ship it", "Run rsync."))
    agent_with(learning)[0].invoke({"messages": ["The walrus port is 8443."]}, config())
    with pytest.raises(Refused, match="they differ"):
        old.rename_project("old", "new")
    assert old.search("walrus")[0].project == "old"
    with pytest.raises(Refused, match="new, old"):
        old.rename_project("typo", "new")

    new.delete_skill("ship")
    score = old.search("walrus")[0].score
    old.rename_project("old", "new")
    assert (new.search("walrus")[0].project, new.search("walrus")[0].score) == ("new", score)
    assert learning.flush()
    assert new.projects() == ["new"] and {change.project for change in new.history()} == {"new"}
    assert {entry.text for entry in new.entries("memory")} == {"Tests run with make check", "Uses uv"}
    assert new.search("Fridays")[0].thread_id == "memory-archive"
    assert [(each.name, each.status) for each in new.skills()] == [("ship", "pinned")]

    new.delete_skill("ship")
    new.write_skill("ship", skill("ship", "Ship it", "Run make."))
    assert new.skills()[0].status == "active"
