"""The start of a process. The scripted model's imports, LangChain's core, are in both libraries' time."""

import os
import pty
import socket
import subprocess
import sys
import time
from pathlib import Path

from meters import wall_ms

FIRST_CALL = """
import os
from {library} import create_deep_agent
from model import Model
create_deep_agent(Model(lambda messages: os._exit(42))).invoke({{"messages": ["Go."]}})
"""


def first_call(library, size, folder):
    command = [sys.executable, "-c", FIRST_CALL.format(library=library.__name__)]
    spent, ended = wall_ms(lambda: subprocess.run(command, cwd=Path(__file__).parent, check=False), times=2)
    assert ended.returncode == 42, "the model was not called"
    return {"ms": spent}


def command_help(library, size, folder):
    command = [Path(sys.executable).with_name("benthic"), "--help"]
    spent, ended = wall_ms(lambda: subprocess.run(command, capture_output=True, check=True), times=5)
    assert b"run" in ended.stdout
    return {"ms": spent}


def chat_prompt(library, size, folder):
    """From starting the chat in a pseudo-terminal until its prompt is drawn. The best of five."""
    # With no model, the chat would start by asking for one. This server never has to answer.
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = ["--model", "local", "--base-url", f"http://127.0.0.1:{server.getsockname()[1]}/v1"]
        spans = [_until_prompt(folder, flags) for _ in range(5)]
    return {"ms": min(wall for wall, _ in spans), "cpu ms": min(cpu for _, cpu in spans)}


def _until_prompt(folder, flags):
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("benthic"), *flags]
    environment = {"TERM": "xterm-256color", "BENTHIC_HOME": str(Path(folder) / "home")}
    began, shown = time.perf_counter(), b""
    chat = subprocess.Popen(command, cwd=folder, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    while b"Starting" not in shown:
        shown += os.read(ours, 4096)
    wall = time.perf_counter() - began
    chat.kill()
    _, chat.returncode, used = os.wait4(chat.pid, 0)
    os.close(ours)
    return wall * 1000, (used.ru_utime + used.ru_stime) * 1000
