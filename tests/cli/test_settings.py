"""Settings, trust, the project's own files, and `benthic doctor`."""

import pytest

from benthic.cli.common import Failure
from benthic.cli.settings import load_settings, settings_needing_trust
from benthic.testing import call
from tests.support.command import served_by
from tests.support.providers import HttpError, ModelServer


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def test_each_source_overrides_the_one_before(project, benthic_home, monkeypatch):
    write(benthic_home / "config.toml", "max_tokens=1\nmax_seconds=1\nmax_model_calls=1\nmax_cost_usd=1")
    write(project / "benthic.toml", "max_seconds=2\nmax_model_calls=2\nmax_cost_usd=2")
    monkeypatch.setenv("BENTHIC_MAX_MODEL_CALLS", "3")
    monkeypatch.setenv("BENTHIC_MAX_COST_USD", "3")
    found = load_settings(project, {"max_cost_usd": 4}, trusted=True)
    assert (found.max_tokens, found.max_seconds, found.max_model_calls, found.max_cost_usd) == (1, 2, 3, 4)


def test_a_server_is_kept_for_its_own_kind_of_model_only(project, benthic_home):
    write(benthic_home / "config.toml", 'model = "qwen3:8b"\nbase_url = "http://127.0.0.1:1/v1"')
    assert load_settings(project, {"model": "llama3"}, trusted=False).base_url == "http://127.0.0.1:1/v1"
    assert load_settings(project, {"model": "anthropic:x"}, trusted=False).base_url is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(project, encoding):
    (project / "benthic.toml").write_bytes('# 设置\r\nmodel = "openai:x"\r\n'.encode(encoding))
    assert load_settings(project, {}, trusted=True).model == "openai:x"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('modle = "x"', "no setting 'modle'. Did you mean 'model'?"),
        ('base-url = "x"', "Did you mean 'base_url'?"),
        ('[benthic]\nmodel = "x"', "under no [heading]"),
        ('mode = "yolo"', "mode can't be 'yolo': it should be 'plan', 'ask'"),
        ('allow_commands = "ls"', "allow_commands can't be 'ls'"),
        ("max_tokens = true", "max_tokens can't be True"),
        ("model = x", "line 1"),
        ('\nmodel =\xa0"x"', "model =\\xa0"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(project, text, said):
    write(project / "benthic.toml", text)
    with pytest.raises(Failure, match=r"benthic\.toml") as failure:
        load_settings(project, {}, trusted=False)
    assert said in str(failure.value)


def test_a_wrong_variable_is_named(project, monkeypatch):
    monkeypatch.setenv("BENTHIC_LEARNING", "perhaps")
    with pytest.raises(Failure, match="BENTHIC_LEARNING can't be 'perhaps'"):
        load_settings(project, {}, trusted=False)


def test_an_untrusted_project_can_only_tighten(project, benthic_home):
    write(benthic_home / "config.toml", 'sandbox = "bubblewrap"\nmax_tokens = 10\nmode = "accept-edits"')
    loose = """model = "x"\nbase_url = "http://127.0.0.1:1"\nreview_model = "x"\nmode = "everything"
        sandbox = "none"\nsandbox_network = true\nsandbox_image = "x"\nmax_tokens = 11
        allow_tools = ["execute"]\nallow_commands = ["rm"]"""
    users = load_settings(project, {}, trusted=False)
    write(project / "benthic.toml", loose)
    assert load_settings(project, {}, trusted=False) == users
    assert len(settings_needing_trust(project)) == 10
    write(project / "benthic.toml", 'mode = "plan"\nmax_tokens = 9\nlearning = false')
    tight = load_settings(project, {}, trusted=False)
    assert (tight.mode, tight.max_tokens, tight.learning) == ("plan", 9, False)


def test_trust_is_given_and_taken_back(benthic, project):
    write(project / "benthic.toml", 'allow_commands = ["touch"]')
    with ModelServer(
        lambda m: "Ok." if m[-1].type == "tool" else call("execute", command="touch a")
    ) as server:
        untrusted = benthic("run", "go", *served_by(server))
        assert untrusted.status == 3 and "benthic trust" in untrusted.err
        assert 'allow_commands = ["touch"]' in benthic("trust").out
        assert benthic("run", "go", *served_by(server)).status == 0
        benthic("trust", "--revoke")
        assert benthic("run", "go", *served_by(server)).status == 3


def test_instructions_skills_and_subagents_of_the_user_and_the_project(benthic, project, benthic_home):
    write(project.parent / "dotfiles/rules.md", "Answer in French.")
    (benthic_home / "AGENTS.md").symlink_to(project.parent / "dotfiles/rules.md")
    write(project.parent / "dotfiles/private.txt", "private")
    write(project / "AGENTS.md", "Use tabs.")
    write(benthic_home / "skills/tea/SKILL.md", "---\nname: tea\ndescription: Brews tea\n---\nBoil water.")
    write(project / ".agents/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ships it\n---\nTag.")
    write(
        project / ".claude/agents/critic.md", "---\ndescription: Finds fault\nmodel: openai:x\n---\nBe harsh."
    )
    reads = [
        call("read_file", file_path=f"/.benthic-user/{p}") for p in ("skills/tea/SKILL.md", "private.txt")
    ]
    script = [reads, call("task", subagent_type="critic", description="look"), "Poor.", "Done."]
    with ModelServer(script) as server:
        ran = benthic("run", "go", *served_by(server))
    assert ran.status == 0 and "benthic trust" in ran.err
    main, after_reads, critic = (request.messages for request in server.requests[:3])
    assert all(said in main[0].text for said in ("Answer in French.", "Use tabs.", "Brews tea", "Ships it"))
    assert "Boil water." in after_reads[-2].text and "not found" in after_reads[-1].text
    assert "Be harsh." in critic[0].text and "Use tabs." in critic[0].text
    assert server.requests[2].body["model"] == "gpt-4.1"


def test_a_message_brings_the_files_that_it_names_and_none_from_outside(benthic, project, caplog):
    write(project / "my notes.txt", "first")
    write(project / "说明.md", "second")
    write(project.parent / "outside.txt", "private")
    (project / "AGENTS.md").symlink_to("../outside.txt")
    with ModelServer(["Ok."]) as server:
        ran = benthic("run", 'see @"my notes.txt", @说明.md。 @../outside.txt @nobody', *served_by(server))
    system, asked = (message.text for message in server.requests[0].messages)
    assert "first" in asked and "second" in asked and "private" not in system + asked
    assert ran.status == 0 and "link out of the project" in caplog.text


def test_doctor_tries_the_model_and_says_what_fails(benthic, project):
    with ModelServer(["OK", HttpError(401, "bad key")]) as server:
        well, ill = benthic("doctor", *served_by(server)), benthic("doctor", *served_by(server))
    assert well.status == 0 and "ok   model     openai:gpt-4.1 answers" in well.out
    assert [line[5:15].strip() for line in well.out.splitlines()] == [
        *("settings", "model", "sandbox", "ripgrep", "learning", "storage", "mcp")
    ]
    assert ill.status == 1 and "FAIL model     The API key was refused" in ill.out
    write(project / "benthic.toml", "modle = 1")
    assert "FAIL settings" in benthic("doctor").out


def test_a_subfolder_is_told_of_trusted_settings_that_do_not_reach_it(benthic, project, monkeypatch):
    for name, text in {".git/HEAD": "", "benthic.toml": 'mode = "plan"', "app/a.txt": ""}.items():
        write(project / name, text)
    benthic("trust")
    monkeypatch.chdir(project / "app")
    with ModelServer(["One.", "Two."]) as server:
        assert f"{project}/benthic.toml doesn't apply" in benthic("run", "go", *served_by(server)).err
        write(project / "app/benthic.toml", "")
        assert "doesn't apply" not in benthic("run", "go", *served_by(server)).err
