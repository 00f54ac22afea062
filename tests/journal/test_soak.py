import subprocess
import sys

from tests.support.services import ROOT


def test_a_few_trials_of_the_soak_lose_nothing():
    """In a process of its own, since it forks."""
    command = [sys.executable, ROOT / "benchmarks/soak_undo.py", "--trials", "6"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "redos: 6" in done.stdout, done.stderr
