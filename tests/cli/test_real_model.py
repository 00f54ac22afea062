"""A real model, SmolLM2 on llama.cpp. Its prose is junk, so only its effects are checked."""

import subprocess
import urllib.request

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_openai import ChatOpenAI

from benthic.backends import FilesystemBackend
from benthic.middleware import FilesystemMiddleware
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
    options = f"--host 127.0.0.1 --port {port} -c 8192 -np 1 -n 80 -t 1 --temp 0 --poll 0"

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


@pytest.mark.timeout(900)
def test_a_real_model_writes_real_files(llama, project):
    """Both prompts are short, because the command's standard one takes this model minutes to read."""
    # With no --model, the command asks the server which one it has, and how large that is.
    flags = ["--mode", "accept-edits", "--max-model-calls", "2"]
    ran = in_new_process("run", "Create hello.txt with the text hello.", "--base-url", llama, *flags)
    assert "small profile" in ran.err and "● write_file" in ran.err, ran
    assert "hello" in (project / "hello.txt").read_text().lower()

    # The server's own tool calling.
    model = ChatOpenAI(model="local", base_url=llama, api_key="none")
    files = FilesystemMiddleware(backend=FilesystemBackend(project), tools=["read_file", "write_file"])
    agent = create_agent(model, middleware=[files, ModelCallLimitMiddleware(run_limit=1)])
    agent.invoke({"messages": 'Call the write_file tool with file_path "/bye.txt" and content "bye".'})
    assert (project / "bye.txt").read_text().strip() == "bye"
