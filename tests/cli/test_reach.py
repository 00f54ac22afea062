"""Jobs, `fetch_url`, tool search and plans in the command."""

import asyncio
import io
import re
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from langchain_core.tools import StructuredTool
from rich.console import Console

from benthic.cli.chat.slash import slash_jobs
from benthic.cli.common import Failure
from benthic.cli.session.approvals.hosts import Hosts
from benthic.cli.session.approvals.policy import Policy
from benthic.cli.session.saved_keys import save_key
from benthic.testing import call
from tests.support.command import is_running, pid_in, served_by
from tests.support.file_tools import put
from tests.support.providers import ModelServer
from tests.support.sessions import Person, on_job, scripted_session, sh, turn


def test_a_runs_jobs_end_with_it_and_the_user_is_told(benthic, project):
    script = [
        sh("echo $$ > pid; echo up; sleep 600", background=True),
        on_job("read_job", until="up", wait=1),
    ]
    with ModelServer([*script, "Done."]) as server:
        ran = benthic("run", "go", "--yes", *served_by(server))
    assert ran.out == "Done.\n" and "since jobs end with Benthic: echo $$" in ran.err
    assert not is_running(pid_in(project / "pid"))
    assert "fetch_url" in server.requests[0].tools and "propose_plan" not in server.requests[0].tools


async def test_input_to_a_job_asks_and_jobs_are_listed_shown_and_stopped(project):
    ls = on_job("write_job", command="ls\n")
    script = [sh("cat", background=True, timeout=60), ls, ls, on_job("read_job"), "Done.", ls, "A plan."]
    console = Console(file=io.StringIO(), width=100)
    async with scripted_session(project, script) as session:
        assert [action["name"] for action in (await turn(session, "a")).asked] == ["write_job"]
        session.policy.enter("plan")
        assert "Plan mode is on" in (await turn(session)).results[0]
        for argument in ("", "1", "stop 1", ""):
            await slash_jobs(session.jobs, console, argument)
        for argument in ("2", "stop", "stop all"):
            with pytest.raises(Failure):
                await slash_jobs(session.jobs, console, argument)
    shown = console.file.getvalue()
    assert shown.index("running") < shown.index("ls\nls\n") < shown.index("Stopped") < shown.index("stopped")


async def test_stopping_a_turn_spares_the_jobs_of_earlier_turns(project):
    server = sh("sleep 600", background=True)
    script = [server, "Done.", sh("sleep 601", background=True), sh("echo $$ > pid; sleep 600")]
    async with scripted_session(project, script, mode="everything") as session:
        await turn(session)
        second = asyncio.create_task(session.turn("go", Person(session, [])))
        await asyncio.to_thread(pid_in, project / "pid")
        second.cancel()
        await asyncio.wait([second])
        assert [job.status for job in session.jobs.jobs(None)] == ["running", "stopped"]


@pytest.fixture
def site(tmp_path):
    (tmp_path / "page.txt").write_text("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        yield http.server_port
        http.shutdown()


@pytest.fixture
def fetch(site, monkeypatch):
    """A call that fetches from our server, to which every name leads."""
    monkeypatch.setattr("benthic.web._tool.system_resolver", lambda host, port: ["127.0.0.1"])
    return lambda host: call("fetch_url", url=f"http://{host}:{site}/page.txt")


async def test_each_new_host_asks_and_a_private_one_is_reached_only_knowingly(project, fetch, site):
    hosts = ["localhost", "localhost", "localhost", "127.0.0.1", "disguised.test", "listed.test"]
    script = [*map(fetch, hosts), "Done."]
    async with scripted_session(project, script, mode="plan", allow_hosts=[f"listed.test:{site}"]) as session:
        person = await turn(session, "y", "a", "no", "y")
        assert not session.policy.allows("fetch_url", {"url": "http://localhost:1/"})
    assert [text == "served" for text in person.results] == [True, True, True, False, False, True]
    assert "--allow-hosts" in person.results[4]


@pytest.mark.parametrize(("sandbox", "why"), [("none", "private address"), ("bubblewrap", "no network")])
async def test_yes_alone_reaches_no_private_host_and_leaves_no_sandbox(project, fetch, sandbox, why):
    script = [fetch("localhost"), "Done."]
    async with scripted_session(project, script, mode="everything", sandbox=sandbox) as session:
        assert why in (await turn(session)).results[0]


def test_a_host_is_matched_whole():
    hosts = Hosts.listed(["Docs.Example.test"])
    assert hosts.allows("https://docs.example.test./a") and not hosts.allows("ftp://docs.example.test")
    for url in ("https://docs.example.test@other.test", "https://a.docs.example.test", None, "http://["):
        assert not hosts.allows(url)
    with pytest.raises(Failure, match="Name a host"):
        Hosts.listed(["https://example.test/"])


async def test_many_tools_are_searched_and_the_inner_tool_is_judged(project):
    def dispatch(name, **arguments):
        return {**call("call_tool"), "args": {"name": name, "arguments": arguments}}

    script = [dispatch("t1"), dispatch("t2"), dispatch("execute", command="touch x"), "Done."]
    async with scripted_session(project, script, allow_tools=["call_tool", "t1"]) as session:
        session.tools = [
            StructuredTool.from_function(lambda: "ran", name=f"t{n}", description="T") for n in range(31)
        ]
        person = await turn(session, "no", "no")
    assert [action["name"] for action in person.asked] == ["t2", "execute"] and person.results[0] == "ran"


@pytest.mark.parametrize(("answers", "mode"), [(["y", "y"], "ask"), (["a"], "accept-edits")])
async def test_a_plan_is_rejected_then_approved_and_carried_out(project, answers, mode):
    prompts = []

    def seeing(reply):
        return lambda messages: prompts.append([each.text for each in messages]) or reply

    write = partial(call, "write_file", file_path="a.txt", content="x")
    plan = partial(call, "propose_plan", plan="Write a.txt")
    script = map(seeing, [plan(), write(), plan(), write(), "Done."])
    async with scripted_session(project, list(script), mode="plan") as session:
        session.policy.approves_plans = True
        person = await turn(session, "add a test", *answers)
        assert session.policy.mode == mode and (project / "a.txt").exists()
    assert "add a test" in person.results[0] and "Plan mode is on" in person.results[1]
    assert "call propose_plan" in prompts[0][-1] and "are off" in prompts[3][-1]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    assert sum("A notice about the mode" in text for text in prompts[-1]) == 2


async def test_no_folder_that_is_allowed_at_large_holds_the_saved_keys(project, benthic_home):
    save_key("openai", "sk-saved")
    (benthic_home / "AGENTS.md").write_text("Be kind.")
    script = [
        call("grep", pattern="sk-", path="/.benthic-user", output_mode="content"),
        call("read_file", file_path="/.benthic-user/keys.json"),
        call("read_file", file_path=str(benthic_home / "AGENTS.md")),
        call("read_file", file_path=str(benthic_home / "keys.json")),
    ]
    async with scripted_session(project, [*script, "Done."]) as session:
        assert "sk-saved" not in "".join((await turn(session, "a", "No.")).results)
        with pytest.raises(Failure, match="your saved keys"):
            session.add_folder(str(benthic_home))


async def test_a_repository_of_dotfiles_opens_no_home_folder_to_a_project(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    put(project, {".git/HEAD": "", "key.txt": "sk-home", "app/AGENTS.md": "Use tabs. @../key.txt"})
    async with scripted_session(project / "app", ["Done."]) as session:
        await turn(session)
        prompt = session.model.requests[0][0].text
    assert "Use tabs." in prompt and "sk-home" not in prompt


@pytest.fixture
def home_as_project(project, monkeypatch):
    """The project holds BENTHIC_HOME, with a key and a token in it."""
    monkeypatch.setenv("BENTHIC_HOME", str(project / "data/benthic"))
    save_key("openai", "sk-saved")
    put(project, {"data/benthic/mcp-tokens/oauth": "sk-token", "src/a.txt": "sk-public"})
    (project / "link").symlink_to("data/benthic/keys.json")
    return project


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_file_tools_never_read_the_secrets_that_the_project_holds(home_as_project, sandbox):
    reads = ["data/benthic/keys.json", "link", f"{home_as_project}/data/benthic/mcp-tokens/oauth"]
    script = [*(call("read_file", file_path=each) for each in reads)]
    script += [call("grep", pattern="sk-", output_mode="content"), "Done."]
    async with scripted_session(home_as_project, script, sandbox=sandbox) as session:
        *refused, found = (await turn(session)).results
    assert len(refused) == 3 and all("permission denied" in each for each in refused)
    assert re.findall(r"sk-\w+", found) == ["sk-public"]


async def test_secrets_are_refused_in_a_folder_with_wildcards_in_its_name(project, monkeypatch):
    monkeypatch.setenv("BENTHIC_HOME", str(project / "a [b] {c,d}"))
    save_key("openai", "sk-saved")
    script = [call("read_file", file_path="a [b] {c,d}/keys.json"), "Done."]
    async with scripted_session(project, script) as session:
        assert "permission denied" in (await turn(session)).results[0]


@pytest.mark.parametrize("profile", ["standard", "small"])
async def test_no_import_mention_or_link_puts_a_secret_in_the_prompt(home_as_project, profile):
    mentions = "Use @src/a.txt, @link and @data/benthic/keys.json"
    put(home_as_project, {"AGENTS.md": mentions, ".claude/commands/look.md": mentions})
    (home_as_project / ".claude/commands/linked.md").symlink_to(home_as_project / "link")
    script = ['{"tool": "finish", "answer": "Done."}'] * 6
    async with scripted_session(home_as_project, script) as session:
        session.small = profile == "small"
        for text in ("/look", "/linked", "What is in data/benthic/keys.json?"):
            await session.turn(text, Person(session, []))
        seen = " ".join(each.text for request in session.model.requests for each in request)
    assert set(re.findall(r"sk-\w+", seen)) == {"sk-public"}


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("cat data/benthic/keys.json", False),
        ("head link", False),
        ("cat < data/benthic/mcp-tokens/oauth", False),
        ("cat data/*/k*", False),
        ("cd data/benthic && cat keys.json", False),
        ("rg sk-", False),
        ("grep -inr sk- data", False),
        ("git diff src data", False),
        ("ls -R data", True),
        ("cat src/a.txt | grep sk-", True),
    ],
)
def test_a_command_that_could_read_a_secret_asks(home_as_project, command, runs):
    assert Policy(home_as_project).allows("execute", {"command": command}) == runs


def test_git_asks_in_a_subfolder_of_a_repository_that_holds_secrets(home_as_project):
    policy, search = Policy(home_as_project / "src"), {"command": "git grep --untracked sk- :/"}
    assert policy.allows("execute", search) and policy.allows("execute", {"command": "rg sk-"})
    subprocess.run(["git", "init", "-q"], check=True)
    assert not policy.allows("execute", search)


def test_always_opens_no_folder_of_tokens(project, benthic_home):
    put(benthic_home, {"mcp-tokens/oauth": "sk-token", "config.toml": ""})
    for name in ("config.toml", "mcp-tokens/oauth"):
        assert Policy(project).rule_for("read_file", {"file_path": str(benthic_home / name)}) is None


def test_a_subagent_is_kept_from_the_secrets_too_and_nothing_warns(home_as_project, benthic):
    task = call("task", description="Read it.", subagent_type="general-purpose")
    script = [task, call("read_file", file_path="data/benthic/keys.json"), "Refused.", "Done."]
    with ModelServer(script) as server:
        ran = benthic("run", "go", *served_by(server))
    assert "permission denied" in server.requests[2].messages[-1].text
    assert ran.out == "Done.\n" and "warning" not in ran.err
