import psycopg
import pytest

from tests.released.stored import RELEASE


@pytest.fixture
def released_database(postgres_url):
    """A database with the workers' and learning's tables, as the release left them."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute((RELEASE / "workers/postgres.sql").read_text())
    return postgres_url
