import pytest

from benthic import redo, rewind
from benthic.testing import call
from tests.support.agents import contents, given, thread
from tests.support.rewinding import edit, said, write

TURNS = {"1": [edit("/a", "old", "1")], "2": [edit("/a", "1", "2"), write("/b")], "3": [edit("/a", "2", "3")]}


def run_all(agent):
    for text in TURNS:
        agent.invoke(given(text, a="old") if text == "1" else {"messages": text}, thread())
    return agent.get_state(thread()).values


@pytest.mark.parametrize("where", ["disk", "state"])
def test_rewinds_are_taken_back_one_by_one_and_can_be_made_again(undo, again, build, disk, where):
    agent = build(TURNS, **({"backend": None} if where == "state" else {}))
    whole = run_all(agent)

    def now():
        text = (
            (disk / "a").read_text() if where == "disk" else contents(agent.get_state(thread()).values)["/a"]
        )
        return text, "".join(said(agent))

    undo(agent)
    undo(agent, 1)
    assert again(agent).restored == ["/a", "/b"] and now() == ("2", "12")
    assert str(again(agent)) == "Brought back: 3\nRestored /a"
    assert agent.get_state(thread()).values == whole and now() == ("3", "123")
    with pytest.raises(ValueError, match="nothing to redo"):
        again(agent)
    for expected in (("2", "12"), ("1", "1")):
        assert not undo(agent).conflicts and now() == expected
    agent.invoke({"messages": "2"}, thread())
    with pytest.raises(ValueError, match="has gone on"):
        again(agent)
    assert not undo(agent, 1).conflicts and now() == ("old", "")


def test_a_forced_rewind_loses_nothing(build, disk):
    agent = build(TURNS)
    run_all(agent)
    (disk / "a").write_text("mine")
    rewind(agent, thread(), 2)
    rewind(agent, thread(), force=True)
    assert (disk / "a").read_text() == "1"
    redo(agent, thread())
    assert ((disk / "a").read_text(), (disk / "b").exists(), len(said(agent))) == ("mine", True, 3)
    assert rewind(agent, thread()).conflicts == ["/a"]


def test_a_change_since_the_rewind_stays_and_a_forced_redo_loses_nothing(build, disk):
    agent = build(TURNS)
    run_all(agent)
    rewind(agent, thread())
    (disk / "a").write_text("mine")
    assert redo(agent, thread()).conflicts == ["/a"] and (disk / "a").read_text() == "mine"
    assert redo(agent, thread(), force=True).restored == ["/a"] and (disk / "a").read_text() == "3"
    assert not rewind(agent, thread()).conflicts and (disk / "a").read_text() == "mine"


def test_a_rewind_that_didnt_finish_is_taken_back(build, disk):
    (disk / "d").mkdir()
    (disk / "d/x").touch()
    agent = build({"go": [edit("/a"), call("delete", file_path="/d")]})
    agent.invoke({"messages": "go"}, thread())
    (disk / "d").write_text("in the way")
    assert not rewind(agent, thread()).finished
    assert redo(agent, thread()).restored == ["/a"] and (disk / "a").read_text() == "new"
