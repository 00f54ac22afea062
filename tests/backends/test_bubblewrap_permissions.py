"""An agent's permissions, as they bind its commands in bubblewrap. The models are scripted."""

import os
import warnings
from contextlib import ExitStack

import pytest

from benthic import FilesystemPermission, create_deep_agent
from benthic._backend_core.rules import Rules
from benthic._core.scope import in_scope
from benthic.backends import BubblewrapSandbox, CompositeBackend, StateBackend
from benthic.backends._shell.mounts import open_exactly
from benthic.middleware import FilesystemMiddleware
from benthic.testing import call
from tests.support.agents import by_task, results, task
from tests.support.file_tools import put
from tests.support.services import program

FILES = {".env": "KEY-1", "a/b/key": "KEY-2", "vault/key": "KEY-3", "vault/pub/x": "public", "src/m": "code"}


def rule(mode, *paths, operations=("read", "write")):
    return FilesystemPermission(list(operations), list(paths), mode)


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


@pytest.fixture
def project(tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    put(tmp_path / "project", FILES)
    return tmp_path / "project"


@pytest.fixture
def sandbox(project):
    with BubblewrapSandbox(project) as sandbox:
        yield sandbox


def shell(sandbox, *rules):
    def execute(command):
        with in_scope(Rules(rules)):
            return sandbox.execute(command)

    return execute


def test_commands_of_the_agent_and_its_subagents_obey(run, sandbox, project):
    look = call("execute", command="cat .env src/m; echo x > .env")
    model = by_task(
        {
            "go": [look, task("sub"), task("sub", "own"), "Done."],
            "sub": [call("execute", command="cat .env vault/key"), "Ok."],
        }
    )
    own = {"name": "own", "description": "Has rules.", "permissions": [rule("deny", "/workspace/vault/")]}
    backend = CompositeBackend(sandbox, {"/notes/": StateBackend()})
    with warnings.catch_warnings(action="error"):
        agent = create_deep_agent(
            model, backend=backend, permissions=[rule("deny", "/workspace/.env")], subagents=[own]
        )
    seen = results(run(agent, "go"))[0].text
    assert "code" in seen and "Permission denied" in seen and "KEY" not in seen
    shown = [m.text for request in model.requests for m in request[-1:] if "KEY" in m.text]
    assert [("KEY-1" in text, "KEY-3" in text) for text in shown] == [(False, True), (True, False)]
    assert (project / ".env").read_text() == "KEY-1"
    assert sandbox.execute("cat .env").output == "KEY-1"


def test_what_is_denied_cannot_be_read_changed_or_moved(sandbox, project):
    before = tree(project)
    sh = shell(sandbox, rule("deny", "/workspace/{.env,a/b/key}", "/workspace/vault/**"))
    attempts = """cat .env a/b/key vault/key; ls vault; chmod 777 .env vault; cat .env; ln .env hard
        ln -s vault/key /tmp/soft; cat /tmp/soft; mv a c; mv a/b a/c; mv vault v; mv .env e; umount .env
        touch vault/new; rm -rf .env a vault; cat /proc/*/fd/*/key /proc/*/fd/*/b/key"""
    assert "KEY" not in sh(attempts).output + sh("grep -r KEY- .").output
    assert tree(project) == before
    assert "project" not in sh("ls -l /proc/*/fd/").output
    assert sh("echo new > a/b/other && rm src/m").exit_code == 0
    assert (project / "a/b/other").read_text() == "new\n"


def test_a_denial_of_writing_leaves_reading(sandbox, project):
    sh = shell(sandbox, rule("deny", "/workspace/src/**", "/workspace/.env", operations=["write"]))
    assert sh("cat src/m .env").output == "codeKEY-1"
    for command in ("echo x >> src/m", "touch src/n", "sed -i s/K/k/ .env", "mv src s"):
        assert sh(command).exit_code != 0


def test_the_first_rule_that_matches_decides(project):
    with BubblewrapSandbox(project, workdir=project, read_only=[project / "a"]) as sandbox:
        sh = shell(
            sandbox,
            rule("allow", f"{project}/vault/pub/**", f"{project}/out/**", f"{project}/a/b/**"),
            rule("deny", f"{project}/vault/**"),
            rule("deny", "/**", operations=["write"]),
        )
        assert sh("echo 1 > out/x && echo 2 >> vault/pub/x && cat vault/pub/x").output == "public2\n"
        for command in ("cat vault/key", "touch new", "touch /tmp/new", "touch a/b/new"):
            assert sh(command).exit_code != 0
    assert (project / "out/x").read_text() == "1\n"


def test_a_denied_path_that_does_not_exist_cannot_be_made(sandbox, project):
    before = tree(project)
    sh = shell(sandbox, rule("deny", "/workspace/new", "/workspace/x/y/**", "/workspace/.env/z"))
    sh("echo 1 > new; rmdir new; mv x z; mkdir -p x/y; touch x/y/z; rm .env; mkdir .env; touch .env/z")
    assert tree(project) == before
    assert sh("touch x/other").exit_code == 0 and os.listdir(project / "x") == ["other"]


def test_a_rule_follows_links_to_deny_and_never_to_allow(sandbox, project, tmp_path):
    put(tmp_path, {"outside/key": "KEY-4"})
    (project / "link").symlink_to("/workspace/vault")
    (project / "open").symlink_to("a")
    (project / "out").symlink_to(tmp_path / "outside")
    sh = shell(
        sandbox,
        rule("allow", "/workspace/open/**", "/workspace/out/**"),
        rule("deny", "/workspace/link/**", "/workspace/a/**"),
        rule("deny", "/workspace/out/key", operations=["write"]),
    )
    done = sh("cat src/m vault/key link/key open/b/key out/key")
    assert "code" in done.output and "KEY" not in done.output
    with ExitStack() as stack, pytest.raises(OSError, match="changed"):
        open_exactly(str(project / "out/key"), stack)


@pytest.mark.parametrize(
    ("mode", "path", "why"),
    [
        ("deny", "/**/*.pem", "wildcard"),
        ("interrupt", "/workspace/src/**", "approval"),
        ("deny", "/usr/**", "system"),
        ("deny", "/workspace/link", "link"),
    ],
)
def test_a_rule_that_mounts_cannot_express_is_named(sandbox, project, mode, path, why):
    (project / "link").symlink_to("vault")
    rules = [rule(mode, path), rule("deny", "/workspace/.env", "/elsewhere/*.key")]
    with pytest.warns(UserWarning, match=why) as caught:
        FilesystemMiddleware(backend=sandbox, permissions=rules)
    text = str(caught[0].message)
    assert path in text and ".env" not in text and "elsewhere" not in text
    assert shell(sandbox, *rules)("cat src/m").output == "code"
