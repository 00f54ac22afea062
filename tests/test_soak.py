import subprocess
import sys

from tests.support.services import ROOT


def test_a_few_kills_lose_and_repeat_nothing():
    command = [sys.executable, ROOT / "benchmarks/soak.py", "--kills", "8", "--longest", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "kills: 8" in done.stdout, done.stderr
