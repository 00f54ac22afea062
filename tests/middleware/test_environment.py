import subprocess
from datetime import date

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware import EnvironmentMiddleware
from benthic.testing import ScriptedModel
from tests.support.file_tools import Driver, put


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


def test_it_runs_no_program_that_the_repository_names(run, tmp_path):
    put(tmp_path, {"a": "1", ".gitattributes": "a filter=x"})
    setup = "git init -q; git add .; git config filter.x.clean 'touch ran; cat'; touch -t 200001010000 a"
    subprocess.run(setup, shell=True, cwd=tmp_path, check=True)
    agent = Driver(run, EnvironmentMiddleware(backend=LocalShellBackend(tmp_path, inherit_env=True)))
    agent.turn()
    assert "not looked for" in agent.prompt
    assert not (tmp_path / "ran").exists()
