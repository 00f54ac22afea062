import pytest
from langchain.agents import create_agent
from langgraph.store.memory import InMemoryStore

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, StateBackend, StoreBackend
from benthic.middleware import FilesystemMiddleware, MemoryMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.file_tools import Driver, put
from tests.support.providers import ModelServer


@pytest.fixture
def memory(tmp_path):
    def memory(*sources, **options):
        options.setdefault("system_prompt", "{agent_memory}")
        return MemoryMiddleware(backend=FilesystemBackend(tmp_path), sources=list(sources), **options)

    return memory


def test_files_are_shown_in_order_and_reloaded_each_turn(run, memory, tmp_path, caplog):
    put(tmp_path, {"a.md": "First {x} <!-- private -->\n"})
    driver = Driver(run, memory("/b.md", "/a.md"))
    driver.turn()
    assert driver.prompt == "/a.md\n\nFirst {x}"
    assert "/b.md" in caplog.text and "memory_contents" not in driver.result
    put(tmp_path, {"a.md": "Edited", "b.md": "New"})
    driver.turn()
    assert driver.prompt == "/b.md\n\nNew\n\n/a.md\n\nEdited"


def test_the_prompt_holds_still_during_a_turn(run):
    driver = Driver(
        run, FilesystemMiddleware(), MemoryMiddleware(backend=StateBackend(), sources=["/AGENTS.md"])
    )
    append = call("edit_file", file_path="/AGENTS.md", new_string="Likes tea.", append=True)
    driver.turn(append, files={"/AGENTS.md": {"content": ["Old", "form"]}})
    assert "Old\nform" in driver.prompt and "tea" not in driver.prompt
    driver.turn()
    assert "tea" in driver.prompt


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(run, memory, tmp_path, encoding):
    put(tmp_path, {"a.md": "Don’t touch the café menu.\r\nThanks.\r\n".encode(encoding)})
    driver = Driver(run, memory("/a.md"))
    driver.turn()
    assert driver.prompt == "/a.md\n\nDon’t touch the café menu.\nThanks."


def test_an_unreadable_source_stops_the_run_with_its_cause(run, memory, tmp_path):
    put(tmp_path, {"a.md": b"PK\3\4\0\0\xff"})
    with pytest.raises(ValueError, match=r"/a.md.*not a text file"):
        Driver(run, memory("/a.md")).turn()


@pytest.mark.parametrize("source", ["/folder", "~/AGENTS.md", "../AGENTS.md"])
def test_a_path_that_names_no_file_is_warned_of(run, tmp_path, caplog, source):
    put(tmp_path, {"folder/a": ""})
    model = ScriptedModel([call("ls", path="/"), "Done."])
    result = run(create_deep_agent(model, backend=FilesystemBackend(tmp_path), memory=[source]), "Go.")
    assert result["messages"][2].content == "['/folder/']"
    assert f"No memory loaded from {source}" in caplog.text


def test_the_file_tools_reach_memory_on_another_backend(run):
    backend = StoreBackend(store=InMemoryStore(), namespace=lambda _: ("user",))
    model = ScriptedModel(
        [call("write_file", file_path="/memories/AGENTS.md", content="Likes tea."), "Saved.", "Tea."]
    )
    agent = create_deep_agent(
        model, middleware=[MemoryMiddleware(backend=backend, sources=["/memories/AGENTS.md"])]
    )
    run(agent, "Remember that I like tea.")
    run(agent, "What do I like?")
    assert "Likes tea." in model.requests[-1][0].text


def test_a_cache_marker_goes_to_anthropic_alone(run, memory):
    with ModelServer(["Hi.", "Hi."]) as server:
        for api in ("anthropic", "openai"):
            run(create_agent(server.client(api), middleware=[memory(add_cache_control=True)]), "Hi.")
    assert ["cache_control" in str(request.body) for request in server.requests] == [True, False]


def test_templates(run, memory):
    driver = Driver(run, memory(system_prompt='{{a}} {"b": 1} {c} {agent_memory}'))
    driver.turn()
    assert driver.prompt == '{a} {"b": 1} {c} (No memory loaded)'
    with pytest.raises(ValueError, match="agent_memory"):
        memory(system_prompt="No slot.")
    with pytest.raises(TypeError, match="list of paths"):
        MemoryMiddleware(backend=StateBackend(), sources="/AGENTS.md")


def test_a_comment_in_code_is_part_of_the_rule(run, memory, tmp_path):
    rules = "Keep `<!-- prettier-ignore -->` lines.\n```html\n<!-- header -->\n```\nEnd."
    put(tmp_path, {"a.md": f"<!-- a `private` note -->{rules}<!-- another -->"})
    driver = Driver(run, memory("/a.md"))
    driver.turn()
    assert driver.prompt == f"/a.md\n\n{rules}"
