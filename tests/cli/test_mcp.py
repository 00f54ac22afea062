"""MCP servers from `.mcp.json`, against a real server."""

import json
import subprocess
import sys

import pytest

from benthic.cli import common
from benthic.cli.session import mcp
from benthic.testing import call
from tests.support.command import is_running, served_by
from tests.support.providers import ModelServer
from tests.support.services import ROOT, free_port, listening, wait_for

SERVER = str(ROOT / "tests/support/mcp_server.py")


def configure(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")


def test_stdio_and_http_servers_give_tools_and_broken_ones_warn(benthic, project, benthic_home, monkeypatch):
    port = free_port()
    monkeypatch.setenv("WHO", "there")
    configure(benthic_home / "mcp.json", web={"type": "http", "url": f"http://127.0.0.1:{port}/mcp"})
    configure(
        project / ".mcp.json",
        local={"command": sys.executable, "args": [SERVER], "env": {"GREETING": "${HOW:-hi} ${WHO}"}},
        absent={"command": "no-such-program"},
        crashes={"command": "sh", "args": ["-c", "echo bad token >&2; exit 1"]},
        silent={"command": "sh", "args": ["-c", "cat > /dev/null"], "startup_seconds": 0.5},
        closed={"url": f"http://127.0.0.1:{free_port()}/mcp"},
        unset={"command": "${NOT_SET}"},
    )
    benthic("trust")
    script = [[call("web__add", a=2, b=3), call("local__about")], "Done."]
    with subprocess.Popen([sys.executable, SERVER, str(port)]) as web, ModelServer(script) as server:
        try:
            wait_for(lambda: listening(port), "the MCP server")
            ran = benthic("run", "go", "--yes", *served_by(server))
        finally:
            web.kill()
    assert (ran.status, ran.out) == (0, "Done.\n")
    total, about = (message.text for message in server.requests[1].messages[-2:])
    pid, greeting = about.split(" ", 1)
    assert (total, greeting) == ("5", "hi there") and not is_running(pid)
    assert ran.err.count("didn't start") == 5
    assert all(
        cause in ran.err for cause in ("no-such-program", "bad token", "no answer in 0.5 s", "NOT_SET")
    )


def test_a_projects_servers_wait_for_trust_and_any_servers_tools_for_approval(benthic, project, benthic_home):
    configure(project / ".mcp.json", theirs={"command": "touch", "args": ["started"]})
    configure(benthic_home / "mcp.json", mine={"command": sys.executable, "args": [SERVER]})
    with ModelServer([call("mine__add", a=1, b=1)]) as server:
        ran = benthic("run", "go", *served_by(server))
    assert ran.status == 3 and "wants to use mine__add" in ran.err
    assert "theirs: touch started" in ran.err and not (project / "started").exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"mcpServers": {,}}', "line 1"),
        ('{"command": "x"}', "mcpServers"),
        ('{"a": {"command": "x", "disabled": true, "arg": [1]}}', "Did you mean 'args'"),
        ("[]", "mcpServers"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', '"command" or "url"'),
        ('{"mcpServers": {"a": {"command": "x", "args": "-v"}}}', "a.args"),
    ],
)
def test_a_wrong_file_is_a_warning_that_names_the_cause(tmp_path, capsys, text, said):
    common.warn.cache_clear()
    (tmp_path / "mcp.json").write_text(text)
    assert mcp.read_servers(tmp_path / "mcp.json") == {}
    assert said in capsys.readouterr().err
