"""Writes steered-1/: a thread with an added folder, whose steered `/tidy` was broken off in a Stop hook.

Run from the repository's root: python -m tests.released.write_steered_1
"""

import asyncio
import json
import os
import shutil
from pathlib import Path

from benthic import asteer
from benthic.testing import call
from tests.stored_names.write import keep, new_folder
from tests.support.command import pid_in
from tests.support.file_tools import put
from tests.support.sessions import Person, scripted_session, sh

STOP_HOOK = {"hooks": {"Stop": [{"hooks": [{"command": "echo $$ > ../pid; sleep 600"}]}]}}
FILES = {
    "home/config.toml": "undo_days = 36500\n",
    "home/hooks.json": json.dumps(STOP_HOOK),
    "home/commands/tidy.md": "Tidy the notes.\n",
    "project/notes.txt": "A note.\n",
    "lib/shared.txt": "Shared text.\n",
}
SCRIPT = [sh("touch made"), call("read_file", file_path="notes.txt"), "Tidied."]


class Steering(Person):
    """Steers the turn while it waits for an approval."""

    async def ask(self, action):
        await asteer(self.session.latest_agent(), self.session.config, "Keep the dates.")
        return await super().ask(action)


async def write(folder):
    put(folder, FILES)
    os.environ["BENTHIC_HOME"] = str(folder / "home")
    async with scripted_session(folder / "project", SCRIPT, "steered", add_dir=["../lib"]) as session:
        turn = asyncio.create_task(session.turn("/tidy", Steering(session, ["y"])))
        await asyncio.to_thread(pid_in, folder / "pid")
        turn.cancel()
        await asyncio.wait([turn])
    for name in ("pid", "home/hooks.json", "project/made"):
        (folder / name).unlink()
    for name in ("locks", "journal", "commands"):
        shutil.rmtree(folder / "home" / name)


if __name__ == "__main__":
    with new_folder() as name:
        asyncio.run(write(Path(name)))
        keep(Path(name), Path(__file__).with_name("steered-1"))
