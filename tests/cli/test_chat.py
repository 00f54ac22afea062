"""The chat, in a real pseudo-terminal against the loopback model server."""

import re
import threading

from langchain_core.messages import AIMessage

from benthic.testing import call
from tests.support.command import Terminal, is_running, pid_in, served_by
from tests.support.providers import HttpError, ModelServer

CTRL_C, CTRL_D, CTRL_U, TAB, SHIFT_TAB, UP = "\x03", "\x04", "\x15", "\t", "\x1b[Z", "\x1b[A"


def edit(old, new):
    return call("edit_file", file_path="/app.py", old_string=old, new_string=new)


def test_approvals_then_diff_and_undo(project):
    (project / "app.py").write_text("x = 1\n")
    commands = ["sleep 0", "sleep 0; echo two", "echo three; touch chained", "touch wrong"]
    script = [edit("1", "2"), *(call("execute", command=each) for each in commands), "All **done**."]
    with ModelServer(script) as server, Terminal(*served_by(server), "--no-check-work") as chat:
        chat.type("change it")
        chat.see("Benthic wants to edit /app.py")
        chat.at_prompt("Allow?")
        assert (chat.colour_of("-x = 1"), chat.colour_of("+x = 2")) == ("red", "green")
        chat.type("y but later", "Allow?")
        chat.see("Answer y, n, e, a")
        chat.type("y", "Allow?")
        chat.see("always allow sleep 0")
        chat.type("a", "Allow?")
        chat.see("$ echo three; touch chained")
        assert "● execute sleep 0; echo two · two" in chat.lines
        chat.type("n one at a time", "Allow?")
        chat.see("$ touch wrong")
        chat.type("e", "Allow?")
        chat.at_prompt("touch wrong")
        chat.press(f"{CTRL_U}touch right\r")
        chat.see("All done.")
        assert "● execute touch right" in chat.lines
        assert "one at a time" in server.requests[4].messages[-1].text
        assert sorted(path.name for path in project.iterdir()) == ["app.py", "right"]

        chat.type("/cost")
        chat.until(lambda: re.search(r"total +6 +600 +0 +60 +\$0\.00\d\d", chat.text), "the cost")
        chat.type("/diff")
        chat.until(lambda: chat.lines.count("+x = 2") == 2, "the diff")
        chat.type("/undo")
        chat.until(lambda: (project / "app.py").read_text() == "x = 1\n", "the undo")
        chat.at_prompt()
        chat.press(CTRL_D)
        assert chat.wait() == 0


def test_ctrl_c_stops_a_command_and_the_thread_goes_on(project):
    sleep = call("execute", command="echo $$ > pid; exec sleep 120")
    script = [sleep, sleep, HttpError(401, "bad key"), "Still here."]
    with ModelServer(script) as server:
        with Terminal(*served_by(server)) as chat:
            chat.type("sleep")
            chat.at_prompt("Allow?")
            chat.press(CTRL_C)
            chat.see("Interrupted. Say what to do instead, or /continue.")
            chat.type("/continue")
            chat.type("y", "Allow?")
            sleeper = pid_in("pid")
            chat.press(CTRL_C)
            chat.until(lambda: chat.text.count("Interrupted.") == 2, "the second stop")
            assert not is_running(sleeper)
            chat.type("again")
            chat.at_prompt("Allow?")
            chat.press(CTRL_C)
            chat.type("fail")
            chat.see("The API key was refused")
            chat.type("hello")
            chat.see("Still here.")
            chat.at_prompt()
            chat.press(CTRL_D)
            assert chat.wait() == 0 and "To resume: benthic --thread " in chat.text
            assert "Traceback" not in chat.text and not chat.screen.cursor.hidden
        with Terminal("--continue", "--no-learning") as chat:
            chat.see("4 turns so far")
            chat.see("Still here.")
            chat.at_prompt()
            chat.press(UP)
            chat.at_prompt("> hello")


def test_the_plan_and_parallel_subagents_show_while_they_work(project):
    release = threading.Event()

    def plan(status):
        return call("write_todos", todos=[{"content": "Survey", "status": status}])

    def reply(messages):
        job, replies = messages[1].text, sum(message.type == "ai" for message in messages)
        if job == "go":
            tasks = [call("task", subagent_type="general-purpose", description=n) for n in ("north", "south")]
            return [plan("in_progress"), tasks, plan("completed"), "Surveyed."][replies]
        return call("glob", pattern=f"{job}*") if not replies else release.wait(120) and "Nothing."

    with ModelServer(reply) as server, Terminal(*served_by(server), columns=140) as chat:
        chat.type("go")
        for live in ("▸ Survey", "north · 1 step", "glob north*", "south · 1 step", "glob south*"):
            chat.see(live)
        chat.see("ask · openai:gpt-4.1 · context 110/1M · 440 tokens · $0.000")
        release.set()
        chat.see("Surveyed.")
        chat.at_prompt()
        assert chat.text.count("Survey\n") == 1 and "✔ Survey" in chat.text and "glob" not in chat.text
        assert "● task general-purpose: north · 1 step" in chat.lines


def test_typing_completing_pasting_and_the_other_commands(project, benthic_home):
    (project / "src").mkdir()
    (project / "src/tides.py").write_text("HIGH = 4\n")
    (project / "benthic.toml").write_text('allow_commands = ["ls"]')
    (benthic_home / "skills/tea").mkdir(parents=True)
    (benthic_home / "skills/tea/SKILL.md").write_text("---\nname: tea\ndescription: Brews tea\n---\nBoil.")

    def reply(messages):
        return "Reply: " + "long words " * 400 if messages[0].type == "system" else "A summary."

    with ModelServer(reply) as server, Terminal(*served_by(server, learning=True)) as chat:
        chat.see('allow_commands = ["ls"]')
        chat.type("y", "Trust this folder? [y/N]")
        chat.at_prompt()
        chat.press("\x1b[200~first line\n/second line\x1b[201~ @tid")
        chat.see("src/tides.py")
        chat.press(TAB)
        chat.see("@src/tides.py")
        chat.press("\r")
        chat.see("Reply:")
        sent = server.requests[0].messages
        assert sent[1].text.startswith("first line\n/second line @src/tides.py\n\n<file ")
        assert "HIGH = 4" in sent[1].text

        chat.at_prompt()
        chat.press(SHIFT_TAB)
        chat.see("accept-edits · ")
        chat.press("/he")
        chat.see("List the commands")
        chat.press(f"{TAB}\r")
        chat.see("Alt-Enter")
        for typed, shown in [
            ("/mode", "Always allowed: ls"),
            ("/cots", "Did you mean '/cost'?"),
            ("/skills", "Brews tea"),
            ("/memory", "Instructions: none"),
            ("/model openai:gpt-4o", "Model: openai:gpt-4o at http"),
            ("/src/tides.py is what?", "/src/tides.py is what?"),
            ("/context", "128,000"),
            ("/compact", "Summarized"),
            ("/threads", "just now"),
            ("/new", "New thread."),
        ]:
            chat.type(typed)
            chat.see(shown)
        assert server.requests[1].body["model"] == "gpt-4o"
        chat.type(re.search(r"/threads \w{8}", chat.text)[0])
        chat.see("2 turns so far")


def test_narrow_colourless_chinese_and_hostile_text(project):
    hostile = "\x1b]0;title\x07\x1b[31m[bold]x[/bold] :smile:"
    (project / "app.py").write_text(f"{hostile}\n")
    script = [
        AIMessage(f"{hostile} Vec<T> &#x202e;", tool_calls=[edit("smile", "微笑")]),
        call("grep", pattern="很长的中文" * 20),
        "好的，" + "已经完成了。" * 10,
    ]
    with (
        ModelServer(script) as server,
        Terminal(*served_by(server), "--no-check-work", columns=40, NO_COLOR="1") as chat,
    ):
        chat.type("改一下")
        chat.type("y", "Allow?")
        chat.see("好的")
        chat.at_prompt()
        shown = "".join(chat.lines).replace(" ", "")
        assert shown.count("\\x1b]0;title\\x07\\x1b[31m[bold]x[/bold]:smile:") == 2
        assert "Vec<T>\\u202e" in shown and shown.count("已经完成了") == 10
        assert re.search(r"^● grep 很长的中文\S+… · 0 files$", chat.text, re.MULTILINE)
        chat.type("/cost")
        chat.until(lambda: re.search(r"^input +300$", chat.text, re.MULTILINE), "whole figures")
        assert not chat.screen.title and not re.search(r"\x1b\[(\d+;)*[349]\d[;m]", chat.raw)


def test_run_asks_on_a_terminal_and_ctrl_c_says_how_to_go_on(project):
    script = [call("execute", command="echo $$ > pid; exec sleep 120")]
    with ModelServer(script) as server, Terminal("run", "go", "-t", "t", *served_by(server)) as run:
        run.type("y", "Allow?")
        sleeper = pid_in("pid")
        run.press(CTRL_C)
        assert run.wait() == 130 and "benthic run --thread t" in run.text and not is_running(sleeper)


def test_a_script_that_is_no_terminal_emulator_can_drive_it(project):
    script = [call("execute", command="touch ran"), "Made it."]
    with ModelServer(script) as server, Terminal(*served_by(server)) as chat:
        chat.screen.write_process_input = lambda _: None
        chat.see("ask · openai:gpt-4.1 · context")
        chat.press("go\ry\r")  # typed before there is a question
        chat.process.expect("wants to run", timeout=120)
        chat.press("n\r")  # typed as soon as there is one
        chat.process.expect("Made it.", timeout=120)
        chat.press(CTRL_D)  # typed before the prompt is back
        assert chat.wait() == 0
        assert "WARNING" not in chat.raw and not (project / "ran").exists()


def test_a_reply_longer_than_the_screen_is_printed_whole_and_once(project):
    blocks = [
        f"Paragraph {n}.\n\n```python\n" + "".join(f"v{n}_{k} = 1\n" for k in range(30)) + "```"
        for n in range(20)
    ]
    with (
        ModelServer(["\n\n".join([*blocks, "The end."])]) as server,
        Terminal(*served_by(server), rows=15) as chat,
    ):
        chat.type("go")
        chat.see("The end.")
        chat.at_prompt()
        expected = [line for line in "\n".join(blocks).split("\n") if line and "```" not in line]
        assert [line for line in chat.lines if line.startswith(("Paragraph", "v"))] == expected
