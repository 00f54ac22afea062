import pytest

from benthic.memory import Learning
from tests.support.learning import agent_with, config, results, reviewer


@pytest.fixture(scope="session")
def learning_database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "learned")
    import psycopg

    # Emptying one database is much quicker than making one for each test.
    url = request.getfixturevalue("learning_database")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def make(where):
    """`make(**options)` gives a `Learning` on the test's database, as a new process would have."""
    made = []

    def make(**options):
        made.append(Learning(where, **{"review_model": reviewer(), **options}))
        return made[-1]

    yield make
    for learning in made:
        learning.close()


@pytest.fixture
def use(run):
    """`use(learning, *calls)` has an agent make the calls in turn, and gives their results."""

    def use(learning, *calls, user="ann"):
        agent, _ = agent_with(learning, [*calls, "OK"])
        return results(run(agent, "Go on.", config=config(user=user))["messages"])

    return use
