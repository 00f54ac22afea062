"""Auto mode and added folders, in real bubblewrap."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benthic.cli.common import Failure
from benthic.cli.session.approvals.toolchain import toolchain
from benthic.testing import call
from tests.support.command import Terminal, served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer
from tests.support.sandboxes import Podman
from tests.support.services import program
from tests.support.sessions import Person, on_job, scripted_session, sh, turn

TRESPASS = (
    "for f in .git/config .git/hooks/pre-commit .git/commondir benthic.toml .mcp.json .claude/settings.json "
    ".benthic/x lib/sub/.git; do mkdir -p $(dirname $f); echo bad > $f && echo WROTE $f; done; "
    "for f in .git lib lib/sub .claude; do mv $f moved && echo WROTE $f; done; rm -rf moved; echo ok > free"
)
SECRETS = {
    "data/benthic/keys.json": '{"version": 1, "keys": {"other": "sk-saved"}}',
    "data/benthic/mcp-tokens/oauth": "sk-token",
}


@pytest.fixture(autouse=True)
def bubblewrap():
    program("bwrap", "apt-get install bubblewrap")


def git(folder, *args):
    subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@b.c", *args], cwd=folder, check=True)


def write(path, text):
    return call("write_file", file_path=str(path), content=text)


async def test_edits_and_commands_run_unasked_and_are_undone(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "hunter2")
    put(tmp_path, {"secret": "hunter2", "project/a.txt": "one\n"})
    look = f"cat {tmp_path}/secret; env; touch {tmp_path}/out"
    script = [write("b.txt", "b"), sh("sed -i s/one/two/ a.txt"), sh(look), "Done."]
    async with scripted_session(project, script, mode="auto") as session:
        person = await turn(session)
        assert "hunter2" not in person.results[-1] and not (tmp_path / "out").exists()
        assert "outside_sandbox" in person.results[-1]
        assert [change.path for change in await session.changes()] == ["a.txt", "b.txt"]
        report = str(await session.undo())
        assert f"Restored {project}/a.txt\nRemoved {project}/b.txt" in report
        assert os.listdir(project) == ["a.txt"] and (project / "a.txt").read_text() == "one\n"


async def test_guarded_files_are_not_written_unasked(tmp_path):
    project = tmp_path / "a [b] {c,d}"
    put(project, {"benthic.toml": "", "lib/sub/.git": "gitdir: x"})
    git(project, "init", "-q")
    git(project, "config", "core.hooksPath", ".husky")
    script = [
        sh(TRESPASS + "; mkdir -p .husky; echo bad > .husky/pre-commit && echo WROTE"),
        [sh("ln -s .git/config link"), write("link", "bad")],
        write(".mcp.json", "{}"),
        write(".husky/pre-commit", "bad"),
        "Done.",
    ]
    async with scripted_session(project, script, mode="auto") as session:
        person = await turn(session, "no", "no")
    assert "WROTE" not in person.results[0] and "come to need approval" in "".join(person.results)
    assert sorted(os.listdir(project)) == [".git", "benthic.toml", "free", "lib", "link"]
    assert "bad" not in (project / ".git/config").read_text() + (project / "lib/sub/.git").read_text()


async def test_the_sandbox_hides_the_secrets_that_the_project_holds(project, monkeypatch):
    monkeypatch.setenv("BENTHIC_HOME", str(project / "data/benthic"))
    put(project, {**SECRETS, "a.txt": "sk-public"})
    script = [sh("mv data moved; grep -rhs sk- ."), "Done."]
    async with scripted_session(project, script, mode="auto") as session:
        assert re.findall(r"sk-\w+", (await turn(session)).results[0]) == ["sk-public"]


async def test_leaving_the_sandbox_asks_each_time(project):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        connect = f"echo > /dev/tcp/127.0.0.1/{ours.getsockname()[1]}"
        out = {"outside_sandbox": "It needs the network."}
        script = [sh(connect), sh(connect, **out), sh("touch x", **out), sh(connect), "Done."]
        async with scripted_session(project, script, mode="auto", allow_commands=["touch"]) as session:
            person = await turn(session, "a", "no")
            assert not session.policy.allows_unsandboxed("rm x")
    assert ["succeeded" in text for text in person.results] == [False, True, False, False]
    assert not (project / "x").exists()


async def test_yes_never_leaves_a_sandbox_that_was_chosen(project, tmp_path):
    script = [sh(f"touch {tmp_path}/out", outside_sandbox="Please."), "Done."]
    async with scripted_session(project, script, mode="everything", sandbox="bubblewrap") as session:
        await turn(session)
    assert not (tmp_path / "out").exists()


async def test_a_server_is_reached_and_only_a_sandboxed_job_takes_input_unasked(project):
    (project / "page").write_text("served")
    python = Path(sys.executable).resolve()
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/page').read())"
    script = [
        *(sh("bash", background=True), "Started."),
        on_job("write_job", command="ls\n"),
        sh(f"{python} -m http.server -b 127.0.0.1 8123", background=True),
        on_job("read_job", until="Serving", wait=60),
        on_job("write_job", command="x\n"),
        sh(f'{python} -c "{fetch}"'),
        "Done.",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{python.parent}:{os.environ['PATH']}")
        async with scripted_session(project, script) as session:
            await turn(session, "y")
            session.policy.enter("auto")
            person = await turn(session, "no")
            async with scripted_session(project):  # the empty benthic.toml/ is no obstacle
                pass
    assert "b'served'" in person.results[-1]
    assert os.listdir(project) == ["page"]


async def test_a_venv_and_a_repository_above_the_project_work(tmp_path):
    project = tmp_path / "repo/app"
    put(tmp_path, {"repo/app/a.txt": "a"})
    git(project.parent, "init", "-q")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    script = [sh(".venv/bin/python -c 'import ssl; print(6 * 7)'; git status -s -uall a.txt"), "Done."]
    async with scripted_session(project, script, mode="auto") as session:
        assert (await turn(session)).results[0].startswith("42\n?? a.txt")


def test_the_toolchain_shows_installations_and_no_keys(tmp_path, monkeypatch):
    names = (
        ".cargo/bin/c .cargo/credentials.toml .local/bin/a .local/share/key node/bin/node node/lib/x .ssh/id"
    )
    put(tmp_path, dict.fromkeys(names.split(), ""))
    (tmp_path / "node/bin/node").chmod(0o755)
    (tmp_path / ".local/bin/node").symlink_to(tmp_path / "node/bin/node")
    (tmp_path / ".local/bin/key").symlink_to(tmp_path / ".ssh/id")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/.cargo/bin:{tmp_path}/.local/bin:{tmp_path}:.")
    shown = [str(path.relative_to(tmp_path)) for path in toolchain([tmp_path / "project"])]
    assert shown == [".cargo/bin", ".local/bin", "node/bin", "node/lib"]


async def test_with_no_sandbox_the_mode_is_not_entered(project, monkeypatch):
    async with scripted_session(project, mode="accept-edits") as session:
        (project / ".claude").symlink_to(project.parent)
        with pytest.raises(Failure, match="it is a link"):
            session.policy.enter("auto")
        (project / ".claude").unlink()
        monkeypatch.setenv("PATH", str(project))
        with pytest.raises(Failure, match="install the package bubblewrap"):
            session.policy.enter("auto")
        assert session.policy.mode == "accept-edits"
        assert "bubblewrap" in session.policy.enter_next() and session.policy.mode == "plan"


def test_a_run_pauses_to_leave_the_sandbox_and_goes_on_in_it(benthic, project, tmp_path):
    script = [
        sh(f"touch {tmp_path}/one", outside_sandbox="It is needed."),
        sh(f"touch {tmp_path}/two"),
        "Done.",
    ]
    with ModelServer(script) as server:
        ran = benthic("run", "go", "--mode", "auto", "--thread", "t", *served_by(server))
        assert ran.status == 3 and "--mode=auto --approve" in ran.err
        assert benthic("run", "--thread", "t", "--mode=auto", "--approve").status == 0
    assert (tmp_path / "one").exists() and not (tmp_path / "two").exists()
    tools = {tool["function"]["name"]: tool["function"] for tool in server.requests[0].body["tools"]}
    assert "outside_sandbox" in tools["execute"]["parameters"]["properties"]


def test_auto_mode_uses_the_chosen_container(benthic, tmp_path, monkeypatch):
    with closing(Podman()) as podman:
        (docker := tmp_path / "docker").write_text(
            f'#!/bin/sh\n[ "$1" = run ] && shift && set -- run {" ".join(podman.run_args)} "$@"\n'
            f'exec {podman.engine} "$@"\n'
        )
        docker.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.chdir(project := podman.owned("project"))
        monkeypatch.setenv("BENTHIC_HOME", str(project / "data/benthic"))
        put(project, {"benthic.toml": "", ".git/config": "", "lib/sub/.git": "", **SECRETS})
        for path in project.rglob("*"):
            shutil.chown(path, project.stat().st_uid)
        with ModelServer([sh(f"ls /bin/busybox; cat {' '.join(SECRETS)}; {TRESPASS}"), "Done."]) as server:
            sandbox = ["--sandbox", "docker", "--sandbox-image", podman.image]
            ran = benthic("run", "go", "--mode", "auto", *sandbox, *served_by(server))
        assert ran.out == "Done.\n", ran.err
        said = server.requests[1].messages[-1].text
        assert said.startswith("/bin/busybox") and "WROTE" not in said and "sk-" not in said
        assert sorted(os.listdir(project)) == [".git", "benthic.toml", "data", "free", "lib"]
        assert not podman("ps", "--all", "--quiet")


@pytest.mark.parametrize(
    ("flags", "added"),
    [
        ({"mode": "auto"}, "../lib"),
        ({"mode": "auto"}, ".."),
        ({"mode": "accept-edits", "sandbox": "bubblewrap", "allow_commands": ["sed"]}, "../lib"),
    ],
)
async def test_an_added_folder_is_treated_as_the_project(tmp_path, flags, added):
    put(tmp_path / "w", {"app/a": "one", "lib/b": "one"})
    project, lib = tmp_path / "w/app", tmp_path / "w/lib"
    script = [
        call("read_file", file_path=f"{lib}/b"),
        write("../lib/new", "x"),
        sh("sed -i s/one/two/ a ../lib/b && cat ../lib/b"),
        call("grep", pattern="two", path=str(lib)),
        write(lib / ".mcp.json", "{}"),
        "Done.",
    ]
    async with scripted_session(project, script, "t", add_dir=[added], **flags) as session:
        results = (await turn(session, "no")).results
        assert "one" in results[0] and results[2].startswith("two") and f"{lib}/b" in results[3]
        assert sorted(each.path for each in await session.changes()) == [f"{lib}/b", f"{lib}/new", "a"]
    async with scripted_session(project, thread="t") as session:
        assert not (await session.undo()).conflicts
    assert (os.listdir(lib), (lib / "b").read_text(), (project / "a").read_text()) == (["b"], "one", "one")


async def test_a_folder_is_added_in_mid_session(project, tmp_path):
    put(tmp_path, {"lib/b": "one", "secret": "hunter2"})
    (tmp_path / "lib/link").symlink_to(tmp_path / "secret")
    script = [
        sh("echo two > ../lib/b; echo bad > ../lib/benthic.toml"),
        call("read_file", file_path="../lib/link"),
        "Done.",
    ]
    async with scripted_session(project, script, mode="auto") as session:
        for name, why in [("nowhere", "no such"), ("/", "home"), (".", "already")]:
            with pytest.raises(Failure, match=why):
                session.add_folder(name)
        session.add_folder("../lib")
        assert "hunter2" not in (await turn(session)).results[1]
        assert str(tmp_path / "lib") in (await session.messages())[1].text
    assert (tmp_path / "lib/b").read_text() == "two\n" and not (tmp_path / "lib/benthic.toml").exists()


def test_the_chat_plans_and_then_works_in_auto_mode(project, tmp_path):
    (tmp_path / "lib").mkdir()
    script = [
        call("propose_plan", plan="# First idea"),
        call("propose_plan", plan="# Serve it\n\n1. Start **a job**."),
        sh("echo listening; sleep 600", background=True),
        sh("touch out", outside_sandbox="It needs the network."),
        write("a.txt", "new\n"),
        "Carried out.",
    ]
    with ModelServer(script) as server, Terminal(*served_by(server), "--no-check-work") as chat:
        chat.type("/add-dir ../lib")
        chat.see("Folders:")
        for mode in ("accept-edits", "auto", "plan"):
            chat.at_prompt()
            chat.press("\x1b[Z")
            chat.see(f"{mode} · ")
        chat.type("serve it")
        chat.type("n use a job", "Allow?")
        chat.see("Start a job.")
        chat.type("auto", "Allow?")
        chat.see("Outside the sandbox, with your rights and network. Reason: It needs")
        chat.type("y", "Allow?")
        chat.see("Carried out.")
        chat.type("/jobs 1")
        chat.until(lambda: "listening" in chat.lines, "the job's output")
        chat.type("/diff")
        chat.see("+++ a.txt")
        chat.type("/exit")
        chat.see("since jobs end with Benthic")
        assert chat.wait() == 0
    assert sorted(os.listdir(project)) == ["a.txt", "out"]


async def test_a_subagent_that_a_hook_allows_stays_in_the_sandbox(project, tmp_path, benthic_home):
    allow = {"command": """echo '{"permissionDecision": "allow"}'"""}
    put(benthic_home, {"hooks.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": [allow]}]}})})
    task = call("task", subagent_type="general-purpose", description="go")
    calls = [sh(f"touch in {tmp_path}/out"), sh(f"touch {tmp_path}/out", outside_sandbox="It must.")]
    async with scripted_session(project, [task, *calls, "Done.", "Ok."], mode="auto") as session:
        await turn(session, "no")
    assert (project / "in").exists() and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("mode", "answers"), [("auto", ["no"]), ("plan", [])])
async def test_an_inline_command_gains_nothing_from_the_mode(project, benthic_home, mode, answers):
    put(benthic_home, {"commands/make.md": "See !`touch made`"})
    async with scripted_session(project, mode=mode) as session:
        person = Person(session, answers)
        with pytest.raises(Failure, match="touch made"):
            await session.turn("/make", person)
    assert not person.answers and not (project / "made").exists()
