"""The graphs that test_server.py serves."""

import time
from pathlib import Path

from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call


def wait_for(path: str) -> str:
    """Wait until a file exists."""
    for _ in range(1200):
        if Path(path).exists():
            break
        time.sleep(0.05)
    return "it came"


def boss(messages):
    last = messages[-1]
    if last.text == "write":
        return call("write_file", file_path="/a", content="x")
    if last.text.startswith("start "):
        return call("start_async_task", description=last.text[6:], subagent_type="worker")
    return f"seen: {last.text}"


def worker(messages):
    last = messages[-1]
    if last.text.startswith("/"):
        return call("wait_for", path=last.text)
    return call("delete", file_path="/a") if last.text == "risky" else f"did: {last.text}"


remote = {"name": "worker", "description": "Works.", "graph_id": "worker"}
boss_graph = create_deep_agent(ScriptedModel(boss), subagents=[remote], interrupt_on={"write_file": True})
worker_graph = create_deep_agent(ScriptedModel(worker), [wait_for], interrupt_on={"delete": True})
