"""Each version of the search index opens whole.

`python -m tests.released.test_search FILE` writes the fixture of a new version.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from benthic.memory import SessionIndex
from tests.released.stored import restore

MAY = datetime(2025, 5, 8, tzinfo=UTC)
MESSAGES = [
    {"role": "user", "id": "1", "name": "Ann", "content": "Why did the parseHttpHeader tests fail?"},
    {"role": "assistant", "id": "2", "tool_calls": [{"name": "execute", "args": {"command": "git log"}}]},
    {"role": "tool", "id": "3", "name": "execute", "content": "9f3c2ab41d07e6b5a8c1 Ошибка часового пояса"},
    {"role": "assistant", "id": "4", "content": "Die Häuser in 北京"},
]


def fill(folder):
    index = SessionIndex(folder)
    index.add("ann", "t", MESSAGES, at=MAY, project="shop", tools=True)
    return index


def test_version_1_is_rebuilt_with_its_messages_and_vectors(tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as database:
            return database.execute("SELECT message_id, text, at, vector FROM benthic_messages").fetchall()

    restore("search", tmp_path)
    before = stored()
    with closing(SessionIndex(tmp_path)) as index:
        index.add("ann", "pet", ["It ate a sock too"])  # a write comes before any search
        assert [hit.thread_id for hit in index.search("ann", "peanut")] == ["food"]
        hit = index.search("ann", "puppies", project="shop")[0]
    assert (hit.project, hit.after[0].text) == (None, "It ate a sock too")
    assert stored()[:3] == before


def test_version_3_is_searched_as_if_it_were_written_today(tmp_path):
    with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as database:
        database.executescript(Path(__file__).with_name("search-3.sql").read_text(encoding="utf-8"))
    with closing(SessionIndex(tmp_path)) as old, closing(fill(tmp_path / "new")) as new:
        assert old.export("ann") == new.export("ann")
        for query in ("failing header", "Ann", "git", "9f3c2ab", "часовой", "Haus", "北京"):
            hits = old.search("ann", query, project="shop")
            assert hits and hits == new.search("ann", query, project="shop")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(folder).close()
        with closing(sqlite3.connect(Path(folder, "memory.sqlite"))) as database:
            Path(sys.argv[1]).write_text("\n".join(database.iterdump()) + "\n", encoding="utf-8")
