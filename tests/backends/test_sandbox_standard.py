import subprocess
import sys
from pathlib import Path

from tests.support.services import ROOT


def test_langchains_standard_suite():
    suite = Path(__file__).with_name("standard_sandbox_suite.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "benthic.compat", "-p", "no:cacheprovider", suite]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert "6 xfailed" in done.stdout
    assert "skipped" not in done.stdout
