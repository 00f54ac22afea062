from contextlib import closing

import pytest

from tests.support.workers import Pool, Temporal


@pytest.fixture(scope="session")
def temporal():
    server = Temporal()
    yield server
    server.stop()


@pytest.fixture
def pool(temporal, postgres_url, tmp_path):
    """A new database and queue, with no worker yet."""
    with closing(Pool(temporal, postgres_url, tmp_path)) as pool:
        yield pool


@pytest.fixture(scope="session")
def served(temporal, postgres, tmp_path_factory):
    """A pool with a worker, for the tests that leave it alive."""
    with closing(Pool(temporal, postgres.new_database(), tmp_path_factory.mktemp("served"))) as pool:
        pool.start("--max-attempts", "2")
        yield pool
