"""Real processes on one database."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.learning import agent_with, config, remember, reviewer, texts
from tests.support.services import ROOT

WRITER = """
import sys
from benthic.memory import Learning

where, name = sys.argv[1:]
ann = Learning(where, memory_chars=200).of("ann")
print("ready", flush=True)
input()
for number in range(25):
    ann.add("memory", f"Fact {number} of {name}")
"""

REVIEWING = """
import sys, time
from benthic.memory import Learning
from benthic.memory._storage import jobs as _jobs
from benthic.testing import ScriptedModel
from tests.support.learning import agent_with, config

_jobs.LEASE = int(sys.argv[2])
stall = ScriptedModel(lambda _: print("reviewing", flush=True) or time.sleep(300))
learning = Learning(sys.argv[1], review_model=stall, review_every=1)
agent_with(learning)[0].invoke({"messages": ["I like tea."]}, config())
sys.stdin.read()
"""


def start(code, *args):
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code, *args], stdin=pipe, stdout=pipe, text=True, cwd=ROOT)


def test_the_whole_loop(where):
    command = [sys.executable, ROOT / "examples/learning.py", "--where", where]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "review: add to profile: Wants the idea first, then the code." in lines
    assert lines[-1] == "agent: My prompt says: Wants the idea first, then the code."


def test_concurrent_processes_lose_no_write(where, make):
    writers = [start(WRITER, where, name) for name in "ab"]
    for writer in writers:
        assert writer.stdout.readline() == "ready\n"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda writer: writer.communicate("\n"), writers))
    learning = make()
    in_view = texts(learning, "memory")
    archived = [hit.text for hit in learning.of("ann").search("Fact", limit=100)]
    assert len("\n§\n".join(in_view)) <= 200
    assert sorted(in_view + archived) == sorted(f"Fact {n} of {name}" for n in range(25) for name in "ab")


@pytest.mark.parametrize(
    ("where", "killed"), [("sqlite", True), ("postgres", True), ("sqlite", False)], indirect=["where"]
)
def test_a_review_survives_its_process(where, make, killed):
    # A process that exits hands its review back, however long the lease.
    with start(REVIEWING, where, "1" if killed else "3600") as process:
        said = process.stdout.readline()
        if killed:
            process.kill()
    assert said == "reviewing\n"
    model = reviewer(remember("Likes tea"))
    learning = make(review_model=model)
    assert learning.flush(timeout=90)
    assert "I like tea." in model.requests[0][-1].text
    assert texts(learning) == ["Likes tea"]


def test_many_workers_review_each_conversation_once(make):
    first, model = make(), reviewer()
    agent, _ = agent_with(first)
    for number in range(12):
        agent.invoke({"messages": [f"Turn {number}."]}, config(str(number), f"user{number % 4}"))
    first.close()
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda worker: worker.flush(), [make(review_model=model) for _ in range(4)]))
    read = [request[-1].text for request in model.requests]
    assert len(read) == len(set(read)) == 12
