"""What PgBouncer's other clients see of ours. The `served` and `bounced` pools run behind it too."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
from langgraph.store.postgres import PostgresStore

from benthic.backends import StoreBackend
from benthic.memory import Learning
from benthic.workers import WorkersError
from benthic.workers._cluster import set_up
from benthic.workers._fence import FencedPool, mark
from benthic.workers._storage import set_up_storage
from tests.support.services import PgBouncer, wait_for
from tests.support.workers import AGENTS, Pool, script

LEFT_IN_SESSION = """
    SELECT name FROM pg_settings WHERE source = 'session'
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT name FROM pg_cursors WHERE is_holdable
    UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
"""
SKILL = "---\nname: tidy\ndescription: Tidy a folder.\n---\nSort the files by date.\n"


@pytest.mark.parametrize("size", [1, 3])
def test_every_feature_works_on_a_few_sessions_and_leaves_nothing_in_them(
    temporal, postgres, postgres_url, tmp_path, size
):
    with (
        closing(PgBouncer(postgres, size)) as pooler,
        closing(Pool(temporal, postgres_url, tmp_path, pooler)) as pool,
    ):
        client = pool.client
        pool.start(agent=f"{AGENTS}:build_learning")
        task = script(
            ["memory", {"action": "add", "target": "user", "content": "Prefers tabs."}],
            ["skill_manage", {"action": "create", "name": "tidy", "content": SKILL}],
            ["write_file", {"file_path": "/shared/a.txt", "content": "walrus"}],
            "deploy:approved",
        )
        asked = pool.finish(client.submit(task, thread_id="first", user_id="ann"))
        answer = pool.finish(client.approve(asked)).answer
        assert answer.endswith("approved") and "Error" not in answer
        search = script(["session_search", {"query": "walrus"}])
        ann, bob = (client.submit(search, user_id=user) for user in ("ann", "bob"))
        assert "a.txt" in pool.finish(ann).answer and "a.txt" not in pool.finish(bob).answer
        client.steer("first", "Later.")
        assert pool.finish(client.submit("Go on.", thread_id="first", user_id="ann")).answer == "Later."
        with Learning(pool.cluster.database) as learning:
            assert [entry.text for entry in learning.of("ann").entries("user")] == ["Prefers tabs."]
            assert [skill.name for skill in learning.of("ann").skills()] == ["tidy"]
            assert not learning.of("bob").entries("user")

        with ExitStack() as stack:
            # Each keeps its transaction open, so between them they get every session.
            others = [stack.enter_context(psycopg.connect(pool.cluster.database)) for _ in range(size)]
            assert [other.execute(LEFT_IN_SESSION).fetchall() for other in others] == [[]] * size


def test_a_set_up_that_fails_leaves_no_table_and_no_lock(bounced):
    def fail(connection):
        set_up_storage(connection)
        connection.execute("SELECT 1 / 0")

    with pytest.raises(WorkersError, match="division by zero"):
        set_up(bounced.cluster.database, fail)
    assert bounced.stored() == {}
    set_up(bounced.direct, set_up_storage)
    assert bounced.sql("SELECT 1 FROM pg_indexes WHERE indexname = 'store_prefix_idx'")


def test_a_takeover_spares_the_client_that_has_the_session_next(bounced, monkeypatch):
    monkeypatch.setattr("benthic.workers._fence._EVICTION_GRACE_SECONDS", 60)
    looked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query = 'COMMIT'"
    with (
        FencedPool(bounced.cluster.database, 1) as successor,
        psycopg.connect(bounced.direct) as session,
        ThreadPoolExecutor(1) as background,
    ):
        session.execute(mark("t"))
        evicting = background.submit(successor.evict, "t")
        wait_for(lambda: bounced.sql(looked), "the successor's first look")
        assert not evicting.done()
        session.commit()
        session.execute("SELECT 'the next client'")
        evicting.result(30)
        assert session.execute("SELECT 1").fetchone() == (1,)


def test_a_programs_own_store_loses_no_edit(bounced):
    with PostgresStore.from_conn_string(bounced.direct) as store:
        store.setup()

    def edit(number):
        with psycopg.connect(bounced.cluster.database, autocommit=True, prepare_threshold=None) as connection:
            backend = StoreBackend(store=PostgresStore(connection), namespace=lambda _: ("files",))
            if number is None:
                return backend.write("/a.txt", " ".join(f"<{n}>" for n in range(12)))
            return backend.edit("/a.txt", f"<{number}>", "done")

    edit(None)
    with ThreadPoolExecutor(4) as threads:
        assert [result.error for result in threads.map(edit, range(12))] == [None] * 12
    [(content,)] = bounced.sql("SELECT value ->> 'content' FROM store WHERE key = '/a.txt'")
    assert content.split() == ["done"] * 12
