import sys

import pytest
from langchain.agents.middleware import AgentMiddleware, TodoListMiddleware
from langchain_core.messages import SystemMessage

from benthic import (
    FilesystemMiddleware,
    FilesystemPermission,
    GeneralPurposeSubagentProfile,
    HarnessProfile,
    HarnessProfileConfig,
    ProviderProfile,
    create_deep_agent,
    register_harness_profile,
    register_provider_profile,
)
from benthic.profiles.harness.harness_profiles import _HARNESS_PROFILES
from benthic.profiles.provider.provider_profiles import _PROVIDER_PROFILES, apply_provider_profile
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, results, task
from tests.support.providers import ModelServer


@pytest.fixture(autouse=True)
def no_profiles():
    yield
    _HARNESS_PROFILES.clear()
    _PROVIDER_PROFILES.clear()


def names(model):
    return {getattr(tool, "name", None) or tool["function"]["name"] for tool in model.tools}


def test_the_default_tools(run):
    model = ScriptedModel(["hi"])
    run(create_deep_agent(model, [], "Be brief."), "go")
    files = {"ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"}
    assert names(model) == files | {"write_todos", "read_todos", "task"}
    assert model.requests[0][0].text == "Be brief."


def test_with_no_model_the_environment_decides_at_the_first_call(run, monkeypatch):
    agent = create_deep_agent()
    with pytest.raises(ValueError, match="model="):
        run(agent, "go")
    with ModelServer([task("job"), "inner", "done"]) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        assert run(agent, "go")["messages"][-1].text == "done"
    assert "cache_control" in str(server.requests[0].body)


def test_a_missing_provider_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    with pytest.raises(ImportError, match="pip install langchain-groq"):
        create_deep_agent("groq:qwen3")


def test_middleware_with_a_built_ins_name_replaces_it_in_the_general_purpose_subagent_too():
    model = by_task({"go": [task("job"), "done"], "job": ["ok"]})
    create_deep_agent(model, middleware=[TodoListMiddleware(system_prompt="PLAN!")]).invoke(
        {"messages": "go"}
    )
    assert all("PLAN!" in request[0].text for request in model.requests) and "read_todos" not in names(model)


def test_permissions_hold_for_a_users_own_file_tools(run):
    model = ScriptedModel([call("write_file", file_path="/secret/a", content="x"), "done"])
    deny = FilesystemPermission(["write"], ["/secret/**"], "deny")
    state = run(create_deep_agent(model, middleware=[FilesystemMiddleware()], permissions=[deny]), "go")
    assert "permission denied" in results(state)[0].text and not state["files"]


def test_a_profile_shapes_the_prompt_and_the_tools(run):
    overrides = {"task": "Pick: {available_agents}", "ls": "List."}
    register_harness_profile("scriptedmodel", HarnessProfile("Base.", "End.", overrides, frozenset({"grep"})))
    register_harness_profile("scriptedmodel:scripted", HarnessProfileConfig(system_prompt_suffix="Mine."))
    model = by_task({"go": [task("job"), call("grep", pattern="x"), "done"], "job": ["ok"]})
    state = run(create_deep_agent(model, system_prompt=SystemMessage("User.")), "go")
    assert [request[0].text for request in model.requests[:2]] == [
        "User.\n\nBase.\n\nMine.",
        "Base.\n\nMine.",
    ]
    assert "grep" not in names(model) and results(state)[1].text == "Error: grep is not available."
    assert "Pick: - general-purpose" in str(model.tools) and "List." in str(model.tools)


def test_a_profile_adds_and_removes_middleware():
    class Counted(AgentMiddleware):
        runs = 0

        def before_agent(self, state, runtime):
            Counted.runs += 1

    general = GeneralPurposeSubagentProfile(enabled=False)
    excluded = frozenset({"TodoListMiddleware"})
    profile = HarnessProfile(
        extra_middleware=[Counted()], excluded_middleware=excluded, general_purpose_subagent=general
    )
    register_harness_profile("scriptedmodel", profile)
    model = ScriptedModel(["hi"])
    create_deep_agent(model).invoke({"messages": "go"})
    assert Counted.runs == 1 and not names(model) & {"task", "write_todos"}
    register_harness_profile("scriptedmodel", HarnessProfile(excluded_middleware=frozenset({"Misspelt"})))
    with pytest.raises(ValueError, match="Misspelt"):
        create_deep_agent(model)


def test_a_config_goes_to_a_file_and_back():
    data = {
        "system_prompt_suffix": "",
        "excluded_tools": ["a", "b"],
        "general_purpose_subagent": {"enabled": False},
    }
    profile = HarnessProfileConfig.from_dict(data).to_harness_profile()
    assert HarnessProfileConfig.from_harness_profile(profile).to_dict() == data
    for bad in ({"suffix": ""}, {"excluded_tools": "a"}, {"general_purpose_subagent": {"enabled": "no"}}):
        with pytest.raises(TypeError):
            HarnessProfileConfig.from_dict(bad)


def test_provider_profiles_layer_and_reach_the_client():
    checked = []
    with ModelServer(["hi"]) as server:
        where = {"base_url": server.url + "/v1", "api_key": "key"}
        register_provider_profile("openai", ProviderProfile({"seed": 1}, checked.append, lambda: where))
        register_provider_profile("openai:small", ProviderProfile({"seed": 2}))
        create_deep_agent("openai:small").invoke({"messages": "go"})
    assert (server.requests[0].body["seed"], checked) == (2, ["openai:small"])
    assert apply_provider_profile("openai:other", {"api_key": "mine"}) == {
        **where,
        "seed": 1,
        "api_key": "mine",
    }
    with pytest.raises(ValueError, match="empty"):
        register_provider_profile("openai:", ProviderProfile())
