import os
import subprocess

import pytest

from tests.support.command import benthic, project  # noqa: F401
from tests.support.services import ROOT, TOOLS, missing


@pytest.fixture
def in_harbor(tmp_path):
    """Runs a program of Harbor's environment, with this checkout's Benthic and no telemetry."""
    if not (TOOLS / "harbor/bin/harbor").exists():
        missing("Harbor", ".ci/install harbor")
    environment = os.environ | {
        "HARBOR_TELEMETRY": "off",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # or importing LiteLLM downloads its prices
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests/harbor")]),
    }

    def run(program, *arguments):
        command = [TOOLS / "harbor/bin" / program, *map(str, arguments)]
        ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    return run


@pytest.fixture
def validate(in_harbor):
    return lambda path: in_harbor("python", "-m", "harbor.utils.trajectory_validator", path)
