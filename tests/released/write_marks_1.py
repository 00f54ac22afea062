"""Writes marks-1.json: a thread's messages, with the marks that the command's features leave on them.

Run from the repository's root: python -m tests.released.write_marks_1
"""

import asyncio
import json
import os
import tempfile
from pathlib import Path

from langchain_core.messages import messages_to_dict

from benthic.cli.session.opening import open_session
from benthic.testing import ScriptedModel, call
from tests.released.stored import PLACEHOLDER

STOP_ONCE = """grep -q '"stop_hook_active": *true' || { echo "Look again." >&2; exit 2; }"""
NOTE = """echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": "Take care."}}'"""
HOOKS = {"SessionStart": "echo Today is a holiday.", "PreToolUse": NOTE, "Stop": STOP_ONCE}
STANDARD = [
    call("read_file", file_path="lib/a.txt"),
    call("read_file", file_path="missing.txt"),
    call("write_file", file_path="b.txt", content="b"),
    "Left it.",
    "Still left it.",
    call("write_file", file_path="c.txt", content="c"),
    "Nothing to plan.",
    "Still nothing.",
]
SMALL = ['{"tool": "finish", "answer": "It says a."}'] * 2


class Rejecting:
    async def show(self, event):
        pass

    async def ask(self, action):
        return {"type": "reject", "message": "Never write b.txt."}


async def messages_in(folder):
    home, project = folder / "home", folder / "project"
    home.mkdir()
    (project / "lib").mkdir(parents=True)
    (project / "lib/a.txt").write_text("a\n")
    (project / "lib/AGENTS.md").write_text("Keep lib small.\n")
    (project / "notes.txt").write_text("A note.\n")
    hooks = {event: [{"hooks": [{"type": "command", "command": each}]}] for event, each in HOOKS.items()}
    (home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    os.environ["BENTHIC_HOME"] = str(home)

    async with open_session(
        project, {"learning": False}, "t", model=ScriptedModel(STANDARD + SMALL)
    ) as session:
        await session.turn("Read @notes.txt and tidy up.", Rejecting())
        session.policy.enter("plan")
        await session.turn("Make a plan.", Rejecting())
        session.policy.enter("ask")
        session.small = True
        await session.turn("What does notes.txt say?", Rejecting())
        return await session.messages()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        text = json.dumps(messages_to_dict(asyncio.run(messages_in(Path(name)))), indent=1)
    Path(__file__).with_name("marks-1.json").write_text(text.replace(name, PLACEHOLDER) + "\n")
