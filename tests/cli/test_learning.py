"""Learning as a user of the command meets it."""

import subprocess
import sys

import pytest

from benthic.cli.common import home, memory_folder
from benthic.cli.memory import slash
from benthic.cli.session.learning import project_of
from benthic.cli.settings import Settings
from benthic.memory import Learning
from benthic.testing import call
from tests.support.command import benthic, project, served_by  # noqa: F401
from tests.support.learning import TOKEN, create, remember, skill
from tests.support.providers import HttpError, ModelServer

# ruff: noqa: F811

ENGINE = """
class Engine:
    def store(self, user_id, thread_id, messages): ...
    def recall(self, user_id, query, limit=5): return ["Keeps bees"]
    def forget(self, user_id): ...
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, "-C", folder, *arguments], check=True, capture_output=True)


def talk(benthic, text, *replies, thread="t", flags=()):
    """Run a turn of a named thread, which starts no review. The result, and the first request."""
    with ModelServer([*replies, "OK"]) as server:
        ran = benthic("run", text, "-t", thread, *served_by(server, learning=True), *flags)
    assert ran.status == 0, ran.err
    return ran, "\n".join(message.text for message in server.requests[0].messages)


def review(benthic, *replies):
    """Run the waiting reviews. The result, and the requests as text."""
    with ModelServer(list(replies)) as server:
        ran = benthic("memory", "review", "--model=openai:gpt-4.1", f"--base-url={server.url}/v1")
    return ran, "\n".join(message.text for request in server.requests for message in request.messages)


@pytest.mark.parametrize(
    "origin",
    [
        "git@example.com:team/shop.git",
        f"https://ann:{TOKEN}@Example.com:8443/team/shop/",
        "ssh://git@example.com:22/team/shop.git",
    ],
)
def test_clones_subfolders_and_worktrees_are_one_project(project, origin):
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "Start")
    git(project, "worktree", "add", "../copy")
    (project / "src").mkdir()
    folders = [project, project / "src", project.parent / "copy"]
    assert len({project_of(folder, Settings()) for folder in folders}) == 1
    git(project, "remote", "add", "origin", origin)
    assert {project_of(folder, Settings()) for folder in folders} == {"example.com/team/shop"}
    assert project_of(project, Settings(memory_project="mine")) == "mine"


def test_a_projects_rule_stays_in_that_project(benthic, project, monkeypatch):
    git(project, "init")
    talk(benthic, "We push straight to main here.")
    assert "add to notes of" in review(benthic, remember("Pushes straight to main", "memory"), "Done.")[0].out
    benthic("memory", "--everywhere", "add", "memory", "Runs Debian")
    git(project, "remote", "add", "origin", "git@example.com:team/shop.git")  # which loses nothing
    assert "Pushes straight" in talk(benthic, "Hello.", thread="again")[1]

    monkeypatch.chdir(project.parent)
    _, request = talk(benthic, "Hello.", thread="other")
    assert "Runs Debian" in request and "Pushes straight" not in request
    assert "Other projects" in benthic("memory").out
    assert "(another project: " in benthic("memory", "search", "push", "main").out


def test_rewind_takes_a_turn_out_of_search_and_review(benthic):
    talk(benthic, "The otter is first.")
    talk(benthic, "The heron is second.")
    assert benthic("rewind", "--thread", "t").status == 0
    assert "Nothing found" in benthic("memory", "search", "heron").out
    _, read = review(benthic, "Done.")
    assert "otter" in read and "heron" not in read


def test_plan_modes_refusal_is_not_the_users_words(benthic):
    talk(benthic, "Write it.", call("write_file", file_path="a.txt", content="x"), flags=["--mode=plan"])
    _, read = review(benthic, "Done.")
    assert "Plan mode" in read and read.count('{"user"') == 1


def test_settings_reach_approval_sizes_and_an_engine(benthic, project, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (home() / "my_engine.py").write_text(ENGINE)
    (home() / "config.toml").write_text(
        'memory_approval = true\nuser_chars = 30\nmemory_engine = "my_engine:Engine"\n'
    )
    ran, request = talk(benthic, "I like tea.", remember("Likes tea"))
    assert "Keeps bees" in request and "benthic memory pending" in ran.err
    benthic("memory", "approve", "--all")
    assert "pin in profile" in benthic("memory", "pin", "user", "tea").out
    benthic("memory", "add", "user", "Owns a canoe")
    assert "archived" in benthic("memory", "add", "user", "Owns a bicycle").out
    shown = benthic("memory").out
    assert "Likes tea" in shown and "pinned" in shown and "canoe" not in shown

    (project / "benthic.toml").write_text("memory_approval = false\n")
    assert "for all projects" in benthic("memory").err


def test_a_mistyped_review_model_is_reported(benthic):
    talk(benthic, "I like tea.")
    assert review(benthic, HttpError(404, "The model gpt-typo does not exist"))[0].status == 1
    assert "gpt-typo does not exist" in talk(benthic, "Hello.", thread="next")[0].err
    with ModelServer(["OK", HttpError(404, "The model gpt-typo does not exist")]) as server:
        ran = benthic("doctor", *served_by(server, learning=True), "--review-model=openai:gpt-typo")
    assert ran.status == 1 and "FAIL learning" in ran.out and "gpt-typo" in ran.out


def test_a_key_in_the_first_message_is_masked_in_the_title(benthic):
    talk(benthic, f"Use {TOKEN} to push.")
    assert "Use [secret] to push." in benthic("threads", "--json").out
    assert TOKEN.encode() not in (home() / "threads.sqlite").read_bytes()


@pytest.mark.parametrize("origin", [None, "git@example.com:team/shop.git"])
def test_an_export_reaches_a_clone_at_another_path(benthic, project, tmp_path, monkeypatch, origin):
    git(project, "init")
    old_name = project_of(project, Settings())
    talk(benthic, "The walrus port is 8443.", remember("Tests run with make check", "memory"))
    if origin:
        git(project, "remote", "add", "origin", origin)
    benthic("memory", "export", tmp_path / "export")

    monkeypatch.chdir(project.rename(tmp_path / "clone"))
    monkeypatch.setenv("BENTHIC_HOME", str(tmp_path / "other home"))
    imported = benthic("memory", "import", tmp_path / "export")
    assert ("rename-project" in imported.out) == (origin is None)
    if origin is None:
        assert benthic("memory", "rename-project", old_name).status == 0
    assert "make check" in talk(benthic, "Hello.")[1]
    found = benthic("memory", "search", "walrus").out
    assert "8443" in found and "another project" not in found


def test_the_chat_pins_and_removes():
    with Learning(memory_folder(), project="shop") as learning:
        memory = learning.of()
        memory.add("user", "Allergic to Peanuts")
        memory.add("memory", "Runs make")
        memory.in_project(None).add("memory", "Runs Debian")
        memory.write_skill("ship", skill("ship", "Ship it", "Run helm."))
        assert "pin in profile" in slash(learning, "memory", "pin peanuts")
        assert "unpin in profile" in slash(learning, "memory", "unpin user peanuts")
        assert "2 entries hold" in slash(learning, "memory", "pin runs")
        assert "remove from notes: Runs Debian" in slash(learning, "memory", "remove debian")
        slash(learning, "memory", "pin ship")
        assert memory.skills()[0].status == "pinned"


def test_skills_show_their_uses_and_passing_checks(benthic, project):
    talk(benthic, "Keep it.", create("backup"))
    reads = {
        "true": call("skill_manage", action="view", name="backup"),
        "false": call("read_file", file_path="/learned-skills/backup/SKILL.md"),
    }
    for outcome, read in reads.items():
        (project / "check.sh").write_text(outcome)
        flags = ["--allow-commands=sh check.sh", "--sandbox=none"]
        talk(benthic, "Back up.", read, call("execute", command="sh check.sh"), thread=outcome, flags=flags)
    assert "Uses: 2, with a passing check: 1." in benthic("memory", "skills").out
