"""People's own instructions, skills, subagents and commands, through the command."""

import pytest

from benthic.testing import call
from tests.support.command import Terminal, served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer


def skill(name, more=""):
    return f"---\nname: {name}\ndescription: About {name}\n{more}---\nSteps of {name} for $ARGUMENTS.\n"


@pytest.fixture
def send(benthic):
    """`send(task, *flags)` gives how the run ended, and what the model got from the user."""

    def send(task, *flags):
        with ModelServer(["Ok."]) as server:
            ran = benthic("run", task, *flags, *served_by(server))
        return ran, server.requests[0].messages[-1].text if server.requests else None

    return send


def test_started_in_a_subfolder(benthic, project, monkeypatch):
    files = {
        ".git/HEAD": "",
        "CLAUDE.md": "Top rule. @docs/style.md",
        "docs/style.md": "Imported rule.",
        "app/AGENTS.md": "App rule.",
        "app/api/CLAUDE.md": "Api rule.",
        "app/api/a.py": "a = 1\n",
        "web/AGENTS.md": "Web rule.",
        ".claude/skills/office/pdf/SKILL.md": skill("pdf"),
        ".claude/agents/quality/critic.md": "---\ndescription: Finds fault\nuser: Look.\n---\nBe harsh.",
        ".claude/commands/check.md": "Check the top's way.",
    }
    put(project, files)
    put(project.parent, {"AGENTS.md": "Not this repository's."})
    monkeypatch.chdir(project / "app")
    paths = ["/.benthic-user/repository/.claude/skills/office/pdf/SKILL.md", f"{project}/app/api/a.py"]
    with ModelServer([[call("read_file", file_path=path) for path in paths], "Done."]) as server:
        ran = benthic("run", "/check", *served_by(server))
    assert ran.status == 0 and "warning" not in ran.err, ran.err
    (system, asked), second = server.requests[0].messages, server.requests[1].messages
    places = [system.text.index(f"{name} rule.") for name in ("Top", "Imported", "App")]
    assert places == sorted(places) and paths[0] in system.text and "Check the top's way." in asked.text
    assert not any(words in system.text for words in ("Api rule", "Web rule", "Not this"))
    assert "Finds fault user: Look." in str(server.requests[0].body["tools"])
    assert second[0].text == system.text and "Steps of pdf" in second[3].text
    assert f"{project}/app/api/CLAUDE.md\n\nApi rule." in second[-1].text


def test_linked_skills_load_and_open_nothing_else(benthic, project, benthic_home):
    kept = project.parent / "kept"
    put(kept, {f"{name}/SKILL.md": skill(name[-3:]) for name in ("tea", "pie", "jam", "group/oil")})
    put(kept, {"pie/notes.md": "Cold butter.", "private.txt": "private", "group/private.txt": "private"})
    for link, target in [
        (benthic_home / "skills/tea", "tea"),
        (benthic_home / "skills/jam/SKILL.md", "jam/SKILL.md"),
        (project / ".agents/skills/pie", "pie"),
        (project / ".claude/skills", "group"),
    ]:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(kept / target)
    calls = [
        call("read_file", file_path=".agents/skills/pie/notes.md"),
        call("read_file", file_path=".claude/skills/private.txt"),
        call("write_file", file_path=".agents/skills/pie/new.md", content="x"),
    ]
    with ModelServer([calls, "Done.", "Done."]) as server:
        ran = benthic("run", "/tea two", "--yes", *served_by(server))
        benthic("trust")
        benthic("run", "go", *served_by(server))
    assert ran.status == 0 and "skills leads out of the project" in ran.err, ran.err
    system, asked, _, notes, private, _ = server.requests[1].messages
    assert "About oil" not in system.text and "About oil" in server.requests[2].messages[0].text
    assert all(f"About {name}" in system.text for name in ("tea", "pie", "jam"))
    assert "Steps of tea for two." in asked.text and "Cold butter." in notes.text
    assert private.text.startswith("Error") and not (kept / "pie/new.md").exists()


def test_skills_for_the_user_alone_or_the_model_alone(benthic, send, project):
    put(project, {".claude/skills/ship/SKILL.md": skill("ship", "disable-model-invocation: true\n")})
    put(project, {".claude/skills/lore/SKILL.md": skill("lore", "user-invocable: false\n")})
    with ModelServer(["Ok."]) as server:
        benthic("run", "/ship 2.1", *served_by(server))
    system, asked = server.requests[0].messages
    assert "About ship" not in system.text and "About lore" in system.text
    assert "Steps of ship for 2.1." in asked.text and f"{project}/.claude/skills/ship/SKILL.md" in asked.text
    ran, sent = send("/lore")
    assert sent == "/lore" and "no custom command or skill /lore" in ran.err


def test_a_command_is_filled_in_and_brings_its_files(benthic, send, project, benthic_home):
    text = "---\nargument-hint: [a] [b]\nmodel: haiku\n---\nSee @$1 and @style.md for $2."
    put(project, {".claude/commands/git/Review.md": text.replace("\n", "\r\n").encode("utf-16")})
    put(project, {"a.py": "first = 1", "style.md": "Short names.", ".benthic/commands/help.md": "Own help."})
    put(benthic_home, {"commands/git/review.md": "The user's.", "commands/broken.md": "---\nopen"})
    ran, sent = send('/review a.py "bad names"')
    assert sent.startswith('/review a.py "bad names"\n') and "See @a.py and @style.md for bad names." in sent
    assert "first = 1" in sent and "Short names." in sent
    for warning in ("no effect: model", "/help is built in", "broken.md can't be a command"):
        assert warning in ran.err
    assert "/review a.py" in benthic("threads").out
    assert "Own help." in send("/project:help")[1]
    assert "Write this project's AGENTS.md" in send("/init")[1]

    put(project, {".claude/commands/web/review.md": "Another."})
    ran, sent = send("/review")
    assert (ran.status, sent) == (2, None) and "/git:review or /web:review" in ran.err


def test_inline_commands_go_by_trust_and_the_mode(benthic, send, project, benthic_home):
    put(project, {".claude/commands/say.md": "Said: !`echo $ARGUMENTS`", "secret.txt": "private"})
    ran, sent = send("/say hello", "--yes")
    assert (ran.status, sent) == (1, None) and "benthic trust" in ran.err
    benthic("trust")
    hostile = "$(touch x); !`touch x`"
    assert f"Said: {hostile}" in send(f"/say {hostile}")[1]

    allowed = "---\nallowed-tools: Bash(touch a:*)\n---\n!`touch a`\n```!\ntouch $1\n```"
    put(benthic_home, {"commands/make.md": allowed, "commands/fail.md": "!`echo @secret.txt; false`"})
    put(project, {".agents/skills/edited/SKILL.md": skill("edited", "allowed-tools: Bash\n") + "!`touch x`"})
    for task, flags, cause in [
        ("/make b", [], "no terminal"),
        ("/make a", ["--mode", "plan"], "plan mode"),
        ("/edited", [], "no terminal"),
    ]:
        ran, sent = send(task, *flags)
        assert sent is None and cause in ran.err
    assert not (project / "a").exists() and not (project / "x").exists()
    assert send("/make a")[0].status == 0 and (project / "a").exists()
    ran, sent = send("/fail")
    assert "Exit code: 1" in sent and "private" not in sent and "exited with 1" in ran.err


def test_an_untrusted_command_is_no_way_to_read_other_files(send, project):
    put(project.parent, {"key": "private"})
    put(project, {".claude/commands/peek.md": f"See @../key and @{project.parent}/key"})
    (project / ".claude/commands/key.md").symlink_to(project.parent / "key")
    ran, sent = send("/key")
    assert sent == "/key" and "link out of the project" in ran.err
    assert "private" not in send("/peek")[1]


def test_in_the_chat(project):
    command = "---\ndescription: Greets someone\nargument-hint: [name]\n---\nGreet $1 in !`echo Welsh`."
    put(project, {".claude/commands/greet.md": command})

    def reply(messages):
        return "Reply: " + "long words " * 300 if messages[0].type == "system" else "A summary."

    with ModelServer(reply) as server, Terminal(*served_by(server)) as chat:
        chat.type("/help")
        chat.see("/greet [name]")
        chat.type("!echo $((6 * 7)); exit 3")
        chat.see("42\nExit code: 3")
        chat.type("!echo $((6 * 8)); sleep 120")
        chat.see("48")
        chat.press("\x03")
        chat.see("Interrupted.\n")  # and no /continue, since no turn was under way
        chat.at_prompt()
        chat.press("/gr")
        chat.see("Greets someone")
        chat.press("eet Ann\r")
        chat.type("y", "Allow?")
        chat.see("Reply:")
        sent = server.requests[0].messages[-1].text
        assert "Greet Ann in Welsh." in sent and "42" in sent and "48\n\n[The user stopped it.]" in sent
        chat.type("Again.")
        chat.until(lambda: chat.text.count("Reply:") == 2, "the second reply")
        assert server.requests[1].messages[-1].text == "Again."
        chat.type("/compact keep the names")
        chat.see("Summarized")
        assert "keep the names" in server.requests[2].messages[-1].text


def test_a_small_model_gets_a_command_as_its_request_and_nested_instructions(benthic, project):
    put(
        project,
        {".claude/commands/what.md": "What is in $1?", "api/AGENTS.md": "Api rule.", "api/a.py": "a = 1\n"},
    )
    with ModelServer(lambda _: '{"tool": "finish", "answer": "One."}') as server:
        ran = benthic("run", "/what api/a.py", "--profile", "small", *served_by(server))
    assert (ran.status, ran.out.strip()) == (0, "One."), ran.err
    before, _, request = server.requests[0].messages[-1].text.partition("Request: ")
    assert "What is in api/a.py?" in request and "Api rule." in before
