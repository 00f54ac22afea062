"""The real Hindsight server, without a chat model. Run only when named: see docs/engines.md."""

import pytest

from benthic.memory.engines import HindsightEngine
from tests.support import services
from tests.support.engines import EngineContract, embeddings_server, installed, running, turn


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(services, "program", lambda *_: installed("hindsight", "postgres/bin/initdb"))
        with_pgvector = services.Postgres()
    port = services.free_port()
    command = [installed("hindsight", "bin/hindsight-api"), "--host", "127.0.0.1", "--port", str(port)]
    try:
        with embeddings_server() as embeddings:
            settings = {
                "DATABASE_URL": with_pgvector.new_database(),
                "LLM_PROVIDER": "none",
                "RERANKER_PROVIDER": "rrf",
                "EMBEDDINGS_PROVIDER": "openai",
                "EMBEDDINGS_OPENAI_BASE_URL": embeddings,
                "EMBEDDINGS_OPENAI_API_KEY": "none",
                "EMBEDDINGS_OPENAI_MODEL": "minilm",
            }
            env = {f"HINDSIGHT_API_{name}": value for name, value in settings.items()}
            with running(command, port, tmp_path_factory.mktemp("hindsight"), **env) as url:
                yield url
    finally:
        with_pgvector.close()


class TestHindsight(EngineContract):
    @pytest.fixture
    def engine(self, url):
        return HindsightEngine(url)

    def test_storing_a_turn_again_replaces_it(self, engine, user):
        for _ in range(2):
            engine.store(user, "1", turn("My dog is called Biscuit."))
        assert len(engine.recall(user, "my dog")) == 1
