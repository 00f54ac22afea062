import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from langchain.tools import tool
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call
from benthic.text.lines import merge
from tests.support.agents import by_task, contents, decide, given, results, task, thread

TEXT = "one\ntwo\nthree\nfour\n"


def edit(old, new, path="/a"):
    return call("edit_file", file_path=path, old_string=old, new_string=new)


@tool
def ping() -> str:
    """Answer."""
    return "pong"


def in_turn(run, late, early):
    """Two parallel subagents, of which the first called pauses and so finishes last."""
    model = by_task(
        {
            "go": [[task("late"), task("early")], "done"],
            "late": [late, call("ping"), "ok"],
            "early": [early, "ok"],
        }
    )
    agent = create_deep_agent(model, [ping], checkpointer=InMemorySaver(), interrupt_on={"ping": True})
    run(agent, given(a=TEXT), "1")
    state = run(agent, decide("approve"), "1")
    assert agent.get_state(thread()).values["files"] == state["files"]  # replayed from storage
    return state


def test_parallel_changes_to_different_files_all_stay(run):
    scripts = {
        "go": [[task("a"), task("b"), task("c"), edit("d", "D", "/d")], "done"],
        "a": [edit("a", "A"), "ok"],
        "b": [edit("b", "B", "/b"), "ok"],
        "c": [call("delete", file_path="/c"), "ok"],
    }
    state = run(create_deep_agent(by_task(scripts)), given(a="a", b="b", c="c", d="d"))
    assert contents(state) == {"/a": "A", "/b": "B", "/d": "D"}


def test_many_subagents_edit_different_lines_of_one_file(run):
    scripts = {str(n): [edit(f"<{n}>", f"[{n}]"), "ok"] for n in range(12)}
    model = by_task({"go": [[*map(task, scripts), edit("<12>", "[12]")], "done"], **scripts})
    agent = create_deep_agent(model, checkpointer=InMemorySaver())
    state = run(agent, given(a="".join(f"<{n}>\n" for n in range(13))), "1")
    assert contents(state) == contents(agent.get_state(thread()).values)
    assert contents(state) == {"/a": "".join(f"[{n}]\n" for n in range(13))}


def test_edits_merge_whichever_finishes_first(run):
    assert contents(in_turn(run, edit("one", "1"), edit("four", "4"))) == {"/a": "1\ntwo\nthree\n4\n"}


def test_a_true_conflict_keeps_both_and_says_so(run):
    state = in_turn(run, edit("two", "late"), edit("two", "early"))
    assert contents(state) == {
        "/a": TEXT.replace("two", "early"),
        "/a.conflict-1": TEXT.replace("two", "late"),
    }
    assert "/a.conflict-1" in results(state)[0].text


@pytest.mark.parametrize("deleter", ["late", "early"])
def test_an_edit_outlives_a_parallel_delete(run, deleter):
    both = [call("delete", file_path="/a"), edit("two", "2")]
    state = in_turn(run, *(both if deleter == "late" else both[::-1]))
    assert contents(state) == {"/a": TEXT.replace("two", "2")}
    assert "Conflict" in results(state)[0].text


def test_a_file_and_a_folder_never_share_a_name(run):
    state = in_turn(run, *(call("write_file", file_path=path, content=path) for path in ("/x/y", "/x")))
    assert contents(state) == {"/a": TEXT, "/x": "/x", "/x_y.conflict-1": "/x/y"}


def test_a_subagent_sees_what_the_same_reply_wrote_before_it(run):
    write = call("write_file", file_path="/brief", content="the brief")
    model = by_task(
        {
            "go": [[write, task("job")], "done"],
            "job": [call("read_file", file_path="/brief"), lambda m: m[-1].text],
        }
    )
    assert "the brief" in results(run(create_deep_agent(model), "go"))[1].text


def test_a_runnable_that_returns_only_new_files_deletes_nothing(run):
    made = {"messages": [AIMessage("ok")], "files": {"/b": {"content": "new", "encoding": "utf-8"}}}
    spec = {"name": "maker", "description": "Makes.", "runnable": RunnableLambda(lambda state: made)}
    agent = create_deep_agent(ScriptedModel([task("job", "maker"), "done"]), subagents=[spec])
    assert contents(run(agent, given(a="old"))) == {"/a": "old", "/b": "new"}


def test_edits_of_one_reply_apply_in_call_order_even_one_at_a_time(run):
    edits = [edit(str(n), str(n + 1)) for n in range(8)]
    for config in ({}, {"max_concurrency": 1}):
        state = run(create_deep_agent(ScriptedModel([edits, "done"])), given(a="0"), config=config)
        assert contents(state) == {"/a": "8"}


@for_all(st.integers(2, 12), st.data())
def test_changes_to_different_lines_always_merge(size, data):
    base = [f"line {n}\r\n" for n in range(size)]
    first, second = sorted(data.draw(st.lists(st.integers(0, size - 1), min_size=2, max_size=2, unique=True)))
    ours, theirs = (data.draw(st.sampled_from(["", f"{who}\n", f"{who}\n{who}\n"])) for who in "xy")

    def changed(changes):
        return "".join(changes.get(n, line) for n, line in enumerate(base))

    merged = merge(changed({}), changed({first: ours}), changed({second: theirs}))
    assert merged == changed({first: ours, second: theirs})


def test_insertions_at_one_point_conflict():
    assert merge("a\n", "a\nb\n", "a\nc\n") is None
    assert merge("a\n", "a\nb\n", "a\nb\n") == "a\nb\n"
