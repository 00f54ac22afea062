"""Packages that depend on deepagents, installed as docs/migrating.md says and run under the alias."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.services import ROOT, TOOLS, missing


def test_quickjs_acp_and_the_sandbox_providers_run_on_benthic(tmp_path):
    python = TOOLS / "ecosystem/bin/python"
    if not python.exists():
        missing("langchain-quickjs", "run .ci/install ecosystem")
    command = [python, "-m", "benthic.compat", Path(__file__).with_name("ecosystem.py"), tmp_path]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["module"] == "benthic.graph"

    for turn in (report["quickjs"], report["quickjs async"]):
        assert turn["prompt"].startswith("Be brief.") and "tools.readFile" in turn["prompt"]
        assert "42 / Hello." in turn["result"]
        assert turn["files"] == {"/sum.txt": "42"}

    acp = report["acp"]
    kinds = {update["session_update"] for update in acp["updates"]}
    said = [
        one["content"]["text"] for one in acp["updates"] if one["session_update"] == "agent_message_chunk"
    ]
    assert acp["stop"] == "end_turn" and "".join(said).endswith("Written.")
    assert kinds >= {"plan", "tool_call", "tool_call_update"}
    assert len(acp["asked"]) == 1 and "hello.txt" in acp["asked"][0]

    assert list(report["providers"].values()) == [True] * 4
    assert report["modal"] == "success" and (tmp_path / "hello.txt").read_text() == "hello again"
