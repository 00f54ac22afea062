PROGRAM = """
import sys
import deepagents.middleware.summarization
from deepagents.backends.protocol import WriteResult
import benthic.backends.protocol

assert WriteResult is benthic.backends.protocol.WriteResult
assert deepagents.create_deep_agent.__module__ == "benthic.graph"
assert sys.modules["deepagents.backends"].__spec__.name == "benthic.backends"
print(__name__, sys.argv[1:])

def test_imported():
    assert deepagents is benthic
"""


def test_a_script_a_module_and_a_test_suite_get_benthic(with_both, tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    for target in (["app.py"], ["-m", "app"]):
        assert with_both("-m", "benthic.compat", *target, "--flag", cwd=tmp_path) == "__main__ ['--flag']"
    assert "1 passed" in with_both("-m", "pytest", "-p", "benthic.compat", "app.py", cwd=tmp_path)


def test_the_real_classes_work_without_the_alias_and_then_it_is_refused(with_both, tmp_path):
    program = """
import sys, pytest, benthic.compat
from deepagents.backends import LocalShellBackend, protocol
from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call

assert protocol.__name__ == "deepagents.backends.protocol"
steps = [call("write_file", file_path="/a", content=text) for text in ("one", "two")]
steps += [call("edit_file", file_path="/a", old_string="w", new_string="o"), call("execute", command="cat a")]
model = ScriptedModel([*steps, lambda messages: messages[-1].text])
agent = create_deep_agent(model, backend=LocalShellBackend(sys.argv[1]))
print(agent.invoke({"messages": "go"})["messages"][-1].text)
with pytest.raises(RuntimeError, match="already imported"):
    benthic.compat.install()
"""
    assert with_both("-c", program, tmp_path).startswith("too")


def test_submodules_are_attributes_of_the_package(with_both):
    program = """
import benthic.compat
benthic.compat.install()
import deepagents
print(deepagents.backends.utils.MAX_LINE_LENGTH, hasattr(deepagents, "nothing"))
"""
    assert with_both("-c", program) == "5000 False"
