"""The user's middleware, state and config beside Benthic's defaults. tests/compat/parity has the rest."""

import json
from typing import NotRequired

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    ToolErrorMiddleware,
    ToolSearchMiddleware,
    before_model,
    wrap_tool_call,
)
from langchain_core.messages import BaseMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from benthic import DeepAgentState, SubAgentMiddleware, create_deep_agent
from benthic.middleware import CodeModeMiddleware, RetryMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, given, results, task, thread
from tests.support.providers import Drop, HttpError, ModelServer

LS = call("ls", path="/")
LETS_THROUGH = ToolErrorMiddleware(lambda error, request: None)


@tool
def fail() -> str:
    """Fail."""
    raise OSError("hunter2")


@tool
def ls(path: str) -> str:
    """List."""
    return "Nothing."


def helper(**spec):
    return [{"name": "helper", "description": "Helps.", **spec}]


def test_a_shared_fallback_takes_over_after_one_request_in_every_agent(run):
    spare = by_task({"go": [task("job"), "Done."], "job": ["Did it."]})
    with ModelServer(lambda _: HttpError(503)) as server:
        model = server.client("openai", max_retries=0)
        state = run(create_deep_agent(model, shared_middleware=[ModelFallbackMiddleware(spare)]), "go")
    assert results(state)[0].text == "Did it."
    assert len(server.requests) == len(spare.requests) == state["usage"]["model_calls"] == 3


@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_langchains_tool_search_can_be_shared_by_agents_with_other_tools():
    deferred = fail.model_copy(update={"extras": {"defer_loading": True}})
    search = call("tool_search", query="fail")
    scripts = {"go": [[task("job"), task("job", "helper")], "Done."], "job": [search, lambda m: m[-1].text]}
    agent = create_deep_agent(
        by_task(scripts), [deferred], subagents=helper(tools=[]), shared_middleware=[ToolSearchMiddleware()]
    )
    assert ["- fail" in each.text for each in results(agent.invoke(given()))] == [True, False]


def test_our_retries_come_before_a_fallback_when_asked_for():
    with ModelServer(lambda _: HttpError(503)) as server:
        middleware = [ModelFallbackMiddleware(ScriptedModel(["Spare."])), RetryMiddleware(2, initial_delay=0)]
        agent = create_deep_agent(server.client("openai", max_retries=0), middleware=middleware)
        assert agent.invoke(given())["messages"][-1].text == "Spare."
    assert len(server.requests) == 2


def test_a_stream_that_breaks_off_silently_is_still_retried():
    with ModelServer([Drop("Half a", "end"), "A whole reply."]) as server:
        model = server.client("openai", max_retries=0, streaming=True)
        agent = create_deep_agent(model, middleware=[ModelRetryMiddleware(max_retries=0)])
        assert agent.invoke(given())["messages"][-1].text == "A whole reply."


def test_a_hooks_own_exception_ends_the_run_and_one_that_it_passes_on_is_reported(run):
    class Guard(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            if request.tool_call["name"] == "ls":
                raise PermissionError("not that")
            return handler(request)

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    model = ScriptedModel([call("fail"), LS, "Never."])
    with pytest.raises(PermissionError, match="not that"):
        run(create_deep_agent(model, [fail], middleware=[Guard()]), "go")
    assert model.requests[-1][-1].text == "Error: OSError: hunter2"


async def test_a_missing_async_hook_is_raised_and_not_shown_to_the_model():
    audit = wrap_tool_call(lambda request, handler: handler(request))
    with pytest.raises(NotImplementedError, match="awrap_tool_call"):
        await create_deep_agent(ScriptedModel([LS, "Never."]), middleware=[audit]).ainvoke(given())


def test_subagents_of_every_kind_can_end_the_run(run):
    @before_model
    def forbid(state, runtime):
        raise PermissionError("not here")

    model = by_task({"go": [task("ann@example.com", "helper"), "Never."]})
    declared = SubAgentMiddleware(subagents=helper(model=model, tools=[], middleware=[forbid]))
    with pytest.raises(PermissionError, match="not here"):
        run(create_deep_agent(model, middleware=[declared]), "go")
    compiled = create_agent(model, middleware=[PIIMiddleware("email", strategy="block")])
    with pytest.raises(PIIDetectionError):
        run(create_deep_agent(model, subagents=helper(runnable=compiled)), "go")


@pytest.mark.parametrize("name", ["general-purpose", "helper"])
def test_the_parents_middleware_decides_on_a_tools_exception_in_a_subagent(run, name):
    model = by_task({"go": [task("try", name), "Told."], "try": [call("fail"), "Never."]})
    with pytest.raises(OSError, match="hunter2"):
        run(create_deep_agent(model, [fail], subagents=helper(), middleware=[LETS_THROUGH]), "go")
    rewords = ToolErrorMiddleware(lambda error, request: "It failed.")
    result = run(create_deep_agent(model, [fail], subagents=helper(), middleware=[rewords]), "go")
    assert [message.text for message in result["messages"][-2:]] == ["It failed.", "Told."]
    assert "hunter2" not in str(model.requests)


def test_an_exception_that_is_let_through_reaches_no_script():
    model = ScriptedModel([call("run_code", code="fail()"), "Never."])
    with pytest.raises(OSError, match="hunter2"):
        create_deep_agent(model, [fail], middleware=[CodeModeMiddleware(), LETS_THROUGH]).invoke(given())


def test_nor_does_the_journal_show_it_on_resume(tmp_path):
    model = ScriptedModel([call("fail"), "Never."])
    agent = create_deep_agent(
        model, [fail], middleware=[LETS_THROUGH], checkpointer=InMemorySaver(), journal=tmp_path
    )
    for message in (given(), None):
        with pytest.raises(OSError, match="hunter2"):
            agent.invoke(message, thread())
    assert len(model.requests) == 1


def test_updates_are_plain_data_and_usage_starts_anew():
    def message_only(value):
        assert isinstance(value, BaseMessage), value

    skill = "---\nname: tidy\ndescription: Tidies.\n---\nTidy up."
    model = by_task(
        {"go": [task("job"), "Done."], "job": [call("write_file", file_path="/a", content=""), "."]}
    )
    agent = create_deep_agent(model, checkpointer=InMemorySaver())
    for _ in range(2):
        json.dumps(list(agent.stream(given(), thread(), stream_mode="updates")), default=message_only)
        assert agent.get_state(thread()).values["usage"]["model_calls"] == 4
    agent = create_deep_agent(ScriptedModel(["Done."]), skills=["/skills"], checkpointer=InMemorySaver())
    pinning = {**given(**{"skills/tidy/SKILL.md": skill}), "pinned_skills": ["tidy"]}
    updates = list(agent.stream(pinning, thread(), stream_mode="updates"))
    assert "pinned_skills" in json.dumps(updates, default=message_only)
    assert agent.get_state(thread()).values["pinned_skills"] == []


def test_a_state_key_that_clashes_with_ours_is_named_at_build():
    class Billing(DeepAgentState):
        usage: NotRequired[int]

    class Metered(AgentMiddleware):
        state_schema = Billing

    class Stopping(AgentState):
        stop_reason: NotRequired[str]

    model = ScriptedModel()
    for options in ({"state_schema": Billing}, {"subagents": helper(middleware=[Metered()])}):
        with pytest.raises(ValueError, match="Billing has the state key 'usage'"):
            create_deep_agent(model, **options)
    with pytest.warns(UserWarning, match="Stopping has the state key 'stop_reason'") as caught:
        create_deep_agent(model, state_schema=Stopping)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("own", "callers", "limit"), [(None, 9, 9), (5, 9, 5), (50, 9, 9), (5, None, 5)])
def test_the_callers_recursion_limit_binds_subagents(run, own, callers, limit):
    model = by_task({"go": [[task("job"), task("job", "helper")], "Done."], "job": [*[LS] * 6, "Did it."]})
    compiled = create_agent(model, [ls])
    if own:
        compiled = compiled.with_config(recursion_limit=own)
    agent = create_deep_agent(model, subagents=helper(runnable=compiled))
    built, foreign = results(run(agent, "go", config={"recursion_limit": callers} if callers else {}))
    assert ("Recursion limit of 9 " if callers else "Did it.") in built.text
    assert f"Recursion limit of {limit} " in foreign.text
