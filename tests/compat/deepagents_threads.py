"""Run by the real deepagents, to leave threads and store files in the folder named."""

import sqlite3
import sys

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from deepagents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def reply(name, number, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{name}_{number}"}])


def write(path, number=0):
    return reply("write_file", number, file_path=path, content=f"text of {path}")


def run(thread, replies, turns=("go",), **options):
    kept = StoreBackend(namespace=lambda runtime: ("ann",))
    agent = create_deep_agent(
        Model(messages=iter(replies)),
        backend=CompositeBackend(StateBackend(), {"/kept/": kept}),
        checkpointer=SqliteSaver(connect("threads")),
        store=store,
        **options,
    )
    for turn in turns:
        agent.invoke(
            {"messages": [{"role": "user", "content": turn}]}, {"configurable": {"thread_id": thread}}
        )


def connect(name, **options):
    return sqlite3.connect(f"{sys.argv[1]}/{name}", check_same_thread=False, **options)


store = SqliteStore(connect("store", isolation_level=None))
edit = reply("edit_file", 0, file_path="/a", old_string="text", new_string="edit")
ask = {"interrupt_on": {"edit_file": True}}
run("paused", [write("/a"), write("/kept/b", 1), edit], **ask)
run(
    "inside", [write("/a"), reply("task", 0, description="job", subagent_type="general-purpose"), edit], **ask
)
run("long", [*(write(f"/{n}", n) for n in range(60)), reply("delete", 0, file_path="/7"), "done"])
writer = Model(messages=iter(["THE SUMMARY"] * 9))
summaries = SummarizationMiddleware(
    writer, backend=StateBackend(), trigger=("messages", 7), keep=("messages", 2)
)
run("summarized", ["ok"] * 4, [f"turn {n}" for n in range(4)], middleware=[summaries])
