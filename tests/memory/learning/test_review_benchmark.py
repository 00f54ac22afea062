"""The benchmark of the review scores what was saved. Its model is scripted here."""

import runpy

import pytest

from tests.support.providers import ModelServer
from tests.support.services import ROOT

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/review.py"))
MOVED = BENCHMARK["Conversation"]("I live in Lisbon now.", "Noted.", "lisbon", "user", "Lives in Berlin")
CHORE = BENCHMARK["Conversation"]("The button should be blue.", "Done.")


@pytest.mark.parametrize(
    ("conversation", "answer", "verdict"),
    [
        (MOVED, '{"kind": "personal", "fact": "Lives in Lisbon"}', "saved it rightly"),
        (MOVED, '{"kind": "personal", "fact": "Lisbon"}', "saved it beside the old one"),
        (MOVED, '{"kind": "project", "fact": "Lives in Lisbon"}', "saved it in the wrong place"),
        (MOVED, '{"kind": "personal", "fact": "Lives now"}', "saved junk"),
        (MOVED, '{"kind": "chat"}', "missed it"),
        (CHORE, '{"kind": "task"}', "saved nothing"),
        (CHORE, '{"kind": "preference", "fact": "Blue buttons"}', "saved junk"),
    ],
)
def test_each_verdict(conversation, answer, verdict):
    with ModelServer([answer]) as server:
        saved = BENCHMARK["review"](conversation, server.client("openai"), "small")
    assert BENCHMARK["verdict"](conversation, *saved).endswith(verdict)


def test_half_of_the_thirty_hold_a_fact_and_none_is_for_development():
    measured = BENCHMARK["MEASURED"]
    assert (len(measured), sum(each.fact is not None for each in measured)) == (30, 15)
    assert not set(measured) & set(BENCHMARK["DEVELOPMENT"])
