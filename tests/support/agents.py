"""Small helpers for driving agents with a scripted model."""

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from benthic.testing import ScriptedModel


def results(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def contents(state):
    return {path: data["content"] for path, data in state.get("files", {}).items()}


def given(text="go", **files):
    """An input with files: `a="x"` is /a."""
    files = {f"/{name}": {"content": content, "encoding": "utf-8"} for name, content in files.items()}
    return {"messages": [{"role": "user", "content": text}], "files": files}


def thread(name="1"):
    return {"configurable": {"thread_id": name}}


def decide(*decisions):
    return Command(resume={"decisions": [{"type": d} if isinstance(d, str) else d for d in decisions]})


def by_task(scripts, **fields):
    """A model that plays the script named by the latest user message, so agents may run in any order."""

    def reply(messages):
        start = max(index for index, message in enumerate(messages) if message.type == "human")
        return scripts[messages[start].text.split("\n")[-1]][sum(m.type == "ai" for m in messages[start:])]

    return ScriptedModel(reply, **fields)


def task(description, kind="general-purpose"):
    return {"name": "task", "args": {"description": description, "subagent_type": kind}, "id": None}
