import os
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langchain_core.tools import tool

from benthic import ToolTraits, with_traits
from benthic.cli.session.approvals.allowed_commands import AllowedCommands
from benthic.cli.session.approvals.gate import interrupt_on
from benthic.cli.session.approvals.policy import Policy
from benthic.testing import call
from benthic.text.shell import parse
from tests.support.command import served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A repository with a link that leads out of it, and a file whose name is an option."""
    top = tmp_path_factory.mktemp("policy")
    put(top, {"secret": "", "project/src/a.py": "", "project/b.txt": "", "project/odd/--pre=sh": ""})
    (top / "project/out").symlink_to(top)
    subprocess.run(["git", "init", "-q", top / "project"], check=True)
    return top / "project"


def allowed(folder, command, *prefixes, mode="ask"):
    policy = Policy(folder, mode, commands=AllowedCommands(list(prefixes)))
    return policy.allows("execute", {"command": command})


READS = r"""
git status
git --no-pager log --oneline -5 -- src | head -n 3
git diff --stat HEAD~1 && git show HEAD:src/a.py; git log @{u}..HEAD --format='%h %s'
git branch -a; git branch --list 'f*'; git stash list; git tag; git remote -v; git -C src status -sb
ls -la src/*.py 2>/dev/null || echo "none"
rg -n "/api/users" src -g '*.py' 2>&1 | sort -k2 -t: | uniq -c | wc -l
grep -rn --include=*.py -e "a$" . # where?
find . -name "*.py" -type f -not -path './.git/*' \( -size -5k \)
cd src && cat a.py
sed -n '1,20p' src/a.py; wc -l < b.txt; tail -n +2 b.txt; tree -L 2; diff b.txt src/a.py
"""
ACTS = r"""
git diff --output=x
git diff --out=x
git log -p --ext-diff
git -c core.pager=sh log
git -C .. status
git diff --no-index b.txt ../secret
git grep -Osh x
git branch new
git branch -D main
git branch --format --list new
git tag v1
git stash
git stash clear
git remote add x y
git status --help
rg --pre sh x
rg --pre=sh x
rg -e -- --pre=sh
rg -nz x
rg -L x
rg x ..
rg /etc/passwd -e x
cd odd && rg x *
grep -R x .
grep -f../secret b.txt
find . -delete
find . -exec touch x \;
find . -fprint x
find -L .
sort -o x b.txt
sort -nox b.txt
sort --compress-program=sh b.txt
uniq b.txt x
uniq - x
uniq -- -c -d
sed -i s/a/b/ b.txt
sed -n 'w x' b.txt
sed -n 1p b.txt -i
tree -o x
tree -R
tail -f b.txt
diff -r src odd
wc --files0-from=b.txt
cat ../secret
cat /etc/passwd
cat out/secret
cat o*/secret
cat .*/secret
cat ~/x
cat {b.txt,../secret}
cat .[.]/secret
cat < ../secret
cat /proc/self/cwd/b.txt
echo ../*
cd .. && ls
cd out && ls
cd; ls
ls > x
ls >> x
ls &> x
ls >& x
ls 2>x
ls > /dev/null -L
ls &>/dev/null touch x
echo {PATH}>/dev/null; ls
ls | tee x
ls | xargs rm
ls | sh
ls & touch x
ls $HOME
echo "$KEY"
echo $(touch x)
echo `touch x`
cat <(touch x)
PATH=. ls
PATH=.; ls
GIT_EXTERNAL_DIFF=sh git diff
./ls
l*
env ls
(ls; touch x)
ls() { touch x; }; ls
for f in a; do ls; done
ls 'unclosed
"""
OTHERS = [
    "ls\n\\touch x",
    "ls\n\\\ntouch x",
    "ls .\\\n.",
    "ls \r x",
    "ls\0",
    "cat <<E\n$(touch x)\nE",
    "",
    None,
]


@pytest.mark.parametrize("command", [*READS.strip().splitlines(), "ls \\\n  -l\npwd\n"])
def test_what_only_reads_the_project_runs_unasked(folder, command):
    assert allowed(folder, command) and allowed(folder, command, mode="plan")


@pytest.mark.parametrize(
    "command", [*ACTS.strip().splitlines(), *OTHERS, pytest.param("ls;" * 9999, id="long")]
)
def test_what_may_write_start_a_program_or_leave_asks(folder, command):
    assert not allowed(folder, command) and not allowed(folder, command, mode="plan")


def test_real_paths_in_the_project_are_inside(folder):
    assert allowed(folder, f"cd {folder} && cat {folder}/b.txt")


@pytest.mark.parametrize(
    "setting", ["core.fsmonitor", "diff.external", "diff.x.textconv", "filter.x.clean", None]
)
def test_git_asks_in_a_repository_that_would_start_a_program(tmp_path, setting):
    subprocess.run(["git", "init", "-q", tmp_path / "sub"], check=True)
    assert allowed(tmp_path, "cd sub && git status")
    if setting is None:
        put(tmp_path, {"sub/.git/hooks/post-index-change": ""})
    else:
        subprocess.run(["git", "-C", tmp_path / "sub", "config", setting, "./program"], check=True)
    assert not allowed(tmp_path, "cd sub && git status") and not allowed(tmp_path, "git -C sub diff")


PIECES = [*" \n\t'\"\\#;&|`$()<>{}=!", "\\\n", " ", "a", "b ", " 2>&1", "1", ">/dev/null", "&&", "\xa0"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
@example("'a b' \"\\$a\\b\" \\; '' #'\nb")
def test_bash_runs_just_the_commands_of_a_plain_line(tmp_path_factory, rest):
    line = parse(f"a {rest}")
    if not line.is_plain or any(
        c.inputs or c.outputs or any(w.expands for w in c.words) for c in line.commands
    ):
        return
    if any(command.argv[0] not in ("a", "b") or command.then == "||" for command in line.commands):
        return
    empty = tmp_path_factory.mktemp("shell")
    prelude = (
        "command_not_found_handle() { printf -v line '%s\\1' \"$@\"; echo \"$line\"$'\\2' >&9; }; exec 9>&1\n"
    )
    done = subprocess.run(
        [shutil.which("bash"), "--norc", "-c", f"{prelude}a {rest}"],
        cwd=empty,
        env={"PATH": empty},
        capture_output=True,
    )
    ran = [each.split("\1")[:-1] for each in done.stdout.decode().split("\2\n")[:-1]]
    if b"syntax error" not in done.stderr:
        assert sorted(ran) == sorted(command.argv for command in line.commands)
    assert not os.listdir(empty)


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("make test", True),
        (" make  test -j2 'a; b' *.py 2>&1 | tail -3 && git status", True),
        ("cd src && make test", True),
        *((f"make test {joint} touch x", False) for joint in (";", "&&", "||", "|", "&", "\n", "\r", "#\n")),
        ("make test $(touch x)", False),
        ("make test > x", False),
        ("make test \\' ; touch x ; \\'", False),
        ("make test #'\ntouch x\n'", False),
        ("CC=x make test", False),
        ("cd .. && make test", False),
        ("make tests", False),
        ("make", False),
    ],
)
def test_a_prefix_covers_its_own_part_of_a_line(folder, command, runs):
    assert allowed(folder, command, "make test") is runs


def test_an_empty_or_compound_prefix_allows_nothing(folder):
    assert not allowed(folder, "make", "", " ", "make; make")


@pytest.mark.parametrize(
    ("command", "rule", "runs", "asks"),
    [
        ("rm -rf build", "rm -rf build", "rm  -rf 'build' && ls", "rm -rf build src"),
        ("rm -rf build", "rm -rf build", "rm -rf build", "cd src && rm -rf build"),
        ("rm '*'", "rm '*'", "rm \\*", "rm *"),
        ("git stash list", None, "git stash list", "git stash clear"),
        ("git branch", None, "git branch", "git branch -D main"),
        ("git push", "git push", "git push", "git push --force"),
        ("cat ../secret", "cat ../secret", "cat ../secret", "cat ../other"),
        ("cd .. && ls", "cd .., ls", "cd .. && ls", "cd .. && cat secret"),
        ("uv run pytest -x | tail", "uv run pytest …", "uv run pytest tests", "uv run python"),
        ("pytest > log", "pytest > log", "pytest >log", "pytest > b.txt"),
        ("python", "python", "python", "python -c 1"),
        ("rm $X", None, "ls", "rm $X"),
    ],
)
def test_always_allows_no_more_than_it_offers(folder, command, rule, runs, asks):
    policy = Policy(folder)
    assert policy.rule_for("execute", {"command": command}) == rule
    policy.always("execute", {"command": command})
    assert policy.allows("execute", {"command": runs})
    assert not policy.allows("execute", {"command": asks})


@pytest.mark.parametrize("sandboxed", [False, True])
def test_accepting_edits_leaves_out_files_that_grant_rights(tmp_path, sandboxed):
    (tmp_path / "harmless").symlink_to("benthic.toml")
    root = str(tmp_path) if sandboxed else ""
    policy = Policy(tmp_path, "accept-edits")
    assert policy.allows("edit_file", {"file_path": f"{root}/src/a.py"})
    assert not policy.allows("execute", {"command": "touch a"})
    for path in ("benthic.toml", "a/../.mcp.json", ".git/hooks/pre-commit", "BENTHIC.TOML", "harmless"):
        assert not policy.allows("write_file", {"file_path": f"{root}/{path}"})


def test_accepting_edits_leaves_out_what_holds_such_files_or_is_linked_from_them(tmp_path, monkeypatch):
    files = (
        "vendor/lib/.git/HEAD",
        "data/home/x",
        "conf/ours.toml",
        "dots/mine.toml",
        "hook.sh",
        "mcp",
        "src/a",
    )
    put(tmp_path, dict.fromkeys([*files, ".git/hooks/x"], ""))
    monkeypatch.setenv("BENTHIC_HOME", str(tmp_path / "data/home"))
    (tmp_path / "benthic.toml").symlink_to("conf/ours.toml")
    (tmp_path / "data/home/config.toml").symlink_to(tmp_path / "dots/mine.toml")
    (tmp_path / ".git/hooks/pre-commit").symlink_to("../../hook.sh")
    (tmp_path / ".mcp.json").hardlink_to(tmp_path / "mcp")
    policy = Policy(tmp_path, "accept-edits")
    for path in ("vendor", "data", "conf", "dots"):
        assert not policy.allows("delete", {"file_path": path}), path
        assert policy.allows("write_file", {"file_path": f"{path}/other"}), path
    for path in ("conf/ours.toml", "dots/mine.toml", "hook.sh", "mcp", "data/home/new"):
        assert not policy.allows("edit_file", {"file_path": path}), path
    assert policy.allows("delete", {"file_path": "src"})


def test_a_tools_own_traits_decide(tmp_path):
    def make(name, **traits):
        made = tool(name, description="Works.")(lambda where: "")
        return with_traits(ToolTraits(**traits))(made) if traits else made

    tools = [
        make("peek", effect="read", paths="where"),
        make("stamp", effect="write", paths="where"),
        make("other"),
    ]
    policy = Policy(tmp_path, "accept-edits", added_tools={each.name: each for each in tools})
    assert {"peek", "stamp", "other", "execute"} < set(interrupt_on(policy))
    assert [policy.allows(each.name, {"where": "a"}) for each in tools] == [True, True, False]
    assert [policy.allows(each.name, {"where": ".git/a"}) for each in tools] == [True, False, False]
    assert not policy.allows("peek", {"where": "../a"})
    policy.mode = "plan"
    assert [policy.refusal(each.name, {"where": "a"}) is None for each in tools] == [True, False, False]


def test_plan_mode_overrides_what_was_always_allowed(tmp_path):
    policy = Policy(tmp_path, "plan", {"edit_file", "execute"}, AllowedCommands(["make"]))
    assert not policy.allows("edit_file", {"file_path": "/a"})
    assert not policy.allows("execute", {"command": "make"})


def test_plan_mode_runs_reads_and_says_why_it_refuses_the_rest(benthic, project):
    (project / "a.txt").write_text("the text")
    calls = [
        call("execute", command="cat a.txt | head -1"),
        call("execute", command="ls && touch ran"),
        call("execute", command="echo $HOME"),
        call("write_file", file_path="b.txt", content=""),
        call("skill_manage", action="create", name="x", content="---\nname: x\ndescription: X\n---\nDo x."),
        call("memory", action="add", content="Likes tea"),
    ]
    with ModelServer([calls, call("memory", action="history"), "A plan."]) as server:
        ran = benthic("run", "go", "--mode", "plan", "--thread", "t", *served_by(server, learning=True))
    assert (ran.status, os.listdir(project)) == (0, ["a.txt"])
    read, *refused, history = [m.text for m in server.requests[2].messages if m.type == "tool"]
    assert "the text" in read and history == "No changes yet."
    reasons = ["`touch ran` is not", "can't be checked", "changes files", "remembered", "remembered"]
    for text, reason in zip(refused, reasons, strict=True):
        assert text.startswith("Error: Plan mode is on") and reason in text


def test_allow_commands_adds_prefixes_and_lasts_into_the_command_for_going_on(benthic, project):
    script = [call("execute", command="touch a && mkdir b; ls"), call("execute", command="rm a")]
    with ModelServer(script) as server:
        ran = benthic(
            "run", "go", "--allow-commands", "touch", "--allow-commands", "mkdir", *served_by(server)
        )
        assert (ran.status, sorted(os.listdir(project))) == (3, ["a", "b"])
        assert "--allow-commands=touch --allow-commands=mkdir" in ran.err
        ran = benthic("run", "go", "--allow-commands", "a | b", *served_by(server))
        assert ran.status == 2 and "'a | b'" in ran.err


def test_a_read_that_an_earlier_call_has_led_outside_does_not_run(benthic, project):
    (project.parent / "secret").write_text("the key")
    calls = [call("execute", command="ln -s ../secret link"), call("execute", command="cat link")]
    with ModelServer([calls, "Done."]) as server:
        assert benthic("run", "go", "--allow-commands", "ln", *served_by(server)).status == 0
    assert "come to need approval" in server.requests[1].messages[-1].text
