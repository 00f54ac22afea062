import pytest
from langchain_core.tools import StructuredTool

from benthic import create_deep_agent
from benthic.backends import LocalShellBackend
from benthic.middleware import JobsMiddleware
from benthic.subagent_files import load_subagents
from benthic.testing import ScriptedModel, call
from benthic.text.tool_rules import allows_command, forbids_command, parse_rules
from tests.support.file_tools import put
from tests.support.sessions import on_job

CRITIC = "---\nname: critic\ndescription: Use when: a café needs review\nmodel: sonnet\n---\n\nBe harsh.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_loads_however_it_was_saved(tmp_path, encoding, end):
    (tmp_path / "any.md").write_bytes(CRITIC.replace("\n", end).encode(encoding))
    assert load_subagents(tmp_path) == [
        {"name": "critic", "description": "Use when: a café needs review", "system_prompt": "Be harsh."}
    ]


def test_a_later_folder_wins_and_a_missing_one_is_passed_over(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "scout.md").write_text(f"---\ndescription: {folder}\nmodel: openai:x\n---\nGo.")
    (spec,) = load_subagents(tmp_path / "a", tmp_path / "absent", tmp_path / "b")
    assert (spec["name"], spec["description"], spec["model"]) == ("scout", "b", "openai:x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Just prose.", "description"), ("---\nname: x\n", "closing"), ("---\ndescription: [a]\n---", "text")],
)
def test_a_bad_file_is_a_warning_and_the_rest_load(tmp_path, text, cause):
    (tmp_path / "bad.md").write_text(text)
    (tmp_path / "good.md").write_text(CRITIC, encoding="utf-8")
    with pytest.warns(UserWarning, match=f"bad.md.*{cause}"):
        assert [spec["name"] for spec in load_subagents(tmp_path)] == ["critic"]


@pytest.mark.parametrize("tools", ["Read, Grep", "[read_file, grep]", "\n  - Read\n  - grep"])
def test_a_subagent_is_held_to_its_tools(tmp_path, run, tools):
    (tmp_path / "reader.md").write_text(f"---\ndescription: Reads\ntools: {tools}\n---\nRead.")
    offered = []

    def write_anyway(messages):
        offered.extend(getattr(tool, "name", None) or tool["function"]["name"] for tool in model.tools)
        return call("write_file", file_path="/a", content="a")

    model = ScriptedModel(
        [call("task", subagent_type="reader", description="go"), write_anyway, "No.", "Ok."]
    )
    result = run(create_deep_agent(model, subagents=load_subagents(tmp_path)), "go")
    assert sorted(offered) == ["grep", "read_file"] and not result.get("files")
    assert "only these tools" in model.requests[2][-1].text


def test_groups_and_links_load_and_unused_fields_are_named(tmp_path):
    put(
        tmp_path,
        {
            "agents/README.md": "# Our agents",
            "agents/quality/deep/critic.md": CRITIC,
            "kept/scout.md": "---\ndescription: Finds\nuser: where?\ncolor: red\nmaxTurns: 3\n---\nGo.",
        },
    )
    (tmp_path / "agents/mine").symlink_to("../kept")
    (tmp_path / "kept/back").symlink_to("../agents")
    with pytest.warns(UserWarning, match=r"no effect: maxTurns \(as in scout.md\)\.") as warned:
        scout, critic = load_subagents(tmp_path / "agents")
    assert (scout["description"], critic["name"], len(warned)) == ("Finds user: where?", "critic", 1)


def delegate(tmp_path, run, header, *calls):
    """The tools that a subagent with this header is offered, and its last request."""
    put(tmp_path, {"agents/a.md": f"---\ndescription: A\n{header}\n---\nWork."})
    names = ["wiki__find", "wiki__erase", "mcp__wiki__list", "wikipedia__find"]
    tools = [StructuredTool.from_function(lambda: "ok", name=name, description="A tool.") for name in names]
    offered = set()

    def note_tools(messages):
        offered.update(getattr(tool, "name", None) or tool["function"]["name"] for tool in model.tools)
        return "No."

    task = call("task", subagent_type="a", description="go")
    model = ScriptedModel([task, *calls, note_tools, "Ok."])
    backend = LocalShellBackend(tmp_path, inherit_env=True)
    run(create_deep_agent(model, tools, backend=backend, subagents=load_subagents(tmp_path / "agents")), "go")
    return offered, model.requests[-2]


WIKI = {"wiki__find", "wiki__erase", "mcp__wiki__list"}


@pytest.mark.parametrize(
    ("header", "has", "lacks"),
    [
        ("tools: *", {"execute", "delete", "wikipedia__find"}, set()),
        ("tools: mcp__wiki__*", WIKI, {"wikipedia__find", "read_file"}),
        ('tools: ["mcp__wiki"]\ndisallowedTools: mcp__wiki__erase', WIKI - {"wiki__erase"}, {"wiki__erase"}),
        ("disallowed-tools: Write, edit, NotebookEdit", {"grep"}, {"write_file", "edit_file", "delete"}),
        ("tools:\n  write: false\n  bash: false", {"read_file"}, {"write_file", "execute"}),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_lists_of_tools_as_people_write_them(tmp_path, run, header, has, lacks):
    offered, _ = delegate(tmp_path, run, header)
    assert has <= offered and not lacks & offered


@pytest.mark.parametrize(
    ("header", "warning"),
    [
        ("tools: Read, Gerp", "no tool 'Gerp' .did you mean 'Grep'"),
        ("tools: Read\ndisallowedTools: Wirte", "no tool 'Wirte'"),
        ("tools: Read, Edit(docs/**)", "can't be enforced"),
        ("tools: Read, Edit\ndisallowedTools: Edit(.env)", "can't be enforced"),
    ],
)
def test_a_rule_that_cannot_be_honoured_is_a_warning_and_gives_nothing(tmp_path, run, header, warning):
    with pytest.warns(UserWarning, match=f"a.md.*{warning}"):
        assert delegate(tmp_path, run, header)[0] == {"read_file"}


def test_a_forbidden_command_is_not_sent_to_a_job_either(tmp_path, run):
    put(tmp_path, {"agents/a.md": "---\ndescription: A\ntools: Bash\ndisallowedTools: Bash(touch:*)\n---\n"})
    inputs = [on_job("write_job", command="touch a\n"), on_job("write_job", close=True), call("list_jobs")]
    task = call("task", subagent_type="a", description="go")
    model = ScriptedModel([task, call("execute", command="sh", background=True), *inputs, "Done.", "Ok."])
    options = {"subagents": load_subagents(tmp_path / "agents"), "shared_middleware": [JobsMiddleware()]}
    run(create_deep_agent(model, backend=LocalShellBackend(tmp_path, inherit_env=True), **options), "go")
    statuses = [each.status for each in model.requests[-2] if each.type == "tool"]
    assert statuses == ["success", "error", "success", "success"] and not (tmp_path / "a").exists()


def test_a_subagent_runs_only_its_commands(tmp_path, run):
    calls = [call("execute", command=line) for line in ("touch a b", "touch a; touch c", "touch a secret")]
    header = "tools: Bash(touch a:*), Read\ndisallowedTools: Bash(touch secret)"
    offered, request = delegate(tmp_path, run, header, calls)
    assert offered == {"execute", "read_file"} and "`touch a:*`" in request[0].text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "agents", "b"]
    assert [each.status for each in request[-3:]] == ["success", "error", "error"]


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("git diff", True),
        ("git diff --stat | git log -3 && npm test", True),
        ("git difftool", False),
        ("npm test -- -u", False),
        ("git diff > a", False),
        ("git diff $(rm a)", False),
        ("git diff\nrm a", False),
        ("PAGER=rm git diff", False),
        ("'git diff'", False),
        ("", False),
    ],
)
def test_an_allowed_command_is_no_wider_than_written(line, allowed):
    assert allows_command(parse_rules("Bash(git diff:*) Bash(git log *), Bash(npm test)"), line) is allowed


@pytest.mark.parametrize(
    "line", ["git push", "ls && env /usr/bin/git -C . push", "sh -c 'ls;git push'", "g=git; $g push"]
)
def test_a_forbidden_command_is_found_behind_other_words(line):
    rules = parse_rules("Bash(git push:*)")
    assert forbids_command(rules, line) and not forbids_command(rules, "git status | grep push")


@pytest.mark.parametrize("text", ["Bash(git diff:*, Read", "Bash(a (b (c)))", "Bash (git (diff"])
def test_an_unclosed_bracket_never_becomes_the_whole_shell(text):
    with pytest.raises(ValueError, match="isn't closed"):
        parse_rules(text)
