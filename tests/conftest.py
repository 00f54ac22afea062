import asyncio
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.services import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# No test may reach a real provider or a tracing service with the developer's keys.
for name in list(os.environ):
    if name.endswith("_API_KEY") or name.startswith(("LANGSMITH_", "LANGCHAIN_", "OPENAI_", "ANTHROPIC_")):
        del os.environ[name]


@pytest.fixture(autouse=True)
def benthic_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("BENTHIC_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sync", "async"])
def run(request):
    """`run(agent, "text" or any input, thread=None, **kwargs)`, once with invoke and once with ainvoke."""

    def run(agent, given, thread=None, **kwargs):
        if isinstance(given, str):
            given = {"messages": [{"role": "user", "content": given}]}
        if thread is not None:
            kwargs["config"] = {"configurable": {"thread_id": thread}}
        if request.param == "sync":
            return agent.invoke(given, **kwargs)
        return asyncio.run(agent.ainvoke(given, **kwargs))

    return run
