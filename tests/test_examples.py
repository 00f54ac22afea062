"""The programs in examples/, with real tools and a real client. The model's replies are scripted."""

import json
import sqlite3
import sys
import uuid
from contextlib import closing

import pytest
from starlette.testclient import TestClient

from benthic.testing import ScriptedModel, call
from examples import coding, research, service, sql_analyst
from tests.support.providers import ModelServer
from tests.support.services import program


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs an example's command line in `tmp_path`, and returns the requests that its model got."""
    monkeypatch.chdir(tmp_path)

    def run_example(example, script, *arguments):
        monkeypatch.setattr(sys, "argv", ["example", *arguments, "--model", "openai:gpt-4.1"])
        with ModelServer(script) as server:
            monkeypatch.setenv("OPENAI_API_KEY", "key")
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
            example.main()
        return [request.messages for request in server.requests]

    return run_example


def results(messages):
    return [message.text for message in messages if message.type == "tool"]


def test_research_reports_from_its_researchers_notes_and_keeps_the_sources(run_example, tmp_path, capsys):
    (tmp_path / "documents").mkdir()
    source = tmp_path / "documents/q3.md"
    source.write_text("prices rose 9%\noutages doubled\n")
    topics = ["prices", "outages"]

    def reply(messages):
        task, seen = messages[1].text, results(messages)
        if task in topics:
            steps = [
                call("grep", pattern=task, path="/sources", output_mode="content"),
                call("delete", file_path="/sources/q3.md"),
                call("write_file", file_path=f"/notes/{task}.md", content="".join(seen[:1])),
                f"See /notes/{task}.md",
            ]
        else:
            steps = [
                [call("task", subagent_type="researcher", description=topic) for topic in topics],
                [call("read_file", file_path=f"/notes/{topic}.md") for topic in topics],
                call("write_file", file_path="/report.md", content="\n".join(seen[2:])),
                "Prices and outages.",
            ]
        return steps[sum(message.type == "ai" for message in messages)]

    run_example(research, reply, "Why did churn rise?", "documents", "out")
    report = (tmp_path / "out/report.md").read_text()
    assert all(words in report for words in ("/sources/q3.md", "prices rose 9%", "outages doubled"))
    assert source.read_text() == "prices rose 9%\noutages doubled\n"
    assert capsys.readouterr().out == "Prices and outages.\n"


FIX = call("edit_file", file_path="/workspace/add.sh", old_string="-", new_string="+")
CHECK = call("execute", command="sh test.sh")


@pytest.fixture
def project(tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/add.sh").write_text("echo $(($1 - $2))\n")
    (tmp_path / "project/test.sh").write_text('[ "$(sh add.sh 2 3)" = 5 ] && echo right || ! echo wrong\n')
    return tmp_path / "project"


def test_coding_fixes_the_project_and_is_sent_back_to_check(run_example, project, capsys):
    script = [CHECK, call("execute", command="touch .git/x"), FIX, "Fixed.", CHECK, "Fixed and checked."]
    before, touched, _, after = results(run_example(coding, script, "Fix it", "project")[-1])
    assert "wrong" in before and "Read-only" in touched and "right" in after
    assert (project / "add.sh").read_text() == "echo $(($1 + $2))\n"
    assert capsys.readouterr().out == "Fixed and checked.\n"


def test_coding_fails_if_the_change_is_never_checked(run_example, project):
    with pytest.raises(SystemExit, match="no check passed"):
        run_example(coding, [FIX, "Fixed.", "It is fine.", "Really."], "Fix it", "project")


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as connection:
        connection.executescript(
            "CREATE TABLE sales (region, amount);"
            "INSERT INTO sales VALUES ('north', 5), ('south', 7), ('north', 4);"
        )
    return tmp_path / "shop #1.db"


def test_the_analyst_reads_the_schema_and_corrects_a_query(run_example, database):
    script = [
        call("read_schema"),
        call("run_query", sql="SELECT area FROM sales"),
        call("run_query", sql="SELECT region, sum(amount) AS total FROM sales GROUP BY 1"),
        "North.",
    ]
    schema, mistake, totals = results(run_example(sql_analyst, script, "Who sold most?", database.name)[-1])
    assert "sales (region, amount)" in schema and "no such column: area" in mistake
    assert totals == "region,total\nnorth,9\nsouth,7\n"


def test_the_analyst_writes_nothing_and_its_queries_are_bounded(run_example, database, monkeypatch):
    monkeypatch.setattr(sql_analyst, "MAX_SECONDS", 0.5)
    monkeypatch.setattr(sql_analyst, "MAX_ROWS", 2)
    before = database.read_bytes()
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    writes = ["DELETE FROM sales", "ATTACH 'other.db' AS other", "VACUUM INTO 'copy.db'"]
    calls = [call("run_query", sql=sql) for sql in (*writes, endless.format("i"), endless.format("max(i)"))]
    *refused, cut, slow = results(run_example(sql_analyst, [calls, "No."], "Tidy up", database.name)[-1])
    assert all("authoriz" in text for text in refused) and "interrupted" in slow
    assert cut.startswith("i\n1\n2\nOnly the first 2 rows")
    assert database.read_bytes() == before and list(database.parent.glob("*.db")) == [database]


def serve(reply, folder):
    return TestClient(service.create_app(ScriptedModel(reply), {"a": "ann", "b": "bob"}, folder))


def send(client, token, thread, text):
    message = {"id": uuid.uuid4().hex, "role": "user", "content": text}
    body = {"threadId": str(thread), "runId": "r", "messages": [message]}
    return client.post("/agent/", json=body, headers={"Authorization": f"Bearer {token}"})


def answer(response):
    events = [json.loads(line.removeprefix("data: ")) for line in response.text.splitlines() if line]
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def test_the_service_keeps_users_apart_across_a_restart(tmp_path):
    def reply(messages):
        if messages[-1].text == "save":
            return call("write_file", file_path="/list.md", content="green tea")
        if messages[-1].text == "read":
            return call("read_file", file_path="/list.md")
        return " | ".join(message.text for message in messages[1:])

    with serve(reply, tmp_path) as client:
        assert send(client, "a", 1, "save").status_code == 200
        assert send(client, "nobody", 1, "read").status_code == 401
        assert send(client, "a", 1, " ").status_code == 400
    with serve(reply, tmp_path) as client:
        assert answer(send(client, "a", 1, "hello")).startswith("save")
        assert "green tea" in answer(send(client, "a", 2, "read"))
        bobs = answer(send(client, "b", 1, "read"))
    assert bobs.startswith("read") and "not found" in bobs
