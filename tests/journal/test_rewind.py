from datetime import timedelta

import pytest
from langgraph.store.memory import InMemoryStore

from benthic import FilesystemMiddleware, Journal, create_deep_agent, rewind
from benthic.backends import (
    CompositeBackend,
    FilesystemBackend,
    StateBackend,
    StoreBackend,
)
from benthic.testing import call
from tests.support.agents import by_task, contents, given, task, thread
from tests.support.rewinding import edit, said, tree, write

ODD = "caf\xe9 cr\xe8me br\xfbl\xe9e, old\r\nna\xefve\n".encode("cp1252")


def test_a_disk_comes_back_exactly(run, undo, build, disk):
    (disk / "odd").write_bytes(ODD)
    (disk / "bin/empty").mkdir(parents=True)
    (disk / "bin/tool").write_bytes(b"\0\xff")
    (disk / "bin/tool").chmod(0o755)
    (disk / "link").symlink_to("a")
    before = tree(disk)
    steps = [edit("/link"), edit("/odd"), write("/deep/er/new"), task("job"), call("execute", command="true")]
    agent = build({"go": steps, "job": [call("delete", file_path=path) for path in ("/bin", "/link")]})
    run(agent, "go", "1")
    assert (
        set(tree(disk)) == {"a", "odd", "deep", "deep/er", "deep/er/new"}
        and (disk / "odd").read_bytes() != ODD
    )
    result = undo(agent)
    assert tree(disk) == before and said(agent) == []
    assert result.restored == ["/a", "/bin/tool", "/deep/er/new", "/link", "/odd"] and not result.conflicts
    assert result.commands == ["true"] and "Shell commands are not undone" in str(result)


def test_state_and_stores_come_back_and_the_thread_goes_on(run, undo, build):
    store = InMemoryStore()
    kept = StoreBackend(namespace=lambda runtime: (runtime.execution_info.thread_id,))
    plan = call("write_todos", todos=[{"content": "x", "status": "pending"}])
    turns = {
        "one": [write("/kept/a", "old")],
        "two": [plan, edit("/kept/a"), [task("job"), write("/b")]],
        "job": [edit("/a"), write("/kept/b")],
        "three": [edit("/a", new="third")],
    }
    agent = build(
        turns, backend=CompositeBackend(StateBackend(), {"/kept/": kept}), store=store, journal=store
    )
    first = run(agent, given("one", a="old"), "1")
    run(agent, "two", "1")
    assert undo(agent).restored == ["/a", "/b", "/kept/a", "/kept/b"]
    state = agent.get_state(thread())
    assert (state.values["messages"], state.values["files"]) == (first["messages"], first["files"])
    assert not state.values.get("todos") and not state.next
    assert {item.key: item.value["content"] for item in store.search(("1",))} == {"/a": "old"}
    assert contents(run(agent, "three", "1")) == {"/a": "third"} and said(agent) == ["one", "three"]
    undo(agent, 1)
    assert contents(agent.get_state(thread()).values) == {"/a": "old"} and not store.search(("1",))


@pytest.mark.parametrize("to", [2, -2, "id"])
def test_back_to_a_chosen_turn(undo, build, disk, to):
    agent = build({"1": [edit("/a", "old", "1")], "2": [edit("/a", "1", "2")], "3": [edit("/a", "2", "3")]})
    for turn in "123":
        messages = agent.invoke({"messages": turn}, thread())["messages"]
    assert undo(agent, messages[4].id if to == "id" else to).message.text == "2"
    assert ((disk / "a").read_text(), said(agent)) == ("1", ["1"])
    undo(agent)
    assert (disk / "a").read_text() == "old"
    with pytest.raises(ValueError, match="nothing to undo"):
        undo(agent)


@pytest.mark.parametrize("where", ["disk", "state"])
def test_a_persons_change_is_left_alone_unless_forced(undo, build, disk, where):
    agent = build(
        {"hi": [], "go": [edit("/a"), write("/b")]}, **({"backend": None} if where == "state" else {})
    )
    agent.invoke(given("hi", a="old"), thread())
    agent.invoke({"messages": "go"}, thread())
    (disk / "a").write_text("mine")
    if where == "state":
        agent.update_state(thread(), {"files": given(a="mine")["files"]})

    def current():
        return (
            (disk / "a").read_text() if where == "disk" else contents(agent.get_state(thread()).values)["/a"]
        )

    result = undo(agent)
    assert (result.restored, result.conflicts, current()) == (["/b"], ["/a"], "mine")
    assert undo(agent, force=True).restored == ["/a"]
    assert (current(), said(agent)) == ("old", ["hi"])


def test_a_change_between_two_of_the_agents_is_left_alone_too(undo, build, disk):
    agent = build(
        {"go": [edit("/a"), call("execute", command="printf ' mine' >> a"), edit("/a", "new", "newer")]}
    )
    agent.invoke({"messages": "go"}, thread())
    assert undo(agent).conflicts == ["/a"] and (disk / "a").read_text() == "newer mine"


def test_subagents_with_their_own_backends_are_undone_there(run, undo, build, tmp_path):
    (other := tmp_path / "other").mkdir()
    backend, job = FilesystemBackend(other), by_task({"x": [write("/x"), "ok"], "y": [write("/y"), "ok"]})
    subagents = [
        {
            "name": "declared",
            "description": ".",
            "model": job,
            "middleware": [FilesystemMiddleware(backend=backend)],
        },
        {"name": "compiled", "description": ".", "runnable": create_deep_agent(job, backend=backend)},
    ]
    agent = build({"go": [[task("x", "declared"), task("y", "compiled")]]}, subagents=subagents)
    run(agent, "go", "1")
    assert len(tree(other)) == 2
    assert undo(agent).restored == ["/x", "/y"] and not tree(other)


def test_a_paused_turn_can_be_undone(undo, build, disk):
    agent = build({"go": [edit("/a"), write("/b")], "next": []}, interrupt_on={"write_file": True})
    agent.invoke({"messages": "go"}, thread())
    undo(agent)
    assert (disk / "a").read_text() == "old" and not agent.get_state(thread()).interrupts
    assert len(agent.invoke({"messages": "next"}, thread())["messages"]) == 2


def test_it_works_on_postgres(build, disk, postgres_url):
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.store.postgres import PostgresStore

    with (
        PostgresSaver.from_conn_string(postgres_url) as saver,
        PostgresStore.from_conn_string(postgres_url) as store,
    ):
        saver.setup()
        store.setup()
        turns = {"hi": [], "go": [edit("/a"), call("execute", command=r"printf '\0'")]}
        agent = build(turns, checkpointer=saver, journal=store)
        for turn in ("hi", "go"):
            agent.invoke({"messages": turn}, thread())
        rewind(agent, thread())
        agent.invoke({"messages": "hi"}, thread())
        assert ((disk / "a").read_text(), said(agent)) == ("old", ["hi", "hi"])


def test_content_is_stored_once_and_can_be_pruned(build):
    store = InMemoryStore()
    agent, journal = (
        build({"go": [edit("/a"), edit("/a", "new", "old")] * 3 + [write("/b")]}, journal=store),
        Journal(store),
    )
    agent.invoke({"messages": "go"}, thread())
    assert [(c.path, c.before, c.after) for c in journal.changes("1")] == [("/b", None, b"new")]
    assert journal.prune(timedelta(days=1)) == 0
    assert len(store.search(("benthic-journal", "content"))) == 2
    assert journal.prune(timedelta(0)) == 7 and not store.search(("benthic-journal", "content"))
    with pytest.raises(ValueError, match="pruned"):
        rewind(agent, thread())
    journal.forget("1")
    assert not store.search(("benthic-journal",))


def test_what_is_missing_is_named(build):
    with pytest.raises(ValueError, match="journal="):
        rewind(build({}, journal=None), thread())
    with pytest.raises(ValueError, match="doesn't exist"):
        rewind(build({}), thread())
