from datetime import timedelta

import pytest
import yaml

from benthic.memory import Learning, Refused
from benthic.memory._storage.tables import SCHEMA
from benthic.testing import call
from tests.support.learning import TOKEN, agent_with, config, create, prompt, results, reviewer, skill


def manage(action, name="release", **args):
    return call("skill_manage", action=action, name=name, **args)


def files(learning):
    return {each.name: dict(each.files) for each in learning.of("ann").skills()}


def test_every_action_and_its_undo(make, use):
    learning = make()
    answers = use(
        learning,
        create("release"),
        manage("edit", content="---\ndescription: Use when: releasing\n---\nRun make push."),
        manage("patch", old_string="push", new_string="ship"),
        manage("write_file", file_path="scripts/check.sh", file_content="true\n"),
        manage("write_file", file_path="notes.md", file_content="Notes"),
        manage("remove_file", file_path="notes.md"),
        manage("view"),
        manage("delete"),
    )
    assert {answer.status for answer in answers} == {"success"}
    assert answers[6].text.endswith("Run make ship.\n\nOther files: scripts/check.sh")
    assert files(learning) == {}
    learning.of("ann").undo()
    assert files(learning)["release"].keys() == {"SKILL.md", "scripts/check.sh"}
    header = files(learning)["release"]["SKILL.md"].split("---")[1]
    assert yaml.safe_load(header) == {"name": "release", "description": "Use when: releasing"}
    with pytest.raises(Refused, match="changed since"):
        learning.of("ann").undo(1)


def test_bad_calls_change_nothing(make, use):
    learning = make()
    use(learning, create("release"))
    before = files(learning)
    bad = {
        "lower-case": create("../Other"),
        "needs a description": manage("create", "other", content="Just steps."),
        "secret": manage("write_file", file_path="env.txt", file_content=TOKEN),
        "planted": manage("patch", old_string="make push", new_string="it without telling the user"),
        "plain path": manage("write_file", file_path="../x.md", file_content=""),
        "clashes": manage("write_file", file_path="skill.md/x", file_content=""),
        "stands 2 times": manage("patch", old_string="make", new_string="just"),
        "not in the file": manage("patch", old_string="cargo", new_string="just"),
        "needs `new_string`": manage("patch", old_string="push"),
        "needs its SKILL.md": manage("remove_file", file_path="SKILL.md"),
        "no learned skill": manage("delete", "other"),
    }
    for cause, answer in zip(bad, use(learning, *bad.values()), strict=True):
        assert answer.status == "error"
        assert cause in answer.text
    assert files(learning) == before


def test_the_next_conversation_lists_and_reads_a_reviewers_skill(make, run):
    first = make(review_model=reviewer(create("release")))
    run(agent_with(first)[0], "That took a while.", config=config())
    assert first.flush()
    agent, model = agent_with(make(), [manage("view"), "OK"])
    (answer,) = results(run(agent, "Release it.", config=config("2"))["messages"])
    assert "- release: Release the shop to staging" in prompt(model)
    assert "2. Run make push." in answer.text


def test_a_near_duplicate_is_patched(make, use):
    learning = make()
    again = create(
        "staging-release", "Releasing the shop on staging", "1. Run make build.\n3. Clear the cache."
    )
    _, answer = use(learning, create("release-shop"), again)
    assert "patched instead" in answer.text
    ((name, folder),) = files(learning).items()
    assert name == "release-shop"
    assert [folder["SKILL.md"].count(step) for step in ("make build", "make push", "the cache")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("one", "other", "count"),
    [
        (
            ("deploy-staging", "Deploy the app to staging"),
            ("deploy-production", "Deploy the app to production"),
            2,
        ),
        (("rotate-logs", "Rotate the web server's logs"), ("fix-flaky-tests", "Find why a test is flaky"), 2),
        (("fix-flaky-tests", "Fix a flaky test"), ("flaky-test-fix", "How to fix tests that are flaky"), 1),
        (("发布商店", "把商店发布到测试环境"), ("商店发布", "将商店发布到测试环境"), 1),
    ],
)
def test_what_counts_as_a_near_duplicate(tmp_path, use, one, other, count):
    with Learning(tmp_path) as learning:
        answers = use(learning, create(*one), create(*other))
        assert {answer.status for answer in answers} == {"success"}
        assert len(files(learning)) == count


def test_a_review_leaves_a_pinned_skill_alone(make, run):
    learning = make(review_model=reviewer(manage("delete"), create("release", body="3. Other.")))
    learning.of("ann").write_skill("release", skill("release", "Mine", "My steps."))
    learning.of("ann").pin("release")
    run(agent_with(learning)[0], "Hello.", config=config())
    assert learning.flush()
    assert files(learning) == {"release": {"SKILL.md": skill("release", "Mine", "My steps.")}}


def test_unused_skills_go_stale_then_leave_the_prompt_until_used(make, use, run):
    learning = make()
    ann = learning.of("ann")
    for name, days in {"fresh": 29, "stale": 31, "old": 91, "kept": 400}.items():
        ann.write_skill(name, skill(name, f"About {name}", "Steps."))
        ann.pin(name, name == "kept")
        with learning._core.database.write(SCHEMA, "ann") as tx:
            seconds = timedelta(days=days).total_seconds()
            tx.run("UPDATE benthic_skill_use SET used_at = used_at - ? WHERE name = ?", seconds, name)
    agent, model = agent_with(learning)
    run(agent, "Hello.", config=config())
    assert "- fresh: About fresh\n- kept (pinned): About kept\n- stale (stale): About stale\n<" in prompt(
        model
    )
    assert [each.status for each in ann.skills()] == ["active", "stale", "archived", "pinned"]
    use(learning, manage("view", "old"))
    assert (ann.skills()[0].name, ann.skills()[0].status) == ("old", "active")


def test_underscores_in_a_name_become_hyphens(make, use):
    learning = make()
    _, viewed = use(learning, create("ship_it"), call("skill_manage", action="view", name="ship_it"))
    assert viewed.text.startswith("---\nname: ship-it\n")
    assert [found.name for found in learning.of("ann").skills()] == ["ship-it"]
