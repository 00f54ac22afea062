"""Coming back to a thread: the starts of ids, the picker, forks, and a chat that starts with a message."""

import json
import subprocess
import sys

import pytest

from benthic.cli.chat import resuming
from benthic.cli.common import Failure
from benthic.cli.session import threads
from benthic.testing import call
from tests.support.command import Terminal, served_by
from tests.support.media import image
from tests.support.providers import ModelServer
from tests.support.sessions import scripted_session, turn

DOWN, ESC = "\x1b[B", "\x1b"


def note(project, **titles):
    for thread_id, title in titles.items():
        threads.record(thread_id, project, title, {})


def test_the_start_of_an_id_is_enough_if_it_is_unique(benthic, project):
    note(project, abcd1111="tides", abcd2222="kelp", job10="a job")
    assert json.loads(benthic("threads", "export", "abcd2", "--json").out)["title"] == "kelp"
    assert json.loads(benthic("threads", "export", "j", "--json").out)["title"] == "a job"
    for command in (
        ["threads", "show"],
        ["rewind"],
        ["threads", "delete"],
        ["run", "-t"],
        ["run", "hi", "-r"],
    ):
        unclear = benthic(*command, "abcd")
        assert (
            unclear.status == 1 and "abcd1111  just now  tides" in unclear.err and "abcd2222" in unclear.err
        )
    assert "whole id" in benthic("threads", "delete", "job1").err and threads.find("job10")
    assert benthic("threads", "delete", "abcd1", "abcd1111").out == "Deleted abcd1111.\n"


def test_thread_still_starts_whatever_it_names_and_resume_never_does(benthic, project):
    note(project, abcd1111="tides")
    note(project.parent, abcd2222="in another folder")
    with ModelServer(["One.", "Two."]) as server:
        resumed = benthic("run", "hi", "--resume", "ab", "--json", *served_by(server))
        started = benthic("run", "hi", "--thread", "abcd1", "--json", *served_by(server))
    assert [json.loads(each.out)["thread_id"] for each in (resumed, started)] == ["abcd1111", "abcd1"]
    assert "use --resume abcd1" in started.err
    assert "There is no thread 'zz'" in benthic("run", "hi", "--resume", "zz").err
    assert "no terminal to pick on" in benthic("--resume", "run", "hi").err


@pytest.mark.parametrize(
    ("words", "hint"), [(["thraeds"], "Did you mean 'threads'?"), (["fix", "it"], "benthic chat fix it")]
)
def test_a_mistyped_command_is_not_a_message(benthic, words, hint):
    ran = benthic(*words)
    assert ran.status == 2 and "No such command" in ran.err and hint in ran.err


def test_a_fork_goes_its_own_way_and_undoes_only_its_own_turns(benthic, project):
    script = [call("execute", command="seq 1 60000 | tee a.txt"), "Counted."]
    search = call("grep", pattern="31234", path="/large_tool_results", output_mode="content")
    script += [[search, call("write_file", file_path="b.txt", content="b")], "Written."]
    with ModelServer(script) as server:
        benthic("run", "count", "-t", "job", "--yes", *served_by(server))
        before = benthic("threads", "export", "job", "--json").out
        copy = benthic("threads", "fork", "jo").out.strip()
        assert benthic("run", "write", "-r", copy[:5], "--yes").out == "Written.\n"
    assert "31234" in server.requests[-1].messages[-2].text
    assert benthic("threads", "export", "job", "--json").out == before
    assert "exists already" in benthic("threads", "fork", copy, "job").err
    assert benthic("rewind", copy[:4]).status == 0 and not (project / "b.txt").exists()
    refused = benthic("rewind", copy, "--force")
    assert refused.status == 1 and "forked from 'job'" in refused.err and (project / "a.txt").exists()
    benthic("threads", "delete", "job")
    assert "Counted." in benthic("threads", "show", copy).out
    assert "Counted." in benthic("threads", "export", copy, "-f", "atif").out


def test_picking_a_thread_starting_with_a_message_and_forking(benthic, project):
    (project / "a.png").write_bytes(image())
    with ModelServer(lambda messages: f"Reply {len(messages) // 2}.") as server:
        for number in range(4):
            benthic("run", f"Tide table {number}", "-t", "tides", *served_by(server))
        benthic("run", "Kelp \x1b[2J forests", "-t", "kelp", *served_by(server))
        note(project, other="Another table", **{f"old{n}": "Filler" for n in range(12)})
        with Terminal("and this?", "-i", "a.png", "--resume") as chat:
            chat.see("1 of 15")
            chat.press("zz\r")
            chat.see("No thread matches")
            chat.press("\x7f\x7fTABLE")
            chat.see("1 of 2")
            chat.press(DOWN)
            chat.see("▸ tides")
            chat.press("\r")
            chat.see("Reply 5.")
            assert "4 turns so far" in chat.text and "> Tide table 1" in chat.text and "Reply 4." in chat.text
            assert "Tide table 0" not in chat.text and "Attached a.png" in chat.text
            assert "data:image/png" in str(server.requests[-1].body)
            chat.type("/fork copy")
            chat.see("now thread copy, a fork of tides")
            chat.type("/undo")
            chat.see("Nothing was changed")
            chat.type("/resume")
            chat.see("Search threads:")
            chat.press(ESC)
            chat.type("/resume")
            chat.see("Search threads:")
            chat.press("kelp")
            chat.see(r"Kelp \x1b[2J forests")
            chat.press("\r")
            chat.see("Thread kelp, 1 turn so far")
            chat.at_prompt()


def test_the_picker_imports_nothing_heavy():
    code = "import sys, benthic.cli.app, benthic.cli.chat.picker; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "prompt_toolkit" in imported and not {"langchain_core", "PIL", "pypdf", "rich"} & set(imported)


async def test_a_thread_that_is_resumed_in_a_chat_keeps_its_added_folders(project, tmp_path, capsys):
    lib = tmp_path / "lib"
    lib.mkdir()
    threads.record("wide", project, "two folders", {"add_dir": [str(lib), str(tmp_path / "gone")]})
    async with scripted_session(project, [call("ls", path=str(lib)), "Done."]) as session:
        await resuming.switch(session, "wide")
        await turn(session)
    assert threads.get("wide").settings["add_dir"] == [str(lib)]
    assert "gone: there is no such folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kept", "why"),
    [({"learning": False}, "kept out of learning"), ({"sandbox": "docker"}, "another sandbox")],
)
async def test_a_chat_takes_up_no_thread_whose_limits_it_would_lift(project, kept, why):
    threads.record("my thread", project, "private", kept)
    async with scripted_session(project, learning=True) as session:
        with pytest.raises(Failure, match=f"{why}. Open it with: benthic --thread 'my thread'"):
            await resuming.switch(session, "my thread")
        assert session.thread_id != "my thread"
