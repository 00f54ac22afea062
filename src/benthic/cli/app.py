"""The command line. A subcommand imports what it needs only when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from benthic._version import __version__
from benthic.cli import memory, workers
from benthic.cli.commands import threads as thread_commands
from benthic.cli.common import Failure, run_async, safe
from benthic.cli.flags import Flags, with_flags, with_ignored_flags
from benthic.text.encodings import decode

# Rich's help takes longer to import than all the rest.
app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)

ThreadId = Annotated[
    str | None, Option("--thread", "-t", metavar="ID", help="Start or continue this thread.")
]
Continue = Annotated[bool, Option("--continue", "-c", help="Continue this folder's latest thread.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


@app.callback(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@with_flags
def chat(
    context: typer.Context,
    flags: Flags,
    thread: ThreadId = None,
    latest: Continue = False,
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """An agent for the current folder. With no command, it opens a chat."""
    if version:
        print(f"benthic {__version__}")
        raise typer.Exit
    command = context.invoked_subcommand
    if command:
        # Options that came before the subcommand's name become its defaults.
        options = {"thread": thread, "latest": latest or None, "as_json": as_json or None}
        defaults = {name: value for name, value in options.items() if value is not None}
        if defaults and command not in ("run", "rewind", "redo"):
            raise Failure(f"Put --thread, --continue and --json after `{command}`, if it takes them.", 2)
        context.default_map = {command: defaults}
        return
    thread = _choose_thread(thread, latest)
    if not sys.stdin.isatty():
        task = _read_task("-")
        from benthic.cli.commands.run import run_task

        raise typer.Exit(run_async(run_task(task, flags, thread, as_json=as_json)))
    if as_json or not (sys.stdout.isatty() and sys.stderr.isatty()):
        raise Failure('The chat needs a terminal. For a pipe or a file, use: benthic run "TASK"', 2)
    from benthic.cli.chat.loop import run_chat

    raise typer.Exit(run_async(run_chat(flags, thread)))


@app.command()
@with_flags
def run(
    context: typer.Context,
    flags: Flags,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[TASK]", help="What to do; - reads it from stdin.", show_default=False),
    ] = None,
    thread: ThreadId = None,
    latest: Continue = False,
    approve: Annotated[bool, Option("--approve", help="Approve what the thread waits for.")] = False,
    reject: Annotated[str | None, Option(metavar="REASON", help="Reject what the thread waits for.")] = None,
    as_json: Json = False,
) -> None:
    """Do one task in the current folder.

    Progress goes to stderr, and the answer alone to stdout. With --thread and no task, it goes on after an
    approval, an interruption or a crash.
    """
    thread = _choose_thread(thread, latest)
    task = " ".join(words) if words else None
    if task is None and thread is None:
        raise Failure('Give a task, as in: benthic run "Fix the failing test"', 2)
    if [approve, reject is not None, task is not None].count(True) > 1:
        raise Failure("Give only one of a task, --approve and --reject.", 2)
    if task is not None:
        task = _read_task(task)
    from benthic.cli.chat.ask import rejection
    from benthic.cli.commands.run import run_task

    answer = None
    if approve:
        answer = {"type": "approve"}
    elif reject is not None:
        answer = rejection(reject)
    raise typer.Exit(run_async(run_task(task, flags, thread, as_json=as_json, answer=answer)))


@app.command()
@with_flags
def demo(context: typer.Context, flags: Flags) -> None:
    """Watch it fix a small project. Needs no key.

    The tools are real, and the model is scripted unless you pass --model.
    """
    from benthic.cli.commands.demo import run_demo

    raise typer.Exit(run_async(run_demo(flags)))


@app.command()
@with_ignored_flags
def rewind(
    context: typer.Context,
    flags: Flags,
    named: Annotated[str | None, Argument(metavar="[ID]", help="The same as --thread.")] = None,
    thread: Annotated[
        str | None, Option("--thread", "-t", metavar="ID", help="By default, this folder's latest thread.")
    ] = None,
    to: Annotated[
        int | None, Option(metavar="N", help="Undo turn N (1 is the first) and all after it.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Also restore files that were changed since.")] = False,
) -> None:
    """Undo a thread's last turn and its file changes."""
    raise typer.Exit(run_async(thread_commands.rewind(thread or named, to, force)))


@app.command()
@with_ignored_flags
def redo(
    context: typer.Context,
    flags: Flags,
    named: Annotated[str | None, Argument(metavar="[ID]", help="The same as --thread.")] = None,
    thread: Annotated[
        str | None, Option("--thread", "-t", metavar="ID", help="By default, this folder's latest thread.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Also restore files that were changed since.")] = False,
) -> None:
    """Take back a thread's last rewind."""
    run_async(thread_commands.redo(thread or named, force))


@app.command()
def trust(revoke: Annotated[bool, Option("--revoke", help="Stop trusting it.")] = False) -> None:
    """Let this folder's own settings take effect.

    Until then, they can't start programs, loosen approvals or choose the model.
    """
    from benthic.cli.session.trust import set_trusted, trust_requests

    folder = Path.cwd()
    if revoke:
        set_trusted(folder, False)
        print(safe(f"No longer trusted: {folder}"))
        return
    requests = trust_requests(folder)
    set_trusted(folder, True)
    print(safe("\n  ".join([f"Trusted: {folder}", *requests])))


@app.command()
@with_flags
def doctor(context: typer.Context, flags: Flags) -> None:
    """Check the settings, model, sandbox and storage."""
    from benthic.cli.commands.doctor import run_doctor

    raise typer.Exit(run_async(run_doctor(flags)))


@app.command()
@with_flags
def acp(context: typer.Context, flags: Flags) -> None:
    """Serve editors over the Agent Client Protocol."""
    import importlib.util

    if importlib.util.find_spec("acp") is None:
        raise Failure('This needs an extra. In the clone: pip install ".[acp]"', 2)
    from benthic.cli.commands.acp import serve

    run_async(serve(flags))


app.add_typer(thread_commands.app, name="threads")
app.add_typer(memory.app, name="memory")
workers.register(app)


def _choose_thread(thread: str | None, latest: bool) -> str | None:
    """The thread that --thread or --continue names, or None for a new one."""
    if thread is not None and latest:
        raise Failure("Give --thread or --continue, not both.", 2)
    if thread is not None and not (thread.strip() and thread.isprintable()):
        raise Failure(f"{thread!r} can't be a thread's id: use printable text.", 2)
    if latest:
        from benthic.cli.session import threads

        return threads.latest(Path.cwd()).id
    return thread


def _read_task(argument: str) -> str:
    """The task's text, from stdin if the argument is `-`."""
    raw = sys.stdin.buffer.read() if argument == "-" else argument.encode(errors="surrogateescape")
    task = decode(raw).text.strip()
    if not task:
        raise Failure('The task is empty. Give one, as in: benthic run "Fix the failing test"', 2)
    return task
