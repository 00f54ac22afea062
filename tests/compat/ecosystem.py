"""Runs packages that were written for deepagents, with a scripted model, and prints what happened as JSON.

Start it with `python -m benthic.compat`, in the environment of `.ci/install ecosystem`.
"""

import asyncio
import inspect
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from acp import schema, text_block
from deepagents import create_deep_agent
from deepagents.backends import BaseSandbox, FilesystemBackend
from deepagents_acp.server import AgentServerACP
from langchain_quickjs import CodeInterpreterMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from benthic.testing import ScriptedModel, call

PROVIDERS = {
    "langchain_daytona": "DaytonaSandbox",
    "langchain_modal": "ModalSandbox",
    "langchain_runloop": "RunloopSandbox",
    "langchain_vercel_sandbox": "VercelSandbox",
}
SCRIPT = """
await tools.writeFile({file_path: "/sum.txt", content: String(6 * 7)});
const page = await tools.readFile({file_path: "/sum.txt"});
const said = await task({description: "Greet.", subagentType: "greeter"});
[page, said].join(" / ")
"""


def quickjs(invoke):
    model = ScriptedModel([call("eval", code=SCRIPT), "Done."])
    greeter = {"name": "greeter", "description": "Greets.", "system_prompt": "Greet."}
    agent = create_deep_agent(
        model,
        system_prompt="Be brief.",
        subagents=[{**greeter, "model": ScriptedModel(["Hello."])}],
        middleware=[CodeInterpreterMiddleware(ptc=["write_file", "read_file"])],
    )
    state = invoke(agent, {"messages": "Go."})
    return {
        "prompt": model.requests[0][0].text,
        "result": state["messages"][-2].text,
        "files": {path: file["content"] for path, file in state["files"].items()},
    }


class Editor:
    """What an ACP server talks to. It allows whatever it is asked about."""

    def __init__(self):
        self.updates, self.asked = [], []

    async def session_update(self, session_id, update, **extra):
        self.updates.append(update.model_dump(mode="json", exclude_none=True))

    async def request_permission(self, session_id, tool_call, options, **extra):
        self.asked.append(tool_call.title)
        chosen = schema.AllowedOutcome(outcome="selected", option_id=options[0].option_id)
        return schema.RequestPermissionResponse(outcome=chosen)


async def acp_turn(folder):
    model = ScriptedModel(
        [
            call("write_todos", todos=[{"content": "Write it", "status": "in_progress"}]),
            call("write_file", file_path="/hello.txt", content="hello"),
            "Written.",
        ]
    )
    agent = create_deep_agent(
        model,
        backend=FilesystemBackend(folder),
        interrupt_on={"write_file": True},
        checkpointer=InMemorySaver(),
    )
    server, editor = AgentServerACP(agent), Editor()
    server.on_connect(editor)
    session = await server.new_session(cwd=str(folder), mcp_servers=[])
    response = await server.prompt(prompt=[text_block("Go.")], session_id=session.session_id)
    return {"stop": response.stop_reason, "asked": editor.asked, "updates": editor.updates}


def providers():
    """Whether each class is a complete sandbox of ours. No provider's client is made."""
    classes = [getattr(import_module(package), name) for package, name in PROVIDERS.items()]
    return {one.__name__: issubclass(one, BaseSandbox) and not inspect.isabstract(one) for one in classes}


def modal_files(folder):
    """A provider's class, whose `__init__` doesn't call ours, over a stand-in that runs commands here."""

    def run(*argv, timeout):
        done = subprocess.run(argv, capture_output=True, text=True)
        out, err = (SimpleNamespace(read=text.__str__) for text in (done.stdout, done.stderr))
        return SimpleNamespace(wait=lambda: None, stdout=out, stderr=err, returncode=done.returncode)

    sandbox = import_module("langchain_modal").ModalSandbox(sandbox=SimpleNamespace(exec=run))
    path = str(folder / "hello.txt")
    edit = call("edit_file", file_path=path, old_string="hello", new_string="hello again")
    state = create_deep_agent(ScriptedModel([edit, "Done."]), backend=sandbox).invoke({"messages": "Go."})
    return state["messages"][-2].status


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    report = {
        "module": create_deep_agent.__module__,
        "quickjs": quickjs(lambda agent, given: agent.invoke(given)),
        "quickjs async": quickjs(lambda agent, given: asyncio.run(agent.ainvoke(given))),
        "acp": asyncio.run(acp_turn(folder)),
        "providers": providers(),
        "modal": modal_files(folder),
    }
    print(json.dumps(report))
