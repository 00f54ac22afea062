"""A real model, SmolLM2 on llama.cpp. Its prose is junk, so only its effects are checked."""

import subprocess
import urllib.request

import pytest

from tests.support.command import in_new_process
from tests.support.services import ROOT, TOOLS, free_port, missing, program, wait_for

MODEL = TOOLS / "models/smollm2-360m-q8.gguf"


@pytest.fixture
def llama(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin are very slow on a busy machine
    server = program("llama-server", "micromamba create -p .tools/conda -c conda-forge 'llama.cpp=*=cpu*'")
    if not MODEL.exists():
        missing("SmolLM2", "tests/support/local_llm/build")
    url = f"http://127.0.0.1:{(port := free_port())}"
    template = ROOT / "tests/support/local_llm/tools.jinja"  # the model's own drops the tools
    options = f"--host 127.0.0.1 --port {port} -c 8192 -np 1 -n 120 --temp 0 --poll 0"

    def healthy():
        assert process.poll() is None, (tmp_path / "llama.log").read_text()
        try:
            return urllib.request.urlopen(f"{url}/health").close() or True
        except OSError:
            return False

    command = [
        server,
        "-m",
        MODEL,
        "--chat-template-file",
        template,
        "--jinja",
        "--offline",
        "--no-webui",
        *options.split(),
    ]
    with (
        (tmp_path / "llama.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            wait_for(healthy, "llama-server")
            yield f"{url}/v1"
        finally:
            process.kill()


@pytest.mark.timeout(1800)
def test_a_real_model_writes_a_real_file(llama, project):
    task = 'Call the write_file tool with file_path "/hello.txt" and content "hello".'
    # With no --model, the command asks the server which one it has.
    flags = ["--mode", "accept-edits", "--max-model-calls", "2", "--no-learning", "--profile", "standard"]
    ran = in_new_process("run", task, "--base-url", llama, *flags)
    assert "● write_file" in ran.err, ran
    assert (project / "hello.txt").read_text().strip() == "hello"
