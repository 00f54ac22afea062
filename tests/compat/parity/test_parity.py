"""The same programs on the real deepagents, in its own environment, and on Benthic.

`PARITY_SEEDS=200 pytest tests/compat/parity -k sequence` plays more sequences than CI does.
"""

import json
import os
import subprocess

import pytest
from langchain.agents import middleware as lc

import benthic
from benthic.testing import ScriptedModel
from tests.compat.parity import differences, sequences
from tests.compat.parity.middleware_cases import CASES, observe
from tests.support.services import ROOT

SEEDS = int(os.environ.get("PARITY_SEEDS", "8"))  # eight cover each backend, sync and async
# Where an exception that no middleware asked for is reported to the model: differences.TOOL_RAISES.
REPORTED = {"tool retry names another tool"}
REPORTED_BY_SUBAGENT = {*REPORTED, "context editing passes on a bug", "fallback is down too"}

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*is in beta"),
    pytest.mark.timeout(300 + 5 * SEEDS),
]


@pytest.fixture(scope="module")
def real(real_python, tmp_path_factory):
    """All that deepagents and a plain `create_agent` did, from one process."""
    command = [real_python, "-m", "tests.compat.parity.real", tmp_path_factory.mktemp("real"), str(SEEDS)]
    path = os.pathsep.join([str(ROOT), str(ROOT / "src/benthic/testing")])
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_middleware_of_langchain_has_two_cases(tmp_path):
    (tmp_path / "searched").mkdir()
    exported = [getattr(lc, name) for name in lc.__all__]
    shipped = {each for each in exported if isinstance(each, type) and issubclass(each, lc.AgentMiddleware)}
    covered = [type(case.middleware(ScriptedModel(), tmp_path)) for case in CASES.values()]
    assert {kind for kind in shipped if covered.count(kind) < 2} == {lc.AgentMiddleware}


@pytest.mark.parametrize("name", CASES)
def test_a_middleware_does_the_same_on_all_three(name, real, tmp_path):
    assert real["deep"][name] == real["plain"][name]
    ours = observe(name, benthic.create_deep_agent, tmp_path)
    assert observe(name, benthic.create_deep_agent, tmp_path, is_async=True) == ours
    if name in REPORTED:
        assert real["deep"][name]["raised"] and not ours["raised"] and ours["messages"][-2][2] == "error"
    else:
        assert ours == real["deep"][name]


def test_what_ends_a_run_ends_it_from_inside_a_subagent(real, tmp_path):
    assert real["subagent"].keys() > REPORTED_BY_SUBAGENT
    for number, (name, theirs) in enumerate(real["subagent"].items()):
        ours = observe(name, benthic.create_deep_agent, tmp_path, in_subagent=True, is_async=number % 2)
        if name in REPORTED_BY_SUBAGENT:
            assert theirs["raised"] and not ours["raised"], name
        else:
            assert ours == theirs, name


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_sequence_differs_only_as_the_docs_say(seed, real, tmp_path):
    # The default, differences.OVERWRITING, would part the two at the first write to an unread file.
    ours = sequences.play(seed, benthic, tmp_path / "files", overwrite="always")
    _, calls = differences.compare(real["sequences"][seed], ours)
    assert calls > 6  # the first six only make the files


def test_each_difference_is_a_row_of_the_docs():
    page = (ROOT / "docs/migrating.md").read_text()
    assert [row for row in differences.ROWS if f"\n| {row} |" not in page] == []
