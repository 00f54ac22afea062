import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benthic.cli.session.policy import Policy


def allowed(command, *prefixes, folder=None):
    return Policy(folder, commands=list(prefixes)).allows("execute", {"command": command})


@pytest.mark.parametrize(
    "command",
    ["git status", " git  status -s ", "git status 2>&1", "git status 'a; b'", 'git status "a | b" *.py'],
)
def test_a_prefix_covers_its_own_arguments(command):
    assert allowed(command, "git status")


@pytest.mark.parametrize(
    "command",
    [
        *(f"git status {joint} touch x" for joint in (";", "&&", "||", "|", "&", "\n", "\r", "#\n")),
        "git status $(touch x)",
        'git status "$(touch x)"',
        "git status `touch x`",
        "git status <(touch x)",
        "git status > x",
        "git status \\' ; touch x ; \\'",
        "git status #'\ntouch x\n'",
        "git status 'unclosed",
        "GIT_DIR=x git status",
        "git statusx",
        "git",
        "",
        None,
    ],
)
def test_a_prefix_covers_nothing_else(command):
    assert not allowed(command, "git status")


def test_an_empty_or_compound_prefix_allows_nothing():
    assert not allowed("ls", "", " ", "ls; ls")


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*" \n'\"\\#;&|`$()", "touch x", " 2>&1"]), max_size=8))
def test_a_real_shell_runs_nothing_more_in_an_allowed_command(tmp_path_factory, pieces):
    if allowed(command := "true " + "".join(pieces), "true"):
        folder = tmp_path_factory.mktemp("shell")
        subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True)
        assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("pytest -q tests", "pytest"),
        ("git diff --stat", "git diff"),
        ("git -c a=b diff", "git -c a=b diff"),
        ("uv run pytest -x", "uv run pytest"),
        ("uv run python -c 1", "uv run python -c 1"),
        ("python3 -m pytest -x", "python3 -m pytest"),
        ("rm -r build", "rm -r build"),
        ("sh -c 'echo 1'", "sh -c 'echo 1'"),
        ("python", None),
        ("ls | wc", None),
    ],
)
def test_always_offers_no_more_than_what_is_run(tmp_path, command, rule):
    assert Policy(tmp_path).rule_for("execute", {"command": command}) == rule


@pytest.mark.parametrize("sandboxed", [False, True])
def test_accepting_edits_leaves_out_files_that_grant_rights(tmp_path, sandboxed):
    (tmp_path / "harmless").symlink_to("benthic.toml")
    root = str(tmp_path) if sandboxed else ""
    policy = Policy(tmp_path, "accept-edits")
    assert policy.allows("edit_file", {"file_path": f"{root}/src/a.py"})
    assert not policy.allows("execute", {"command": "ls"})
    for path in ("benthic.toml", "a/../.mcp.json", ".git/hooks/pre-commit", "BENTHIC.TOML", "harmless"):
        assert not policy.allows("write_file", {"file_path": f"{root}/{path}"})


def test_accepting_edits_leaves_out_the_users_settings(benthic_home):
    policy = Policy(benthic_home.parent, "accept-edits")
    assert not policy.allows("write_file", {"file_path": f"/{benthic_home.name}/config.toml"})


def test_plan_mode_overrides_what_was_always_allowed(tmp_path):
    policy = Policy(tmp_path, "plan", {"edit_file"}, ["ls"])
    assert not policy.allows("edit_file", {"file_path": "/a"})
    assert not policy.allows("execute", {"command": "ls"})
