"""The agent that test workers serve. Its scripted model reads its script from the user's message.

A task is a JSON list with one entry for each reply: a tool call `[name, args]`, a list of those, an answer
`{"say", "times"}`, or `{"name", "status"}` for an HTTP failure that lasts until the test opens `name`.
After the last entry it answers with what the tools returned. Any other task is echoed.
"""

import asyncio
import contextlib
import json
import os
import signal
import time
from pathlib import Path

from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import interrupt

from benthic import Budget, create_deep_agent
from benthic.backends import CompositeBackend, StateBackend, StoreBackend
from benthic.middleware.retry import RetryMiddleware
from benthic.testing import ScriptedModel, call

FOLDER = Path(os.environ.get("WORKERS_TEST_FOLDER", "."))


class HttpFailure(Exception):
    def __init__(self, status_code, message):
        super().__init__(message)
        self.status_code = status_code


def record(name):
    with (FOLDER / "effects").open("a") as file:
        file.write(f"{name} {os.getpid()}\n")


def block(name):
    """Wait until the test opens the gate."""
    while not (FOLDER / f"open-{name}").exists():
        time.sleep(0.02)


def respond(messages):
    start = max(at for at, message in enumerate(messages) if isinstance(message, HumanMessage))
    task, since = messages[start].text, messages[start:]
    if not task.startswith("["):
        return str(task)
    script, step = json.loads(task), sum(isinstance(message, AIMessage) for message in since)
    if step == len(script):
        return " | ".join(message.text for message in since if isinstance(message, ToolMessage))
    entry = script[step]
    if isinstance(entry, dict) and "say" in entry:
        return entry["say"] * entry["times"]
    if isinstance(entry, dict):
        record(entry["name"])
        if not (FOLDER / f"open-{entry['name']}").exists():
            raise HttpFailure(entry["status"], f"HTTP {entry['status']} from the provider")
        return "Mended."
    return [call(name, **args) for name, args in ([entry] if isinstance(entry[0], str) else entry)]


@tool
def mark(name: str) -> str:
    """Have a side effect."""
    record(name)
    return name


@tool
def gate(name: str) -> str:
    """Have a side effect, then wait."""
    record(name)
    block(name)
    return name


@tool
def deploy(name: str) -> str:
    """Have a side effect that needs approval."""
    record(name)
    return name


@tool
async def hog(name: str, seconds: float) -> str:
    """Block the event loop."""
    record(name)
    time.sleep(seconds)
    return name


@tool
def crash(name: str) -> str:
    """Kill the worker."""
    record(name)
    os.kill(os.getpid(), signal.SIGKILL)


@tool
async def leave(name: str) -> str:
    """Exit from the worker's event loop."""
    raise SystemExit(name)


@tool
def time_out(name: str) -> str:
    """Have a side effect, then lose the reply."""
    record(name)
    raise TimeoutError(name)


@tool
def ask_twice(name: str) -> str:
    """Ask two questions."""
    first = interrupt("first?")
    record(name)
    return f"{first} {interrupt('second?')}"


@tool
def lock_file(name: str, runtime: ToolRuntime) -> str:
    """Wait in the middle of a transaction that has written and holds locks."""
    with runtime.store.conn.connection() as connection:
        connection.execute("SELECT FROM benthic_threads FOR UPDATE")
        runtime.store.put(
            ("files",), "/locked.txt", {"content": "from the frozen worker", "encoding": "utf-8"}
        )
        record(name)
        block(name)
    return name


@tool
async def write_late(name: str, runtime: ToolRuntime) -> str:
    """Wait, then write to the store, and record how that went."""

    def write():
        record(name)
        block(name)
        try:
            runtime.store.put(("late",), name, {})
        except Exception as error:
            record(f"{name}-{type(error).__name__}")

    await asyncio.to_thread(write)
    return name


@tool
def whoami(runtime: ToolRuntime) -> str:
    """Return the run's settings."""
    values = runtime.config["configurable"]
    return json.dumps([values.get("user_id"), values.get("tenant"), runtime.context])


crash.metadata = {"idempotent": True}
TOOLS = [mark, gate, deploy, hog, crash, leave, time_out, ask_twice, lock_file, write_late, whoami]


def build(*, checkpointer, store, journal, tools=(), **options):
    return create_deep_agent(
        ScriptedModel(respond),
        [*TOOLS, *tools],
        backend=CompositeBackend(StateBackend(), {"/shared/": StoreBackend(namespace=lambda _: ("files",))}),
        middleware=[RetryMiddleware(max_attempts=1)],
        interrupt_on={"deploy": {"allowed_decisions": ["approve", "edit", "reject"]}},
        approve_on_resume=True,  # recovery must never count as an approval
        budget=Budget(max_model_calls=12),
        checkpointer=checkpointer,
        store=store,
        journal=journal,
        **options,
    )


async def build_learning(**storage):
    from benthic.memory import Learning
    from benthic.memory._storage.tables import SCHEMA

    learning = Learning(os.environ["BENTHIC_DATABASE"], review_model=ScriptedModel(lambda _: "Nothing."))

    @tool
    def learn_slowly(name: str) -> str:
        """Wait in a transaction of learning's that has written and holds Ann's lock, then write again."""
        with contextlib.suppress(Exception), learning._service.database.write(SCHEMA, "ann"):
            learning.of("ann").add("user", "Came from the frozen worker.")
            record(name)
            block(name)
        try:
            learning.of("ann").add("user", "Woke up too late.")
        except Exception as error:
            record(f"{name}-{type(error).__name__}")
        return name

    return build(**storage, tools=[learn_slowly], learning=learning)


def build_forgetful(**storage):
    asyncio.run(asyncio.sleep(0))  # as a plain function that loads MCP tools would
    return create_deep_agent(ScriptedModel())
