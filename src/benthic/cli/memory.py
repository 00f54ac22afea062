"""`benthic memory`, and the chat's /memory and /skills."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from benthic.cli.commands import memory_views as views
from benthic.cli.common import fail, home, memory_folder, safe

if TYPE_CHECKING:
    from benthic.memory import Learning, UserMemory

app = typer.Typer(help="See and change what the agent has learned.", rich_markup_mode=None)

_REVIEW_SECONDS = 600
_USAGE = "/memory [history | undo [N] | pending | approve N | reject N | search WORDS]"

Target = Annotated[Literal["user", "memory"], typer.Argument(help="The profile, or the agent's notes.")]
Numbers = Annotated[list[int] | None, typer.Argument(metavar="[N]...", help="Numbers of waiting changes.")]
Every = Annotated[bool, typer.Option("--all", help="Every waiting change.")]
SkillName = Annotated[str, typer.Argument(help="A learned skill.")]


@dataclass
class _Choice:
    user: str
    where: str | None


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    user: Annotated[str, typer.Option(help="Whose memory.")] = "default",
    where: Annotated[str | None, typer.Option(help="An application's directory or Postgres URL.")] = None,
) -> None:
    context.obj = _Choice(user, where)
    if context.invoked_subcommand is None:
        show(context)


@app.command()
def show(context: typer.Context) -> None:
    """Show the profile, the notes and the learned skills."""
    with _memory(context) as memory:
        _say(f"{views.entries(memory)}\n\n{views.skills(memory)}")


@app.command()
def add(context: typer.Context, target: Target, text: str) -> None:
    """Add an entry."""
    with _memory(context) as memory:
        _say(views.done(memory.add(target, text)))


@app.command()
def remove(context: typer.Context, target: Target, text: str) -> None:
    """Remove the entry that holds TEXT."""
    with _memory(context) as memory:
        _say(views.done(memory.remove(target, text)))


@app.command()
def edit(context: typer.Context, what: Annotated[str, typer.Argument(metavar="user|memory|SKILL")]) -> None:
    """Open the profile, the notes or a learned skill in your editor."""
    from benthic.cli.commands.memory_editor import edit_in_editor

    with _memory(context) as memory:
        _say(views.done(edit_in_editor(memory, what)))


@app.command()
def search(context: typer.Context, words: list[str], limit: Annotated[int, typer.Option(min=1)] = 10) -> None:
    """Search past conversations and archived entries."""
    with _memory(context) as memory:
        _say(views.hits(memory.search(" ".join(words), limit)))


@app.command()
def history(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    diff: Annotated[bool, typer.Option("--diff", help="Show each change in full.")] = False,
) -> None:
    """List the latest changes."""
    with _memory(context) as memory:
        _say(views.history(memory.history(limit), diff))


@app.command()
def undo(context: typer.Context, number: Annotated[int | None, typer.Argument(metavar="[N]")] = None) -> None:
    """Take back change N, or the latest."""
    with _memory(context) as memory:
        _say(views.done(memory.undo(number)))


@app.command()
def pending(context: typer.Context) -> None:
    """Show the changes that wait for approval, with their diffs."""
    with _memory(context) as memory:
        _say(views.pending(memory))


@app.command()
def approve(context: typer.Context, numbers: Numbers = None, every: Every = False) -> None:
    """Apply waiting changes. Each is checked again first."""
    _decide(context, "approve", numbers, every)


@app.command()
def reject(context: typer.Context, numbers: Numbers = None, every: Every = False) -> None:
    """Turn down waiting changes."""
    _decide(context, "reject", numbers, every)


@app.command()
def skills(context: typer.Context, name: Annotated[str, typer.Argument()] = "") -> None:
    """List the learned skills, or show one."""
    with _memory(context) as memory:
        _say(views.skills(memory, name))


@app.command()
def pin(context: typer.Context, name: SkillName, off: Annotated[bool, typer.Option("--off")] = False) -> None:
    """Keep a skill from being archived, or changed by a review."""
    with _memory(context) as memory:
        memory.pin(name, not off)
    _say(f"{name} is {'not ' if off else ''}pinned.")


@app.command()
def delete_skill(context: typer.Context, name: SkillName) -> None:
    """Delete a learned skill."""
    with _memory(context) as memory:
        _say(views.done(memory.delete_skill(name)))


@app.command()
def export(context: typer.Context, folder: Path) -> None:
    """Write memory, skills, history and conversations into a new folder."""
    with _memory(context) as memory:
        memory.export(folder)
    _say(f"Exported to {folder}.")


@app.command("import")
def import_files(context: typer.Context, path: Path) -> None:
    """Add Hermes' USER.md or MEMORY.md, or those of a folder such as ~/.hermes."""
    with _memory(context) as memory:
        result = memory.import_files(path)
    _say(f"Entries imported: {result.added}, of which archived for lack of room: {result.archived}.")
    if result.refused:
        fail("\n".join(result.refused))


@app.command()
def forget(
    context: typer.Context,
    user: Annotated[str | None, typer.Argument(help="By default the one of --user.")] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="An engine, or a function that returns one.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False,
) -> None:
    """Erase all that was learned of a user, in the engine too. It can't be undone."""
    user = context.obj.user if user is None else user
    if not yes:
        if not sys.stdin.isatty():
            fail("Forgetting can't be undone. Add --yes to go ahead.")
        typer.confirm(f"Erase all that was learned of {user!r}?", abort=True)
    with _learning(context, engine=_load(engine) if engine else None) as learning:
        learning.of(user).forget()
    _say(f"Forgot {user!r}. Saved threads are kept apart from memory: see `benthic threads`.")


@app.command()
def review(
    context: typer.Context,
    model: Annotated[str, typer.Option(help="The reviewing model, as provider:name.")],
    base_url: Annotated[
        str | None, typer.Option(envvar="BENTHIC_BASE_URL", help="A chat-completions server.")
    ] = None,
    openai_api: Annotated[
        str, typer.Option(envvar="BENTHIC_OPENAI_API", help="auto, responses or chat-completions.")
    ] = "auto",
) -> None:
    """Review the conversations that are waiting for it."""
    from benthic.cli.session.models import ModelOptions, make_model
    from benthic.cli.settings import checked

    options = checked({"openai_api": openai_api}, {"openai_api": "--openai-api"})
    reviewer = make_model(model, base_url, ModelOptions(**options))
    with _learning(context, review_model=reviewer, on_change=lambda c: _say(views.done(c))) as learning:
        if not learning.flush(_REVIEW_SECONDS):
            fail("Not every review finished. Those left stay queued.")
    _say("No review is waiting.")


def slash(learning: "Learning", command: str, argument: str) -> str:
    """The answer to /memory or /skills, as plain text that is safe to print."""
    from benthic.memory import Refused

    try:
        memory = learning.of()
        return safe(
            views.skills(memory, argument.strip()) if command == "skills" else _slash(memory, argument)
        )
    except Refused as refusal:
        return safe(str(refusal))


def finish(learning: "Learning", model: str, base_url: str | None = None, openai_api: str = "auto") -> None:
    """Close `learning`, leaving its reviews to a process of their own so that nobody waits for them."""
    waiting = learning.unfinished
    learning.close()
    if waiting:
        # -P keeps the project's own modules out of the import path.
        command = [sys.executable, "-P", "-m", "benthic", "memory", "review", f"--model={model}"]
        command.append(f"--openai-api={openai_api}")
        # A URL can hold a password, and anyone can read a command line.
        environment = {**os.environ, "BENTHIC_HOME": str(home()), "BENTHIC_BASE_URL": base_url or ""}
        nowhere = subprocess.DEVNULL
        subprocess.Popen(
            command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment, start_new_session=True
        )
        if sys.stderr.isatty():
            print(
                "Reviewing what to remember, in the background. --no-learning turns this off.",
                file=sys.stderr,
            )


def _slash(memory: "UserMemory", argument: str) -> str:
    match argument.split():
        case []:
            return views.entries(memory)
        case ["history"]:
            return views.history(memory.history(20))
        case ["pending"]:
            return views.pending(memory)
        case ["undo"]:
            return views.done(memory.undo())
        case ["undo" | "approve" | "reject" as action, number] if number.isdecimal():
            return views.done(getattr(memory, action)(int(number)))
        case ["search", *words] if words:
            return views.hits(memory.search(" ".join(words), 5))
    return f"Usage: {_USAGE}"


def _decide(context: typer.Context, action: str, numbers: list[int] | None, every: bool) -> None:
    from benthic.memory import Refused

    refusals = []
    with _memory(context) as memory:
        if not numbers and not (every and (numbers := [change.id for change in memory.pending()])):
            _say(views.pending(memory))
        for number in numbers or ():
            try:
                _say(views.done(getattr(memory, action)(number)))
            except Refused as refusal:
                refusals.append(str(refusal))
    if refusals:
        fail("\n".join(refusals))


@contextmanager
def _learning(context: typer.Context, **options: Any) -> Iterator["Learning"]:
    from benthic.memory import Learning

    where = context.obj.where
    if where and "://" not in where and not Path(where).expanduser().is_dir():
        fail(f"{where} is not a directory.")
    try:
        with Learning(where or memory_folder(), **options) as learning:
            yield learning
    except Exception as error:  # a refusal, or whatever a database or an engine raises
        fail(str(error) or type(error).__name__)


@contextmanager
def _memory(context: typer.Context) -> Iterator["UserMemory"]:
    with _learning(context) as learning:
        yield learning.of(context.obj.user)


def _load(name: str) -> Any:
    """The engine at `module:name`, where the module may be in the current directory."""
    from pkgutil import resolve_name

    sys.path.insert(0, "")
    try:
        found = resolve_name(name)
        return found() if callable(found) else found
    except Exception as error:
        fail(f"Can't load the engine {name}: {error}")


def _say(text: str) -> None:
    print(safe(text))
