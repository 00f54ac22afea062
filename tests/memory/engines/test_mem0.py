import subprocess

from tests.support.engines import installed
from tests.support.services import ROOT


def test_the_real_mem0(tmp_path):
    """Mem0 needs an older protobuf than the rest, so its tests run in its own environment."""
    command = [installed("mem0", "bin/python"), "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [f"--basetemp={tmp_path / 'runs'}", "tests/memory/engines/real_mem0.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr
