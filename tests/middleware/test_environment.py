import subprocess
from datetime import date

from langchain_openai import ChatOpenAI

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware import EnvironmentMiddleware
from benthic.testing import ScriptedModel
from tests.support.file_tools import Driver, put
from tests.support.providers import ModelServer


def test_it_is_gathered_once_and_kept(run, tmp_path):
    put(tmp_path, {"src/a.py": "", ".gitignore": "*.log", "x.log": ""})
    subprocess.run(["git", "init", "-qb", "trunk"], cwd=tmp_path, check=True)
    agent = Driver(run, EnvironmentMiddleware(backend=LocalShellBackend(tmp_path, inherit_env=True)))
    agent.turn()
    first = agent.prompt
    for fact in (str(date.today()), str(tmp_path), "Shell: bash", "branch: trunk", "?? src/", "\nsrc/a.py"):
        assert fact in first
    assert "x.log" not in first
    put(tmp_path, {"later.py": ""})
    agent.turn()
    assert agent.prompt == first


def test_it_is_bounded(run, tmp_path):
    put(tmp_path, {f"{n}{'x' * 240}": "" for n in range(100)})
    agent = Driver(run, EnvironmentMiddleware(backend=LocalShellBackend(tmp_path)))
    agent.turn()
    assert "not a repository" in agent.prompt
    assert len(agent.prompt) < 4200


def test_it_comes_last_and_needs_no_shell(run, tmp_path):
    put(tmp_path, {"AGENTS.md": "Be brief."})
    model = ScriptedModel(["Done."])
    agent = create_deep_agent(
        model,
        backend=FilesystemBackend(tmp_path),
        memory=["/AGENTS.md"],
        middleware=[EnvironmentMiddleware()],
    )
    assert "_environment" not in run(agent, {"messages": "Hi"}, "1")
    assert model.requests[0][0].text.endswith("/AGENTS.md\n</environment>")


def test_an_open_model_on_a_local_server_gets_one_system_prompt_in_every_folder(tmp_path):
    put(tmp_path, {"one/a.py": "", "two/b.py": ""})
    with ModelServer(["Done."] * 3) as server:
        for name, folder in (("smollm3", "one"), ("smollm3", "two"), ("gpt-4.1", "two")):
            model = ChatOpenAI(model=name, base_url=f"{server.url}/v1", api_key="none")
            backend = FilesystemBackend(tmp_path / folder)
            agent = create_deep_agent(
                model, system_prompt="Be kind.", backend=backend, middleware=[EnvironmentMiddleware()]
            )
            assert agent.invoke({"messages": "Hi"})["messages"][0].text == "Hi"
    one, two, hosted = (request.messages for request in server.requests)
    assert one[0].text == two[0].text
    assert two[1].text.endswith("/b.py\n</environment>\n\nHi")
    assert "/b.py" in hosted[0].text and hosted[1].text == "Hi"


def test_it_runs_no_program_that_the_repository_names(run, tmp_path):
    put(tmp_path, {"a": "1", ".gitattributes": "a filter=x"})
    setup = "git init -q; git add .; git config filter.x.clean 'touch ran; cat'; touch -t 200001010000 a"
    subprocess.run(setup, shell=True, cwd=tmp_path, check=True)
    agent = Driver(run, EnvironmentMiddleware(backend=LocalShellBackend(tmp_path, inherit_env=True)))
    agent.turn()
    assert "not looked for" in agent.prompt
    assert not (tmp_path / "ran").exists()
