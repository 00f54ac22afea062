"""The real OpenViking server, without a chat model. Run only when named: see docs/engines.md."""

import json

import pytest

from benthic.memory.engines import OpenVikingEngine
from tests.support.engines import EngineContract, embeddings_server, installed, running, turn
from tests.support.services import free_port

KEY = "key-of-this-test-server"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("openviking"), free_port()
    with embeddings_server() as embeddings:
        dense = {"provider": "openai", "api_base": embeddings, "api_key": "none", "model": "minilm"}
        config = {
            "server": {"host": "127.0.0.1", "port": port, "auth_mode": "trusted", "root_api_key": KEY},
            "storage": {"workspace": str(folder / "data")},
            "embedding": {"dense": {**dense, "dimension": 384}},
        }
        (folder / "ov.conf").write_text(json.dumps(config))
        command = [installed("openviking", "bin/openviking-server"), "--config", folder / "ov.conf"]
        with running(command, port, folder) as url:
            yield url


class TestOpenViking(EngineContract):
    @pytest.fixture
    def engine(self, url):
        return OpenVikingEngine(url, KEY)

    def test_storing_a_turn_again_replaces_it(self, engine, user):
        for _ in range(2):
            engine.store(user, "1", turn("My dog is called Biscuit."))
        assert len(engine.recall(user, "my dog")) == 1


def test_a_wrong_key_is_reported(url):
    with pytest.raises(RuntimeError, match="401"):
        OpenVikingEngine(url, "wrong").recall("ann", "my dog")
