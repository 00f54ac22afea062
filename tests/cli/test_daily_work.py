"""A programmer's everyday jobs, in a pseudo-terminal on a small git repository, with a scripted model.

A refactoring with `sed` and `git mv`, undone and redone, is in test_chat_undo.py.
"""

import socket
import subprocess
import sys
import threading

import pytest

from benthic.testing import call
from tests.support.command import Terminal, served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer
from tests.support.services import listening, program, wait_for
from tests.support.sessions import scripted_session, sh, turn

ESC = "\x1b"
TIDES = "def tidal_range(heights):\n    return max(heights) - heights[len(heights)]\n"
TEST = "from tides import tidal_range\n\nassert tidal_range([2, 5, 1]) == 4\nprint('passed')\n"
# It is tried until it answers, since a busy machine starts a server slowly.
QUERY = """\
import http.client, sys, time

while True:
    try:
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        connection.request("GET", "/port.txt")
        break
    except ConnectionError:
        time.sleep(0.1)
print(connection.getresponse().read().decode())
"""


@pytest.fixture
def repository(project):
    put(project, {"tides.py": TIDES, "test_tides.py": TEST, "query.py": QUERY, "port.txt": "Brest\n"})
    put(project, {".gitignore": "__pycache__\n", "docs/notes.txt": "Heights are in metres.\n"})
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments], check=True)
    return project


def fix(path, new):
    return call("edit_file", file_path=str(path), old_string="heights[len(heights)]", new_string=new)


def until_released(release, reply):
    return lambda _: release.wait(240) and reply


def test_a_bug_is_fixed_from_a_pasted_traceback(repository):
    traceback = subprocess.run([sys.executable, "test_tides.py"], capture_output=True, text=True).stderr
    tides = repository / "tides.py"
    script = [
        call("read_file", file_path=str(tides)),
        fix(tides, "heights[-1]"),
        fix(tides, "min(heights)"),
        sh("python3 test_tides.py"),
        "Fixed.",
    ]
    with ModelServer(script) as server, Terminal(*served_by(server), columns=80) as chat:
        chat.at_prompt()
        chat.press(f"\x1b[200~Fix this:\n{traceback}\x1b[201~".replace("\n", "\r"))  # as a terminal pastes
        chat.see("IndexError")
        chat.press("\r")
        chat.type("n take the lowest", "Allow?")
        chat.see("+    return max(heights) - min(heights)")
        chat.type("y", "Allow?")
        chat.see("$ python3 test_tides.py")
        chat.type("y", "Allow?")
        chat.see("Fixed.")
        assert server.requests[0].messages[-1].text == f"Fix this:\n{traceback.strip()}"
        assert "Benthic wants to edit tides.py ─" in chat.text
        assert [line for line in chat.lines if line.startswith(("●", "✗"))] == [
            "● read_file tides.py · lines 1-2 of 2",
            "✗ edit_file tides.py · refused: take the lowest",
            "● edit_file tides.py · +1 -1",
            "● execute python3 test_tides.py · passed",
        ]


def test_servers_outlast_a_stopped_turn_in_ask_and_auto_mode(repository):
    program("bwrap", "apt-get install bubblewrap")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    serve = sh(f"python3 -m http.server {port} --bind 127.0.0.1", background=True)
    query, slow = sh(f"python3 query.py {port}"), sh("echo started; sleep 600")
    script = [serve, query, "Serving.", serve, query, "Serving inside.", slow, query, "Still up."]
    with ModelServer(script) as server, Terminal(*served_by(server), columns=140) as chat:
        chat.type("serve it")
        chat.see("a always allow exactly this")
        chat.type("y", "Allow?")
        chat.see("$ python3 query.py")
        chat.type("y", "Allow?")
        chat.see("Serving.")

        # The sandbox has a localhost of its own, so the same port is free there.
        chat.type("/mode auto")
        chat.see("Mode auto")
        chat.type("serve it again")
        chat.see("Serving inside.")

        chat.type("run something slow")
        chat.until(lambda: "    started" in chat.lines, "the command's output")
        chat.press(ESC)
        chat.see("Stopped: you cancelled the turn.")
        assert chat.text.count("Stopped") == 1 and "exit -" not in chat.text
        chat.type("/jobs")
        chat.see("/jobs N shows its output")
        assert chat.text.count("  running  ") == 2 and listening(port)
        chat.type("is it up?")
        chat.see("Still up.")
        assert chat.lines.count(f"● execute python3 query.py {port} · Brest") == 3

        chat.type("/jobs stop all")
        chat.until(lambda: chat.text.count("Stopped job-") == 2, "both jobs' ends")
        wait_for(lambda: not listening(port), "the server's end")


def test_a_correction_in_mid_turn_brings_its_file(repository):
    release = threading.Event()
    correction = "no, see @docs/notes.txt and @gone.txt first"
    script = [
        until_released(release, call("read_file", file_path="tides.py")),
        call("write_file", file_path="unit.txt", content="metres\n"),
        "In metres, then.",
    ]
    flags = ("--mode", "accept-edits")
    with ModelServer(script) as server, Terminal(*served_by(server), *flags, columns=80) as chat:
        chat.type("note the unit, feet")
        chat.until(lambda: server.requests, "the first request")
        chat.press(f"{correction}\r")
        chat.see("Attached /docs/notes.txt")
        chat.see("No such file, so not attached: @gone.txt")
        release.set()
        chat.see("In metres, then.")
        assert chat.lines.count(f"> {correction}") == 1
    for request in server.requests[1:]:
        said = "\n".join(message.text for message in request.messages)
        assert said.count("Heights are in metres.") == 1
        assert said.index(correction) < said.index("Heights are in metres.")
    assert (repository / "unit.txt").read_text() == "metres\n"


def test_a_plan_is_approved_and_carried_out(repository):
    edit = fix("tides.py", "min(heights)")
    script = [
        sh("git log --format=%s"),
        edit,
        call("propose_plan", plan="# Mend the range\n\n1. Subtract the lowest height."),
        edit,
        sh("python3 test_tides.py"),
        "Carried out.",
    ]
    with ModelServer(script) as server, Terminal(*served_by(server), "--mode", "plan", columns=140) as chat:
        chat.type("plan a fix")
        chat.see("Subtract the lowest height.")
        assert "● execute git log --format=%s · Start" in chat.lines
        assert (repository / "tides.py").read_text() == TIDES
        chat.type("a", "Allow?")
        chat.see("$ python3 test_tides.py")
        chat.type("y", "Allow?")
        chat.see("Carried out.")
        chat.see("accept-edits · ")
        assert "● execute python3 test_tides.py · passed" in chat.lines


async def test_git_works_in_a_sandbox_that_starts_in_a_subfolder(repository):
    program("bwrap", "apt-get install bubblewrap")
    put(repository, {"docs/notes.txt": "In feet.\n"})
    script = [sh("git diff --name-only"), sh("touch ../new"), "Done."]
    async with scripted_session(
        repository / "docs", script, sandbox="bubblewrap", mode="everything"
    ) as session:
        diff, touch = (await turn(session)).results
    assert diff.startswith("docs/notes.txt\n\n") and "Read-only file system" in touch
