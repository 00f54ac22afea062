import pytest

from benthic import create_deep_agent
from benthic.subagent_files import load_subagents
from benthic.testing import ScriptedModel, call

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
