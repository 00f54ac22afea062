import pytest
from langchain.agents import create_agent

from benthic.backends import FilesystemBackend
from benthic.middleware import FilesystemMiddleware, UnsupportedContentMiddleware
from benthic.testing import call
from tests.support.file_tools import PNG, Driver, put
from tests.support.providers import ModelServer

IMAGE = {"type": "image", "base64": "AA==", "mime_type": "image/png"}
PDF = {"type": "file", "base64": "AA==", "mime_type": "application/pdf"}


@pytest.mark.parametrize(
    ("block", "profile", "sent"),
    [
        (IMAGE, None, True),
        (IMAGE, {"image_tool_message": False}, True),
        (IMAGE, {"image_inputs": False}, False),
        (
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
            {"image_inputs": False},
            False,
        ),
        (PDF, {"image_inputs": False}, True),
        (PDF, {"pdf_inputs": False}, False),
        ({**PDF, "mime_type": "application/zip"}, None, False),
        ({"type": "file", "file_id": "1"}, None, True),
    ],
)
def test_the_profile_decides_and_the_history_keeps_everything(run, block, profile, sent):
    driver = Driver(run, UnsupportedContentMiddleware(), profile=profile)
    driver.turn(say=[block])
    assert ("was not attached" not in driver.model.requests[0][0].text) == sent
    assert driver.state["messages"][0].content == [block]


def test_the_note_names_the_file(run, tmp_path):
    put(tmp_path, {"a.png": PNG})
    files = FilesystemMiddleware(backend=FilesystemBackend(tmp_path))
    driver = Driver(run, files, UnsupportedContentMiddleware(), profile={"image_tool_message": False})
    driver.turn(call("read_file", file_path="/a.png"))
    assert "/a.png was not attached" in driver.model.requests[-1][-1].text


@pytest.mark.parametrize(
    "block",
    [
        {**IMAGE, "mime_type": "image/heic"},
        {**IMAGE, "base64": "A" * 6_000_000},
        {"type": "audio", "base64": "AA==", "mime_type": "audio/wav"},
    ],
)
def test_what_anthropics_api_refuses_is_never_sent(run, block):
    with ModelServer(["Done."]) as server:
        agent = create_agent(server.client("anthropic"), middleware=[UnsupportedContentMiddleware()])
        run(agent, {"messages": [{"role": "user", "content": [block]}]})
    assert "was not attached" in str(server.requests[0].body)
