"""The evaluation's jobs and its runner. The model here is scripted."""

import json
import os
import subprocess
import sys
import time
from collections import Counter

import pytest

from evals.jobs import HALVES, load_jobs
from tests.support.providers import ModelServer
from tests.support.services import ROOT, program


def test_the_halves_have_the_same_kinds():
    tuning, held_back = (Counter(job.kind for job in load_jobs(half)) for half in HALVES)
    assert tuning == held_back + held_back + held_back and held_back.total() == 20


@pytest.mark.parametrize("job", [job for half in HALVES for job in load_jobs(half)], ids=lambda job: job.name)
def test_a_check_fails_until_the_job_is_done(job, tmp_path):
    environment = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "PYTHONDONTWRITEBYTECODE": "1"}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}

    def passes(answer):
        command = [sys.executable, "-S", ROOT / "evals/jobs.py"]
        return subprocess.run(command, input=job.check_input(answer), **options).returncode == 0

    job.create(tmp_path)
    assert not passes(job.request)
    assert passes(subprocess.run(job.solution, shell=True, check=True, **options).stdout)
    assert job.stray_changes(tmp_path) == []
    (tmp_path / "stray").touch()
    assert job.stray_changes(tmp_path) == ["stray"]


def test_a_job_runs_confined_and_is_reported(tmp_path):
    program("bwrap", "apt install bubblewrap")
    command = f"sed -i s/8080/9090/ config.ini; mkdir -p {tmp_path}; touch {tmp_path}/outside"
    with ModelServer([json.dumps({"tool": "run", "command": command}), "Done."]) as server:
        options = [
            "--model",
            "m",
            "--base-url",
            f"{server.url}/v1",
            "--agents",
            "small",
            "--output",
            tmp_path,
        ]
        command = [sys.executable, ROOT / "evals/run.py", *options, "--half", "tuning", "--jobs", "port"]
        printed = subprocess.check_output(command, text=True)
    assert "| small | 1 of 1 | 2.0 (most 2) | 200 | 20 | 0 |" in printed
    assert not (tmp_path / "outside").exists()


def test_the_server_ends_when_the_runner_is_killed(tmp_path):
    program("bwrap", "apt install bubblewrap")
    # It has no /v1/models, so the runner goes on waiting. The lock is held for as long as it lives.
    serve = f"flock {tmp_path}/lock timeout 120 {sys.executable} -u -m http.server -b 127.0.0.1 8089"
    options = ["--model", "m", "--base-url", "http://127.0.0.1:8089/v1", "--agents", "small"]
    command = [sys.executable, ROOT / "evals/run.py", *options, "--serve", serve, "--output", tmp_path]
    log = tmp_path / "server.log"
    with subprocess.Popen(command) as runner:
        while not log.exists() or "Serving" not in log.read_text():
            assert runner.poll() is None
            time.sleep(0.1)
        runner.kill()
    subprocess.run(["flock", "--wait", "30", tmp_path / "lock", "true"], check=True)
