"""An export imports whole."""

import json
from dataclasses import replace

import pytest

from benthic.memory import Learning, Refused
from benthic.testing import call
from tests.support.learning import TOKEN, create, remember, skill, texts


def everything(memory):
    views = [memory.in_project(project) for project in (None, *memory.projects())]
    return {
        "entries": [(view.project, view.entries("user"), view.entries("memory")) for view in views],
        "skills": [view.skills() for view in views],
        "found": [replace(hit, score=0) for word in ("go", "otter", "Oslo") for hit in memory.search(word)],
        "pending": [change.diff for change in memory.pending()],
    }


@pytest.fixture
def exported(tmp_path):
    """An export's folder, and a function that changes its JSON."""
    with Learning(tmp_path / "old") as learning:
        learning.of().add("user", "Likes tea")
        learning.of().write_skill("release", skill("release", "Release it", "Run make."))
        learning.of().export(tmp_path / "out")

    def change(edit):
        whole = json.loads((tmp_path / "out/export.json").read_bytes())
        edit(whole)
        (tmp_path / "out/export.json").write_text(json.dumps(whole))

    return tmp_path / "out", change


def test_all_comes_back_on_another_machine(make, use, tmp_path):
    learning = make(project="../team/shop", memory_chars=40, review_every=0)
    notes = ["The otter is first", "The heron is second", "The gecko is last"]
    view = call("skill_manage", action="view", name="release")
    use(
        learning,
        remember("喜欢草莓\n第二行"),
        *(remember(n, "memory") for n in notes),
        create("release"),
        view,
    )
    use(make(write_approval="queue", review_every=0), remember("Likes opera"))
    ann = learning.of("ann")
    ann.pin("release")
    ann.pin_entry("user", "草莓")
    ann.in_project(None).add("memory", "Runs Debian")
    ann.in_project(None).write_skill("tidy", skill("tidy", "Tidy up", "Run ruff."))
    ann.export(tmp_path / "out")
    assert len(list(tmp_path.glob("out/projects/team-shop-*/skills/release/SKILL.md"))) == 1
    with pytest.raises(FileExistsError):
        ann.export(tmp_path / "out")

    with Learning(tmp_path / "new") as new:
        result = new.of("bob").import_files(tmp_path / "out")
        assert (result.added, result.skills, result.messages, result.refused) == (4, 2, 5, [])
        assert everything(new.of("bob", ann.project)) == everything(ann)
        assert {change.diff for change in new.of("bob").history()} >= {c.diff for c in ann.history()}
        again = new.of("bob").import_files(tmp_path / "out/export.json")
        assert (again.added, again.skills, again.messages, again.changes, again.refused) == (0, 0, 0, 0, [])


def test_an_edit_to_the_readable_files_counts(exported, tmp_path):
    folder, _ = exported
    (folder / "USER.md").write_text("Likes coffee\n")
    with Learning(tmp_path / "new") as learning:
        learning.of("ann").import_files(folder)
        assert texts(learning) == ["Likes coffee"]


def test_what_may_not_be_stored_is_named_and_the_rest_comes(exported, tmp_path):
    folder, change = exported
    change(lambda whole: whole["skills"][0]["files"].update({"../../x": ""}))
    change(lambda whole: next(iter(whole["changes"][0]["after"].values())).update(text=TOKEN))
    with Learning(tmp_path / "new") as learning:
        history, release = learning.of("ann").import_files(folder).refused
        assert "secret" in history and "plain path" in release
        assert (texts(learning), learning.of("ann").skills()) == (["Likes tea"], [])


def test_a_skill_of_the_same_name_is_not_overwritten(exported, tmp_path):
    with Learning(tmp_path / "new") as learning:
        learning.of().write_skill("release", skill("release", "Mine", "My steps."))
        assert "here already" in learning.of().import_files(exported[0]).refused[0]
        assert learning.of().skills()[0].description == "Mine"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"version": 3}, "Upgrade"),
        ({"version": None}, "isn't an export"),
        ({"skills": [{}]}, "skills.0.name"),
    ],
)
def test_a_damaged_export_changes_nothing(exported, tmp_path, damage, cause):
    folder, change = exported
    change(lambda whole: whole.update(damage))
    with Learning(tmp_path / "new") as learning:
        with pytest.raises(Refused, match=cause):
            learning.of().import_files(folder)
        assert learning.of().history() == []
