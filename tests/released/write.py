"""Writes a release's fixtures, with that release's code and scripted models. They are never rewritten.

Unpack the release with `git archive`, copy this folder into its `tests`, link `.tools`, and run there:

    PYTHONPATH=src python -m tests.released.write OUTPUT [PART...]
"""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from obstore.store import MemoryStore

from benthic.backends import FilesystemBackend, ObjectStoreBackend, PolicyBackend
from benthic.memory import Learning, LocalModels, SessionIndex
from benthic.testing import ScriptedModel, call
from benthic.workers import Client
from tests.released import programs
from tests.released.programs import config, say
from tests.released.stored import PLACEHOLDER, flags
from tests.support.command import COMMAND, served_by
from tests.support.providers import ModelServer
from tests.support.services import ROOT, Postgres
from tests.support.workers import Pool, Temporal


def threads(folder):
    with (
        SqliteSaver.from_conn_string(folder / "checkpoints.sqlite") as saver,
        SqliteStore.from_conn_string(folder / "store.sqlite") as store,
    ):
        store.setup()
        prepare = [
            call("write_file", file_path="/plan.md", content="计划"),
            call("write_file", file_path="/shared/log.txt", content="one\n"),
        ]
        deploy = call("deploy", target="staging")
        agent = programs.careful_agent(ScriptedModel([prepare, deploy]), saver, store)
        agent.invoke(say("Deploy."), config("paused"))

        task = call("task", subagent_type="general-purpose", description="Deploy the shop.")
        agent = programs.careful_agent(ScriptedModel([task, prepare[0], deploy]), saver, store)
        agent.invoke(say("Delegate."), config("delegated"))

        agent = programs.summarizing_agent(ScriptedModel(lambda _: "Go on."), saver, after=5)
        for text in ("first", "second", "third"):
            agent.invoke(say(text), config("summarized"))


def journal(folder):
    def crash(_):
        raise ZeroDivisionError

    (folder / "project").mkdir()
    (folder / "project/notes.txt").write_bytes(programs.NOTES)
    (folder / "project/picture.bin").write_bytes(programs.PICTURE)
    changes = [
        call("edit_file", file_path="/notes.txt", old_string="Call", new_string="Visit"),
        call("delete", file_path="/picture.bin"),
        call("write_file", file_path="/new.txt", content="new\n"),
    ]
    model = ScriptedModel(["Hello.", changes, "Tidied.", call("deploy", target="staging"), crash])
    with SqliteSaver.from_conn_string(folder / "checkpoints.sqlite") as saver:
        agent = programs.journaled_agent(model, saver, folder)
        agent.invoke(say("Hello."), config("tidy"))
        agent.invoke(say("Tidy up."), config("tidy"))
        with suppress(ZeroDivisionError):
            agent.invoke(say("Deploy."), config("crashed"))


def learning(where):
    with Learning(where, memory_chars=60, review_after=3600, write_approval="queue") as learned:
        ann = learned.of("ann")
        ann.add("user", "Prefers short answers")
        ann.add("memory", "The old warehouse was in Rotterdam harbour")
        ann.add("memory", "The shop's tests run with make check")  # which sends the first to the archive
        ann.write_skill("release", programs.SKILL)
        ann.write_skill("release", "make push\n", "scripts/push.sh")
        ann.pin("release")
        model = ScriptedModel([call("memory", action="add", target="user", content="Likes tea"), "Noted."])
        agent = programs.careful_agent(model, InMemorySaver(), learning=learned)
        agent.invoke(say("I like tea, and we moved billing to Frankfurt."), config("chat"))


def export(folder):
    with tempfile.TemporaryDirectory() as where:
        learning(where)
        with Learning(where) as learned:
            learned.of("ann").export(folder)


def search(folder):
    index = SessionIndex(folder, models=LocalModels(reranker=None))
    said = {"pet": "Our puppy chewed the sofa", "food": "I can't eat peanuts", "trip": "我下周要去北京出差"}
    for thread, text in said.items():
        index.add("ann", thread, [{"role": "user", "content": text}], at=datetime(2025, 5, 8, tzinfo=UTC))
    index.close()


def command(folder):
    home, project = folder / "home", folder / "project"
    home.mkdir()
    project.mkdir()
    (home / "config.toml").write_text('max_model_calls = 9\nundo_days = 36500\nallow_commands = ["ls"]\n')
    (project / "benthic.toml").write_text('mode = "accept-edits"\n')
    (project / "a.txt").write_text("one\n")

    def benthic(*arguments):
        environment = os.environ | {"BENTHIC_HOME": str(home), "PYTHONPATH": str(ROOT / "src")}
        return subprocess.run([*COMMAND, *arguments], cwd=project, env=environment).returncode

    edit = call("edit_file", file_path="/a.txt", old_string="one", new_string="two")
    with ModelServer([edit, "It is two.", call("execute", command="cp a.txt b.txt")]) as server:
        assert benthic("trust") == 0
        assert benthic("run", "Make it two", "-t", "done", *served_by(server)) == 0
        assert benthic("run", "Copy it", "-t", "paused", *served_by(server)) == 3
    shutil.rmtree(home / "locks")
    with closing(sqlite3.connect(home / "threads.sqlite")) as index, index:
        # Whoever opens the fixture puts a folder and a server of their own in these places.
        index.execute("UPDATE threads SET folder = ?", [f"{PLACEHOLDER}/project".encode()])
        index.execute(
            "UPDATE threads SET settings = replace(settings, ?, 'http://model.invalid')", [server.url]
        )
    trusted = home / "trusted.json"
    trusted.write_text(trusted.read_text().replace(str(folder), PLACEHOLDER))


def workers(folder):
    """The workers' tables with a run in each lasting state, and learning's, in one Postgres database."""
    with (
        closing(Postgres()) as postgres,
        closing(Temporal()) as temporal,
        tempfile.TemporaryDirectory() as logs,
        closing(Pool(temporal, url := postgres.new_database(), Path(logs))) as pool,
        Client(replace(pool.cluster, queue="released")) as client,
    ):
        pool.environment["BENTHIC_QUEUE"] = "released"
        worker = pool.start(agent="tests.released.programs:worker_agent")
        client.wait(client.submit("first", thread_id="done"), timeout=120)
        client.submit("deploy", thread_id="waiting")
        client.wait("waiting", timeout=120)
        histories = [*pool.histories("done"), *pool.histories("waiting")]
        worker.kill()
        worker.wait()
        client.submit("later", thread_id="queued")
        learning(url)
        dump = [postgres.bin / "pg_dump", "--inserts", "--no-owner", url]
        sql = subprocess.run(dump, check=True, capture_output=True, text=True).stdout
    host = re.compile(rf"\b{re.escape(socket.gethostname())}\b")
    sql = re.sub(r"^\\(un)?restrict .*\n", "", sql, flags=re.MULTILINE)
    (folder / "postgres.sql").write_text(host.sub("host", sql))
    recorded = {history.workflow_id: history.to_json_dict() for history in histories}
    (folder / "histories.json").write_text(host.sub("host", json.dumps(recorded, indent=1)))


def backends(folder):
    with tempfile.TemporaryDirectory() as files:
        backend = PolicyBackend(FilesystemBackend(files), audit=folder / "audit.jsonl", read_only=["/kept"])
        backend.write("/a.txt", "one")
        backend.read("/missing.txt")
        backend.write("/kept/a.txt", "one")
    backend = ObjectStoreBackend(store := MemoryStore())
    backend.write("/a.txt", "one")
    backend.edit("/a.txt", "one", "two")
    found = store.get("a.txt")
    record = {"attributes": found.attributes, "content": bytes(found.bytes()).decode()}
    (folder / "object.json").write_text(json.dumps(record))


def interface(folder):
    from tests.test_docs import PAGES, examples

    shutil.copy(ROOT / "tests/public_api.json", folder)
    from benthic.cli._app import app  # where the release has it

    (folder / "flags.json").write_text(json.dumps(flags(app), indent=1))
    pages = {page.name: examples(page) for page in PAGES if examples(page)}
    for name, blocks in pages.items():
        (folder / f"{name}.txt").write_text("\n".join(blocks))


def keep(folder, output):
    """Copy `folder`, with each SQLite file as SQL. No path of this machine may be in it."""
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or path.name.endswith(("-wal", "-shm", ".lock", ".pruned")):
            continue
        target, data = output / path.relative_to(folder), path.read_bytes()
        if data.startswith(b"SQLite format 3"):
            with closing(sqlite3.connect(path)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                data = "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"]).encode()
            target = target.with_name(f"{target.name}.sql")
        for private in (str(folder), str(ROOT), sys.prefix):
            spellings = private.lower().encode(), private.encode().hex().encode()
            assert not any(each in data.lower() for each in spellings), f"{target} holds {private}"
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)


PARTS = [threads, journal, learning, export, search, command, workers, backends, interface]

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
                keep(Path(scratch), Path(sys.argv[1], part.__name__))
