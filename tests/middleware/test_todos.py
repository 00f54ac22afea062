from langchain.agents import create_agent

from benthic.middleware import TodoListMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import results


def plan(content):
    return call("write_todos", todos=[{"content": content, "status": "pending"}])


def test_the_list_is_kept_and_read_back(run):
    model = ScriptedModel([plan("wash"), call("read_todos"), "done"])
    state = run(create_agent(model, middleware=[TodoListMiddleware()]), "go")
    assert state["todos"] == [{"content": "wash", "status": "pending"}]
    assert results(state)[1].text == "[pending] wash"


def test_two_lists_in_one_reply_do_not_end_the_run(run):
    model = ScriptedModel([[plan("a"), plan("b")], "done"])
    state = run(create_agent(model, middleware=[TodoListMiddleware()]), "go")
    assert sorted(message.status for message in results(state)) == ["error", "success"]
