import zlib
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """Run a test on both databases and in both modes with two runs, not four. Tests differ in which two."""

    def needed(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if not (item.path.is_relative_to(Path(__file__).parent) and {"where", "run"} <= params.keys()):
            return True
        crossed = (params["where"] == "sqlite") != (params["run"] == "sync")
        return crossed == zlib.crc32(item.originalname.encode()) % 2

    items[:] = filter(needed, items)


@pytest.fixture(scope="session")
def memory_database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "a folder")
    import psycopg

    # Emptying one database is much quicker than making one for each test.
    url = request.getfixturevalue("memory_database")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url
