"""Programs in the forms that deepagents 0.2 to 0.6 took, as its tutorials taught them."""

import subprocess
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, InterruptOnConfig
from langchain.messages import HumanMessage
from langchain.tools import tool
from langchain_deepseek import ChatDeepSeek
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import create_react_agent
from langgraph.store.memory import InMemoryStore

from benthic import (
    CompiledSubAgent,
    FilesystemMiddleware,
    FilesystemPermission,
    MemoryMiddleware,
    SubAgentMiddleware,
    create_deep_agent,
)
from benthic.backends import (
    CompositeBackend,
    FilesystemBackend,
    LocalShellBackend,
    StateBackend,
    StoreBackend,
)
from benthic.backends.protocol import ExecuteResponse, WriteResult
from benthic.backends.sandbox import BaseSandbox
from benthic.middleware.summarization import SummarizationMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import by_task, contents, decide, given, results, task
from tests.support.providers import ModelServer

pytestmark = pytest.mark.filterwarnings("ignore:.*(namespace|window|create_react_agent|checkpointer)")


def write(path, content="草莓"):
    return call("write_file", file_path=path, content=content)


def read(path):
    return call("read_file", file_path=path)


def keeper(*paths):
    """A model that writes the paths when told "save", and reads them when told "load"."""
    return by_task({"save": [[*map(write, paths)], "ok"], "load": [[*map(read, paths)], "ok"]})


def found(state):
    return ["草莓" in result.text for result in results(state)]


@tool
def review(code: str) -> str:
    """Review code."""
    return f"reviewed {code}"


def test_no_model_and_a_backend_factory(run, monkeypatch):
    script = [
        write("/src/a.py", "# TODO x"),
        call("grep", pattern="TODO", glob="*.py", output_mode="content"),
        "好",
    ]
    with ModelServer(script) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        state = run(
            create_deep_agent(backend=lambda rt: StateBackend(rt), system_prompt="你是助手"), "找 TODO"
        )
    assert results(state)[1].text == "/src/a.py:\n  1: # TODO x"


def test_declared_and_compiled_subagents_in_parallel(run):
    scripts = {
        "check": [call("review", code="x"), lambda m: m[-1].text],
        "study": ["studied"],
        "flow": ["flowed"],
    }
    model = by_task(
        {"go": [[task("check", "审查员"), task("study", "analyst"), task("flow", "graph")], "ok"], **scripts}
    )
    subagents = [
        {
            "name": "审查员",
            "description": "审查",
            "system_prompt": "你是专家",
            "tools": [review],
            "middleware": [],
        },
        {"name": "analyst", "description": "研究", "system_prompt": "你是专家", "tools": []},
        {"name": "unused", "description": "Needs a key only if called.", "model": "gpt-4"},
        CompiledSubAgent(
            name="graph", description="Flow", runnable=create_react_agent(model=model, tools=[review])
        ),
    ]
    state = run(create_deep_agent(model, subagents=subagents), "go")
    assert [result.text for result in results(state)] == ["reviewed x", "studied", "flowed"]


def test_subagents_without_the_default_middleware(run):
    model = by_task({"go": [task("job"), "ok"], "job": [write("/a"), call("review", code="x"), "done"]})
    middleware = [SubAgentMiddleware(default_middleware=[])]
    state = run(create_deep_agent(model, [review], middleware=middleware), "go")
    assert results(state)[0].text == "done" and not contents(state)
    assert model.requests[-2][-1].text == "reviewed x"


def test_the_old_summary_keywords(run):
    writer = ScriptedModel(lambda messages: "A summary.")
    summaries = SummarizationMiddleware(model=writer, max_tokens_before_summary=50000, messages_to_keep=6)
    model = ScriptedModel(["ok"])
    history = [(role, "word " * 4000) for _ in range(10) for role in ("user", "assistant")]
    state = run(create_deep_agent(model, middleware=[summaries]), {"messages": [*history, ("user", "go")]})
    assert "A summary." in model.requests[0][0].text and len(model.requests[0]) == 7
    assert any(path.startswith("/conversation_history/") for path in state["files"])


@pytest.mark.parametrize("approve_on_resume", [False, True])
def test_interrupts_before_and_after(run, approve_on_resume):
    rules = {"execute": True, "write_file": InterruptOnConfig(interrupt_before=True, interrupt_after=True)}
    agent = create_deep_agent(
        keeper("/a"), checkpointer=InMemorySaver(), interrupt_on=rules, approve_on_resume=approve_on_resume
    )
    yes = None if approve_on_resume else decide("approve")
    assert not contents(run(agent, "save", "1"))
    assert run(agent, yes, "1")["__interrupt__"]
    assert run(agent, yes, "1")["messages"][-1].text == "ok"


class Shell(BaseSandbox):
    """Only the two members that the old tutorials define."""

    def __init__(self, name):
        self.name = name

    def execute(self, command):
        done = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
        return ExecuteResponse(output=done.stdout + done.stderr, exit_code=done.returncode)

    @property
    def id(self):
        return self.name


def test_a_two_member_sandbox_with_routes_that_are_factories(run, tmp_path):
    routes = {"/memories/": lambda rt: StoreBackend(rt), "/cache/": lambda rt: StateBackend(rt)}
    paths = (f"{tmp_path}/a", "/memories/b", "/cache/c")
    model = by_task(
        {
            "save": [[*map(write, paths)], call("execute", command=f"cat {paths[0]}"), "ok"],
            "load": [[*map(read, paths)], "ok"],
        }
    )
    agent = create_deep_agent(
        model, backend=CompositeBackend(default=Shell("one"), routes=routes), store=InMemoryStore()
    )
    assert "草莓" in results(run(agent, "save"))[-1].text
    assert found(run(agent, "load")) == [True, True, False]


@pytest.mark.parametrize(
    "make",
    [
        lambda store: lambda rt: StoreBackend(rt),
        lambda store: StoreBackend(),
        lambda store: StoreBackend(namespace=lambda _rt: ("demo-user",)),
        lambda store: CompositeBackend(
            lambda rt: StateBackend(rt), {"/memories/": lambda rt: StoreBackend(rt)}
        ),
        lambda store: CompositeBackend(
            StateBackend(), {r: StoreBackend(store=store) for r in ("/memories/", "/b/")}
        ),
    ],
)
@pytest.mark.parametrize("plain", [False, True])
def test_a_store_outlives_the_thread_and_the_agent(run, make, plain):
    store = InMemoryStore()

    def build():
        model, backend = keeper("/memories/测试.txt"), make(store)
        if plain:
            return create_agent(
                model=model, tools=[], store=store, middleware=[FilesystemMiddleware(backend=backend)]
            )
        return create_deep_agent(model=model, backend=backend, store=store)

    run(build(), "save", "1")
    assert found(run(build(), "load", "2")) == [True]


def test_namespaces_keep_assistants_users_and_threads_apart(run):
    @dataclass
    class Who:
        user_id: str

    routes = {
        "/assistant/": StoreBackend(),
        "/user/": StoreBackend(namespace=lambda ctx: (ctx.runtime.context.user_id,)),
        "/thread/": StoreBackend(namespace=lambda rt: (rt.execution_info.thread_id,)),
    }
    model, backend = keeper(*(route + "a" for route in routes)), CompositeBackend(StateBackend(), routes)
    agent = create_deep_agent(model, backend=backend, store=InMemoryStore(), context_schema=Who)

    def as_(text, assistant, user, thread):
        config = {"metadata": {"assistant_id": assistant}, "configurable": {"thread_id": thread}}
        return found(run(agent, text, config=config, context=Who(user)))

    as_("save", "a", "ann", "1")
    assert as_("load", "a", "bob", "2") == [True, False, False]
    assert as_("load", "b", "ann", "2") == [False, True, False]
    assert as_("load", "b", "bob", "1") == [False, False, True]


def test_a_plain_agent_on_deepseeks_client_with_a_new_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ModelServer([write("测试.txt"), read("测试.txt"), "好"]) as server:
        model = ChatDeepSeek(model="deepseek-chat", api_key="key", api_base=server.url + "/v1")
        files = FilesystemMiddleware(backend=FilesystemBackend(root_dir="./test_dir", virtual_mode=True))
        state = run(
            create_agent(model=model, tools=[], middleware=[files]),
            {"messages": [HumanMessage("写"), HumanMessage("读")]},
        )
    assert (tmp_path / "test_dir/测试.txt").read_text() == "草莓" and found(state) == [False, True]


def test_memory_on_another_backend_than_the_file_tools(run):
    memories = StoreBackend(store=InMemoryStore(), namespace=lambda _runtime: ("demo-user", "filesystem"))
    memory = MemoryMiddleware(
        backend=CompositeBackend(default=StateBackend(), routes={"/memories/": memories}),
        sources=["/memories/AGENTS.md"],
        system_prompt="<记忆>{agent_memory}</记忆>",
    )
    model, state = by_task({"save": [write("/memories/AGENTS.md"), "ok"], "ask": ["ok"]}), StateBackend()
    summaries = SummarizationMiddleware(
        model=model,
        backend=state,
        summary_prompt="压缩 {messages}",
        trigger=("fraction", 0.8),
        keep=("messages", 20),
    )
    agent = create_deep_agent(
        model=model, backend=state, checkpointer=InMemorySaver(), middleware=[summaries, memory]
    )
    run(agent, "save", "1")
    run(agent, "ask", "2")
    assert "草莓" in model.requests[-1][0].text


def test_a_project_under_a_route_with_a_denied_folder(run, tmp_path):
    backend = CompositeBackend(
        StateBackend(), {"/workspace/": FilesystemBackend(tmp_path, virtual_mode=True)}
    )
    deny = FilesystemPermission(operations=["write"], paths=["/workspace/config/**"], mode="deny")
    model = keeper("/workspace/app.py", "/workspace/config/.env", "/draft")
    state = run(create_deep_agent(model=model, backend=backend, permissions=[deny]), "save")
    assert [path.name for path in tmp_path.iterdir()] == ["app.py"] and list(contents(state)) == ["/draft"]


def test_a_local_shell_with_its_own_environment(run, tmp_path):
    backend = LocalShellBackend(root_dir=tmp_path, virtual_mode=True, env={"PATH": "/usr/bin:/bin"})
    model = ScriptedModel([write("/a"), call("execute", command="cat a; echo $PATH"), "ok"])
    assert "草莓/usr/bin:/bin" in results(run(create_deep_agent(model=model, backend=backend), "go"))[1].text


def test_a_subclass_as_a_policy(run, tmp_path):
    class NoFruit(FilesystemBackend):
        def write(self, file_path, content):
            return WriteResult(error="No fruit.") if "草莓" in content else super().write(file_path, content)

    state = run(create_deep_agent(keeper("/a"), backend=NoFruit(tmp_path)), "save")
    assert "No fruit." in results(state)[0].text and not list(tmp_path.iterdir())


def test_files_stored_as_lines(run):
    state = run(
        create_deep_agent(keeper("/a")), {**given("load"), "files": {"/a": {"content": ["x", "草莓"]}}}
    )
    assert found(state) == [True]


def test_middleware_that_transforms_requests_and_responses(run):
    class Mine(AgentMiddleware):
        tools = (review,)

        def transform_request(self, request):
            return request.override(system_prompt="Injected.")

        def transform_response(self, response):
            response.result[0].content += "!"
            return response

    model = ScriptedModel([call("review", code="x"), "ok"])
    state = run(create_deep_agent(model, middleware=[Mine()]), "go")
    assert (model.requests[0][0].text, state["messages"][-1].text) == ("Injected.", "ok!")
    assert results(state)[0].text == "reviewed x"
