"""Writes `v1/`: threads that hold each stored name that the first release lacked. The models are scripted.

It is never rewritten. If its test fails, change the code or add a migration.

    python -m tests.stored_names.write OUTPUT
"""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import create_deep_agent
from benthic.cli import main
from benthic.testing import call
from tests.support import wire_others as wire
from tests.support.command import served_by
from tests.support.providers import ModelServer

# Checkpoints store each path behind its length, so this is as long as the name of a `new_folder()`.
PLACEHOLDER = b"/PLACEHOLDER-DIR"
NO_SERVER = "http://model.invalid"


class Reasoning(wire.DeepSeek, wire.GeminiChatCompletions):
    """A server that wants back both its reasoning and the signatures of its calls."""


def new_folder():
    return tempfile.TemporaryDirectory(dir="/tmp")


def replace_path(sql, old, new):
    assert len(old) == len(new)
    return sql.replace(old, new).replace(old.hex().upper().encode(), new.hex().upper().encode())


def replace_server(folder, old, new):
    with closing(sqlite3.connect(folder / "home/threads.sqlite")) as index, index:
        index.execute("UPDATE threads SET settings = replace(settings, ?, ?)", [old, new])


def ask_claude(server, folder, text):
    """A turn with no tools and no system prompt, so that rewording those can't change the prompt's digest."""

    @wrap_model_call
    def bare(request, handler):
        return handler(request.override(tools=[], system_message=None))

    model = server.client("anthropic", model="claude-sonnet-5-5")
    with SqliteSaver.from_conn_string(folder / "claude.sqlite") as saver:
        agent = create_deep_agent(model, middleware=[bare], checkpointer=saver)
        agent.invoke({"messages": text}, {"configurable": {"thread_id": "1"}})


def write(folder):
    for name in ("home", "project", "lib"):
        (folder / name).mkdir()
    (folder / "home/config.toml").write_text("undo_days = 36500\n")
    (folder / "project/first.txt").write_text("one\n")

    def benthic(*arguments):
        with (
            chdir(folder / "project"),
            patch.dict(os.environ, BENTHIC_HOME=str(folder / "home")),
            patch.object(sys, "argv", ["benthic", *arguments]),
            pytest.raises(SystemExit) as left,
        ):
            main()
        return left.value.code

    script = [
        [
            call("write_file", file_path="broken.json", content="{\n"),
            call("write_file", file_path="run.sh", content="true\n"),
            call("write_file", file_path="../lib/outside.txt", content="far away\n"),
        ],
        "Written.",
        AIMessage("I will", response_metadata={"finish_reason": "length"}),
        call("execute", command="sh run.sh"),
        "Checked.",
        call("read_file", file_path="../lib/outside.txt"),
    ]
    with ModelServer(script, rules=Reasoning) as server:
        assert benthic("run", "Write them", "-t", "names", "--yes", *served_by(server)) == 0
        assert benthic("run", "Read it", "-t", "names", *served_by(server)) == 3
    replace_server(folder, server.url, NO_SERVER)
    shutil.rmtree(folder / "home/locks")
    with ModelServer(["One."], rules=wire.ThinkingClaude) as server:
        ask_claude(server, folder, "First")


def keep(folder, output):
    """Copy `folder`, with each SQLite file as SQL."""
    for path in folder.rglob("*"):
        if not path.is_file() or path.name.endswith(("-wal", "-shm", ".lock", ".pruned")):
            continue
        target, data = output / path.relative_to(folder), path.read_bytes()
        if path.suffix == ".sqlite":
            with closing(sqlite3.connect(path)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                data = "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"]).encode()
            target = target.with_name(f"{target.name}.sql")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(replace_path(data, bytes(folder), PLACEHOLDER))


if __name__ == "__main__":
    with new_folder() as scratch:
        write(Path(scratch))
        keep(Path(scratch), Path(sys.argv[1]))
