import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from benthic.memory._storage.database import Database, Schema
from tests.support.services import Postgres

TABLE = "CREATE TABLE counts (id {serial}, user_id TEXT, n BIGINT, note TEXT)"
SCHEMA = Schema("counts", (TABLE,))
COUNTER = f"""
import sys
from benthic.memory._storage.database import Database, Schema
database, schema = Database(sys.argv[1]), Schema("counts", ({TABLE!r},))
print(flush=True), sys.stdin.read()
for _ in range(20):
    with database.write(schema, "ann") as tx:
        tx.run("INSERT INTO counts (n) VALUES (?)", tx.one("SELECT COUNT(*) FROM counts")[0])
"""


def count(database):
    with database.write(SCHEMA, "ann") as tx:
        tx.run("INSERT INTO counts (n) VALUES (?)", tx.one("SELECT COUNT(*) FROM counts")[0])


def counted(database):
    with database.read(SCHEMA) as tx:
        return [n for (n,) in tx.all("SELECT n FROM counts ORDER BY id")]


def test_processes_that_start_together_set_up_once_and_lose_no_write(where):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", COUNTER, where], **pipes) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert counted(Database(where)) == list(range(60))


def test_threads_lose_no_write(where):
    database = Database(where)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(count, [database] * 60))
    assert counted(database) == list(range(60))


def test_a_failure_undoes_the_whole_transaction_and_those_inside_it(where):
    database = Database(where)
    with pytest.raises(KeyError), database.write(Schema("other", ()), "ann"):
        count(database)
        assert counted(database) == [0]
        raise KeyError
    assert counted(database) == []


def test_a_transaction_belongs_to_one_user(where):
    database = Database(where)
    with database.write(SCHEMA, "bob"), pytest.raises(RuntimeError, match="one user"):
        count(database)


def test_a_reader_sees_one_moment(where):
    database = Database(where)
    with database.read(SCHEMA) as tx:
        assert tx.all("SELECT n FROM counts") == []
        count(Database(where))
        assert tx.all("SELECT n FROM counts") == []


def test_an_older_schema_is_upgraded_and_a_newer_one_refused(where):
    count(Database(where))
    with Database(where).read(Schema("counts", (TABLE, "ALTER TABLE counts ADD extra TEXT"))) as tx:
        assert tx.all("SELECT n, extra FROM counts") == [(0, None)]
    with pytest.raises(RuntimeError, match=r"version 2.*Upgrade"):
        count(Database(where))


def test_any_text_can_be_stored(where):
    with Database(where).write(SCHEMA, "ann") as tx:
        row = tx.one("INSERT INTO counts (note) VALUES (?) RETURNING note", "100% ? {blob} \0\ud800")
        assert row == ("100% ? {blob} \ufffd\ufffd",)


def test_it_can_be_used_after_closing(where):
    database = Database(where)
    count(database)
    database.close()
    count(database)
    assert counted(database) == [0, 1]


def test_a_restart_of_postgres_is_survived():
    server = Postgres()
    try:
        database = Database(server.new_database())
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, [database] * 8))
        server.stop()
        server.start()
        count(database)
        server.stop()
        try:
            with pytest.raises(psycopg.OperationalError, match="refused"):
                count(database)
        finally:
            server.start()
        assert counted(database) == list(range(9))
    finally:
        server.close()


def test_a_bad_place_is_named(tmp_path):
    with pytest.raises(ValueError, match="not a mysql:// URL") as error:
        Database("mysql://ann:hunter2@127.0.0.1/db")
    assert "hunter2" not in str(error.value)
    (tmp_path / "memory.sqlite").write_text("not a database, " * 20)
    with pytest.raises(NotADirectoryError, match="is a file"):
        count(Database(tmp_path / "memory.sqlite"))
    with pytest.raises(Exception, match=r"memory\.sqlite: file is not a database"):
        count(Database(tmp_path))


def test_the_files_are_private(tmp_path):
    database = Database(tmp_path)
    count(database)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("memory.sqlite*")} == {0o600}
