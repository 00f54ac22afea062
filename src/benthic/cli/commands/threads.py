"""`benthic threads`, `rewind` and `redo`. Loaded for `--help`, so imports wait until a command runs."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from benthic.cli.common import Failure, home, memory_folder, run_async, safe, short_path, to_json

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from benthic.cli.session.session import Session
    from benthic.cli.session.threads import Thread

app = typer.Typer(rich_markup_mode=None)

Id = Annotated[str, Argument(metavar="ID", show_default=False)]
Everywhere = Annotated[bool, Option("--all", "-a", help="Those of every folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context, everywhere: Everywhere = False, as_json: Json = False) -> None:
    """List, show, export, fork and delete threads."""
    if context.invoked_subcommand is None:
        list_(everywhere, as_json)


@app.command("list")
def list_(everywhere: Everywhere = False, as_json: Json = False) -> None:
    """List this folder's threads, the latest first."""
    from benthic.cli.chat import describe, terminal
    from benthic.cli.session import threads

    found = threads.recent(None if everywhere else Path.cwd())
    rows = []
    for thread in found:
        row = [thread.id, thread.age]
        if everywhere:
            row.append(short_path(thread.folder))
        rows.append([*row, thread.title])
    if as_json:
        print(to_json([_record(each) for each in found]))
    elif not found:
        print("No thread yet." if everywhere else "No thread in this folder. Try --all.", file=sys.stderr)
    elif sys.stdout.isatty():
        terminal.console().print(describe.table(rows))
    else:
        print(safe("\n".join(map("\t".join, rows))))


@app.command()
def show(thread_id: Id) -> None:
    """Show a thread's conversation, with its turns numbered."""
    from benthic.cli.chat import describe, terminal
    from benthic.cli.session import threads

    describe.show_conversation(terminal.console(), run_async(_messages(threads.resolve(thread_id))))


@app.command()
def export(
    thread_id: Id,
    kind: Annotated[
        str | None, Option("--format", "-f", metavar="KIND", help="markdown, json or atif.")
    ] = None,
    as_json: Json = False,
    output: Annotated[Path | None, Option("--output", "-o", help="A new file to write.")] = None,
) -> None:
    """Export a whole thread, tool results included, as Markdown, JSON or an ATIF trajectory."""
    from benthic.cli.chat import describe
    from benthic.cli.session import threads

    if not kind:
        wants_json = as_json or (output is not None and output.suffix == ".json")
        kind = "json" if wants_json else "markdown"
    if kind not in ("markdown", "md", "json", "atif"):
        raise Failure(f"--format can't be {kind!r}: use markdown, json or atif.", 2)
    thread = threads.resolve(thread_id)
    if kind == "atif":
        text = to_json(run_async(_trajectory(thread)))
    elif kind == "json":
        messages = run_async(_messages(thread))
        text = to_json({"version": 1, **_record(thread), "messages": [m.model_dump() for m in messages]})
    else:
        text = safe(describe.to_markdown(thread.title, run_async(_messages(thread))))
    if output is None:
        print(text)
        return
    try:
        with output.open("x", encoding="utf-8") as file:
            print(text, file=file)
    except OSError as error:
        raise Failure(f"Can't write {output}: {error.strerror}.") from None


@app.command()
def delete(
    thread_ids: Annotated[list[str], Argument(metavar="ID", show_default=False)],
    _: Annotated[bool, Option("--yes", "-y", hidden=True)] = False,  # it never asks, but scripts pass this
) -> None:
    """Delete threads, with their undo history and search entries."""
    from benthic.cli.session import threads

    for thread_id in dict.fromkeys([threads.resolve(each, to_change=True).id for each in thread_ids]):
        with threads.claim(thread_id):
            run_async(_delete(thread_id))
            threads.forget(thread_id)
        print(safe(f"Deleted {thread_id}."))


@app.command()
def fork(
    thread_id: Id,
    new_id: Annotated[
        str | None, Argument(metavar="[NEW]", help="The copy's id.", show_default=False)
    ] = None,
) -> None:
    """Copy a thread's conversation to a new thread, and print its id."""
    from benthic.cli.session import threads

    async def copy() -> str:
        async with _session(threads.resolve(thread_id).id) as session:
            return await session.fork(new_id)

    print(safe(run_async(copy())))


async def rewind(thread_id: str | None, to: int | None, force: bool) -> int:
    async with _session(thread_id) as session:
        result = await session.undo(to, force=force)
    print(safe(str(result)))
    return 0 if result.finished else 1


async def redo(thread_id: str | None, force: bool) -> None:
    async with _session(thread_id) as session:
        print(safe(str(await session.redo(force=force))))


def _session(thread_id: str | None) -> "AbstractAsyncContextManager[Session]":
    """The thread in its own folder, which is the only one where its changes mean anything."""
    from benthic.cli.session import threads
    from benthic.cli.session.opening import open_session

    thread = threads.resolve(thread_id, to_change=True) if thread_id else threads.latest(Path.cwd())
    if not thread.folder.is_dir():
        raise Failure(
            f"Nothing was changed: thread {thread.id} worked in {thread.folder}, which is gone. If you moved "
            f"it, move it back, or go on with the thread in its new place: benthic --thread {thread.id}"
        )
    return open_session(thread.folder, {}, thread.id, offline=True)


async def _messages(thread: "Thread") -> list[Any]:
    from benthic import create_deep_agent
    from benthic.cli.session import threads

    async with threads.checkpointer() as saver:
        state = await create_deep_agent(checkpointer=saver).aget_state(
            {"configurable": {"thread_id": thread.id}}
        )
    return list(state.values.get("messages", ()))


async def _trajectory(thread: "Thread") -> dict[str, Any]:
    from benthic.cli.commands import atif
    from benthic.cli.session import threads

    async with threads.checkpointer() as saver:
        try:
            return await atif.trajectory(saver, thread.id, thread.settings.get("model"))
        except ValueError as error:
            raise Failure(str(error)) from None


async def _delete(thread_id: str) -> None:
    from benthic import Journal
    from benthic.cli.session import threads
    from benthic.memory import Learning

    async with threads.checkpointer() as saver:
        await saver.conn.execute("PRAGMA secure_delete = ON")
        await saver.adelete_thread(thread_id)
    Journal(home() / "journal").forget(thread_id)
    if memory_folder().exists():
        Learning(memory_folder()).of().forget_thread(thread_id)


def _record(thread: "Thread") -> dict[str, Any]:
    updated = datetime.fromtimestamp(thread.updated, UTC).isoformat(timespec="seconds")
    return {"thread_id": thread.id, "title": thread.title, "folder": str(thread.folder), "updated": updated}
