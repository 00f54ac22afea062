import os
import subprocess
import sys

import pytest

from tests.support.services import ROOT, TOOLS, missing


@pytest.fixture(scope="session")
def real_python():
    """An interpreter that has the real deepagents 0.7.32."""
    python = TOOLS / "deepagents/bin/python"
    return python if python.exists() else missing("deepagents", "run .ci/install deepagents")


@pytest.fixture
def with_both(real_python):
    """Runs our interpreter with the real deepagents on its path too."""
    (packages,) = real_python.parents[1].glob("lib/python*/site-packages")
    path = os.pathsep.join([str(ROOT), *sys.path, str(packages)])

    def with_both(*args, **options):
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(
            command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return with_both
