import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.backends import LocalShellBackend
from tests.support.agents import by_task
from tests.support.rewinding import twins


@pytest.fixture
def disk(tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / "a").write_text("old")
    return root


@pytest.fixture
def build(tmp_path, disk):
    def build(turns, **options):
        model = by_task({name: [*steps, "done"] for name, steps in turns.items()})
        defaults = {
            "backend": LocalShellBackend(disk),
            "checkpointer": InMemorySaver(),
            "journal": tmp_path / "journal",
        }
        return create_deep_agent(model, **{**defaults, **options})

    return build


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture
def undo(mode):
    return twins("rewind", mode)


@pytest.fixture
def again(mode):
    return twins("redo", mode)
