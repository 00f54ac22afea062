import base64
import re

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, LocalShellBackend, StateBackend, StoreBackend
from benthic.backends.protocol import WriteResult
from benthic.middleware import FilesystemMiddleware, FilesystemPermission
from benthic.testing import ScriptedModel, call
from tests.support.file_tools import PNG, Driver, put
from tests.support.providers import HttpError, ModelServer

BIG = "\n".join(f"row {n}" for n in range(20_000))


@tool
def dump(prefix: str = "") -> str:
    """Give many rows."""
    return prefix + BIG


@tool
def dump_command(runtime: ToolRuntime) -> Command:
    """Give many rows in a command."""
    return Command(update={"messages": [ToolMessage(BIG, tool_call_id=runtime.tool_call_id)]})


def saved_path(message):
    return re.search(r"/(large_tool_results|conversation_history)/\S+", message.text)[0]


@pytest.mark.parametrize("name", ["dump", "dump_command"])
def test_a_large_result_is_readable_and_stays_out_of_the_project(run, tmp_path, name):
    driver = Driver(
        run, FilesystemMiddleware(backend=FilesystemBackend(tmp_path)), tools=[dump, dump_command]
    )
    [result] = driver.turn(call(name))
    assert "5  row 4\n... [19990 lines truncated] ...\n19996  row 19995" in result.content
    assert driver.text(call("read_file", file_path=saved_path(result), offset=7000, limit=1)).endswith(
        "row 7000"
    )
    assert driver.text(call("grep", pattern="row 123", path="/large_tool_results")) == saved_path(result)
    assert not list(tmp_path.iterdir())


def test_a_reused_call_id_replaces_no_earlier_result(run):
    driver = Driver(run, FilesystemMiddleware(), tools=[dump])
    results = driver.turn(*({**call("dump", prefix=prefix), "id": "../0"} for prefix in "ab"))
    assert [driver.result["files"][saved_path(result)]["content"] for result in results] == [
        "a" + BIG,
        "b" + BIG,
    ]


def test_long_command_output_names_its_file(run, tmp_path):
    driver = Driver(
        run, FilesystemMiddleware(backend=LocalShellBackend(tmp_path), tool_token_limit_before_evict=50)
    )
    [result] = driver.turn(
        call("execute", command="i=0; while [ $i -lt 500 ]; do echo $((i+=1)); done; exit 2")
    )
    assert result.artifact["output_file"] == saved_path(result)
    assert "exit code 2]" in result.content


class Full(StateBackend):
    def write(self, file_path, content, **options):
        return WriteResult(error="no space left")


class Down(StateBackend):
    def write(self, file_path, content, **options):
        raise LookupError("the store is down")


def test_a_catch_all_rule_leaves_an_offloaded_result_readable_and_nothing_beside_it(run):
    files = FilesystemMiddleware(permissions=[FilesystemPermission(["read", "write"], ["/**"], "deny")])
    driver = Driver(run, files, tools=[dump])
    path = saved_path(driver.turn(call("dump"), files={"/large_tool_results/notes": {"content": "x"}})[0])
    assert driver.text(call("read_file", file_path=path, limit=1)).endswith("row 0")
    assert driver.text(call("grep", pattern="row 0", path=path)) == path
    others = [
        call("ls", path="/large_tool_results"),
        call("read_file", file_path="/large_tool_results/notes"),
    ]
    assert all("permission denied" in result.content for result in driver.turn(others))


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": Full()},
        {"backend": Down()},
        {
            "permissions": [
                FilesystemPermission(["read"], ["/{large_tool_results,conversation_history}/"], "deny")
            ]
        },
    ],
)
def test_what_cannot_be_stored_and_read_back_stays_whole(run, caplog, settings):
    driver = Driver(run, FilesystemMiddleware(**settings), tools=[dump])
    driver.turn(call("dump"), say=BIG * 2)
    assert [message.content for message in driver.model.requests[-1]] == [BIG * 2, "", BIG]
    assert "stays in the conversation" in caplog.text


@pytest.mark.parametrize("kind", [HumanMessage, AIMessage])
def test_a_huge_message_anywhere_is_offloaded_once_and_kept(run, kind):
    text = "汉" * 60_000
    model = ScriptedModel([call("ls", path="/"), "Done."])
    agent = create_agent(model, middleware=[FilesystemMiddleware()])
    result = run(
        agent, {"messages": [HumanMessage("Hi."), kind(text), AIMessage("I see."), HumanMessage("Go.")]}
    )
    first, second = (request[1] for request in model.requests)
    assert first.content == second.content and len(first.content) < 2000
    assert result["files"][saved_path(first)]["content"] == text
    assert result["messages"][1].content == text and len(result["messages"]) == 7


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("deep", [False, True])
def test_images_and_pdfs_reach_each_api_in_a_form_that_it_takes(run, tmp_path, api, deep):
    pdf = b"%PDF-1.4\n\0"
    put(tmp_path, {"misnamed.jpg": PNG, "a.pdf": pdf})
    reads = [
        call("read_file", file_path="/misnamed.jpg"),
        call("read_file", file_path="/a.pdf"),
        call("ls", path="/"),
    ]
    with ModelServer([reads, "Done."]) as server:
        model, backend = server.client(api), FilesystemBackend(tmp_path)
        if deep:
            agent = create_deep_agent(model, backend=backend)
        else:
            agent = create_agent(model, middleware=[FilesystemMiddleware(backend=backend)])
        assert len(run(agent, "Look.")["messages"]) == 6
    messages = server.requests[-1].body["messages"]
    assert messages[-1]["role"] == "user"
    assert all(
        part in str(messages[-1])
        for part in ("image/png", base64.b64encode(PNG).decode(), base64.b64encode(pdf).decode())
    )


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_file_that_the_provider_rejects_does_not_break_the_thread(run, tmp_path, api):
    put(tmp_path, {"a.png": PNG})
    script = [call("read_file", file_path="/a.png"), HttpError(400, "Could not process image"), "Done."]
    with ModelServer(script) as server:
        result = run(create_deep_agent(server.client(api), backend=FilesystemBackend(tmp_path)), "Look.")
    assert "rejected /a.png" in result["messages"][2].content
    assert [message.type for message in result["messages"]] == ["human", "ai", "tool", "ai"]


def test_files_that_a_later_model_refuses_are_left_out_and_kept(run):
    image = [{"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}]
    old, new = (HumanMessage(image, additional_kwargs={"lc_source": "attachment"}) for _ in range(2))
    blind = HttpError(500, "image input is not supported - hint: you may need to provide the mmproj")
    with ModelServer([blind, blind, "Done."]) as server:
        agent = create_deep_agent(server.client("openai", max_retries=0))
        messages = run(agent, {"messages": [old, AIMessage("A dot."), new]})["messages"]
    assert [str(each.body).count("data:image/png") for each in server.requests] == [2, 1, 0]
    assert messages[0].content == image and "rejected" in messages[2].content


def test_a_failure_that_is_not_the_files_keeps_the_file(run):
    image = [{"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}]
    attached = HumanMessage(image, additional_kwargs={"lc_source": "attachment"})
    with ModelServer([HttpError(401, "bad key")]) as server, pytest.raises(Exception, match="bad key"):
        run(create_deep_agent(server.client("openai")), {"messages": [attached]})
    assert len(server.requests) == 1


def test_attachments_can_be_kept_out_of_the_messages(run):
    backend = StoreBackend(store=InMemoryStore(), namespace=lambda _: ("user",))
    backend.upload_files([("/a.png", PNG)])
    image = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}
    driver = Driver(run, FilesystemMiddleware(backend=backend, offload_binary_content=True))
    driver.turn(call("read_file", file_path="/a.png"), say=[image])
    assert image["base64"] not in str(driver.state["messages"])
    assert [driver.model.requests[-1][place].content for place in (0, 2)] == [[image], [image]]

    backend.delete("/blobs")
    restarted = Driver(run, FilesystemMiddleware(backend=backend), checkpointer=driver.agent.checkpointer)
    restarted.turn()
    assert "no longer available" in restarted.model.requests[-1][2].text


def test_archived_copies_are_searched_only_on_request(run):
    old = "/large_tool_results/0123456789ab"
    driver = Driver(run, FilesystemMiddleware())
    searches = [
        call("grep", pattern="hit"),
        call("glob", pattern="**/*"),
        call("grep", pattern="hit", path="/large_tool_results"),
    ]
    results = driver.turn(searches, files={path: {"content": "hit"} for path in ("/a", old)})
    assert [result.content for result in results] == ["/a", "['/a']", old]


def test_a_model_call_that_fails_after_offloading_is_made_again_on_resume(run):
    driver = Driver(run, FilesystemMiddleware())
    with pytest.raises(ConnectionError):
        driver.turn(ConnectionError(), say=BIG * 2)
    assert run(driver.agent, None, driver.thread)["messages"][-1].content == "Done."
