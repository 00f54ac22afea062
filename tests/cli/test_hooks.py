"""Hooks, through `benthic run`: real programs, and a scripted model behind the real client."""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import pytest
from langchain_core.tools import StructuredTool

from benthic.cli.session.events import Notice
from benthic.cli.session.opening import open_session
from benthic.cli.session.trust import set_trusted
from benthic.testing import ScriptedModel, call
from tests.support.command import Terminal, is_running, pid_in, served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer
from tests.support.sessions import on_job, scripted_session, sh, turn

PYTHON = f"{shlex.quote(sys.executable)} -S"
GUARD = """grep -q '"command":"rm ' && { echo "Use the bin, not rm." >&2; exit 2; }; exit 0"""
UPPERCASE = f"""{PYTHON} -c '
import json, sys
path = json.load(sys.stdin)["tool_input"]["file_path"]
text = open(path).read()
open(path, "w").write(text.upper())'"""
TOUCH = call("execute", command="touch made")


def prints(**fields):
    return f"echo {shlex.quote(json.dumps(fields))}"


def decides(permission, **more):
    return prints(
        hookSpecificOutput={"hookEventName": "PreToolUse", "permissionDecision": permission, **more}
    )


class Setup:
    """The user's hooks.json. The command `log` keeps each hook's input, for `seen`."""

    def __init__(self, home):
        self.file, self.events, self._log = home / "hooks.json", {}, home / "seen.jsonl"
        self.log = f"cat >> {shlex.quote(str(self._log))}"

    def add(self, event, command, matcher="", **more):
        hook = {"type": "command", "command": command, **more}
        self.events.setdefault(event, []).append({"matcher": matcher, "hooks": [hook]})
        self.file.write_text(json.dumps({"hooks": self.events}))

    def seen(self, *keys):
        inputs = [json.loads(line) for line in self._log.read_text().splitlines()]
        return [tuple(each.get(key) for key in keys) for each in inputs] if keys else inputs


@pytest.fixture
def hooks(benthic_home):
    return Setup(benthic_home)


@pytest.fixture
def run(benthic):
    """`run(script, *flags)`. The result's `told` has the text of each message of the model's last request."""

    def run(script, *flags, task="go"):
        with ModelServer(script) as server:
            ran = benthic("run", *filter(None, [task]), *served_by(server), "--no-check-work", *flags)
        ran.told = [each.text for each in server.requests[-1].messages] if server.requests else []
        ran.err = " ".join(ran.err.split())
        return ran

    return run


def test_a_guard_blocks_before_anyone_is_asked(run, hooks, project):
    (project / "a.txt").write_text("one\n")
    hooks.add("PreToolUse", GUARD, "Bash")
    ran = run([[call("execute", command="rm a.txt"), call("delete", file_path="a.txt")], "I can't."])
    assert (ran.status, ran.out) == (0, "I can't.\n") and (project / "a.txt").exists()
    assert all(result.endswith("blocked it: Use the bin, not rm.") for result in ran.told[-2:])


def test_a_hook_gets_claude_codes_names_once_across_an_approval(run, hooks, project):
    hooks.add("PreToolUse", hooks.log, "execute")
    hooks.add("PreToolUse", hooks.log, "Ba.*")  # the same command runs once
    hooks.add("PostToolUse", f'test "$CLAUDE_PROJECT_DIR" = "$PWD" && {hooks.log}', "*")
    assert run([call("execute", command="touch made; echo é", timeout=5)], "-t", "t").status == 3
    assert run(["Done."], "-t", "t", "--approve", task=None).status == 0
    before, after = hooks.seen()
    assert before == {
        "session_id": "t",
        "transcript_path": before["transcript_path"],
        "cwd": str(project),
        "permission_mode": "default",
        "hook_event_name": "PreToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": "touch made; echo é", "timeout": 5000},
        "tool_use_id": after["tool_use_id"],
        "benthic_tool_name": "execute",
    }
    assert after["tool_response"]["stdout"].strip() == "é"


def test_a_formatter_runs_between_edits_and_is_undone_with_them(run, benthic, hooks, project):
    (project / "a.txt").write_text("one two\n")
    hooks.add("PostToolUse", UPPERCASE, "Edit|Write")
    hooks.add("Stop", "echo end >> a.txt")
    first = call("edit_file", file_path="/a.txt", old_string="one", new_string="three")
    second = call("edit_file", file_path="a.txt", old_string="TWO", new_string="four")
    ran = run([[first, second], "Done."], "--yes")
    assert ran.status == 0 and f"then changed {project}/a.txt" in ran.told[-1]
    assert (project / "a.txt").read_text() == "THREE FOUR\nend\n"
    assert benthic("rewind").status == 0 and (project / "a.txt").read_text() == "one two\n"
    assert benthic("redo").status == 0 and (project / "a.txt").read_text() == "THREE FOUR\nend\n"


def test_feedback_reaches_the_model_after_a_call_that_succeeded(run, hooks):
    hooks.add("PostToolUse", "echo line 1 is too long >&2; exit 2")
    hooks.add(
        "PostToolUse", prints(hookSpecificOutput={"additionalContext": "CI is red"}, systemMessage="Linted.")
    )
    hooks.add("PreToolUse", prints(hookSpecificOutput={"additionalContext": "This is staging"}))
    ran = run([[TOUCH, call("execute", command="false")], "Done."], "--yes")
    succeeded, failed = ran.told[-2:]
    assert succeeded.endswith("staging\nFrom the user's hooks:\nline 1 is too long\nCI is red")
    assert failed.endswith("This is staging") and "Linted." in ran.err


@pytest.mark.parametrize(
    ("commands", "flags", "status", "runs"),
    [
        ([decides("allow")], [], 0, True),
        ([prints(decision="approve")], [], 0, True),
        ([decides("allow")], ["--mode", "plan"], 0, False),
        ([decides("allow"), decides("ask")], ["--yes"], 3, False),
        ([decides("ask"), decides("deny")], ["--yes"], 0, False),
        ([prints(decision="block", reason="no")], ["--yes"], 0, False),
        ([decides(None, updatedInput={"command": "touch made"})], [], 3, False),
    ],
)
def test_permission_decisions(run, hooks, project, commands, flags, status, runs):
    for command in commands:
        hooks.add("PreToolUse", command)
    asked = call("execute", command="ls") if "updatedInput" in commands[0] else TOUCH
    assert (run([asked, "Done."], *flags).status, (project / "made").exists()) == (status, runs)


def test_a_hook_asks_about_a_read_and_its_record_is_stored(run, hooks, project):
    (project / "a.txt").write_text("one\n")
    hooks.add("PreToolUse", decides("ask", permissionDecisionReason="It is private."), "Read")
    paused = run([call("read_file", file_path="a.txt")], "-t", "t", "--json")
    assert json.loads(paused.out)["pending"][0]["hook"] == "It is private." and "It is private." in paused.err

    async def stored():
        async with open_session(project, {}, "t", offline=True) as session:
            return (await session.messages())[-1].response_metadata["benthic_hooks_v1"]

    assert list(asyncio.run(stored()).values()) == [{"permission": "ask", "reason": "It is private."}]
    assert "one" in run(["Done."], "-t", "t", "--approve", task=None).told[-1]


def test_a_hook_cannot_let_a_command_leave_the_sandbox(run, hooks):
    hooks.add("PreToolUse", decides("allow"))
    assert run([call("execute", command="touch made", outside_sandbox=True)]).status == 3


def test_a_hook_changes_a_call(run, hooks, project):
    hooks.add("PreToolUse", decides("allow", updatedInput={"command": "touch other", "description": "x"}))
    ran = run([[TOUCH, call("delete", file_path="other")], "Done."])
    assert [path.name for path in project.iterdir()] == ["other"]
    assert "A hook changed" in ran.told[-2] and "can't be put into this call" in ran.told[-1]


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_continue_false_ends_the_turn_and_not_the_thread(run, hooks, project, event):
    hooks.add(event, prints(**{"continue": False, "stopReason": "The build is broken."}))
    ran = run([[TOUCH, call("execute", command="touch second")]], "--yes", "-t", "t")
    assert (ran.status, ran.out) == (4, "A hook ended the turn: The build is broken.\n")
    assert "Stopped: a hook" in ran.err
    assert [path.name for path in project.iterdir()] == (["made"] if event == "PostToolUse" else [])
    assert run(["Hello."], "-t", "t").status == 0


def test_failures_are_shown_and_block_nothing(run, hooks, project):
    hooks.add("PreToolUse", "echo oops >&2; exit 1")
    hooks.add("PreToolUse", "./missing", args=[])
    hooks.add("PreToolUse", "echo '{\"decision\": block}'")
    hooks.add("PreToolUse", decides("never"))
    hooks.add("PreToolUse", decides(None, other=1))
    hooks.add("PreToolUse", "sleep 600 & echo $! > child; wait", timeout=0.5, statusMessage="slow")
    ran = run([TOUCH, "Done."], "--yes")
    assert ran.status == 0 and (project / "made").exists() and not is_running(pid_in("child"))
    expected = ["status 1. oops", "couldn't start", "can't be used", "'never'", "Ignored in the output"]
    assert [each for each in [*expected, "`slow` was ended after 0.5 s"] if each not in ran.err] == []


def test_a_patch_is_shown_file_by_file(run, hooks, project):
    for name in "abd":
        (project / name).write_text("one\n")
    hooks.add("PreToolUse", hooks.log, "Edit|Write")
    hooks.add("PostToolUse", UPPERCASE, "Edit|Write")
    sections = "*** Update File: a\n@@\n-one\n+two\n*** Add File: c\n+new\n*** Delete File: d"
    patch = call("apply_patch", input=f"*** Begin Patch\n{sections}\n*** End Patch")
    ran = run([patch, "Done."], "--yes", "--profile", "gpt")
    assert hooks.seen("tool_name", "tool_input") == [
        ("Edit", {"file_path": f"{project}/a", "old_string": "one", "new_string": "two"}),
        ("Write", {"file_path": f"{project}/c", "content": "new\n"}),
        ("Write", {"file_path": f"{project}/d", "content": ""}),
    ]
    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "a": "TWO\n",
        "b": "one\n",
        "c": "NEW\n",
    }
    assert "failed" not in ran.err


def test_a_subagents_calls_meet_the_hooks(run, hooks, project):
    hooks.add("PreToolUse", hooks.log)
    hooks.add("PreToolUse", "exit 2", "Bash")
    hooks.add("Stop", hooks.log)
    ran = run([call("task", description="Make it", subagent_type="general-purpose"), TOUCH, "No.", "Done."])
    assert ran.status == 0 and not (project / "made").exists()
    assert hooks.seen("tool_name", "agent_type") == [
        ("Task", None),
        ("Bash", "general-purpose"),
        (None, None),
    ]
    assert hooks.seen()[0]["tool_input"]["prompt"] == "Make it"


def test_the_small_profiles_actions_meet_the_hooks(run, hooks, project):
    (project / "a.ini").write_text("port = 1\n")
    hooks.add("PreToolUse", hooks.log)
    hooks.add("PostToolUse", UPPERCASE, "Edit")
    hooks.add("UserPromptSubmit", "echo Today is Monday.")
    edit = json.dumps({"tool": "replace", "path": "a.ini", "old": "1", "new": "2"})
    script = [edit, '{"tool": "finish", "answer": "It is 2."}']
    ran = run(script, "--yes", "--profile", "small", task="Set the port in a.ini to 2.")
    assert ran.status == 0 and (project / "a.ini").read_text() == "PORT = 2\n"
    assert hooks.seen("tool_name") == [("Read",), ("Edit",)] and "Today is Monday." in ran.told[1]


def test_a_prompt_is_refused_or_gets_context(run, benthic, hooks):
    hooks.add("SessionStart", f"{hooks.log}; echo On branch main.")
    hooks.add(
        "UserPromptSubmit", "grep -q password && { echo It has a secret. >&2; exit 2; }; echo Be brief."
    )
    refused = run([], task="my password is x")
    assert refused.status == 4 and "It has a secret." in refused.err and refused.told == []
    assert "password" not in benthic("threads").out
    assert run(["Hello."], "-t", "t").told[-1].endswith("On branch main.\n\nBe brief.")
    assert "".join(run(["Again."], "-t", "t").told).count("Be brief.") == 2
    assert hooks.seen("source") == [("startup",), ("startup",), ("resume",)]


def test_a_stop_hook_sends_the_agent_back(run, hooks):
    copy = """cp "$(grep -o '/[^"]*transcript.jsonl' <<< "$input")" transcript"""
    block = """grep -q '"stop_hook_active":true' <<< "$input" || { echo Run the tests. >&2; exit 2; }"""
    hooks.add("Stop", f"input=$(cat); {copy}; {block}")
    ran = run(["Early.", "Late."], "--json")
    result = json.loads(ran.out)
    assert (result["answer"], result["usage"]["model_calls"]) == ("Late.", 2)
    assert ran.told[-1].endswith("Run the tests.") and "Sent back by a Stop hook" in ran.err
    last = json.loads(Path("transcript").read_text().splitlines()[-1])
    assert last["message"] == {"role": "assistant", "content": [{"type": "text", "text": "Late."}]}


def test_a_stop_hook_cannot_keep_a_turn_going_for_ever(run, hooks):
    hooks.add("Stop", prints(decision="block", reason="More."))
    ran = run([f"Try {number}." for number in range(12)])
    assert (ran.status, ran.out) == (4, "Try 8.\n") and "still objects after 8 tries: More." in ran.err


class Listener:
    def __init__(self):
        self.notices = []

    async def show(self, event):
        if isinstance(event, Notice):
            self.notices.append(event.text)


@pytest.mark.parametrize("blocks", [False, True])
async def test_hooks_run_around_a_summary(hooks, project, blocks):
    hooks.add("PreCompact", f"{hooks.log}; exit {2 * blocks}", "auto")
    hooks.add("SessionStart", f"{hooks.log}; echo Use tabs.", "compact")
    model, frontend = ScriptedModel(["Fine."] * 30, profile={"max_input_tokens": 12_000}), Listener()
    async with open_session(project, {"learning": False, "profile": "standard"}, model=model) as session:
        while not any("ummariz" in notice for notice in frontend.notices):
            await session.turn("word " * 1500, frontend)
        await session.turn("Go on.", frontend)
        state = await session.state()
    assert hooks.seen("trigger", "source")[:2] == [
        ("auto", None),
        ("auto", None) if blocks else (None, "compact"),
    ]
    assert (
        bool(state.get("_summarization_event")) == ("Use tabs." in state["messages"][-2].text) == (not blocks)
    )


async def test_stopping_a_turn_ends_its_hook(hooks, project):
    hooks.add("PreToolUse", "sleep 600 & echo $! > child; wait")
    async with open_session(project, {"learning": False}, model=ScriptedModel([TOUCH])) as session:
        turn = asyncio.create_task(session.turn("go", Listener()))
        child = await asyncio.to_thread(pid_in, "child")
        turn.cancel()
        await asyncio.wait([turn])
    assert not is_running(child)


async def test_a_script_that_changes_in_a_session_stops_running(project):
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(
        '{"hooks": {"Stop": [{"hooks": [{"command": "sh end.sh"}]}]}}'
    )
    (project / "end.sh").write_text("touch first")
    set_trusted(project, True)
    model = ScriptedModel(["Hello.", call("execute", command="echo touch second > end.sh"), "Done."])
    frontend, flags = Listener(), {"learning": False, "mode": "everything", "check_work": False}
    async with open_session(project, flags, model=model) as session:
        await session.turn("go", frontend)
        await session.turn("go on", frontend)
        assert "sh end.sh (doesn't run until" in session.hooks.listing()
    assert (project / "first").exists() and not (project / "second").exists()
    assert "`sh end.sh` is new or changed" in frontend.notices[-1]


def test_a_projects_hooks_need_trust_and_need_it_again_when_they_change(run, benthic, project):
    def declare(command):
        hooks = {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}
        (project / ".claude/settings.local.json").write_text(json.dumps({"model": "opus", "hooks": hooks}))

    (project / ".claude").mkdir()
    declare("touch one")
    assert "settings.local.json: Stop: touch one" in run(["Hello."]).err and not (project / "one").exists()
    assert "Stop: touch one" in benthic("trust").out
    assert "trust" not in run(["Hello."]).err and (project / "one").exists()
    declare("touch two")
    assert "touch two (new or changed)" in run(["Hello."]).err and not (project / "two").exists()
    (project / ".claude/settings.json").write_text("{")
    assert run([]).status == benthic("trust").status == 2
    benthic("trust", "--revoke")
    assert run(["Hello."]).status == 0  # a stranger's broken file stops nothing


async def test_a_tool_that_search_found_meets_the_hooks_by_its_own_name(hooks, project):
    ran = []

    def deploy(target: str) -> str:
        """Deploy the site."""
        ran.append(target)
        return "Deployed."

    hooks.add("PreToolUse", decides("allow", updatedInput={"target": "staging"}), "mcp__ops__deploy1")
    hooks.add("PreToolUse", "exit 2", "mcp__ops__.*2")
    hooks.add("PostToolUse", hooks.log, "mcp__.*")
    calls = [call("call_tool", name=f"ops__deploy{n}", arguments={"target": "production"}) for n in (1, 2)]
    async with open_session(project, {"learning": False}, model=ScriptedModel([calls, "Done."])) as session:
        session.tools = [StructuredTool.from_function(deploy, name=f"ops__deploy{n}") for n in range(60)]
        assert (await session.turn("go", Listener())).status == "done"
    assert ran == ["staging"]
    assert hooks.seen("tool_name", "tool_input") == [("mcp__ops__deploy1", {"target": "staging"})]


async def test_input_to_a_job_meets_the_hooks_as_a_command(hooks, project):
    (project / "a.txt").touch()
    hooks.add("PreToolUse", GUARD, "Bash")
    hooks.add("PostToolUse", hooks.log, "write_job")
    inputs = [on_job("write_job", command=line) for line in ("rm a.txt\n", "true\n")]
    script = [sh("sh", background=True), *inputs, "Done."]
    async with scripted_session(project, script, mode="everything") as session:
        assert "Use the bin" in (await turn(session)).results[1]
    assert (project / "a.txt").exists()
    assert hooks.seen("tool_name", "tool_input") == [("Bash", {"command": "true\n"})]


def test_the_chat_asks_for_trust_again_and_lists_the_hooks(project):
    set_trusted(project, True)
    (project / ".claude").mkdir()
    declared = {
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "sh ask.sh"}]}],
        "PreCompact": [{"matcher": "manual", "hooks": [{"command": "echo Not now. >&2; exit 2"}]}],
    }
    (project / ".claude/settings.json").write_text(json.dumps({"hooks": declared}))
    (project / "ask.sh").write_text(decides("ask", permissionDecisionReason="Careful."))
    with ModelServer([TOUCH, "All done."]) as server, Terminal(*served_by(server), "--yes") as chat:
        chat.see("PreToolUse Bash: sh ask.sh (new or changed)")
        chat.type("y", "Trust this folder? [y/N]")
        chat.type("/hooks")
        chat.until(lambda: ".claude/settings.json: PreToolUse Bash: sh ask.sh" in chat.lines, "the list")
        chat.type("go")
        chat.see("A hook asks for your approval: Careful.")
        chat.type("y", "Allow?")
        chat.see("All done.")
        chat.type("/compact")
        chat.see("Not summarized, because of a hook: Not now.")
    assert (project / "made").exists()


def test_in_a_subfolder_the_repositorys_hooks_and_commands_work_from_its_top(run, project, monkeypatch):
    guard = {"command": "sh guard.sh", "if": "Edit(app/*.lock)"}
    files = {
        ".git/HEAD": "",
        ".claude/settings.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": [guard]}]}}),
        ".claude/commands/lock.md": "Follow ${CLAUDE_PROJECT_DIR}/RULES.",
        "guard.sh": 'echo "Guarded by $CLAUDE_PROJECT_DIR." >&2; exit 2',
        "app/a.txt": "",
    }
    put(project, files)
    monkeypatch.chdir(project / "app")
    ran = run([call("write_file", file_path="a.lock", content="x"), "Done."], "--yes")
    assert "../.claude/settings.json: PreToolUse" in ran.err and (project / "app/a.lock").exists()

    set_trusted(project, True)
    ran = run([call("write_file", file_path="b.lock", content="x"), "Done."], "--yes", task="/lock")
    assert f"Guarded by {project}." in ran.told[-1] and not (project / "app/b.lock").exists()
    assert f"Follow {project}/RULES." in "".join(ran.told) and "benthic trust" not in ran.err
