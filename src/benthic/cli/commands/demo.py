"""`benthic demo`: a small project with a failing test, and an agent that fixes it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

from langchain_core.messages import AIMessage, ToolCall

from benthic.cli.chat import describe
from benthic.cli.chat.terminal import console
from benthic.cli.commands.run import exit_status, print_answer, run_turn
from benthic.cli.common import safe
from benthic.cli.session.opening import open_session
from benthic.cli.settings import load_settings
from benthic.testing import ScriptedModel, call

_TEST = f"{'python' if os.name == 'nt' else 'python3'} -B -m unittest"
_TASK = f"A test of this project fails. Plan, have a subagent find the cause, fix it, and run `{_TEST}`."
_FILES = {
    "tides.py": '''"""Tide tables."""


def tidal_range(heights):
    """The distance between the highest and the lowest water."""
    return max(heights) - heights[0]
''',
    "test_tides.py": """import unittest

from tides import tidal_range


class TidalRange(unittest.TestCase):
    def test_rising_water(self):
        self.assertEqual(tidal_range([1, 3, 4]), 3)

    def test_falling_water(self):
        self.assertEqual(tidal_range([2, 5, 1]), 4)
""",
}
_STEPS = ("Run the tests", "Find the cause", "Fix it and test again")


async def run_demo(flags: Mapping[str, Any]) -> int:
    errors = console(stderr=True)
    if "model" in flags or "base_url" in flags:
        model, who = None, "a real model"
        # A real model may run anything, so it asks before commands as it would anywhere else.
        users = load_settings(Path.cwd(), flags, trusted=False)
        flags = {key: getattr(users, key) for key in users.explicit}
    else:
        model, who = _scripted_model(), "a scripted model (--model gives the job to a real one)"
    settings = {"mode": "accept-edits", **flags, "allow_commands": [_TEST], "learning": False}
    with tempfile.TemporaryDirectory(prefix="benthic-demo-") as scratch:
        folder = Path(scratch, "tides").resolve()
        folder.mkdir()
        for name, text in _FILES.items():
            (folder / name).write_text(text)
        errors.print(f"Real tools in a temporary folder, and {who}.", style="dim")
        errors.print(f"> {_TASK}\n", style="bold")
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        with patch.dict(os.environ, BENTHIC_HOME=str(Path(scratch, "home")), PATH=path):
            async with open_session(folder, settings, model=model) as session:
                outcome = await run_turn(session, _TASK)
                changes = session.journal.changes(session.thread_id)
        print_answer(outcome)
        for change in changes:
            errors.print(
                "", describe.diff(describe.unified(change.path, change.before, change.after)), sep="\n"
            )
        if outcome.pending:
            errors.print("This needs approval, and there is no terminal to ask on. Pass --yes.")
        return exit_status(outcome) or _check(folder)


def _check(folder: Path) -> int:
    """Run the original tests apart from the agent, rather than take its word."""
    (folder / "test_tides.py").write_text(_FILES["test_tides.py"])
    ran = subprocess.run(
        [sys.executable, "-B", "-m", "unittest"], cwd=folder, capture_output=True, timeout=60
    )
    errors = console(stderr=True)
    if ran.returncode != 0:
        errors.print(f"\n{safe(ran.stderr.decode(errors='replace'))}The tests still fail.", style="bold")
        return 1
    errors.print("\nChecked again: the tests pass.", style="bold")
    return 0


def _scripted_model() -> ScriptedModel:
    def plan(done: int) -> ToolCall:
        status = ["completed"] * done + ["in_progress"] + ["pending"] * len(_STEPS)
        return call("write_todos", todos=[{"content": s, "status": status[n]} for n, s in enumerate(_STEPS)])

    job = "Find why test_falling_water fails"
    fix = call("edit_file", file_path="/tides.py", old_string="heights[0]", new_string="min(heights)")
    script: list[Any] = [
        [plan(0), call("execute", command=_TEST)],
        [plan(1), call("task", subagent_type="general-purpose", description=job)],
        call("grep", pattern="def tidal_range"),
        call("read_file", file_path="/tides.py"),
        "tidal_range in /tides.py subtracts the first height, not the lowest.",
        AIMessage("The function takes the *first* height for the lowest.", tool_calls=[plan(2), fix]),
        call("execute", command=_TEST),
        plan(3),
        "Fixed `tidal_range`: it now subtracts `min(heights)`. Both tests pass.",
    ]
    return ScriptedModel(script, delay=0.4 if sys.stderr.isatty() else 0)
