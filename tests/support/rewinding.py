"""What the tests of rewinding share, and one journaled turn with every file tool for any backend."""

import asyncio
import os

from langgraph.checkpoint.memory import InMemorySaver

import benthic
from benthic import create_deep_agent, rewind
from benthic.testing import ScriptedModel, call
from tests.support.agents import results, thread


def write(path, content="new"):
    return call("write_file", file_path=path, content=content)


def edit(path, old="old", new="new"):
    return call("edit_file", file_path=path, old_string=old, new_string=new)


def tree(root):
    def look(path):
        return (
            os.readlink(path)
            if path.is_symlink()
            else (path.is_file() and path.read_bytes(), path.stat().st_mode)
        )

    return {str(path.relative_to(root)): look(path) for path in root.rglob("*")}


def said(agent):
    return [
        message.text for message in agent.get_state(thread()).values["messages"] if message.type == "human"
    ]


def twins(name, mode):
    """`benthic.rewind` or `benthic.redo` on the usual thread, in its sync or its async form."""

    def either(agent, *args, **kwargs):
        if mode == "sync":
            return getattr(benthic, name)(agent, thread(), *args, **kwargs)
        return asyncio.run(getattr(benthic, "a" + name)(agent, thread(), *args, **kwargs))

    return either


def shell(command):
    return call("execute", command=command)


def journaled(backend, folder, *calls):
    model = ScriptedModel([*calls, "done"])
    return create_deep_agent(model, backend=backend, journal=folder / "journal", checkpointer=InMemorySaver())


def check_a_turn_and_its_rewind(backend, run, folder, top="/top"):
    def files():
        paths = [one["path"] for one in backend.glob("**/*", top).matches]
        return {one.path.removeprefix(top): one.content for one in backend.download_files(paths)}

    before = {"/a.txt": b"one\r\ntwo\r\n", "/old/b.txt": "你好".encode(), "/shared.txt": b"x y"}
    backend.upload_files([(top + path, data) for path, data in before.items()])
    agent = journaled(
        backend,
        folder,
        call("read_file", file_path=f"{top}/a.txt"),
        call("write_file", file_path=f"{top}/a.txt", content="one\nthree\n"),
        call("write_file", file_path=f"{top}/new/c.txt", content="three"),
        call("edit_file", file_path=f"{top}/shared.txt", old_string="x", new_string="X"),
        call("delete", file_path=f"{top}/old"),
        call("grep", pattern="three", path=top),
    )
    replies = results(run(agent, "go", "1"))
    assert [reply.text for reply in replies if reply.status == "error"] == []
    assert replies[-1].text.split() == [f"{top}/a.txt", f"{top}/new/c.txt"]
    assert files() == {"/a.txt": b"one\r\nthree\r\n", "/new/c.txt": b"three", "/shared.txt": b"X y"}
    backend.edit(f"{top}/shared.txt", "y", "Y")
    assert rewind(agent, thread()).conflicts == [f"{top}/shared.txt"]
    assert files() == before | {"/shared.txt": b"X Y"}
    assert backend.ls(f"{top}/new").error
