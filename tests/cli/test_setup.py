"""The first run, and `benthic setup`. Every address is that of a server on loopback."""

import importlib.util
import json
import shutil
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from benthic.cli.commands import setup
from benthic.cli.session import models
from benthic.cli.session.saved_keys import save_key, saved_key
from benthic.testing import call
from tests.support import providers
from tests.support.command import Terminal, served_by
from tests.support.providers import HttpError, ModelServer
from tests.support.services import free_port

KEY = "sk-test-0123456789"


@pytest.fixture
def answering(benthic, monkeypatch):
    """Runs `benthic setup` with these answers, all of which must be asked for."""

    def answering(*answers):
        left = list(answers)
        with monkeypatch.context() as patch:
            for stream in (sys.stdin, sys.stdout):
                patch.setattr(stream, "isatty", lambda: True)
            for asker in ("builtins.input", "getpass.getpass"):
                patch.setattr(asker, lambda _: left.pop(0))
            ran = benthic("setup")
        assert not left and KEY not in ran.out + ran.err
        return ran

    return answering


@pytest.fixture
def two_models(monkeypatch):
    listing = {"data": [{"id": "tiny"}, {"id": "qwen3:30b"}]}
    monkeypatch.setattr(providers._Handler, "do_GET", lambda self: self._json(200, listing), raising=False)


def saved(home):
    return tomllib.loads((home / "config.toml").read_text())


def test_a_first_chat_takes_a_key_that_is_never_shown_or_handed_on(benthic, benthic_home, monkeypatch):
    (benthic_home / "config.toml").write_text("# Mine\nlearning = false  # for now\n")
    script = ["OK", "Hello there.", call("execute", command="env"), "Done."]
    with ModelServer(script) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        with Terminal() as terminal:
            terminal.see("watch the demo")
            terminal.type("1", "Number:")
            terminal.see("it isn't shown")
            terminal.press(f"{KEY}\r")
            terminal.see("Model [")
            assert not server.requests
            terminal.press("\r")
            terminal.type("hi")
            terminal.see("Hello there.")
            assert KEY not in terminal.raw
        assert benthic("run", "go", "--yes").out == "Done.\n"
    assert all(KEY in str(request.headers) for request in server.requests)
    assert "PATH=" in server.requests[-1].messages[-1].text and KEY not in str(server.requests[-1].body)
    assert (benthic_home / "config.toml").read_text().startswith("# Mine\nlearning = false  # for now\nmodel")
    assert stat.S_IMODE((benthic_home / "keys.json").stat().st_mode) == 0o600
    holders = [
        path.name for path in benthic_home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]
    assert holders == ["keys.json"]


def test_a_server_gets_only_its_own_key(benthic, answering, benthic_home, two_models, monkeypatch):
    save_key("openai", "sk-for-openai")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-shell")
    with ModelServer([HttpError(401, f"Bad key {KEY}"), "OK", "Done."]) as server:
        address = server.url.removeprefix("http://")
        ran = answering("9", "6", address, KEY, "1", "n", "6", f"{server.url}/v1/", "a b", f" '{KEY}' ", "2")
        assert "refused" in ran.out and "It answers." in ran.out
        assert saved(benthic_home) == {"model": "openai:qwen3:30b", "base_url": f"{server.url}/v1"}
        assert benthic("run", "go", "--no-learning").out == "Done.\n"
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    monkeypatch.delenv("OPENAI_API_KEY")
    with ModelServer(["Done."]) as other:
        benthic("run", "go", "--no-learning", "--base-url", f"{other.url}/v1")
    assert other.requests[0].headers["authorization"] == "Bearer none"


def test_ollama_is_told_the_window_and_a_later_choice_replaces_it(answering, benthic_home, two_models):
    with ModelServer(["OK"]) as server:
        answering("5", server.url, "qwen3:30b", "lots", "16,384")
    assert saved(benthic_home) == {
        "model": "ollama:qwen3:30b",
        "base_url": server.url,
        "context_window": 16384,
    }
    assert server.requests[0].body["options"]["num_ctx"] == 16384

    path = benthic_home / "config.toml"
    path.write_text(path.read_text().replace("16384", "16384  # fits the GPU"))
    closed = f"http://127.0.0.1:{free_port()}/v1"
    ran = answering("6", "ftp://x", "6", closed, "", "later", "y")
    assert all(said in ran.out for said in ("no address", "listed no models", "Can't reach"))
    assert saved(benthic_home) == {"model": "openai:later", "base_url": closed}
    assert "# fits the GPU" in path.read_text()


def test_a_missing_package_is_named_before_a_key_is_asked_for(answering, benthic_home, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if "google" in name else find(name, *a)
    )
    ran = answering("3", "7")
    assert "pip install langchain-google-genai" in ran.out and "the tests pass" in ran.err
    assert ran.status == 0 and not (benthic_home / "config.toml").exists()


def test_without_a_terminal_the_error_lists_the_same_ways(benthic):
    for ran in (benthic("run", "go"), benthic("setup")):
        assert ran.status == 2
        assert all(way in ran.err for way in ("benthic setup", "API_KEY", "Ollama", "--base-url", "demo"))


def test_anything_that_names_a_model_skips_the_questions(project, benthic_home, monkeypatch):
    assert setup.needs_model({}, None) and setup.needs_model({"mode": "plan"}, "new")
    assert not setup.needs_model({"model": "openai:x"}, None)
    for variable in ("BENTHIC_MODEL", "GEMINI_API_KEY"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, "x")
            assert not setup.needs_model({}, None)
    (project / "benthic.toml").write_text('model = "openai:x"')
    assert not setup.needs_model({}, None)
    code = "import sys; from benthic.cli.commands.setup import *; needs_model({}, None); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"langchain_core", "pydantic", "httpx", "rich", "tomlkit"} & set(loaded.split())


def test_saved_keys_still_open_and_the_environment_wins(benthic, benthic_home, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "released/keys-1.json", benthic_home / "keys.json")
    assert saved_key("https://models.example/v1/") == "for-the-server"
    assert models.make_model("anthropic:claude-x").anthropic_api_key.get_secret_value() == "for-anthropic"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "other")
    assert models.make_model("anthropic:claude-x").anthropic_api_key.get_secret_value() == "other"
    for text, said in [("{", "is damaged"), (json.dumps({"version": 2}), "newer Benthic")]:
        (benthic_home / "keys.json").write_text(text)
        assert said in benthic("run", "go", "--model", "openai:gpt-4.1").err


def test_a_subagents_own_model_gets_the_saved_key(benthic, benthic_home, monkeypatch):
    save_key("anthropic", KEY)
    (benthic_home / "agents").mkdir()
    (benthic_home / "agents/quick.md").write_text("---\ndescription: d\nmodel: anthropic:claude-x\n---\nGo.")
    with ModelServer([call("task", subagent_type="quick", description="Look"), "Seen.", "Done."]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        assert benthic("run", "go", *served_by(server)).out == "Done.\n"
    assert [KEY in str(request.headers) for request in server.requests] == [False, True, False]
