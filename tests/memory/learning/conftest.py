import pytest

from benthic.memory import Learning
from tests.support.learning import agent_with, config, results, reviewer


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
