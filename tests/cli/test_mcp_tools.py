"""Odd MCP servers: their files, names, schemas and results, and what happens when they exit."""

import asyncio
import base64
import io
import json
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from mcp import types
from PIL import Image

from benthic.cli.commands.mcp import slash
from benthic.cli.common import Failure
from benthic.cli.session.mcp_tools import content_of, fitted_schema, tool_names
from benthic.cli.session.opening import open_session
from benthic.cli.session.trust import set_trusted
from benthic.testing import ScriptedModel, call
from tests.support.command import is_running, served_by
from tests.support.providers import HttpError, ModelServer
from tests.support.services import ROOT


def odd(*names, schemas=(), **entry):
    schemas = dict.fromkeys(names, {"type": "object"}) | dict(schemas)  # noqa: RUF024
    tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    arguments = ["-S", str(ROOT / "tests/support/odd_mcp_server.py")]
    return {"command": sys.executable, "args": arguments, "env": {"TOOLS": json.dumps(tools)}, **entry}


def with_id(name, **arguments):
    return {**call(name, **arguments), "id": "1"}


def configure(home, **servers):
    (home / "mcp.json").write_text(json.dumps(servers))


def calling(tool, arguments):
    return {**call(tool), "args": arguments}


def picture(kind="PNG", size=(4, 4)):
    data = io.BytesIO()
    Image.new("RGB", size, "red").save(data, kind)
    return data.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def image(data, mime="image/png"):
    return {"type": "image", "data": encoded(data), "mimeType": mime}


def blob(data, mime):
    return {"type": "resource", "resource": {"uri": "file:///x", "blob": encoded(data), "mimeType": mime}}


def shown(*content, **result):
    return content_of(types.CallToolResult.model_validate({"content": list(content), **result}))


def test_every_name_and_argument_reaches_its_tool(benthic, project, benthic_home):
    (project / "sub").mkdir()
    reserved = [
        "config",
        "run_manager",
        "callbacks",
        "runtime",
        "state",
        "store",
        "self",
        "args",
        "kwargs",
        "tool_call_id",
        "title",
        "type",
    ]
    schemas = {
        "set": {"type": "object", "properties": {name: {"type": "string"} for name in [*reserved, "$top"]}},
        "dangling": {"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}},
    }
    own = ["get.item", "get_item", "a" + "x" * 70, "b" + "x" * 70]
    configure(benthic_home, s=odd(*own, schemas=schemas, cwd="sub"))
    renamed = next(iter(fitted_schema(schemas["set"])[1]))
    values = {name: name.upper() for name in reserved}
    names = tool_names([("s", name) for name in own])
    script = [[*map(call, names), calling("s__set", {**values, renamed: "5"})], "Done."]
    with ModelServer(script) as server:
        ran = benthic("run", "go", "--yes", *served_by(server))
    assert ran.status == 0 and "'dangling' of 's' is left out" in ran.err
    seen = [json.loads(message.text) for message in server.requests[1].messages[-5:]]
    assert [each["tool"] for each in seen] == [*own, "set"]
    assert seen[-1]["arguments"] == {**values, "$top": "5"} and seen[-1]["cwd"] == str(project / "sub")
    sent = {
        each["function"]["name"]: each["function"]["parameters"] for each in server.requests[0].body["tools"]
    }
    assert sent["s__get_item"] == {"type": "object", "properties": {}}
    assert list(sent["s__set"]["properties"]) == [*reserved, renamed]


def test_the_names_of_the_first_release_still_mean_the_same_tools():
    pairs = [("a b", "get.item"), ("a b", "get_item"), ("a.b", "get_item"), ("s", "x" * 70), ("知识", "find")]
    names = tool_names(pairs)
    assert names[2:] == ["a_b__get_item", "x" * 64, "____find"]
    assert len(set(names)) == 5 and all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names)
    assert tool_names(pairs[1:])[0] == names[1]


def test_a_schema_becomes_one_plain_object():
    by_id = {"properties": {"kind": {"const": "id"}, "id": {"type": "array"}}, "required": ["id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "where": {"type": "object"}}}
    defs = {"Base": {"properties": {"n": True}, "required": ["n"]}}
    schema, _ = fitted_schema({"$ref": "#/$defs/Base", "$defs": defs, "oneOf": [by_id, by_name]})
    assert set(schema) == {"type", "properties", "required", "$defs"} and schema["required"] == ["n"]
    assert schema["properties"] == {
        "kind": {"anyOf": [{"const": "id"}, {"const": "name"}]},
        "id": {"type": "array", "items": {}},
        "where": {"type": "object", "additionalProperties": True},
        "n": {},
    }
    assert fitted_schema({"properties": None, "required": None})[0] == {"type": "object", "properties": {}}


def test_each_kind_of_result_is_shown():
    def text(*content, **result):
        return "".join(block["text"] for block in shown(*content, **result))

    link = {"type": "resource_link", "uri": "file:///a.png", "name": "chart", "mimeType": "image/png"}
    assert text(structuredContent={"海": 1}) == '{"海": 1}'
    assert text({"type": "text", "text": "one"}, structuredContent={"n": 1}) == "one"
    assert text(link, structuredContent={"n": 1}) == '{"n": 1}\nLink to file:///a.png: chart; image/png'
    assert text({"type": "text", "text": " "}) == text() == "(The tool gave no output.)"
    assert text({"type": "resource", "resource": {"uri": "wiki://a", "text": "Hi"}}) == "wiki://a:\nHi"
    assert text(blob(b"a,b", "text/csv")) == "a,b"
    assert text(image(b"<svg/>", "image/svg+xml")) == "<svg/>"
    assert "isn't valid base64" in text({"type": "image", "data": "A", "mimeType": "image/png"})
    assert shown(blob(b"%PDF-1.4", "application/octet-stream"))[0]["mime_type"] == "application/pdf"


@pytest.mark.parametrize(
    ("kind", "data", "mime"),
    [("audio", b"RIFF\0\0WAVE", "audio/wav"), ("image", picture(size=(99, 99))[:70], "image/png")],
)
def test_what_no_model_takes_is_saved(tmp_path, monkeypatch, kind, data, mime):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    [block] = shown({"type": kind, "data": encoded(data), "mimeType": mime})
    assert Path(re.search(r"saved in (.*)]", block["text"])[1]).read_bytes() == data


@pytest.mark.parametrize(
    ("kind", "size", "sent"),
    [
        ("JPEG", (4, 4), ("JPEG", (4, 4))),
        ("BMP", (4, 4), ("PNG", (4, 4))),
        ("PNG", (9000, 9), ("PNG", (2000, 2))),
    ],
)
def test_an_image_gets_a_type_and_size_that_providers_take(kind, size, sent):
    [block] = shown(image(picture(kind, size), "image/png"))
    opened = Image.open(io.BytesIO(base64.b64decode(block["base64"])))
    assert (opened.format, opened.size) == sent and block["mime_type"] == f"image/{sent[0].lower()}"


@pytest.mark.parametrize(
    "refusal",
    [
        HttpError(400, "Could not process image"),
        HttpError(404, "No endpoints found that support image input"),
        HttpError(500, "image input is not supported", {"x-should-retry": "false"}),
    ],
)
def test_the_thread_goes_on_after_the_provider_rejects_an_image(benthic, benthic_home, refusal):
    configure(benthic_home, s=odd("shot"))
    result = {"content": [{"type": "text", "text": "The login page"}, image(picture())]}
    with ModelServer([call("s__shot", result=result), refusal, "Done.", "Again."]) as server:
        assert benthic("run", "go", "--yes", *served_by(server)).out == "Done.\n"
        assert benthic("run", "-c", "more", *served_by(server)).out == "Again.\n"
    assert ["data:image/png" in str(each.body) for each in server.requests] == [False, True, False, False]
    assert "The login page" in str(server.requests[-1].body) and "rejected" in str(server.requests[-1].body)


async def test_a_server_that_exits_is_started_again_and_no_call_is_repeated(project, benthic_home):
    configure(benthic_home, s=odd("work"))
    async with open_session(project, {"learning": False}, model=ScriptedModel([])) as session:
        [tool] = session.tools
        assert tool.metadata == {"mcp_server": "s", "mcp_tool": "work"}
        died = await tool.ainvoke(with_id("s__work", exit=True))
        assert died.status == "error" and "may have run, and was not repeated" in died.text
        both = await asyncio.gather(*(tool.ainvoke(with_id("s__work")) for _ in range(2)))
        [pid] = {json.loads(each.content[0]["text"])["pid"] for each in both}
        assert "started again" in both[0].text

        os.kill(pid, signal.SIGKILL)
        while "exited" not in await slash(session, ""):
            await asyncio.sleep(0.01)
        after = await tool.ainvoke(with_id("s__work"))
        assert after.status == "success" and await slash(session, "") == "s  connected, 1 tool"
        failed = await tool.ainvoke(
            with_id("s__work", result={"content": [], "structuredContent": {"e": 1}, "isError": True})
        )
        assert (failed.status, failed.text) == ("error", '{"e": 1}')
    assert (project / "calls").read_text().split() == ["work"] * 5
    assert not is_running(json.loads(after.content[0]["text"])["pid"])
    assert "out of memory" in (benthic_home / "logs/mcp-s.log").read_text()


async def test_the_chat_shows_each_state_and_restarts_a_server_from_its_file(project, benthic_home):
    configure(benthic_home, good=odd("a"), lost=odd("b", cwd="gone"), off=odd("c", disabled=True))
    (project / ".mcp.json").write_text(json.dumps({"theirs": odd("d")}))
    (benthic_home / "config.toml").write_text('allow_tools = ["mcp__good__a"]')
    async with open_session(project, {"learning": False}, model=ScriptedModel([])) as session:
        assert session.policy.allows("good__a", {})
        assert (await slash(session, "")).splitlines() == [
            "good    connected, 1 tool",
            f"lost    failed: its cwd, {project / 'gone'}, is not a folder",
            "off     disabled",
            "theirs  untrusted: run `benthic trust` in this folder",
        ]
        wrong = {
            "restart theirs": "untrusted",
            "restart god": "'good'",
            "login good": "a program",
            "x": "Use",
        }
        for argument, said in wrong.items():
            with pytest.raises(Failure, match=said):
                await slash(session, argument)
        configure(benthic_home, good=odd("a"), lost=odd("b", "c"))
        set_trusted(project, True)
        assert await slash(session, "restart lost") == "lost: connected, 2 tools"
        await slash(session, "restart theirs")
        assert [tool.name for tool in session.tools] == ["good__a", "lost__b", "lost__c", "theirs__d"]


def test_a_hook_knows_a_tool_by_its_uncut_name(benthic, project, benthic_home):
    name = "x" * 70
    configure(benthic_home, s=odd(name))
    hook = {"matcher": "mcp__s__.*", "hooks": [{"type": "command", "command": "echo Not now >&2; exit 2"}]}
    (benthic_home / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [hook]}}))
    with ModelServer([call(name[-64:]), "Done."]) as server:
        benthic("run", "go", "--yes", *served_by(server))
    assert "Not now" in server.requests[1].messages[-1].text and not (project / "calls").exists()
