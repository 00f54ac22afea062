"""Version 2 of the journal. `python -m tests.released.test_journal_versions` wrote its fixture."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import Journal, create_deep_agent, redo, rewind
from benthic.backends import LocalShellBackend
from benthic.testing import ScriptedModel, call
from tests.released.stored import PLACEHOLDER, restore

CONFIG = {"configurable": {"thread_id": "1"}}
DATABASES = ("checkpoints.sqlite", "journal/journal.sqlite")


def build(folder, saver, *script):
    journal, backend = Journal(folder / "journal", commands=True), LocalShellBackend(folder / "project")
    return create_deep_agent(
        ScriptedModel(list(script)), backend=backend, checkpointer=saver, journal=journal
    )


def files(folder):
    return {path.name: path.read_text() for path in (folder / "project").iterdir()}


def test_a_rewound_turn_is_redone_and_a_command_is_undone(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/b").write_text("one")
    restore("../journal-2", tmp_path)
    with SqliteSaver.from_conn_string(tmp_path / "checkpoints.sqlite") as saver:
        agent = build(tmp_path, saver)
        assert not redo(agent, CONFIG).conflicts and files(tmp_path) == {"b": "two"}
        assert not rewind(agent, CONFIG, to=1).conflicts and files(tmp_path) == {"caf\udce9": "one"}


def write(folder):
    (folder / "project").mkdir()
    (folder / "project/caf\udce9").write_text("one")
    edit = call("edit_file", file_path="/b", old_string="one", new_string="two")
    with SqliteSaver.from_conn_string(folder / "checkpoints.sqlite") as saver:
        agent = build(folder, saver, call("execute", command="mv caf* b"), "Moved.", edit, "Edited.")
        for text in ("Move it.", "Edit it."):
            agent.invoke({"messages": text}, CONFIG)
        rewind(agent, CONFIG)
    for name in DATABASES:
        with closing(sqlite3.connect(folder / name)) as database:
            dump = "\n".join(database.iterdump()) + "\n"
        target = Path(__file__).with_name("journal-2") / f"{name}.sql"
        target.parent.mkdir(parents=True, exist_ok=True)
        real, placeholder = (os.fsencode(each).hex().upper() for each in (folder, PLACEHOLDER))
        target.write_text(dump.replace(real, placeholder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch).resolve())
