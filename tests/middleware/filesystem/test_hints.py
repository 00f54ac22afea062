"""A search that can't match says why, so that "no matches" isn't taken for an answer."""

import pytest

from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call


@pytest.mark.parametrize(
    ("search", "hint"),
    [
        (call("grep", pattern="one\ntwo"), "within one line"),
        (call("grep", pattern=r"one\ntwo", regex=True), "within one line"),
        (call("grep", pattern="one", glob="!*.py"), "can't exclude"),
        (call("grep", pattern="one", path="/src", glob="src/*.md"), "leave 'src/' out"),
        (call("glob", pattern="/src/*.md", path="/src/"), "leave 'src/' out"),
    ],
)
def test_an_empty_result_names_the_likely_cause(search, hint):
    agent = create_deep_agent(ScriptedModel([search, "Done."]))
    result = agent.invoke({"messages": "Search.", "files": {"/src/a.md": "one\ntwo\n"}})
    assert hint in result["messages"][-2].content
