"""Mem0 itself, on local Qdrant with real embeddings and a scripted chat model. test_mem0.py runs this."""

import json

import pytest

from benthic.memory.engines import Mem0Engine
from tests.support.engines import EngineContract, embeddings_server, turn

FACT = "Keeps a ferret named Quixotl"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEM0_TELEMETRY", "False")
        patch.setenv("MEM0_DIR", str(tmp_path_factory.mktemp("mem0")))
        with embeddings_server(chat=json.dumps({"memory": [{"id": "0", "text": FACT}]})) as url:
            yield {"provider": "openai", "config": {"api_key": "none", "openai_base_url": url}}


@pytest.fixture
def config(models, tmp_path):
    store = {"path": str(tmp_path / "vectors"), "on_disk": True, "embedding_model_dims": 384}
    return {
        "llm": models,
        "embedder": models,
        "vector_store": {"provider": "qdrant", "config": store},
        "history_db_path": str(tmp_path / "history.db"),
    }


class TestMem0(EngineContract):
    @pytest.fixture
    def engine(self, config):
        return Mem0Engine(config)


@pytest.mark.parametrize("infer", [False, True])
def test_forgetting_leaves_no_text_in_mem0s_files(config, tmp_path, infer):
    def holding():
        return {
            file.name for file in tmp_path.rglob("*") if file.is_file() and b"Quixotl" in file.read_bytes()
        }

    engine = Mem0Engine(config, infer=infer)
    engine.store("ann", "1", turn("My ferret is called Quixotl."))
    assert engine.recall("ann", "my ferret")[0] == (FACT if infer else "My ferret is called Quixotl.")
    assert holding() == {"history.db", "storage.sqlite"}
    engine.forget("ann")
    assert holding() == set()


def test_takes_a_memory_object(config):
    from mem0 import Memory

    memory = Memory.from_config(config)
    memory.add("My ferret is called Quixotl.", user_id="ann", infer=False)
    assert Mem0Engine(memory).recall("ann", "my ferret") == ["My ferret is called Quixotl."]
