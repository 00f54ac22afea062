import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.memory.engines import HindsightEngine, HonchoEngine, Mem0Engine, OpenVikingEngine, _base
from tests.support.engines import json_server, turn

SERVERS = [HindsightEngine, HonchoEngine, OpenVikingEngine]


@pytest.mark.parametrize("adapter", SERVERS)
@pytest.mark.parametrize("url", ["", None, "127.0.0.1:8888"])
def test_an_address_is_required(adapter, url):
    with pytest.raises(ValueError, match="http://"):
        adapter(url)


@pytest.mark.parametrize("adapter", SERVERS)
def test_a_wrong_address_does_not_pass_for_success(adapter):
    with json_server(lambda *_: (404, {"detail": "Not Found"})) as url:
        engine = adapter(url, "key")
        for call in (
            lambda: engine.forget("ann"),
            lambda: engine.recall("ann", "my dog"),
            lambda: engine.store("ann", "1", turn("Hello")),
        ):
            with pytest.raises(Exception, match="Not Found"):
                call()


def test_a_missing_client_names_its_extra(monkeypatch):
    monkeypatch.setattr(_base, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r"\.\[mem0\]"):
        Mem0Engine({})


@given(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=60))
def test_no_id_can_take_anothers_name(user):
    name = _base.safe_name(user)
    assert name == name.lower().strip() and "--" not in name and name.isascii() and len(name) <= 48
    assert name == user or _base.safe_name(name) != name
