import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from benthic.backends import FilesystemBackend
from benthic.middleware import FilesystemMiddleware, MemoryMiddleware
from benthic.testing import call
from tests.support.file_tools import Driver

READ = call("read_file", file_path="/a")
WRITE = call("write_file", file_path="a", content="mine")
EDIT = call("edit_file", file_path="/a", old_string="old", new_string="older")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a").write_text("old")
    return tmp_path / "a"


@pytest.fixture
def start(run, file):
    def start(*others, overwrite="seen", **options):
        files = FilesystemMiddleware(backend=FilesystemBackend(file.parent), overwrite=overwrite)
        return Driver(run, files, *others, **options)

    return start


@pytest.mark.parametrize("before", [[], [EDIT], [call("read_file", file_path="/a", limit=0)]])
def test_unread_content_is_not_replaced(start, file, before):
    result = start().turn(*before, WRITE)[-1]
    assert result.status == "error" and "Read it first" in result.content
    assert file.read_text().startswith("old")


@pytest.mark.parametrize(
    "replies", [[READ, WRITE], [[READ, WRITE]], [READ, EDIT, EDIT, WRITE], [READ, [EDIT, WRITE, WRITE]]]
)
def test_content_that_was_read_is_replaced(start, file, replies):
    assert {result.status for result in start().turn(*replies)} == {"success"}
    assert file.read_text() == "mine"


@pytest.mark.parametrize("replies", [[WRITE], [EDIT, WRITE], [[READ, WRITE]]])
def test_a_persons_change_is_kept_until_the_model_has_seen_it(start, file, replies):
    driver = start()
    driver.turn(READ)
    file.write_text("old, and theirs")
    assert "has changed since you read it" in driver.turn(*replies)[-1].content
    assert "theirs" in file.read_text()
    driver.turn(READ, WRITE)
    assert file.read_text() == "mine"


def test_a_change_made_while_approval_waits_is_kept(start, file):
    driver = start(HumanInTheLoopMiddleware({"write_file": True}))
    driver.turn(READ, WRITE)
    file.write_text("theirs")
    assert driver.resume(type="approve")[0].status == "error"
    assert file.read_text() == "theirs"


def test_what_was_seen_belongs_to_the_stored_thread(start):
    saver = InMemorySaver()
    start(checkpointer=saver).turn(READ)
    assert start(checkpointer=saver, thread="another").turn(WRITE)[0].status == "error"
    assert start(checkpointer=saver).turn(WRITE)[0].status == "success"


def test_a_file_that_the_thread_made_can_be_replaced(run):
    driver = Driver(run, FilesystemMiddleware())
    append = call("edit_file", file_path="/a", new_string="x", append=True)
    results = driver.turn([append, append, WRITE], call("write_file", file_path="/a", content="last"))
    assert {result.status for result in results} == {"success"}
    assert driver.result["files"]["/a"]["content"] == "last"


@pytest.mark.parametrize(("content", "status"), [("old", "success"), ("old <!-- unseen -->", "error")])
def test_memory_in_the_prompt_counts_as_read(start, file, content, status):
    file.write_text(content)
    driver = start(MemoryMiddleware(backend=FilesystemBackend(file.parent), sources=["/a"]))
    assert driver.turn(WRITE)[0].status == status


def test_the_other_policies(start, file):
    assert "already exists" in start(overwrite="never").turn(READ, WRITE)[1].content
    assert file.read_text() == "old"
    start(overwrite="always").turn(WRITE)
    assert file.read_text() == "mine"
