import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benthic.cli.common import memory_folder
from benthic.cli.memory import app, slash
from benthic.cli.session.learning import finish_learning
from benthic.cli.settings import Settings
from benthic.memory import Learning
from tests.support.learning import TOKEN, ListEngine, agent_with, config, remember, skill, texts
from tests.support.providers import ModelServer
from tests.support.services import wait_for

ENGINE = ListEngine()


@pytest.fixture(autouse=True)
def outside_any_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def learning():
    with Learning(memory_folder(), write_approval="queue") as learning:
        yield learning


def memory(*args, status=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def talk(learning, text, *replies, thread="1"):
    agent_with(learning, [*replies, "OK"])[0].invoke({"messages": [text]}, config(thread, "default"))


def editor(monkeypatch, code):
    script = f"import sys, pathlib; f = pathlib.Path(sys.argv[1]); t = f.read_text('utf-8'); {code}"
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))


def test_add_show_history_and_undo():
    assert "Nothing yet." in memory()
    memory("add", "user", "Likes [bold]tea[/bold]")
    memory("--user", "bob", "add", "memory", "Uses pnpm")
    assert "- Likes [bold]tea[/bold]  (20" in memory("show")
    assert "pnpm" not in memory("show")
    assert "secret" in memory("add", "user", TOKEN, status=1)
    memory("remove", "user", "tea")
    assert "-Likes [bold]tea" in memory("history", "--diff")
    assert "+Likes [bold]tea" in memory("undo")
    assert "no change 9" in memory("undo", 9, status=1)


def test_stored_text_is_printed_as_text(learning):
    talk(learning, "The walrus said \x1b[2J\x1b]0;title\x07", thread="\x1b[31m")
    for output in (memory("search", "walrus?"), slash(learning, "memory", "search walrus")):
        assert "The walrus said \\x1b[2J" in output
        assert "\x1b" not in output


def test_edit_keeps_dates_and_concurrent_writes(learning, monkeypatch):
    me = learning.of()
    me.add("user", "Likes tea")
    me.add("user", "Lives in Oslo")
    kept = me.entries("user")[0]
    meanwhile = f"Learning({str(memory_folder())!r}).of().add('user', 'Has a cat')"
    change = "f.write_bytes(t.replace('Oslo', 'Rome').replace('\\n', '\\r\\n').encode('utf-8-sig'))"
    editor(monkeypatch, f"from benthic.memory import Learning; {meanwhile}; {change}")
    memory("edit", "user")
    assert texts(learning, user="default") == ["Likes tea", "Has a cat", "Lives in Rome"]
    assert me.entries("user")[0] == kept


def test_a_refused_edit_is_not_lost(learning, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    learning.of().write_skill("release", skill("release", "Release it", "Run make."))
    editor(monkeypatch, f"f.write_text(t + {TOKEN!r})")
    kept = memory("edit", "release", status=1).split("Your text is in ")[1].strip()
    assert TOKEN in (tmp_path / kept).read_text()
    editor(monkeypatch, "f.write_text(t + 'Then rest.')")
    memory("edit", "release")
    memory("pin", "release")
    assert "Run make.\nThen rest." in memory("skills", "release")
    assert "release (pinned" in slash(learning, "skills", "")
    memory("delete-skill", "release")
    assert "no learned skill" in slash(learning, "skills", "release")


def test_the_queue(learning):
    talk(learning, "Hello.", *map(remember, ["Likes tea", "Likes opera", "Has a cat"]))
    assert "approval: 3" in slash(learning, "memory", "")
    assert "+Likes opera" in memory("approve")
    assert texts(learning, user="default") == []
    assert "rejected" in slash(learning, "memory", "reject 2")
    assert "it is rejected" in memory("approve", 2, 1, status=1)
    memory("approve", "--all")
    assert texts(learning, user="default") == ["Likes tea", "Has a cat"]
    assert slash(learning, "memory", "approve all of it").startswith("Usage")


def test_import_export_and_forget(tmp_path):
    (tmp_path / "USER.md").write_text("Likes tea\n§\n喜欢草莓", encoding="utf-8")
    assert "imported: 2" in memory("import", tmp_path)
    assert "doesn't exist" in memory("import", tmp_path / "none", status=1)
    memory("export", tmp_path / "out")
    assert (tmp_path / "out/USER.md").read_bytes() == "Likes tea\n§\n喜欢草莓".encode()
    assert "--yes" in memory("forget", status=1)
    memory("forget", "--yes")
    assert "tea" not in memory("show") + memory("history")


def test_forget_reaches_an_applications_database_and_engine(postgres_url, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with Learning(postgres_url, engine=ENGINE, review_every=0) as learning:
        talk(learning, "I keep bees.")
        assert learning.flush()
    assert "ListEngine" in memory("--where", postgres_url, "forget", "default", "--yes", status=1)
    assert ENGINE.turns
    memory("--where", postgres_url, "forget", "--yes", "--engine", f"{__name__}:ENGINE")
    assert ENGINE.turns == []


def test_reviews_finish_after_the_command_has_left(learning, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)))
    finish_learning(learning, Settings(model="openai:any"))
    assert started == []
    talk(learning, "I like tea.")
    with ModelServer([remember("Likes tea"), "Done."]) as server:
        finish_learning(learning, Settings(model="openai:any", base_url=server.url + "/v1"))
        wait_for(lambda: started[0].poll() is not None, "the review's process")
    assert (started[0].returncode, texts(learning, user="default")) == (0, ["Likes tea"])


def test_the_background_review_uses_the_chosen_openai_api(learning, monkeypatch):
    commands = []
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: commands.append(command))
    talk(learning, "I like tea.")
    with ModelServer([]) as server:
        settings = Settings(model="openai:any", base_url=server.url + "/v1", openai_api="responses")
        finish_learning(learning, settings)
        [command] = commands
        made = []
        monkeypatch.setattr(
            "benthic._core.models.resolve_model", lambda _, **arguments: made.append(arguments)
        )
        monkeypatch.setattr("benthic.memory.Learning.flush", lambda *_: True)
        memory(*command[command.index("review") :], "--base-url", server.url + "/v1")
    assert made[0]["use_responses_api"] is True
