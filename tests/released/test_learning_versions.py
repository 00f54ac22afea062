"""Each version of learning's tables and of its export opens."""

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.memory import Learning
from benthic.testing import ScriptedModel
from tests.released.programs import config, say
from tests.released.stored import RELEASE, restore
from tests.released.test_stored import learned  # noqa: F401

VERSION_2 = RELEASE.with_name("learning-2")


def test_the_releases_notes_and_skills_are_the_users_in_every_project(learned):  # noqa: F811
    model = ScriptedModel(["OK"])
    with Learning(learned, project="blog", review_model=ScriptedModel(["Done."])) as learning:
        create_deep_agent(model, learning=learning).invoke(say("Hello."), config("next"))
        assert learning.of("ann").projects() == []
    assert "<agent_notes>\nThe shop's tests run with make check\n" in model.requests[0][0].text
    assert "- release (pinned)" in model.requests[0][0].text


def test_the_releases_export_imports_whole(tmp_path):
    with Learning(tmp_path) as learning:
        me = learning.of()
        assert me.import_files(RELEASE / "export").refused == []
        assert [entry.text for entry in me.entries("user")] == ["Prefers short answers"]
        assert [(skill.status, len(skill.files)) for skill in me.skills()] == [("pinned", 2)]
        assert [me.search(word)[0].thread_id for word in ("Rotterdam", "billing")] == [
            "memory-archive",
            "chat",
        ]
        assert me.approve(me.pending()[0].id).summary == "add to profile: Likes tea"


def check_version_2(ann):
    assert [(entry.text, entry.pinned) for entry in ann.entries("user")] == [("Allergic to peanuts", True)]
    assert [entry.text for entry in ann.entries("memory")] == ["Billing runs in Dublin"]
    assert [(skill.name, skill.project, skill.uses) for skill in ann.skills()] == [("release", "shop", 1)]
    hit = ann.search("Frankfurt")[0]
    assert hit.project == "shop" and hit.replaced.endswith("Dublin")
    assert ann.search("heron") == []


def test_version_2_of_the_export(tmp_path):
    with Learning(tmp_path) as learning:
        learning.of().import_files(VERSION_2 / "export")
        check_version_2(learning.of(project="shop"))


def test_version_2_of_the_tables_with_a_waiting_review_and_a_rewound_turn(tmp_path):
    reviewer = ScriptedModel(lambda _: "Done.")
    with Learning(restore(VERSION_2 / "tables", tmp_path), project="shop", review_model=reviewer) as learning:
        check_version_2(learning.of("ann"))
        assert learning.flush(60)
        assert "The current project is shop." in reviewer.requests[0][0].text

        agent = create_deep_agent(ScriptedModel(["OK"]), learning=learning, checkpointer=InMemorySaver())
        agent.invoke(
            {"messages": [HumanMessage("The heron is rewound.", id="heron"), "Go on."]}, config("chat")
        )
        assert learning.of("ann").search("heron")[0].message_id == "heron"
