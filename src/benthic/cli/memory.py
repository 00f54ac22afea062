"""`benthic memory`, and the chat's /memory and /skills."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from benthic.cli.commands import memory_views as views
from benthic.cli.common import Failure, fail, safe, short_path

if TYPE_CHECKING:
    from benthic.cli.settings import Settings
    from benthic.memory import Learning, UserMemory

app = typer.Typer(help="See and change what the agent has learned.", rich_markup_mode=None)

_REVIEW_SECONDS = 600
_USAGE = (
    "/memory [history | undo [N] | pending | approve N | reject N | pin TEXT | unpin TEXT | remove TEXT"
    " | search WORDS]"
)
_TARGETS: tuple[Literal["user", "memory"], ...] = ("user", "memory")

Target = Annotated[Literal["user", "memory"], typer.Argument(help="The profile, or the agent's notes.")]
Numbers = Annotated[list[int] | None, typer.Argument(metavar="[N]...", help="Numbers of waiting changes.")]
Every = Annotated[bool, typer.Option("--all", help="Every waiting change.")]
SkillName = Annotated[str, typer.Argument(help="A learned skill.")]


@dataclass
class _Choice:
    """The options that come before the subcommand."""

    user: str
    where: str | None
    project: str | None
    everywhere: bool


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    user: Annotated[str, typer.Option(help="Whose memory.")] = "default",
    where: Annotated[str | None, typer.Option(help="An application's directory or Postgres URL.")] = None,
    project: Annotated[
        str | None, typer.Option(help="Whose notes and skills. By default, this folder's project.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Work on the notes and skills that every project sees.")
    ] = False,
) -> None:
    if project is not None and everywhere:
        raise typer.BadParameter("--project and --everywhere contradict each other.")
    context.obj = _Choice(user, where, project, everywhere)
    if context.invoked_subcommand is None:
        show(context)


@app.command()
def show(context: typer.Context) -> None:
    """Show the profile, the notes and the learned skills that a conversation here would see."""
    with _memory(context) as memory:
        _say(f"{views.entries(memory)}\n\n{views.skills(memory)}")


@app.command()
def add(context: typer.Context, target: Target, text: str) -> None:
    """Add an entry. A note is for this project, unless --everywhere comes before `add`."""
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
    with _memory(context, with_models=True) as memory:
        _say(views.hits(memory, " ".join(words), limit))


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
    """List the learned skills with how their uses went, or show one."""
    with _memory(context) as memory:
        _say(views.skills(memory, name))


@app.command()
def pin(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="user|memory|SKILL")],
    text: Annotated[str | None, typer.Argument(help="A part of the entry.")] = None,
    off: Annotated[bool, typer.Option("--off", help="Unpin it.")] = False,
) -> None:
    """Keep an entry or a skill from being archived, or changed by a review."""
    with _memory(context) as memory:
        if text is None:
            if name in _TARGETS and name not in [skill.name for skill in memory.skills()]:
                fail(f"Say which entry: benthic memory pin {name} TEXT", 2)
            memory.pin(name, not off)
            _say(f"{name} is {'not ' if off else ''}pinned.")
        elif name in _TARGETS:
            _say(views.done(memory.pin_entry(name, text, not off)))
        else:
            fail(f"Only an entry takes a TEXT, and {name!r} is neither user nor memory.", 2)


@app.command()
def delete_skill(context: typer.Context, name: SkillName) -> None:
    """Delete a learned skill."""
    with _memory(context) as memory:
        _say(views.done(memory.delete_skill(name)))


@app.command()
def rename_project(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="A project, as `benthic memory` lists it.")],
    new: Annotated[str | None, typer.Argument(help="By default, this folder's project.")] = None,
) -> None:
    """Give a project's notes, skills and conversations to another, as when its folder has moved."""
    with _memory(context) as memory:
        new = new or memory.project
        if new is None:
            raise Failure("There is no project here, so give the NEW name.", 2)
        if old not in memory.projects() and short_path(Path(old)) in memory.projects():
            old = short_path(Path(old))  # the shell has expanded its ~
        memory.rename_project(old, new)
    _say(f"What was learned in {old} now belongs to {new}.")


@app.command()
def export(context: typer.Context, folder: Path) -> None:
    """Write memory, skills, history and conversations, of all projects, into a new folder."""
    with _memory(context) as memory:
        memory.export(folder)
    _say(f"Exported to {folder}.")


@app.command("import")
def import_files(context: typer.Context, path: Path) -> None:
    """Add an export, or Hermes' USER.md and MEMORY.md, or those of a folder such as ~/.hermes."""
    with _memory(context) as memory:
        # Hermes has no projects, so its notes are for all of them unless one is named.
        result = memory.in_project(context.obj.project).import_files(path)
        projects = memory.projects()
    _say(views.imported(result))
    for project in projects:
        if project.startswith(("/", "~/")) and not os.path.isdir(os.path.expanduser(project)):
            command = f"benthic memory rename-project {shlex.quote(project)}"
            _say(f"{project} is no folder here. In that project's folder, run: {command}")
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
    with _learning(context, with_engine=True, engine_name=engine) as learning:
        learning.of(user).forget()
    _say(f"Forgot {user!r}. Saved threads are kept apart from memory: see `benthic threads`.")


@app.command()
def review(
    context: typer.Context,
    model: Annotated[
        str | None,
        typer.Option(help="The reviewing model, as provider:name. By default, that of the settings."),
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(envvar="BENTHIC_BASE_URL", help="A chat-completions server.")
    ] = None,
    openai_api: Annotated[str | None, typer.Option(help="auto, responses or chat-completions.")] = None,
    profile: Annotated[str | None, typer.Option(help="auto, small or standard.")] = None,
) -> None:
    """Review the conversations that are waiting for it."""
    from benthic.cli.session import models
    from benthic.cli.session.learning import make_reviewer, review_profile

    given = {"model": model, "base_url": base_url, "openai_api": openai_api, "profile": profile}
    settings = _settings({key: value for key, value in given.items() if value is not None})
    spec = model or settings.review_model or models.choose(settings.model, settings.base_url)
    options: dict[str, Any] = {
        "review_model": make_reviewer(spec, settings),
        "review_profile": profile or review_profile(settings),
        "on_change": lambda change: _say(views.done(change)),
    }
    with _learning(context, with_engine=True, **options) as learning:
        if not learning.flush(_REVIEW_SECONDS):
            causes = learning.of(context.obj.user).review_errors()[:1]
            fail("\n".join(["Not every review finished. Those left stay queued.", *causes]))
    _say("No review is waiting.")


def slash(learning: "Learning", command: str, argument: str) -> str:
    """The answer to /memory or /skills, as plain text that is safe to print."""
    from benthic.memory import Refused

    try:
        memory = learning.of()
        if command == "skills":
            return safe(views.skills(memory, argument.strip()))
        return safe(_slash(memory, argument))
    except Refused as refusal:
        return safe(str(refusal))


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
        case ["pin" | "unpin" as action, name] if name in [skill.name for skill in memory.skills()]:
            memory.pin(name, action == "pin")
            return f"The skill {name} is {action}ned."
        case ["pin" | "unpin" as action, *words] if words:
            owner, target, text = _entry_holding(memory, words)
            return views.done(owner.pin_entry(target, text, action == "pin"))
        case ["remove", *words] if words:
            owner, target, text = _entry_holding(memory, words)
            return views.done(owner.remove(target, text))
        case ["search", *words] if words:
            return views.hits(memory, " ".join(words), 5)
    return f"Usage: {_USAGE}"


def _entry_holding(
    memory: "UserMemory", words: list[str]
) -> tuple["UserMemory", Literal["user", "memory"], str]:
    """The place and text of the one entry in view that holds `words`, which may start with its target."""
    from benthic.memory import Refused

    targets = _TARGETS
    if len(words) > 1 and words[0] in _TARGETS:
        targets, words = tuple(each for each in _TARGETS if each == words[0]), words[1:]
    places = [(memory, target) for target in targets]
    if memory.project and "memory" in targets:
        places.append((memory.in_project(None), "memory"))
    wanted = " ".join(words)
    exact, partial = [], []
    for owner, target in places:
        for entry in owner.entries(target):
            plain = " ".join(entry.text.casefold().split())
            if plain == wanted.casefold():
                exact.append((owner, target, entry.text))
            elif wanted.casefold() in plain:
                partial.append((owner, target, entry.text))
    found = exact[:1] or partial
    if not found:
        raise Refused(f"No entry holds {wanted!r}. /memory lists them.")
    if len(found) > 1:
        listing = "".join(f"\n- {text}" for _, _, text in found)
        raise Refused(f"{len(found)} entries hold {wanted!r}. Give text that only one has:{listing}")
    return found[0]


def _decide(context: typer.Context, action: str, numbers: list[int] | None, every: bool) -> None:
    from benthic.memory import Refused

    refusals = []
    with _memory(context) as memory:
        if every and not numbers:
            numbers = [change.id for change in memory.pending()]
        if not numbers:
            _say(views.pending(memory))
        for number in numbers or ():
            try:
                _say(views.done(getattr(memory, action)(number)))
            except Refused as refusal:
                refusals.append(str(refusal))
    if refusals:
        fail("\n".join(refusals))


def _settings(flags: dict[str, Any] | None = None) -> "Settings":
    from benthic.cli.session.trust import is_trusted
    from benthic.cli.settings import load_settings

    return load_settings(Path.cwd(), flags or {}, trusted=is_trusted(Path.cwd()))


@contextmanager
def _learning(
    context: typer.Context,
    *,
    with_engine: bool = False,
    with_models: bool = False,
    engine_name: str | None = None,
    **options: Any,
) -> Iterator["Learning"]:
    """The command's memory with its settings, or with --where an application's, which they don't describe."""
    from benthic.cli.session.learning import load_engine, open_learning
    from benthic.memory import Learning

    where = context.obj.where
    if where and "://" not in where and not Path(where).expanduser().is_dir():
        fail(f"{where} is not a directory.")
    try:
        if engine_name:
            options["engine"] = load_engine(engine_name, Path.cwd())
        if where:
            learning = Learning(where, **options)
        else:
            learning = open_learning(_settings(), with_engine=with_engine, with_models=with_models, **options)
        with learning:
            yield learning
    except Failure as failure:
        fail(str(failure), failure.status)
    except Exception as error:  # a refusal, or whatever a database or an engine raises
        fail(str(error) or type(error).__name__)


@contextmanager
def _memory(context: typer.Context, *, with_models: bool = False) -> Iterator["UserMemory"]:
    from benthic.cli.session.learning import project_of

    choice = context.obj
    with _learning(context, with_models=with_models) as learning:
        project = choice.project
        if project is None and not choice.everywhere and not choice.where:
            project = project_of(Path.cwd(), _settings())
        yield learning.of(choice.user, project)


def _say(text: str) -> None:
    print(safe(text))
