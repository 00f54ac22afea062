"""The docs: their code runs, their links lead somewhere, and the site has every page.

Code that names a hosted model gets a loopback server that always answers "Done."
"""

import os
import re
import sys
import traceback
import types

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend
from benthic.profiles.harness.harness_profiles import _HARNESS_PROFILES
from benthic.profiles.provider.provider_profiles import _PROVIDER_PROFILES
from benthic.testing import ScriptedModel, call
from tests.support.providers import ModelServer
from tests.support.services import ROOT

PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*-->\n)?^```python\n((?s:.*?))^```", re.MULTILINE)


def examples(page):
    return [code for skipped, code in BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if any("DATABASE_URL" in code for code in examples(page)):
        monkeypatch.setenv("DATABASE_URL", request.getfixturevalue("postgres_url"))
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    request.addfinalizer(_HARNESS_PROFILES.clear)
    request.addfinalizer(_PROVIDER_PROFILES.clear)
    with ModelServer(lambda messages: "Done.") as server:
        for provider, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
            monkeypatch.setenv(f"{provider}_API_KEY", "key")
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url + path)
        for code in examples(page):
            exec(compile(code, page.name, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tutorial_prints_what_it_shows_also_when_run_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/tutorial.md"
    shown = "".join(re.findall(r"^```text\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    for _ in range(2):
        exec(compile("\n".join(examples(page)), page.name, "exec"), {})
        assert capsys.readouterr().out == shown


def test_the_site_lists_every_page():
    listed = re.findall(r": (\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    missing = [page.name for page in ROOT.glob("docs/*.md") if page.name not in listed]
    assert missing == [], "Add a line for each to `nav` in mkdocs.yml."


def test_no_page_installs_benthic_from_an_index():
    # It is on none, so that command could fetch a stranger's package.
    by_name = re.compile(r"benthic\[|pip install ['\"]?benthic")
    assert [page.name for page in PAGES if by_name.search(page.read_text())] == []


def test_an_edit_takes_the_way_that_the_architecture_describes(tmp_path, monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text()
    described = re.findall(r"^\| `([\w.]+)` \| `(\S+\.py)` \|", page, re.MULTILINE)
    taken, rename = [], os.replace

    def watched_rename(*names):
        for frame, _ in traceback.walk_stack(sys._getframe()):
            taken.insert(0, (frame.f_code.co_qualname, frame.f_code.co_filename.rpartition("benthic/")[2]))
        rename(*names)

    (tmp_path / "a.txt").write_text("one")
    model = ScriptedModel([call("edit_file", file_path="/a.txt", old_string="one", new_string="1"), "Done."])
    agent = create_deep_agent(
        model, backend=FilesystemBackend(tmp_path), checkpointer=InMemorySaver(), journal=InMemoryStore()
    )
    monkeypatch.setattr(os, "replace", watched_rename)
    agent.invoke({"messages": "Edit it."}, {"configurable": {"thread_id": "1"}})
    assert described and [step for step in taken if step in described] == described
