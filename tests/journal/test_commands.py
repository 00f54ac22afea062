"""What shell commands change is undone too."""

import asyncio
import os
from datetime import timedelta

import pytest
from langgraph.store.memory import InMemoryStore

from benthic import Journal, rewind
from benthic.backends import BubblewrapSandbox, LocalShellBackend
from benthic.journal._commands import CommandWatch
from benthic.testing import call
from tests.support.agents import results, task, thread
from tests.support.rewinding import edit, said, shell, tree, write
from tests.support.services import program


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal", commands=True)


def turn(agent, text="go"):
    return agent.invoke({"messages": text}, thread())


def test_every_kind_of_change_is_undone_and_redone(undo, again, build, disk, journal):
    for name in ("moved/deep/x", "was_folder/x", "was_file", "caf\udce9", "b\\c", "mode", "same", "linked/x"):
        (disk / name).parent.mkdir(parents=True, exist_ok=True)
        (disk / name).write_bytes(os.fsencode(name))
    (disk / "link").symlink_to("a")
    before = tree(disk)
    commands = [
        "mv moved there; sed -i s/old/sed/ a; chmod 700 mode there/deep; ln -sfn mode link; rm caf* b?c",
        "rm -r was_folder was_file; echo x > was_folder; mkdir -p was_file/empty; ln -s /nowhere broken",
        "rm -r linked; ln -s there/deep linked; mkdir locked; echo x > locked/x; chmod -R a-w locked",
    ]
    steps = [*map(shell, commands), edit("/a", "sed", "edited"), shell("echo more >> a")]
    agent = build({"go": steps}, journal=journal)
    turn(agent)
    after = tree(disk)
    changes = {change.path: change for change in journal.changes("1")}
    assert (changes["/a"].before, changes["/a"].after) == (b"old", b"editedmore\n")
    assert changes["/link"].note == "is now a link to mode" and "is now 700" in changes["/mode"].note
    for _ in range(2):
        result = undo(agent)
        assert (result.reasons, result.uncovered, tree(disk)) == ({}, {}, before)
        assert not again(agent).conflicts and (tree(disk), said(agent)) == (after, ["go"])


@pytest.mark.parametrize("kind", ["bubblewrap", "real paths", "a store"])
def test_other_places(build, disk, journal, kind):
    backend, top = LocalShellBackend(disk, virtual_mode=False), str(disk)
    if kind == "bubblewrap":
        program("bwrap", "apt-get install bubblewrap")
        backend, top = BubblewrapSandbox(disk), "/workspace"
    elif kind == "a store":
        journal = Journal(InMemoryStore(), commands=True)
    before = tree(disk)
    steps = [shell("mv a b; mkdir d; echo x > d/caf$'\\xe9'"), edit(f"{top}/b"), write(f"{top}/e/f")]
    agent = build({"go": [*steps, call("delete", file_path=f"{top}/d")]}, backend=backend, journal=journal)
    assert {each.status for each in results(turn(agent))} == {"success"}
    assert rewind(agent, thread()).restored == [f"{top}/a", f"{top}/b", f"{top}/e/f"]
    assert tree(disk) == before


def test_a_change_that_keeps_size_and_time_is_seen(build, disk, journal):
    hide = "cp -p a ../stamp; printf {} > a; touch -r ../stamp a"
    steps = [shell(hide.format("one")), shell("sleep 0.05"), shell(hide.format("two"))]
    agent = build({"go": steps}, journal=journal)
    turn(agent)
    assert rewind(agent, thread()).restored == ["/a"] and (disk / "a").read_text() == "old"


def test_what_a_person_changes_between_commands_stays(undo, again, build, disk, journal):
    def person(_):
        (disk / "a").write_text("mine")
        (disk / "notes").write_text("mine")
        return shell("echo wiped > a")

    agent = build({"go": [shell("echo 1 > a; touch made"), person]}, journal=journal)
    turn(agent)
    result = undo(agent)
    assert (result.restored, result.conflicts) == (["/made"], ["/a"])
    assert {name: data for name, (data, _) in tree(disk).items()} == {"a": b"mine", "notes": b"mine"}
    undo(agent, force=True)
    assert (disk / "a").read_text() == "old"
    again(agent)
    assert ((disk / "a").read_text(), said(agent)) == ("wiped\n", ["go"])


def test_parallel_subagents_commands_overlap(run, build, disk, journal):
    slow = shell("echo 1 >> a; touch ../began; until [ -e ../ended ]; do sleep 0.01; done; echo 4 >> a")
    wait = shell("until [ -e ../began ]; do sleep 0.01; done")
    quick = [wait, edit("/a"), shell("echo 3 >> a; touch ../ended")]
    agent = build({"go": [[task("slow"), task("quick")]], "slow": [slow], "quick": quick}, journal=journal)
    run(agent, "go", "1")
    assert (disk / "a").read_text() == "new1\n3\n4\n"
    assert not rewind(agent, thread()).conflicts and (disk / "a").read_text() == "old"


@pytest.mark.parametrize(
    ("command", "uncovered"),
    [
        ("echo x >> .env; touch build/y .git/y", ["/.env", "/.git", "/build"]),
        ("rm .gitignore", []),
        ("echo a >> .gitignore", []),
        ("mv .env shown; mv build out", ["/.env", "/build", "/out", "/shown"]),
    ],
)
def test_ignored_files_are_named_and_never_removed(build, disk, journal, command, uncovered):
    files = {".gitignore": ".env\nbuild/\n", ".env": "secret", "build/x": "built", ".git/HEAD": "head"}
    for name, text in files.items():
        (disk / name).parent.mkdir(exist_ok=True)
        (disk / name).write_text(text)
    agent = build({"go": [shell(command)]}, journal=journal)
    turn(agent)
    after, result = tree(disk), rewind(agent, thread())
    assert sorted(result.uncovered) == uncovered and "ignored files" in str(result) and not result.conflicts
    assert (disk / ".gitignore").read_text() == files[".gitignore"]
    assert tree(disk).keys() | {".gitignore"} == after.keys() | {".gitignore"}


@pytest.mark.parametrize("source", ["../outside", "build/inside"])
@pytest.mark.parametrize("target", ["new", "a"])
def test_a_file_that_was_moved_in_goes_only_with_force(build, disk, journal, source, target):
    (disk / "build").mkdir()
    for name, text in {".gitignore": "build/\n", source: "only copy", "b": "covered"}.items():
        (disk / name).write_text(text)
    command = f"cp -p {source} copied; mv {source} {target}; mv b c; echo more >> c"
    agent = build({"go": [shell("sleep 0.1"), shell(command)]}, journal=journal)
    turn(agent)
    result = rewind(agent, thread())
    assert (result.restored, result.conflicts) == (["/b", "/c", "/copied"], [f"/{target}"])
    assert (disk / target).read_text() == "only copy" and "may be the only copy" in str(result)
    assert rewind(agent, thread(), force=True).restored == [f"/{target}"]
    assert (disk / "a").read_text() == "old" and not (disk / "new").exists()


@pytest.mark.parametrize(
    ("command", "conflicts"), [("gzip large", ["/large.gz"]), ("mv large b; touch c", [])]
)
def test_what_is_left_of_a_file_too_large_to_copy_stays(build, disk, tmp_path, command, conflicts):
    (disk / "large").write_bytes(bytes(2000))
    journal = Journal(tmp_path / "journal", commands=True, max_file_mb=0.001)
    agent = build({"go": [shell(command)]}, journal=journal)
    turn(agent)
    assert rewind(agent, thread()).conflicts == conflicts
    assert (disk / "large.gz").exists() == bool(conflicts)


def test_an_excluded_path_outside_hides_nothing_inside(build, disk, tmp_path):
    journal = Journal(tmp_path / "journal", commands=True, exclude=["/a"])
    agent = build({"go": [shell("rm a")]}, journal=journal)
    turn(agent)
    assert rewind(agent, thread()).restored == ["/a"]


def test_a_journal_in_the_workspace_leaves_itself_out(build, disk):
    journal = Journal(disk / "journal", commands=True, exclude=[disk / "threads"])
    agent = build({"go": [shell("echo x > threads; echo x > a")]}, journal=journal)
    turn(agent)
    assert rewind(agent, thread()).restored == ["/a"] and (disk / "threads").exists()


@pytest.mark.parametrize(
    ("limit", "name"), [({"max_files": 2}, "max_files"), ({"max_file_mb": 0.001}, "max_file_mb")]
)
def test_past_a_limit_it_says_so_once_and_the_command_runs(build, disk, tmp_path, caplog, limit, name):
    (disk / "large").write_bytes(bytes(2000))
    (disk / "b").touch()
    journal = Journal(tmp_path / "journal", commands=True, **limit)
    agent = build({"go": [shell("echo 1 >> large"), shell("echo 2 >> large")]}, journal=journal)
    turn(agent)
    assert [name in record.message for record in caplog.records] == [True]
    assert name in str(rewind(agent, thread())) and (disk / "large").read_bytes().endswith(b"1\n2\n")


def test_the_oldest_turns_go_when_the_store_is_full(build, disk, tmp_path):
    journal = Journal(tmp_path / "journal", commands=True, max_store_mb=1)
    agent = build({"go": [shell("head -c 150000 /dev/urandom > a")]}, journal=journal)
    versions = []
    for _ in range(10):
        turn(agent)
        versions.append((disk / "a").read_bytes())
        assert journal._size() < 2**20
    with pytest.raises(ValueError, match="pruned"):
        rewind(agent, thread(), to=1)
    assert not rewind(agent, thread()).conflicts and (disk / "a").read_bytes() == versions[-2]
    journal.prune(timedelta(0))
    assert not list((tmp_path / "journal/snapshots").glob("*.sqlite"))


def test_a_damaged_snapshot_is_made_again(build, disk, tmp_path, journal):
    agent = build({"one": [shell("true")], "go": [shell("echo x > a")]}, journal=journal)
    turn(agent, "one")
    next((tmp_path / "journal/snapshots").glob("*.sqlite")).write_text("not a database" * 100)
    turn(agent)
    assert rewind(agent, thread()).restored == ["/a"]


def test_a_command_in_the_background_is_named(build, journal):
    from langchain.tools import tool

    @tool
    def execute(command: str, background: bool) -> str:
        """Starts a job."""
        return "started"

    agent = build(
        {"go": [call("execute", command="serve", background=True)]}, journal=journal, tools=[execute]
    )
    turn(agent)
    assert "background" in rewind(agent, thread()).uncovered["serve"]


def test_a_cancelled_command_is_undone(build, disk, journal):
    agent = build({"go": [shell("rm a; exec sleep 60")]}, journal=journal)

    async def main():
        running = asyncio.create_task(agent.ainvoke({"messages": "go"}, thread()))
        while (disk / "a").exists():
            await asyncio.sleep(0.01)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(main())
    assert rewind(agent, thread()).restored == ["/a"] and (disk / "a").read_text() == "old"


@pytest.mark.parametrize("goes_on", [False, True])
def test_after_a_crash_a_commands_changes_need_force(build, disk, tmp_path, journal, monkeypatch, goes_on):
    def die(*_):
        raise KeyboardInterrupt

    agent = build({"go": [shell("rm a"), shell("touch b")]}, journal=journal)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CommandWatch, "end", die)
        turn(agent)
    (disk / "notes").write_text("mine")
    if goes_on:
        agent.invoke(None, thread())
    result = rewind(agent, thread())
    assert (result.restored, result.conflicts) == (["/b"] * goes_on, ["/a", "/notes"]) and "crash" in str(
        result
    )
    rewind(agent, thread(), force=True)
    assert (disk / "a").read_text() == "old"
