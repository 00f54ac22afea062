"""What is public stays: names, fields, parameters, their order and their defaults."""

import json
from pathlib import Path

import pytest

from tests.support.api import breaks, describe, differences

FROZEN = json.loads(Path(__file__).with_name("public_api.json").read_text())


def test_nothing_was_removed_or_changed_incompatibly():
    assert list(breaks(FROZEN, "benthic")) == [], "Programs rely on these. Keep the old form working."


def test_every_addition_is_recorded():
    added = [name for name, entry in describe("benthic").items() if FROZEN.get(name, ...) != entry]
    assert added == [], (
        "A public name is a lasting promise. Make it private, or record it with "
        "`python tests/support/api.py benthic > tests/public_api.json`."
    )


@pytest.mark.parametrize(
    ("new", "problem"),
    [
        (["a", "b=1", "d=2", "*", "c=None", "e=..."], None),
        (["a", "b=1", "c=None"], None),
        (["a", "d=2", "b=1", "*", "c=None"], "positional order"),
        (["a", "*", "b=1", "c=None"], "positional order"),
        (["a", "b=1"], "c is missing"),
        (["a", "b=2", "*", "c=None"], "default of b"),
        (["a", "b", "*", "c=None"], "default of b"),
        (["a", "b=1", "*", "c=None", "d"], "d is new and required"),
    ],
)
def test_the_check_tells_a_break_from_an_addition(new, problem):
    found = list(differences(["a", "b=1", "*", "c=None"], new))
    assert [problem in each for each in found] == ([True] if problem else [])


def test_the_check_notices_a_removal():
    gone = ["benthic.gone", "benthic:gone", "benthic:Budget.gone"]
    assert list(breaks(dict.fromkeys(gone), "benthic")) == [f"{name} is missing" for name in gone]
