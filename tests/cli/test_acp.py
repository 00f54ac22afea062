"""`benthic acp`, driven by the official SDK's client."""

import asyncio
import base64
import os
import sys
from contextlib import asynccontextmanager

import acp
import pytest
from acp import schema
from langchain_core.messages import AIMessage

from benthic.testing import call
from tests.support.command import COMMAND, is_running, pid_in, served_by
from tests.support.file_tools import put
from tests.support.media import image, pdf
from tests.support.providers import HttpError, ModelServer
from tests.support.services import ROOT


class Editor:
    def __init__(self, *answers):
        self.answers, self.asked, self.updates = list(answers), [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        kind = self.answers.pop(0)
        chosen = [
            {"outcome": "selected", "option_id": each.option_id} for each in options if each.kind == kind
        ]
        return schema.RequestPermissionResponse(outcome=chosen[0] if chosen else {"outcome": "cancelled"})

    def take(self, kind):
        taken = [update for update in self.updates if update.session_update == kind]
        self.updates = [update for update in self.updates if update.session_update != kind]
        return taken


@asynccontextmanager
async def connected(editor, server, *flags):
    arguments = [*COMMAND, "acp", *served_by(server), *flags]
    spawned = acp.spawn_agent_process(
        editor, *arguments, env=os.environ, cwd=ROOT, transport_kwargs={"stderr": None}
    )
    async with spawned as (agent, _):
        assert (await agent.initialize(acp.PROTOCOL_VERSION)).agent_capabilities.load_session
        yield agent


def text(words):
    return [schema.TextContentBlock(type="text", text=words)]


async def test_a_turn_streams_plans_asks_and_can_be_loaded_again(project):
    (project / "a.txt").write_text("one\n")
    plan = call("write_todos", todos=[{"content": "Edit", "status": "in_progress"}])
    edit = call("edit_file", file_path="/a.txt", old_string="one", new_string="two")
    script = [
        AIMessage("On it. ", tool_calls=[plan, edit]),
        call("execute", command="touch refused"),
        call("execute", command="sleep 0"),
        call("execute", command="sleep 0; echo 2"),
        call("sums__add", a=1, b=2),
        "All done.",
    ]
    editor = Editor("allow_once", "reject_once", "allow_always", "allow_once")
    sums = schema.McpServerStdio(
        name="sums", command=sys.executable, args=[str(ROOT / "tests/support/mcp_server.py")], env=[]
    )
    open_file = schema.TextResourceContents(uri=(project / "a.txt").as_uri(), text="unsaved words")
    with ModelServer(script) as server:
        async with connected(editor, server) as agent:
            id_ = (await agent.new_session(str(project), mcp_servers=[sums])).session_id
            prompt = [
                *text("change"),
                schema.EmbeddedResourceContentBlock(type="resource", resource=open_file),
            ]
            assert (await agent.prompt(id_, prompt)).stop_reason == "end_turn"
        assert [chunk.content.text for chunk in editor.take("agent_message_chunk")] == [
            *("On ", "it. ", "All ", "done.")
        ]
        async with connected(editor, server) as agent:
            await agent.load_session(str(project), id_)
    assert [chunk.content.text for chunk in editor.take("user_message_chunk")] == ["change /a.txt"]
    assert "unsaved words" in server.requests[0].messages[-1].text
    assert [(e.content, e.status) for e in editor.take("plan")[0].entries] == [("Edit", "in_progress")]
    started = [update.tool_call_id for update in editor.take("tool_call")]
    assert [started.index(asked.tool_call_id) for asked in editor.asked] == [0, 1, 2, 4]
    assert "+two" in editor.asked[0].content[0].content.text
    ended = [update.status for update in editor.take("tool_call_update") if update.status != "pending"]
    assert ended == ["completed", "failed", "completed", "completed", "completed"]
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [("a.txt", "two\n")]


async def test_a_custom_commands_patch_shows_its_files_and_its_changes(project, benthic_home):
    put(benthic_home, {"commands/add.md": "---\nargument-hint: N\n---\nAdd $1 files."})
    (project / "logo.png").write_bytes(b"\x89PNG\x00\xff")
    sections = ["*** Add File: a.txt\n+one\n*** Add File: b.txt\n+two", "*** Delete File: logo.png"]
    script = [call("apply_patch", input=f"*** Begin Patch\n{each}\n*** End Patch") for each in sections]
    editor = Editor("allow_once", "reject_once")
    with ModelServer([*script, "Done."]) as server:
        async with connected(editor, server, "--profile", "gpt", "--no-check-work") as agent:
            await agent.prompt((await agent.new_session(str(project))).session_id, text("/add two"))
    offered = editor.take("available_commands_update")[0].available_commands
    assert [(each.name, each.input.root.hint) for each in offered] == [("init", "[WISHES]"), ("add", "N")]
    assert "Add two files." in server.requests[0].messages[-1].text
    first = editor.take("tool_call")[0]
    assert [each.path for each in first.locations] == [str(project / "a.txt"), str(project / "b.txt")]
    with_diff, without = (asked.content[0].content.text for asked in editor.asked)
    assert f"+++ {project}/b.txt" in with_diff and "\n*** Delete File: logo.png\n" in without
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "b.txt", "logo.png"]


async def test_cancel_and_errors_leave_the_session_usable(project):
    sleep = call("execute", command="echo $$ > pid; exec sleep 120")
    with ModelServer([sleep, sleep, HttpError(401, "bad key"), "Still here."]) as server:
        async with connected(Editor("cancel"), server) as agent:
            id_ = (await agent.new_session(str(project))).session_id
            assert (await agent.prompt(id_, text("asked"))).stop_reason == "cancelled"
            await agent.set_session_mode(id_, "everything")
            turn = asyncio.create_task(agent.prompt(id_, text("sleep")))
            sleeper = await asyncio.to_thread(pid_in, "pid")
            await agent.cancel(id_)
            assert (await turn).stop_reason == "cancelled" and not is_running(sleeper)
            with pytest.raises(acp.RequestError, match="bad key"):
                await agent.prompt(id_, text("fail"))
            with pytest.raises(acp.RequestError, match="no open session"):
                await agent.prompt("other", text("hi"))
            with pytest.raises(acp.RequestError, match="absolute path"):
                await agent.new_session(str(project / "absent"))
            with pytest.raises(acp.RequestError, match="damaged"):
                await agent.prompt(
                    id_, [schema.ImageContentBlock(type="image", data="AAAA", mime_type="image/png")]
                )
            (project / "a plan.pdf").write_bytes(pdf())
            shot = schema.ImageContentBlock(
                type="image", data=base64.b64encode(image()).decode(), mime_type="image/png"
            )
            link = schema.ResourceContentBlock(
                type="resource_link", name="plan", uri=(project / "a plan.pdf").as_uri()
            )
            assert (await agent.prompt(id_, [*text("hi"), shot, link])).stop_reason == "end_turn"
    sent = server.requests[-1].body["messages"][-1]["content"]
    assert [block["type"] for block in sent if block["type"] != "text"] == ["image_url", "file"]


async def test_an_approved_plan_changes_the_editors_mode(project):
    editor = Editor("allow_always")
    script = [call("propose_plan", plan="Write it."), call("write_file", file_path="a", content="x"), "Done."]
    with ModelServer(script) as server:
        async with connected(editor, server) as agent:
            session = await agent.new_session(cwd=str(project))
            assert "auto" in [mode.id for mode in session.modes.available_modes]
            await agent.set_session_mode(session_id=session.session_id, mode_id="plan")
            await agent.prompt(session_id=session.session_id, prompt=text("go"))
    assert (editor.asked[0].kind, editor.asked[0].content[0].content.text) == ("switch_mode", "Write it.")
    assert [update.current_mode_id for update in editor.take("current_mode_update")] == ["accept-edits"]
    assert (project / "a").exists()
