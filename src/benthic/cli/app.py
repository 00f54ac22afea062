"""The command line. A subcommand imports what it needs only when it runs, so that `--help` is quick."""

import itertools
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from benthic._version import __version__
from benthic.cli import memory, workers
from benthic.cli.commands import mcp as mcp_commands
from benthic.cli.commands import threads as thread_commands
from benthic.cli.commands.json_lines import JsonLines, error_result
from benthic.cli.common import Failure, Interrupted, did_you_mean, run_async, safe, to_json, warn
from benthic.cli.flags import Flags, with_flags, with_ignored_flags
from benthic.cli.session.attachments import from_image_flag, piped_input
from benthic.text.encodings import decode

_COMMAND_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_LINES = "benthic.lines"  # the key of the `JsonLines` in a context's `meta`


class _Commands(TyperGroup):
    """What Typer lacks: a message in place of a command, an option with an optional value, errors as JSON."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = list(itertools.takewhile(lambda word: word != "--", args))
        for place, (word, following) in enumerate(itertools.pairwise([*options, "--"])):
            if word in ("--resume", "-r") and (following.startswith("-") or following in self.commands):
                args[place] = "--resume="
        if "--stream-json" not in options or {"--help", "-h"} & set(options):
            return super().parse_args(ctx, args)
        lines = ctx.meta[_LINES] = JsonLines()
        with lines.owning_stdout():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if _LINES not in ctx.meta:
            return super().invoke(ctx)
        with ctx.meta[_LINES].owning_stdout():
            return super().invoke(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """A first word that could be a command's name is taken for one, so that a typo isn't a message."""
        if args[0] in self.commands:
            return super().resolve_command(ctx, args)
        if _COMMAND_NAME.fullmatch(args[0]):
            hint = did_you_mean(args[0], self.commands) or "`benthic --help` lists them."
            chat = shlex.join(["benthic", "chat", *args])
            raise Failure(f"No such command {args[0]!r}. {hint}\nTo send it as a message: {chat}", 2)
        if args[0].startswith("-"):  # it came after `--`
            args = ["--", *args]
        return super().resolve_command(ctx, ["chat", *args])


# Rich's help takes longer to import than all the rest.
app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)

ThreadId = Annotated[
    str | None, Option("--thread", "-t", metavar="ID", help="Start or continue this thread.")
]
ThreadOrLatest = Annotated[
    str | None, Option("--thread", "-t", metavar="ID", help="By default, this folder's latest thread.")
]
ThreadArgument = Annotated[str | None, Argument(metavar="[ID]", help="The same as --thread.")]
Force = Annotated[bool, Option("--force", help="Also restore files that were changed since.")]
Continue = Annotated[bool, Option("--continue", "-c", help="Continue this folder's latest thread.")]
Resume = Annotated[
    str | None,
    Option("--resume", "-r", metavar="[ID]", help="Continue the thread whose id starts so, or pick one."),
]
Images = Annotated[
    list[str] | None,
    Option("--image", "-i", metavar="FILE", help="Attach an image or a PDF. Repeat it for more."),
]
Stdin = Annotated[
    bool | None,
    Option("--stdin/--no-stdin", help="Attach all of stdin, however long it takes; or never read it."),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
StreamJson = Annotated[bool, Option("--stream-json", help="Print each event as a line of JSON.")]
HiddenJson = Annotated[bool, Option("--json", hidden=True)]
HiddenStreamJson = Annotated[bool, Option("--stream-json", hidden=True)]


@app.callback(invoke_without_command=True, subcommand_metavar='[COMMAND | "MESSAGE"]')
@with_flags
def main(
    context: typer.Context,
    flags: Flags,
    thread: ThreadId = None,
    latest: Continue = False,
    resume: Resume = None,
    images: Images = None,
    as_json: HiddenJson = False,
    stream_json: HiddenStreamJson = False,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """An agent for the current folder. With no command, it opens a chat."""
    if version:
        print(f"benthic {__version__}")
        raise typer.Exit
    command = context.invoked_subcommand
    if command is None:
        _chat(context, flags, None, _choose_thread(thread, latest, resume), images or [], as_json)
    # Options that came before the subcommand's name become its defaults.
    options = {"thread": thread, "latest": latest or None, "as_json": as_json or None, "resume": resume}
    defaults = {name: value for name, value in options.items() if value is not None}
    if command not in ("chat", "run") and (images or stream_json or resume is not None):
        raise Failure(f"`{command}` takes none of --resume, --image and --stream-json.", 2)
    if defaults and command not in ("chat", "run", "rewind", "redo"):
        raise Failure(f"Put --thread, --continue and --json after `{command}`, if it takes them.", 2)
    context.default_map = {command: defaults}


@app.command()
@with_flags
def chat(
    context: typer.Context,
    flags: Flags,
    words: Annotated[
        list[str] | None, Argument(metavar="[MESSAGE]", help="The first message.", show_default=False)
    ] = None,
    thread: ThreadId = None,
    latest: Continue = False,
    resume: Resume = None,
    images: Images = None,
    as_json: HiddenJson = False,
    stream_json: HiddenStreamJson = False,
) -> None:
    """Open a chat. It is the default command."""
    message = " ".join(words) if words else None
    _chat(context, flags, message, _choose_thread(thread, latest, resume), _images(context, images), as_json)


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
    resume: Resume = None,
    approve: Annotated[bool, Option("--approve", help="Approve what the thread waits for.")] = False,
    reject: Annotated[str | None, Option(metavar="REASON", help="Reject what the thread waits for.")] = None,
    images: Images = None,
    stdin: Stdin = None,
    as_json: Json = False,
    stream_json: StreamJson = False,
) -> None:
    """Do one task in the current folder.

    Progress goes to stderr, and the answer alone to stdout. What is piped in is attached to the task. With
    --thread and no task, it goes on after an approval, an interruption or a crash.
    """
    task = " ".join(words) if words else None
    images = _images(context, images)
    thread = _choose_thread(thread, latest, resume, may_start=task is not None)
    if task is None and (thread is None or images or stdin):
        raise Failure('Give a task, as in: benthic run "Fix the failing test"', 2)
    if [approve, reject is not None, task is not None].count(True) > 1:
        raise Failure("Give only one of a task, --approve and --reject.", 2)
    answer = None
    if approve:
        answer = {"type": "approve"}
    elif reject is not None:
        from benthic.cli.chat.ask import rejection

        answer = rejection(reject)
    _run(context, flags, task, thread, images, as_json, stdin=stdin, answer=answer)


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
    named: ThreadArgument = None,
    thread: ThreadOrLatest = None,
    to: Annotated[
        int | None, Option(metavar="N", help="Undo turn N (1 is the first) and all after it.")
    ] = None,
    force: Force = False,
) -> None:
    """Undo a thread's last turn and its file changes."""
    raise typer.Exit(run_async(thread_commands.rewind(thread or named, to, force)))


@app.command()
@with_ignored_flags
def redo(
    context: typer.Context,
    flags: Flags,
    named: ThreadArgument = None,
    thread: ThreadOrLatest = None,
    force: Force = False,
) -> None:
    """Take back a thread's last rewind."""
    run_async(thread_commands.redo(thread or named, force))


@app.command()
def setup() -> None:
    """Choose a model, and save it with its key."""
    from benthic.cli.commands.setup import set_up

    set_up()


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
app.add_typer(mcp_commands.app, name="mcp")
app.add_typer(memory.app, name="memory")
workers.register(app)


def _chat(
    context: typer.Context,
    flags: Flags,
    message: str | None,
    thread: str | None,
    images: list[str],
    as_json: bool,
) -> NoReturn:
    """Open the chat or, with a pipe as the input, do what `run` does."""
    if not sys.stdin.isatty():
        _run(context, flags, "-" if message is None else message, thread, images, as_json)
    if as_json or _LINES in context.meta or not (sys.stdout.isatty() and sys.stderr.isatty()):
        raise Failure('The chat needs a terminal. For a pipe or a file, use: benthic run "TASK"', 2)
    attachments = [from_image_flag(each) for each in images]
    first_message = None if message is None else _read_task(message)
    from benthic.cli.commands.setup import set_up_if_needed

    set_up_if_needed(flags, thread)
    from benthic.cli.chat.start import run_chat

    raise typer.Exit(run_async(run_chat({**flags, "attachments": attachments}, thread, first_message)))


def _run(
    context: typer.Context,
    flags: Flags,
    argument: str | None,
    thread: str | None,
    images: list[str],
    as_json: bool,
    *,
    stdin: bool | None = None,
    answer: dict[str, Any] | None = None,
) -> NoReturn:
    lines = context.meta.get(_LINES)
    if as_json and lines:
        raise Failure("Give --json or --stream-json, not both.", 2)
    if argument == "-" and stdin is False:
        raise Failure("With --no-stdin, the task can't be -.", 2)
    task = None if argument is None else _read_task(argument)
    try:
        attachments = [from_image_flag(each) for each in images]
        if argument not in (None, "-") and stdin is not False:
            attachments += piped_input(wait=bool(stdin))
    except Failure as error:
        if as_json:
            print(to_json({"thread_id": thread, **error_result(error)}))
        raise
    from benthic.cli.commands.run import run_task

    flags = {**flags, "attachments": attachments}
    raise typer.Exit(run_async(run_task(task, flags, thread, as_json=as_json, lines=lines, answer=answer)))


def _images(context: typer.Context, images: list[str] | None) -> list[str]:
    """The values of --image, from before the subcommand's name and after it."""
    earlier = context.parent.params["images"] if context.parent else None
    return [*(earlier or ()), *(images or ())]


def _choose_thread(
    thread: str | None, latest: bool, resume: str | None, *, may_start: bool = True
) -> str | None:
    """The thread that --thread, --continue or --resume names, or None for a new one."""
    if thread is not None and latest:
        raise Failure("Give --thread or --continue, not both.", 2)
    if resume is not None and (thread is not None or latest):
        raise Failure("Give --resume without --thread or --continue.", 2)
    if thread is None and resume is None and not latest:
        return None
    from benthic.cli.session import threads

    if latest:
        return threads.latest(Path.cwd()).id
    if thread is None:
        return threads.resolve(resume, Path.cwd()).id if resume else _pick_thread()
    threads.check_id(thread)
    if threads.find(thread):
        return thread
    longer = [each.id for each in threads.recent() if threads.is_short_for(thread, each.id)]
    if longer and not may_start:
        return threads.resolve(thread, to_change=True).id
    if longer:  # --thread starts any thread that it names, and scripts rely on that
        warn(f"Thread {thread!r} is a new one. To go on with {longer[0]}, use --resume {thread}.")
    return thread


def _pick_thread() -> str:
    from benthic.cli.session import threads

    threads.latest(Path.cwd())  # it says so if there is none
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Failure(
            "There is no terminal to pick on, so give --resume an ID. `benthic threads` lists them.", 2
        )
    from benthic.cli.chat.picker import pick

    chosen = run_async(pick(threads.recent(Path.cwd())))
    if chosen is None:
        raise Interrupted
    return chosen.id


def _read_task(argument: str) -> str:
    """The task's text, from stdin if the argument is `-`."""
    raw = sys.stdin.buffer.read() if argument == "-" else argument.encode(errors="surrogateescape")
    task = decode(raw).text.strip()
    if not task:
        raise Failure('The task is empty. Give one, as in: benthic run "Fix the failing test"', 2)
    return task
