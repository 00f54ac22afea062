"""A thread with a custom command's prompt, steering, an added folder and a Stop hook that is yet to run."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from benthic._core import keys
from benthic._core.messages import is_user_turn
from benthic.testing import call
from tests.stored_names import write
from tests.support.sessions import Person, scripted_session

STOP_ONCE = """grep -q '"stop_hook_active": *true' || { echo "Read the shared file." >&2; exit 2; }"""


@pytest.fixture
def folder(monkeypatch):
    with write.new_folder() as name:
        folder = Path(name)
        shutil.copytree(Path(__file__).with_name("steered-1"), folder, dirs_exist_ok=True)
        for path in folder.rglob("*.sql"):
            sql = write.replace_path(path.read_bytes(), write.PLACEHOLDER, bytes(folder))
            with closing(sqlite3.connect(path.with_suffix(""))) as database:
                database.executescript(sql.decode())
        hooks = {"Stop": [{"hooks": [{"command": STOP_ONCE}]}]}
        (folder / "home/hooks.json").write_text(json.dumps({"hooks": hooks}))
        monkeypatch.setenv("BENTHIC_HOME", str(folder / "home"))
        yield folder


async def test_neither_the_commands_prompt_nor_the_steering_starts_a_turn(folder):
    async with scripted_session(folder / "project", thread="steered") as session:
        typed, prompt, *later = [each for each in await session.messages() if each.type == "human"]
    assert typed.text == "/tidy" and prompt.additional_kwargs[keys.SOURCE] == "command"
    assert [each.text for each in later if keys.STEER in each.additional_kwargs] == ["Keep the dates."]
    assert is_user_turn(typed) and not any(map(is_user_turn, [prompt, *later]))


async def test_the_turn_goes_on_at_its_stop_hook_and_reads_the_added_folder_unasked(folder):
    script = [call("read_file", file_path="../lib/shared.txt"), "Read."]
    async with scripted_session(folder / "project", script, "steered") as session:
        person = Person(session, [])
        assert (await session.turn(None, person)).answer == "Read."
    assert "Read the shared file." in session.model.requests[0][-1].text
    assert "Shared text." in person.results[-1] and not person.asked
