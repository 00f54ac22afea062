"""A project's own AGENTS.md and CLAUDE.md files, found by `MemoryMiddleware(project=...)`."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic import FilesystemPermission, create_deep_agent
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.middleware import MemoryMiddleware
from benthic.middleware.summarization import compact
from benthic.testing import ScriptedModel, call
from tests.support.file_tools import Driver, put

READ = call("read_file", file_path="/api/v1/a.py")


def prompt_for(run, root, **options):
    backend = FilesystemBackend(root)
    memory = MemoryMiddleware(backend=backend, sources=[], system_prompt="{agent_memory}", **options)
    driver = Driver(run, memory)
    driver.turn()
    return driver.prompt


def agent_in(root, script, **options):
    model, backend = ScriptedModel(script), LocalShellBackend(root, inherit_env=True)
    memory = MemoryMiddleware(backend=backend, sources=[], project="/")
    agent = create_deep_agent(
        model, backend=backend, shared_middleware=[memory], checkpointer=InMemorySaver(), **options
    )
    return agent, model


def count(words, request):
    return sum(message.text.count(words) for message in request)


def test_files_load_from_the_top_down_and_a_copy_loads_once(run, tmp_path):
    files = {"CLAUDE.md": "Top", "a/AGENTS.md": "Mid", "a/CLAUDE.md": "Mid", "a/b/.claude/CLAUDE.md": "Low"}
    put(tmp_path, files | {"a/b/c/AGENTS.md": "Lower", "other/AGENTS.md": "Beside"})
    prompt = prompt_for(run, tmp_path, project="/", working_folder="/a/b")
    assert prompt.split() == ["/CLAUDE.md", "Top", "/a/AGENTS.md", "Mid", "/a/b/.claude/CLAUDE.md", "Low"]
    assert prompt_for(run, tmp_path, project="/empty") == "Go."
    with pytest.raises(ValueError, match="inside project"):
        prompt_for(run, tmp_path, project="/a", working_folder="/other")


def test_rules_are_shown_with_the_paths_that_they_are_for(run, tmp_path):
    rule = "---\npaths: api/**\n---\nValidate."
    put(
        tmp_path,
        {".claude/rules/web/api.md": rule, ".claude/rules/style.md": "Tabs.", ".gitignore": ".claude"},
    )
    expected = f"/.claude/rules/style.md\n\nTabs.\n\n/.claude/rules/web/api.md\n\n{rule}"
    assert prompt_for(run, tmp_path, project="/") == expected


def test_imports_are_followed_inside_the_project(run, tmp_path, caplog):
    top = (
        "@AGENTS.md\nSee @docs/style.md, and ask @ann or a@b.md.\n`@code.md`\n```\n@code.md\n```\n"
        "<!-- @code.md -->\n@../private.md @~/mine.md @gone.md @link.md"
    )
    files = {"CLAUDE.md": top, "AGENTS.md": "Rules", "code.md": "Code", "docs/my\u00e9 notes.md": "Notes"}
    files["docs/style.md"] = "Style @./my\u00e9\\ notes.md @../CLAUDE.md"
    put(tmp_path / "root", {f"p/{name}": text for name, text in files.items()} | {"private.md": "Private"})
    put(tmp_path, {"host.md": "Private"})
    (tmp_path / "root/p/link.md").symlink_to(tmp_path / "host.md")
    prompt = prompt_for(run, tmp_path / "root", project="/p")
    assert [prompt.count(word) for word in ("Rules", "Style", "Notes", "Code", "Private")] == [1, 1, 1, 0, 0]
    named = [message.split()[2] for message in caplog.messages]
    assert named == ["@../private.md,", "@~/mine.md,", "@gone.md,", "@link.md,"]


def test_a_folders_instructions_come_once_at_the_end_and_outlast_a_summary(run, tmp_path):
    put(tmp_path, {"api/CLAUDE.md": "Use snake_case.", "api/v1/a.py": "a\n", "web/AGENTS.md": "Use tabs."})
    script = [READ, READ, "Long. " * 2000, "Two.", "Three.", "A summary.", "Four.", "Five.", "Six."]
    agent, model = agent_in(tmp_path, script)
    for _ in range(3):
        run(agent, "Go.", "1")
    first, second, *_, last = model.requests
    assert count("snake_case", first) == 0 and "/api/CLAUDE.md\n\nUse snake_case." in second[-1].text
    assert [m.text for m in last[: len(second)]] == [m.text for m in second] and second[0] == first[0]
    assert count("snake_case", last) == 1 and count("Use tabs", last) == 0

    assert compact(agent, {"configurable": {"thread_id": "1"}}, instructions="Keep the {names}.")
    assert "Keep the {names}." in model.requests[-1][-1].text
    run(agent, "Go.", "1")
    run(agent, "Go.", "1")
    assert "A summary." in model.requests[-1][1].text
    assert [count("snake_case", request) for request in model.requests[-2:]] == [1, 1]

    put(tmp_path, {"api/CLAUDE.md": "Use camelCase."})
    run(agent, "Go.", "1")
    assert "camelCase" in model.requests[-1][-1].text


@pytest.mark.parametrize(
    ("used", "shown"),
    [
        (call("write_file", file_path="api/new.py", content="x"), 1),
        (call("ls", path="/api"), 1),
        (call("execute", command="cd api && ls"), 1),
        (call("execute", command="cat ./api/a.py"), 1),
        (call("read_file", file_path="/api/missing.py"), 0),
        (call("read_file", file_path="/node_modules/x/a.py"), 0),
        (call("read_file", file_path="/.claude/skills/x/a.py"), 0),
        (call("read_file", file_path="/closed/a.py"), 0),
    ],
)
@pytest.mark.filterwarnings("ignore:Permissions bind")
def test_what_counts_as_using_a_folder(run, tmp_path, used, shown):
    for folder in ("api", "node_modules/x", ".claude/skills/x", "closed"):
        put(tmp_path, {f"{folder}/AGENTS.md": "The rule.", f"{folder}/a.py": "a\n"})
    denied = FilesystemPermission(["read"], ["/closed/AGENTS.md"], "deny")
    agent, model = agent_in(tmp_path, [used, "Done."], permissions=[denied])
    run(agent, "Go.", "1")
    assert count("The rule.", model.requests[-1]) == shown


def test_a_subagent_gets_them_for_itself(run, tmp_path):
    put(tmp_path, {"api/AGENTS.md": "The rule.", "api/v1/a.py": "a\n"})
    task = call("task", subagent_type="general-purpose", description="Look.")
    agent, model = agent_in(tmp_path, [task, READ, "Seen.", "Done."])
    run(agent, "Go.", "1")
    assert [count("The rule.", request) for request in model.requests] == [0, 0, 1, 0]


def test_a_stored_message_still_names_its_folder(run, tmp_path):
    put(tmp_path, {"api/AGENTS.md": "The new rule."})
    marks = {"lc_source": "instructions", "benthic_instructions_v1": {"folder": "/api", "digest": "0"}}
    agent, model = agent_in(tmp_path, ["Done."])
    run(agent, {"messages": [HumanMessage("The old rule.", additional_kwargs=marks), "Go."]}, "1")
    assert "The new rule." in model.requests[0][-1].text
