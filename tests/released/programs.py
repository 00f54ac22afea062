"""The programs that wrote the fixtures and that open them again. They use only the released public API."""

from langchain.tools import tool

from benthic import create_deep_agent
from benthic.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from benthic.middleware import SummarizationMiddleware
from benthic.testing import ScriptedModel, call

SKILL = "---\nname: release\ndescription: Release the shop to staging\n---\n1. Run make build.\n"
NOTES = "Call the café.\r\n".encode()
PICTURE = bytes(range(256))


@tool
def deploy(target: str) -> str:
    """Deploy the shop."""
    return f"Deployed to {target}."


def config(thread):
    return {"configurable": {"thread_id": thread, "user_id": "ann"}}


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def careful_agent(model, checkpointer, store=None, **options):
    """It asks before it deploys, and keeps /shared/ in the store."""
    routes = {"/shared/": StoreBackend(namespace=lambda _: ("files",))} if store else {}
    return create_deep_agent(
        model,
        [deploy],
        backend=CompositeBackend(StateBackend(), routes),
        interrupt_on={"deploy": True},
        checkpointer=checkpointer,
        store=store,
        **options,
    )


def summarizing_agent(model, checkpointer, after):
    summarizer = ScriptedModel(lambda _: "The user is counting.")
    summaries = SummarizationMiddleware(
        summarizer, backend=StateBackend(), trigger=("messages", after), keep=("messages", 1)
    )
    return create_deep_agent(model, middleware=[summaries], checkpointer=checkpointer)


def journaled_agent(model, checkpointer, folder):
    backend = FilesystemBackend(folder / "project")
    return create_deep_agent(
        model, [deploy], backend=backend, checkpointer=checkpointer, journal=folder / "journal"
    )


def worker_agent(*, checkpointer, store, journal):
    """Asked to deploy, it writes a note and deploys. It answers anything else with the thread's tasks."""

    def reply(messages):
        last = messages[-1]
        if last.text == "deploy":
            return call("write_file", file_path="/shared/note.txt", content="Deploying.")
        if last.name == "write_file":
            return call("deploy", target="staging")
        if last.type == "tool":
            return last.text
        return ", ".join(message.text for message in messages if message.type == "human")

    return careful_agent(ScriptedModel(reply), checkpointer, store, journal=journal)
