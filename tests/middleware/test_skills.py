import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend
from benthic.middleware import FilesystemMiddleware, SkillsMiddleware
from benthic.middleware.skills import disclosed_skill_tool_names
from benthic.testing import ScriptedModel, call
from tests.support.file_tools import Driver, put

READ = call("read_file", file_path="skills/bill/SKILL.md")


def skill(name, description="Does things.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\nSteps for {name}.\n"


@tool
def refund(order: int, runtime: ToolRuntime) -> str:
    """Refund an order."""
    return f"Refunded {order} after {len(runtime.state['messages'])} messages."


@pytest.fixture
def start(run, tmp_path):
    put(tmp_path, {"skills/bill/SKILL.md": skill("bill", more="metadata:\n  include_tools: refund\n")})

    def start(*sources, own=(), **options):
        backend = FilesystemBackend(tmp_path)
        skills = SkillsMiddleware(backend=backend, sources=sources or ["/skills/"], **options)
        return Driver(run, FilesystemMiddleware(backend=backend), skills, tools=own)

    return start


def test_skills_are_listed_without_their_bodies_and_reloaded_each_turn(start, tmp_path):
    driver = start()
    driver.turn()
    assert "- **bill**: Does things.\n  -> Read `/skills/bill/SKILL.md`" in driver.prompt
    assert "Steps" not in driver.prompt
    (tmp_path / "skills/bill/SKILL.md").unlink()
    put(tmp_path, {"skills/new/SKILL.md": skill("new")})
    driver.turn()
    assert "**new**" in driver.prompt and "**bill**" not in driver.prompt


def test_every_field_is_read_and_the_later_source_wins(start, tmp_path):
    more = "license: MIT\ncompatibility: git\nallowed-tools: Bash(git add:*), ls\nmetadata: {version: 1.10}\n"
    put(tmp_path, {"mine/bill/SKILL.md": skill("bill", "Mine.", more)})
    driver = start("/skills", ("/mine", "Own"))
    driver.turn()
    assert "**Own Skills**: `/mine` (higher priority)" in driver.prompt
    assert driver.state["skills_metadata"] == [
        {
            "path": "/mine/bill/SKILL.md",
            "name": "bill",
            "description": "Mine.",
            "license": "MIT",
            "compatibility": "git",
            "metadata": {"version": "1.10"},
            "allowed_tools": ["Bash(git add:*)", "ls"],
        }
    ]


@pytest.mark.parametrize("source", ["/s", "/s/cafe", "/s/cafe/", "/s/cafe/SKILL.md"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_skills_as_people_save_and_name_them(start, tmp_path, source, encoding):
    text = skill("cafe", "Use when: it’s a café").replace("\n", "\r\n")
    put(tmp_path, {"s/cafe/SKILL.md": text.encode(encoding)})
    driver = start(source)
    driver.turn()
    assert "- **cafe**: Use when: it’s a café\n" in driver.prompt


def test_what_does_not_load_is_warned_of_once_and_stops_nothing(start, tmp_path, caplog):
    bad = {
        "plain": "Text.",
        "unexplained": "---\nname: x\n---\n",
        "open": "---\nname: x",
        "zip": b"PK\3\4\0\0\xff",
    }
    put(tmp_path, {f"skills/{name}/SKILL.md": text for name, text in bad.items()} | {"empty/a.txt": ""})
    driver = start("/skills", "/empty", "/<missing>")
    driver.turn()
    driver.turn()
    assert [each["name"] for each in driver.state["skills_metadata"]] == ["bill"]
    for name in [*bad, "empty", "<missing>"]:
        assert sum(f"/{name}" in message for message in caplog.messages) == 1
    assert "/&lt;missing&gt;" in driver.prompt


def test_a_list_that_the_caller_supplies_is_used(start):
    driver = start()
    driver.turn(skills_metadata=[{"name": "given", "description": "x", "path": "/x/SKILL.md"}])
    assert "**given**" in driver.prompt and "**bill**" not in driver.prompt
    driver.turn(skills_metadata=None)
    assert "**bill**" in driver.prompt


async def resolve_later(name, runtime):
    return [refund]


@pytest.mark.parametrize("tools", [[refund], lambda name, runtime: [refund]])
def test_a_skills_tools_come_with_reading_it(start, tools):
    driver = start(tools=tools)
    assert driver.turn(call("refund", order=1))[0].status == "error"
    assert "refund" not in driver.offered
    assert driver.turn(READ, call("refund", order=1))[1].content == "Refunded 1 after 8 messages."
    assert driver.offered[-1] == "refund"
    assert disclosed_skill_tool_names(driver.state) == {"refund"}


def test_an_async_resolver_needs_an_async_run(start, request):
    driver = start(tools=resolve_later)
    if request.node.callspec.params["run"] == "sync":
        with pytest.raises(TypeError, match="ainvoke"):
            driver.turn(READ)
    else:
        assert driver.turn(READ, call("refund", order=1))[1].status == "success"


def test_a_pinned_skill_is_added_once_with_its_tools(start, caplog):
    driver = start(tools=[refund])
    assert driver.turn(call("refund", order=1), pinned_skills=["bill", "bill", "nope"])[0].status == "success"
    driver.turn()
    pinned = [message.content for message in driver.state["messages"] if "Steps" in message.content]
    assert pinned == ['<skill name="bill" path="/skills/bill/SKILL.md">\nSteps for bill.\n</skill>']
    assert "'nope'" in caplog.text


def test_a_tool_can_pin_a_skill(run, start, tmp_path):
    @tool
    def pin(runtime: ToolRuntime) -> Command:
        """Pin the billing skill."""
        done = ToolMessage("Pinned.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [done], "pinned_skills": ["bill"]})

    model = ScriptedModel([call("pin"), call("ls", path="/"), "Done."])
    agent = create_deep_agent(model, [pin], backend=FilesystemBackend(tmp_path), skills=["/skills"])
    messages = run(agent, "Go.")["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "human", "ai", "tool", "ai"]
    assert "Steps for bill." in model.requests[1][-1].text


def test_the_file_tools_reach_skills_on_another_backend(run, start, tmp_path):
    skills = SkillsMiddleware(backend=FilesystemBackend(tmp_path), sources=["/skills"], tools=[refund])
    agent = create_deep_agent(ScriptedModel([READ, call("refund", order=1), "Done."]), middleware=[skills])
    messages = run(agent, "Go.")["messages"]
    assert "Steps for bill." in messages[2].text and "Refunded" in messages[4].text


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"system_prompt": "{skills_list}"}, ValueError, "skills_locations"),
        ({"tools": [refund, refund]}, ValueError, "duplicate"),
        ({"tools": [{"type": "web_search"}]}, TypeError, "BaseTool"),
        ({"tools": refund}, TypeError, "list of tools"),
    ],
)
def test_bad_settings_are_named(start, options, error, cause):
    with pytest.raises(error, match=cause):
        start(**options)


def test_the_limit_on_a_header_can_be_set(start, tmp_path, caplog):
    put(tmp_path, {"skills/long/SKILL.md": skill("long", "x" * 200)})
    driver = start(max_front_matter_chars=100)
    driver.turn()
    assert "**bill**" in driver.prompt and "**long**" not in driver.prompt
    assert "over the limit of 100 characters" in caplog.text


def test_the_file_may_be_named_in_small_letters(start, tmp_path):
    put(tmp_path, {"skills/small/skill.md": skill("small")})
    driver = start()
    driver.turn()
    assert "**small**" in driver.prompt


def test_a_skill_on_which_the_backend_raises_is_skipped(run, tmp_path, caplog):
    class Failing(FilesystemBackend):
        def download_files(self, paths):
            if "/skills/bad/SKILL.md" in paths:
                raise RuntimeError("the bucket is down")
            return super().download_files(paths)

    put(tmp_path, {"skills/bad/SKILL.md": skill("bad"), "skills/good/SKILL.md": skill("good")})
    driver = Driver(run, SkillsMiddleware(backend=Failing(tmp_path), sources=["/skills/"]))
    driver.turn()
    assert "**good**" in driver.prompt and "the bucket is down" in caplog.text


def test_skills_in_groups_and_behind_links_load(start, tmp_path, caplog):
    put(
        tmp_path,
        {
            "skills/office/pdf/SKILL.md": skill("pdf"),
            "skills/office/pdf/examples/sample/SKILL.md": skill("sample"),
            "skills/.curated/web/css/SKILL.md": "---\ndescription: Named after its folder.\n---\n",
            "skills/node_modules/other/SKILL.md": skill("other"),
            "elsewhere/tea/SKILL.md": skill("tea"),
        },
    )
    (tmp_path / "skills/tea").symlink_to("../elsewhere/tea")
    (tmp_path / "skills/far").symlink_to(tmp_path.parent)
    driver = start()
    driver.turn()
    assert {each["name"] for each in driver.state["skills_metadata"]} == {"bill", "css", "pdf", "tea"}
    assert caplog.messages == [f"Skipping /skills/far: it is a link out of {tmp_path}."]


def test_a_circle_of_links_ends(start, tmp_path):
    (tmp_path / "skills/again").symlink_to(".")
    driver = start()
    driver.turn()
    assert [each["name"] for each in driver.state["skills_metadata"]] == ["bill"]


def test_a_skill_that_is_only_for_the_user_is_not_listed_and_can_be_pinned(start, tmp_path):
    for name, value in [("deploy", "true"), ("lint", "False")]:
        put(tmp_path, {f"skills/{name}/SKILL.md": skill(name, more=f"disable-model-invocation: {value}\n")})
    driver = start()
    driver.turn(pinned_skills=["deploy"])
    assert "deploy" not in driver.prompt and "**lint**" in driver.prompt
    assert "Steps for deploy." in driver.model.requests[-1][-1].text
