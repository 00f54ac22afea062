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


PLUGIN = """
from deepagents import HarnessProfile, ProviderProfile, register_harness_profile, register_provider_profile

def harness():
    register_harness_profile("acme", HarnessProfile(system_prompt_suffix="Theirs.", excluded_tools={"ls"}))

def provider():
    register_provider_profile("acme", ProviderProfile(init_kwargs={"temperature": 0}))
"""
ENTRY_POINTS = """
[deepagents.harness_profiles]
broken = no_such_module:register
acme = acme_profiles:harness
[deepagents.provider_profiles]
acme = acme_profiles:provider
"""


def test_profile_plugins_load_once_and_under_the_program_s_own(with_both, tmp_path):
    (tmp_path / "acme_profiles.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    program = """
import warnings, benthic.compat
with warnings.catch_warnings(record=True) as caught:
    benthic.compat.install()
assert any("'broken'" in str(one.message) and "no_such_module" in str(one.message) for one in caught)
from deepagents import HarnessProfile, register_harness_profile
from benthic.profiles.harness.harness_profiles import _HARNESS_PROFILES
from benthic.profiles.provider.provider_profiles import apply_provider_profile

register_harness_profile("acme", HarnessProfile(system_prompt_suffix="Mine."))
benthic.compat.install()
profile = _HARNESS_PROFILES.find("acme:model")
print(profile.system_prompt_suffix, *profile.excluded_tools, apply_provider_profile("acme:model"))
"""
    assert with_both("-c", program, cwd=tmp_path) == "Mine. ls {'temperature': 0}"
