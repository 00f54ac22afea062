"""Uses the parts directly, as people's unit tests do, and prints what it saw. It runs on either package."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NotRequired
from unittest.mock import MagicMock, patch

from deepagents import AsyncSubAgentMiddleware, DeepAgentState, RubricMiddleware, create_deep_agent
from deepagents.backends import BackendProtocol, CompositeBackend, StateBackend, StoreBackend, protocol, utils
from deepagents.backends.sandbox import BaseSandbox
from deepagents.middleware import FilesystemMiddleware, MemoryMiddleware, SkillsMiddleware
from deepagents.middleware import SummarizationMiddleware as Summarization
from deepagents.middleware.patch_tool_calls import PatchToolCallsMiddleware
from langchain.agents.middleware.types import ModelRequest, ModelResponse, ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.store.memory import InMemoryStore


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class Shell(BaseSandbox):
    id = "shell"
    enable_capture_offload = True
    upload_files = download_files = None
    longest = 0

    def execute(self, command, *, timeout=None):
        done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=60)
        self.longest = max(self.longest, len(done.stdout))
        return protocol.ExecuteResponse(done.stdout + done.stderr, done.returncode)


class State(DeepAgentState):
    _mine: NotRequired[str]


def runtime(**state):
    return ToolRuntime(state, None, {}, lambda event: None, "call-1", None)


def asks(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": "1"}])


def store():
    return StoreBackend(store=InMemoryStore(), namespace=lambda runtime: ("files",))


def tools(middleware):
    return {tool.name: tool for tool in middleware.tools}


def by_position():
    backend = store()
    files = tools(FilesystemMiddleware(backend=backend))
    backend.upload_files([("/empty", b"")])
    results = [
        files["write_file"].func("/a", "one", runtime()),
        files["edit_file"].func("/a", "n", "r", runtime(), replace_all=True),
        files["read_file"].func("/a", runtime()),
        files["read_file"].func("/empty", runtime()),
        files["ls"].func(runtime(), "/"),
    ]
    return [result.content for result in results]


def edited_tools():
    files = FilesystemMiddleware()
    files.tools = [tool for tool in files.tools if tool.name != "delete"]
    tools(files)["ls"].description = "Mine."
    offered = (
        create_deep_agent(Model(messages=iter([])), middleware=[files]).nodes["tools"].bound.tools_by_name
    )
    return "delete" in offered, offered["ls"].description


def schemas():
    offered = create_deep_agent(Model(messages=iter([]))).nodes["tools"].bound.tools_by_name.values()
    shown = [tool.tool_call_schema.model_json_schema()["properties"] for tool in offered]
    injected = ["runtime" in tool.args_schema.model_json_schema()["properties"] for tool in offered]
    return all("description" in field for each in shown for field in each.values()), any(injected)


def mocked_backends():
    whole, partly = MagicMock(spec=BackendProtocol), StateBackend()
    whole.read = partly.read = MagicMock(
        return_value=protocol.ReadResult(file_data=utils.create_file_data("x"))
    )
    reads = [tools(FilesystemMiddleware(backend=each))["read_file"] for each in (whole, partly)]
    return [read.invoke({"file_path": "/a", "runtime": runtime()}).content for read in reads]


def one_download_for_all_sources():
    backend = store()
    backend.upload_files(
        [(f"/{n}/SKILL.md", f"---\nname: {n}\ndescription: d\n---\n".encode()) for n in "ab"]
    )
    with patch.object(backend, "download_files", wraps=backend.download_files) as download:
        skills = SkillsMiddleware(backend=backend, sources=["/"]).before_agent({}, None, config={})
        memory = MemoryMiddleware(backend=backend, sources=["/a/SKILL.md", "/b/SKILL.md"])
        return skills, memory.before_agent({}, None, {}), download.call_count


def offloading():
    result, files = ToolMessage("x " * 45_000, tool_call_id="call-1"), FilesystemMiddleware(backend=store())
    request = ToolCallRequest({"name": "mine", "args": {}, "id": "call-1"}, None, {}, runtime())
    return "/large_tool_results/call-1" in files.wrap_tool_call(request, lambda request: result).content


def long_output_stays_in_the_sandbox():
    backend = CompositeBackend(shell := Shell(), {}, artifacts_root=sys.argv[1])
    result = tools(FilesystemMiddleware(backend=backend))["execute"].func("seq 30000; exit 3", runtime())
    lines = Path(result.artifact["output_file"]).read_text().count("\n")
    return lines, result.artifact["exit_code"], "30000" in result.content, shell.longest < 1000


def stored_repair():
    update = PatchToolCallsMiddleware().before_agent({"messages": [asks("ls"), HumanMessage("stop")]}, None)
    return [message.type for message in update["messages"]]


def what_a_subagent_gets():
    def echo(state, config):
        return {"messages": [AIMessage(config["metadata"]["user"])], "_mine": state["_mine"] + "!"}

    model = Model(messages=iter([asks("task", description="job", subagent_type="echo"), "done"]))
    spec = {"name": "echo", "description": "Echoes.", "runnable": RunnableLambda(echo)}
    agent = create_deep_agent(model, subagents=[spec], state_schema=State)
    state = agent.invoke({"messages": "go", "_mine": "kept"}, {"metadata": {"user": "ann"}})
    return state["_mine"], state["messages"][2].content


def history_goes_to_the_threads_session():
    messages, model = [HumanMessage(str(n), id=str(n)) for n in range(9)], Model(messages=iter(["Summary."]))
    middleware = Summarization(model, backend=store(), trigger=("messages", 5), keep=("messages", 2))
    state = {"messages": messages, "_summarization_session_id": "session_1"}
    request = ModelRequest(model=model, messages=messages, state=state)
    update = middleware.wrap_model_call(request, lambda request: ModelResponse([])).command.update
    return update["_summarization_session_id"], update["_summarization_event"]["file_path"]


def background_tasks():
    client = MagicMock()
    client.runs.get.return_value = {"run_id": "old", "status": "interrupted"}
    client.runs.list.return_value = [{"run_id": "new", "status": "running"}]
    spec = {"name": "far", "description": "Far.", "graph_id": "far", "url": "http://127.0.0.1:1"}
    task = {"task_id": "t", "agent_name": "far", "thread_id": "t", "run_id": "old", "status": "waiting"}
    task |= dict.fromkeys(("created_at", "last_checked_at", "last_updated_at"), "")
    with patch("deepagents.middleware.async_subagents.get_sync_client", return_value=client):
        offered = tools(AsyncSubAgentMiddleware(async_subagents=[spec]))
        calls = [offered[f"{verb}_async_task"].func for verb in ("check", "cancel")]
        after = [call("t", runtime(async_tasks={"t": task})).update["async_tasks"]["t"] for call in calls]
    return [(each["run_id"], each["status"]) for each in after], client.runs.cancel.call_count


def rubric_arguments():
    errors = []
    for options in ({"build_grader_state": dict}, {"prepare_messages_for_grader": "text"}):
        try:
            RubricMiddleware(model="unused", **options)
        except (TypeError, ValueError) as error:
            errors.append(type(error).__name__)
    return errors


def helpers():
    paths = ("a.py", "src/a.py", ".hidden/a.py", ".a.py")
    globs = [list(map(utils.compile_grep_include_glob(each), paths)) for each in ("*.py", "src/*", "**/a.py")]
    older = type("Older", (), {"execute": lambda self, command: None})
    return globs, protocol.execute_accepts_timeout(Shell), protocol.execute_accepts_timeout(older)


CASES = [
    by_position,
    edited_tools,
    schemas,
    mocked_backends,
    one_download_for_all_sources,
    offloading,
    long_output_stays_in_the_sandbox,
    stored_repair,
    what_a_subagent_gets,
    history_goes_to_the_threads_session,
    background_tasks,
    rubric_arguments,
    helpers,
]
print(json.dumps({case.__name__: case() for case in CASES}))
