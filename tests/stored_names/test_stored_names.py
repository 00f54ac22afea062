"""Threads that hold the names added since the first release open, and those names keep their meaning."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import create_deep_agent
from benthic.middleware import VerificationMiddleware
from benthic.middleware.verification import verification_of
from benthic.testing import ScriptedModel
from tests.stored_names import write
from tests.support import wire_others as wire
from tests.support.command import benthic, project  # noqa: F401
from tests.support.providers import ModelServer


@pytest.fixture
def folder():
    with write.new_folder() as name:
        folder = Path(name)
        shutil.copytree(Path(__file__).with_name("v1"), folder, dirs_exist_ok=True)
        for path in folder.rglob("*.sql"):
            sql = write.replace_path(path.read_bytes(), write.PLACEHOLDER, bytes(folder))
            with closing(sqlite3.connect(path.with_suffix(""))) as database:
                database.executescript(sql.decode())
        yield folder


def test_a_checked_turn_keeps_its_record(folder):
    with SqliteSaver.from_conn_string(folder / "home/checkpoints.sqlite") as saver:
        agent = create_deep_agent(ScriptedModel(), middleware=[VerificationMiddleware()], checkpointer=saver)
        history = agent.get_state_history({"configurable": {"thread_id": "names"}})
        ended = next(
            state for state in reversed(list(history)) if state.values.get("verification") == "passed"
        )
        before_the_end = agent.get_state(ended.parent_config)
    messages = ended.values["messages"]
    texts = [message.text for message in messages]
    assert verification_of(messages[: texts.index("Written.")]) == "unverified"
    assert verification_of(messages[: texts.index("Checked.")]) == "passed"
    assert messages[2].response_metadata["syntax_error"]
    sources = [message.additional_kwargs.get("lc_source") for message in messages if message.type == "human"]
    assert sources[:3] == [None, "verification", "continuation"]
    assert before_the_end.next == ("VerificationMiddleware.after_agent",)


def test_the_commands_thread_goes_on_and_rewinds_outside_the_project(folder, benthic, monkeypatch):  # noqa: F811
    monkeypatch.setenv("BENTHIC_HOME", str(folder / "home"))
    monkeypatch.chdir(folder / "project")
    with ModelServer(["Read."], rules=write.Reasoning) as server:  # it refuses a request that lacks either
        write.replace_server(folder, write.NO_SERVER, server.url)
        ran = benthic("run", "--thread", "names", "--approve")
    assert (ran.status, ran.out.strip()) == (0, "Read."), ran.err
    system, *_, read = server.requests[0].messages
    assert "far away" in read.text
    assert "first.txt" in system.text and "run.sh" not in system.text  # the environment as first gathered

    assert benthic("rewind", "names", "--to", "1").status == 0
    assert not (folder / "lib/outside.txt").exists() and not (folder / "project/run.sh").exists()


def test_claudes_thinking_is_still_sent_behind_its_prompt(folder):
    with ModelServer(["Two."], rules=wire.ThinkingClaude) as server:
        write.ask_claude(server, folder, "Second")
    assert server.requests[0].body["messages"][1]["content"][0]["type"] == "thinking"
