"""The files that declare hooks: their mistakes, their matchers, and what trust covers."""

import json
from pathlib import Path

import pytest

from benthic.cli.common import Failure, warn
from benthic.cli.session import trust
from benthic.cli.session.approvals.policy import Policy
from benthic.cli.session.hooks.claude_format import uses_of
from benthic.cli.session.hooks.files import read_hooks
from benthic.cli.session.hooks.runner import Hooks
from benthic.testing import call
from tests.support.file_tools import put

RELEASED = Path(__file__).parents[1] / "released"


def one_hook(matcher="", event="PreToolUse", **fields):
    return json.dumps({"hooks": {event: [{"matcher": matcher, "hooks": [{"command": "true", **fields}]}]}})


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{\n"hooks": {,}}', "line 2, column 11 isn't valid JSON"),
        ("[" * 100_000, "isn't valid JSON"),
        ("[]", "the file must be an object"),
        ('{"Stop": []}', "must have this shape"),
        ('{"hooks": {"Stop": [], "Stop": []}}', "'Stop' is in one object twice"),
        ('{"hooks": {"Stop": {}}}', "hooks.Stop must be a list"),
        ('{"hooks": {"Stop": [{"command": "true"}]}}', "hooks.Stop[0].hooks must be a list"),
        (one_hook("Edit("), "hooks.PreToolUse[0].matcher isn't a regular expression"),
        (one_hook(command=" "), 'hooks.PreToolUse[0].hooks[0] needs a "command"'),
        (one_hook(command=["ls"]), "hooks[0].command must be a string"),
        (one_hook(timeout="10"), "hooks[0].timeout must be a number of seconds"),
        (one_hook(timeout=0), "hooks[0].timeout must be a number of seconds"),
        (one_hook(**{"if": "git *"}), "hooks[0].if must look like"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(project, benthic_home, text, error):
    (benthic_home / "hooks.json").write_text(text)
    with pytest.raises(Failure) as raised:
        read_hooks(project, trusted=False)
    assert str(raised.value).startswith(f"{benthic_home}/hooks.json: ") and error in str(raised.value)


@pytest.mark.parametrize(
    ("text", "warning", "count"),
    [
        (one_hook(event="Notification"), "the hooks for 'Notification' won't run", 0),
        (one_hook(type="prompt"), "won't run: its type is 'prompt'", 0),
        (one_hook("Read|bash"), "no tool is called 'bash'. Did you mean 'Bash'?", 1),
        (one_hook(timeuot=1), "'timeuot' is ignored. Did you mean 'timeout'?", 1),
    ],
)
def test_what_is_not_supported_gets_a_warning(project, benthic_home, capsys, text, warning, count):
    warn.cache_clear()
    (benthic_home / "hooks.json").write_text(text, encoding="utf-8-sig")
    assert len(read_hooks(project, trusted=False)) == count and warning in capsys.readouterr().err


def test_a_project_cannot_turn_off_the_users_hooks(project, benthic_home):
    (project / ".claude").mkdir()
    (benthic_home / "hooks.json").write_text(one_hook(command="mine"))
    (project / ".claude/settings.json").write_text(one_hook())
    (project / ".claude/settings.local.json").write_text('{"disableAllHooks": true}')
    assert [hook.command for hook in read_hooks(project, trusted=True)] == ["mine"]


@pytest.mark.parametrize(
    ("matcher", "condition", "asked", "matches"),
    [
        ("Write", None, call("write_todos", todos=[]), False),
        ("Edit|MultiEdit|Write", None, call("write_file", file_path="a"), True),
        ("Edit, Write", None, call("write_file", file_path="a"), True),
        ("bash", None, call("execute", command="ls"), False),
        ("Agent", None, call("task", description="x"), True),
        ("mcp__git-hub__.*", None, call("git-hub__merge"), True),
        ("mcp__git-hub", None, call("git-hub__merge"), False),
        ("", "Bash(git push *)", call("execute", command="ls && CI=1 git push"), True),
        ("", "Bash(git push:*)", call("execute", command="git push origin"), True),
        ("", "Bash(git push *)", call("execute", command="git status"), False),
        ("", "Bash(git push *)", call("execute", command="$GIT push"), True),
        ("", "Edit(*.ts)", call("write_file", file_path="src/a.ts"), True),
        ("", "Edit(./src/**)", call("edit_file", file_path="lib/a.ts"), False),
        ("", "Edit(*.ts)", call("read_file", file_path="a.ts"), False),
    ],
)
def test_which_calls_a_hook_matches(project, benthic_home, matcher, condition, asked, matches):
    (benthic_home / "hooks.json").write_text(one_hook(matcher, **{"if": condition}))
    hooks = Hooks(Policy(project))
    hooks.load()
    [use] = uses_of(asked, hooks.policy)
    assert bool(hooks.matching("PreToolUse", use.names, use)) == matches


@pytest.mark.parametrize(
    ("command", "covered"),
    [
        ('"$CLAUDE_PROJECT_DIR"/tools/x.sh', True),
        ("cd . && CI=1 python3 -u ${CLAUDE_PROJECT_DIR}/tools/x.sh", True),
        ("true\nuv run tools/x.sh", True),
        ("cat tools/x.sh", False),
        ("date >> tools/x.sh", False),
    ],
)
def test_trust_covers_the_scripts_that_a_hook_starts(project, command, covered):
    for folder in ("tools", ".benthic"):
        (project / folder).mkdir()
    (project / "tools/x.sh").write_text("one")
    (project / ".benthic/hooks.json").write_text(one_hook(command=command))
    trust.set_trusted(project, True)
    assert trust.open_requests(project) == []
    (project / "tools/x.sh").write_text("two")
    assert bool(trust.open_requests(project)) == covered


@pytest.mark.parametrize(("stored", "open_hooks"), [("1752fea/command/home", 1), ("trust-2", 0)])
def test_stored_trust_opens_and_covers_only_the_hooks_that_it_lists(
    project, benthic_home, stored, open_hooks
):
    text = (RELEASED / stored / "trusted.json").read_text()
    (benthic_home / "trusted.json").write_text(text.replace("/PLACEHOLDER", str(project.parent)))
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(one_hook("Bash", command="sh guard.sh"))
    (project / "guard.sh").write_text("exit 2\n")
    trust.set_trusted(project.parent, True)  # another folder's trust changes nothing here
    assert trust.is_trusted(project) and len(trust.open_requests(project)) == open_hooks


def test_rules_that_would_protect_in_claude_code_are_not_ignored_silently(project, capsys):
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text('{"permissions": {"deny": ["Read(.env)"]}}')
    assert read_hooks(project, trusted=False) == []
    assert "deny and ask permissions have no effect" in capsys.readouterr().err


@pytest.fixture
def subfolder(project):
    """A folder of a repository whose top has a hook."""
    put(
        project,
        {".git/HEAD": "", ".claude/settings.json": one_hook(command="sh guard.sh"), "guard.sh": "one"},
    )
    (project / "lib/app").mkdir(parents=True)
    return project / "lib/app"


@pytest.mark.parametrize("trusted", [".", "lib/app"])
def test_the_repositorys_hook_is_trusted_at_the_top_or_in_the_subfolder(project, subfolder, trusted):
    assert trust.open_requests(subfolder) == ["../../.claude/settings.json: PreToolUse: sh guard.sh"]
    trust.set_trusted(project / trusted, True)
    assert trust.open_requests(subfolder) == []
    assert bool(trust.open_requests(project)) == (trusted != ".")

    put(subfolder, {".claude/settings.json": one_hook(command="sh guard.sh"), "guard.sh": "one"})
    assert [line.partition(":")[0] for line in trust.open_requests(subfolder)] == [".claude/settings.json"]
    (project / "guard.sh").write_text("two")
    assert len(trust.open_requests(subfolder)) == 2


def test_a_subfolder_cannot_turn_off_the_repositorys_hooks(subfolder):
    put(subfolder, {".claude/settings.json": '{"disableAllHooks": true}'})
    assert [hook.command for hook in read_hooks(subfolder, trusted=False)] == ["sh guard.sh"]


def test_a_mistake_at_a_trusted_top_stops_the_subfolder_too(project, subfolder):
    trust.set_trusted(project, True)
    (project / ".claude/settings.json").write_text("{")
    with pytest.raises(Failure, match="isn't valid JSON"):
        Hooks(Policy(subfolder)).load()


def test_a_repository_of_dotfiles_gives_no_hooks(project, subfolder, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    assert read_hooks(subfolder, trusted=False) == []
