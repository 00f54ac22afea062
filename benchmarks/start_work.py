"""The start of a process. The scripted model's imports, LangChain's core, are in both libraries' time."""

import subprocess
import sys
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
