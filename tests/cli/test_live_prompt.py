"""The chat's prompt while the agent starts and works, in a real pseudo-terminal with a scripted model."""

import re
import threading

from rich.console import Console

from benthic import create_deep_agent
from benthic.backends import LocalShellBackend
from benthic.cli.chat.view import Status, View
from benthic.cli.session.events import Reader
from benthic.cli.session.opening import open_session
from benthic.middleware import JobsMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.command import Terminal, is_running, pid_in, served_by
from tests.support.providers import ModelServer

ESC, CTRL_C, CTRL_D, CTRL_U, SHIFT_TAB = "\x1b", "\x03", "\x04", "\x15", "\x1b[Z"
WORKING = "> Type to steer"


def until_file(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def held(reply):
    """A reply, and the event that lets it go."""
    release = threading.Event()
    return (lambda _: release.wait(120) and reply), release


def said(request):
    return [message.text for message in request.messages if message.type == "human"]


def test_steering_then_esc_then_typing_before_an_approval(project):
    counting = f"seq 101 107; printf '10%%\\r\\033[32m20%%'; {until_file('go')}"
    touch, let_touch = held(call("execute", command="touch ran"))
    last, let_finish = held("Finished.")
    questions = [
        {"question": "Which store?", "options": ["SQLite", "Postgres", "S3"], "multi_select": True},
        {"question": "Which name?", "options": ["tide"]},
    ]
    script = [
        call("execute", command=counting),
        "Tabs it is.",
        call("execute", command="echo $$ > pid; exec sleep 120"),
        touch,
        call("ask_user", questions=questions),
        last,
        "And that too.",
    ]
    arguments = ("--yes", "--no-check-work")
    with ModelServer(script) as server, Terminal(*served_by(server), *arguments) as chat:
        chat.type("count")
        chat.see("execute seq")
        chat.at_prompt(WORKING)
        chat.press("use tabs\r/model\r/mode\r")
        chat.see("▸ everything")
        chat.see("↳ waiting: use tabs")
        chat.see("↳ after this turn: /model")
        (project / "go").touch()
        chat.see("Model: openai:gpt-4.1")
        chat.at_prompt()
        assert said(server.requests[1]) == ["count", "use tabs"]
        assert chat.lines.count("> use tabs") == 1 and "↳" not in chat.text and "    104" not in chat.lines

        chat.type("sleep")
        sleeper = pid_in("pid")
        chat.press("not that\r!touch queued\rrather")
        chat.see("↳ after this turn: !touch queued")
        chat.press(ESC)
        chat.see("Stopped: you cancelled the turn.")
        chat.at_prompt("rather")
        assert "> not that" in chat.lines and "Not run: !touch queued" in chat.lines
        assert not is_running(sleeper)

        chat.press("\r")
        chat.until(lambda: len(server.requests) == 4, "the next request")
        chat.press(f"{SHIFT_TAB}y\ry")
        chat.see("↳ waiting: y")
        chat.at_prompt("> y")
        let_touch.set()
        chat.type("es and more", "Allow?")
        chat.see("kept for your next message")
        chat.type("n", "Allow?")
        chat.see("3 S3")
        chat.type("1, 3", "Answer:")
        chat.see("Which name?")
        chat.type("8080", "Answer:")
        chat.at_prompt("> y es and more")
        chat.until(lambda: len(server.requests) == 6, "the last request")
        assert not (project / "ran").exists() and not (project / "queued").exists()
        assert said(server.requests[5])[-2:] == ["not that\nrather", "y"]
        answers = server.requests[5].messages[-1].text
        assert "Answer: SQLite; S3" in answers and "Answer: 8080" in answers

        chat.press(f"{CTRL_U}one more\r{CTRL_D}")
        chat.see("↳ waiting: one more")
        let_finish.set()
        assert chat.wait() == 0
        assert re.search(r"Finished\.\s+> one more\s+And that too\.\s+To resume", chat.text)


def test_the_prompt_comes_before_langchain_and_a_failed_start_keeps_what_was_typed(project, benthic_home):
    (project / "benthic.toml").write_text('allow_commands = ["ls"]')
    with Terminal("--model", "openai:gpt-4.1", PYTHONPROFILEIMPORTTIME="1") as chat:
        chat.process.expect("Starting")
        before_the_prompt = chat.process.before
        chat.press("y\rhalf a thought")
        chat.type("n", "Trust this folder? [y/N]")
        chat.process.expect("needs a key", timeout=120)
        afterwards = chat.process.before
        assert chat.wait() == 2
    assert "prompt_toolkit" in before_the_prompt and "langchain" in afterwards
    assert not re.search(r"\| +(langchain|langgraph|rich)", before_the_prompt)
    assert re.search(r"Not sent .*: y\s+Not sent .*: half a thought", afterwards)
    assert "half a thought" in (benthic_home / "history").read_text()
    assert not (benthic_home / "trusted.json").exists()


async def test_a_running_command_shows_its_last_lines(project):
    command = f"seq 101 107; printf '10%%\\r\\033[32m20%%'; {until_file('go')}"
    model = ScriptedModel([call("execute", command=command, timeout=60), "Done."])
    backend = LocalShellBackend(project, inherit_env=True)
    agent = create_deep_agent(model, backend=backend, shared_middleware=[JobsMiddleware()])
    console, reader, tails = Console(width=80), Reader(), []
    async with open_session(project, {}, offline=True) as session:
        view = View(console, Status(session))
        async for part in agent.astream({"messages": ["go"]}, stream_mode=list(reader.MODES), subgraphs=True):
            for event in reader.read(*part):
                await view.show(event)
            lines = ["".join(each.text for each in line) for line in console.render_lines(view, pad=False)]
            tails.append([line.strip() for line in lines if line.startswith("    ")])
            if "20%" in tails[-1]:
                (project / "go").touch()
    assert ["104", "105", "106", "107", "20%"] in tails and tails[-1] == []
