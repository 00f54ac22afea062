from contextlib import closing

import pytest

from tests.support.services import PgBouncer
from tests.support.workers import Pool, Temporal


@pytest.fixture(scope="session")
def temporal():
    server = Temporal()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with closing(PgBouncer(postgres)) as server:
        yield server


@pytest.fixture
def pool(temporal, postgres_url, tmp_path):
    """A new database and queue, with no worker yet."""
    with closing(Pool(temporal, postgres_url, tmp_path)) as pool:
        yield pool


@pytest.fixture
def bounced(temporal, postgres_url, tmp_path, pgbouncer):
    """Like `pool`, behind PgBouncer."""
    with closing(Pool(temporal, postgres_url, tmp_path, pgbouncer)) as pool:
        yield pool


@pytest.fixture(scope="session")
def served(temporal, postgres, pgbouncer, tmp_path_factory):
    """A pool with a worker behind PgBouncer, for the tests that leave it alive."""
    folder = tmp_path_factory.mktemp("served")
    with closing(Pool(temporal, postgres.new_database(), folder, pgbouncer)) as pool:
        pool.start("--max-attempts", "2")
        yield pool
