"""The chat's `/commands`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from rich.console import Console
from rich.text import Text

from benthic import RedoResult, RewindResult
from benthic.cli import memory
from benthic.cli.chat import describe, resuming
from benthic.cli.chat.view import COUNTS, Status
from benthic.cli.commands import mcp
from benthic.cli.common import Failure, ago, count, did_you_mean, safe, short_path
from benthic.cli.session import threads, user_shell
from benthic.cli.session.custom_commands import find_command, load_commands
from benthic.cli.session.events import turns
from benthic.cli.session.models import why_no_effort
from benthic.cli.session.session import Session
from benthic.cli.settings import MODES, checked
from benthic.cli.slash_names import ALIASES, COMMANDS
from benthic.middleware import JobsMiddleware
from benthic.middleware.jobs import JobInfo
from benthic.middleware.summarization import acompact, acontext_usage

_WIDE = 76  # columns; in fewer, a table would cut its figures
_HINT = 24  # characters of a custom command's arguments
_KEYS = {
    "@path": "Attach a file, image, PDF or folder; Tab completes",
    "!command": "Run it yourself; the model sees its output",
    "Alt-Enter": "Add a line (a paste keeps its lines)",
    "Shift-Tab": "Next mode: ask, accept-edits, auto, plan",
    "Ctrl-R": "Search what you typed before",
    "Enter": "While the agent works, steer it",
    "Esc": "Stop the turn, and take back what waits",
    "Ctrl-C": "Break the turn off; or clear the input",
    "Ctrl-D": "Leave",
}


@dataclass
class Commands:
    """Runs slash commands in a session. `turn(None)` goes on with its unfinished turn."""

    session: Session
    console: Console
    status: Status
    turn: Callable[[str | None], Awaitable[None]]

    async def run(self, name: str, argument: str) -> None:
        """Run `/name argument`, or `!argument`. `/exit` raises EOFError, as Ctrl-D does."""
        name = ALIASES.get(name, name)
        if name == "!":
            notes = self.session.shell_notes
            with self.session.explaining():
                await user_shell.run_typed(self.session.project, argument, notes, self._print_output)
            return
        if name not in COMMANDS:
            own = await asyncio.to_thread(load_commands, self.session.customizations)
            if find_command(own, name):
                await self.turn(f"/{name} {argument}".strip())
                return
            known = [*COMMANDS, *own, *(each.rpartition(":")[2] for each in own)]
            hint = did_you_mean(f"/{name}", (f"/{each}" for each in known)) or "/help lists them."
            raise Failure(f"There is no command /{name}. {hint}")
        if argument and not COMMANDS[name][0]:
            raise Failure(f"/{name} takes nothing after it.")
        if name == "exit":
            raise EOFError
        with self.session.explaining():
            await getattr(self, f"_do_{name.replace('-', '_')}")(argument)

    def purposes(self) -> dict[str, str]:
        """What each command is for, by its name. Completion calls this from a thread of its own."""
        own = load_commands(self.session.customizations)
        built_in = {name: purpose for name, (_, purpose) in COMMANDS.items()}
        return built_in | {name: safe(command.description)[:_WIDE] for name, command in own.items()}

    async def recap(self) -> None:
        """Show where a thread that is taken up again had got to."""
        await self.measure_context()
        await resuming.show_recent(self.session, self.console)

    async def _do_undo(self, argument: str) -> None:
        await self._report(await self.session.undo(force=_has_option(argument, "force")))

    async def _do_redo(self, argument: str) -> None:
        await self._report(await self.session.redo(force=_has_option(argument, "force")))

    async def _report(self, result: RewindResult | RedoResult) -> None:
        self._say(describe.from_project(str(result), self.session.project.folder))
        await self.measure_context()

    async def _do_diff(self, argument: str) -> None:
        turn_id = None
        if _has_option(argument, "last"):
            user_messages = turns(await self.session.messages())
            if user_messages:
                turn_id = user_messages[-1].id
        changes = await self.session.changes(turn_id)
        for change in changes:
            if change.before != change.after:
                self.console.print(describe.diff(describe.unified(change.path, change.before, change.after)))
            if change.note:
                self._say(f"{change.path}: {change.note}", "bold")
        if not changes:
            self._say("No change is recorded. (Ignored files, .git and other folders aren't covered.)")

    async def _do_continue(self, _: str) -> None:
        if not await self.session.unfinished():
            raise Failure("No turn is unfinished.")
        await self.turn(None)

    async def _do_compact(self, argument: str) -> None:
        moment = await self.session.prepare_hooks(self._warn)
        if not await self.session.hooks.may_compact("manual", argument, moment):
            return
        with threads.claim(self.session.thread_id), self.console.status("Summarizing"):
            done = await acompact(self.session.agent(), self.session.config, instructions=argument)
        if done is None:
            raise Failure("There is too little to summarize.")
        self.session.hooks.compacted()
        before, after = describe.tokens(done.tokens_before), describe.tokens(done.tokens_after)
        self._say(f"Summarized {count(done.messages, 'message')}: {before} → {after} tokens.")
        await self.measure_context()

    async def _do_context(self, _: str) -> None:
        used = await acontext_usage(self.session.agent(), self.session.config)
        rows = {**used.by_kind, "total": used.tokens, "compacts at": used.compacts_at, "window": used.window}
        self._table(
            [[kind, "unknown" if n is None else f"{n:,}"] for kind, n in rows.items()], ["", "tokens"]
        )

    async def _do_cost(self, _: str) -> None:
        rows = [
            [name, *(f"{used[key]:,}" for key in COUNTS), describe.cost(used["cost_usd"])]
            for name, used in self.status.agents().items()
        ]
        headings = ["this chat", "calls", "input", "cached", "output", "cost"]
        if self.console.width >= _WIDE:
            self._table(rows, headings)
            return
        for name, *figures in rows:
            self._table(zip(headings[1:], figures, strict=True), [name, ""])

    async def _do_model(self, argument: str) -> None:
        if argument:
            spec, *url = argument.split()
            self.session.switch_model(spec, " ".join(url) or None)
        settings = self.session.settings
        self._say(f"Model: {settings.model}" + (f" at {settings.base_url}" if settings.base_url else ""))

    async def _do_effort(self, argument: str) -> None:
        self._say(slash_effort(self.session, argument))

    async def _do_mode(self, argument: str) -> None:
        policy = self.session.policy
        if argument:
            chosen = [mode for mode in MODES if mode == "-".join(argument.lower().split())]
            if not chosen:
                raise Failure(f"There is no mode {argument!r}. Use: {', '.join(MODES)}.")
            await asyncio.to_thread(policy.enter, chosen[0])
            self._say(f"Mode {policy.mode}: {MODES[policy.mode]}.")
            return
        self._table([[f"{'▸' if mode == policy.mode else ' '} {mode}", does] for mode, does in MODES.items()])
        always = [*sorted(policy.tools), *policy.commands.listed(), *sorted(map(str, policy.hosts.allowed))]
        if always:
            self._say(f"Always allowed: {', '.join(always)}")

    async def _do_jobs(self, argument: str) -> None:
        await slash_jobs(self.session.jobs, self.console, argument)

    async def _do_add_dir(self, argument: str) -> None:
        if argument:
            self.session.add_folder(argument.strip("'\""))
        self._say(f"Folders: {', '.join(map(short_path, self.session.policy.folders))}")

    async def _do_memory(self, argument: str) -> None:
        if not argument:
            files = ", ".join(map(short_path, await self.session.customizations.instructions()))
            self._say(f"Instructions: {files or 'none (write an AGENTS.md)'}")
        learning = self.session.learning
        self._say(memory.slash(learning, "memory", argument) if learning else "Learning is off.")

    async def _do_skills(self, argument: str) -> None:
        session = self.session
        own = {skill["name"]: skill["description"] for skill in session.customizations.skills()}
        if argument in own:
            self._say(own[argument])
            return
        if not argument:
            agents = {spec["name"]: spec["description"] for spec in session.customizations.subagents()}
            self._listing("Skills", own, ".benthic/skills/NAME/SKILL.md")
            self._listing("Subagents", agents, ".benthic/agents/NAME.md")
        self._say(
            memory.slash(session.learning, "skills", argument) if session.learning else "Learning is off."
        )

    async def _do_hooks(self, _: str) -> None:
        self._say(self.session.hooks.listing())

    async def _do_mcp(self, argument: str) -> None:
        self._say(await mcp.slash(self.session, argument))

    async def _do_threads(self, argument: str) -> None:
        if argument:
            await self._do_resume(argument)
            return
        rows = []
        for thread in threads.recent(self.session.project.folder)[:20]:
            mark = "▸" if thread.id == self.session.thread_id else " "
            rows.append([f"{mark} {thread.id}", thread.age, thread.title])
        if rows:
            self._table(rows)
        else:
            self._say("This folder has no thread yet.")

    async def _do_resume(self, argument: str) -> None:
        if await resuming.switch(self.session, argument):
            self.status.new_turn()
            await self.recap()

    async def _do_fork(self, argument: str) -> None:
        self._say(await resuming.fork(self.session, argument))

    async def _do_new(self, _: str) -> None:
        if await self.session.messages():
            self._say(f"New thread. To go back: /threads {self.session.thread_id}")
        self.session.thread_id = threads.new_id()
        await self.measure_context()

    async def _do_help(self, _: str) -> None:
        commands = [[f"/{name} {arguments}", purpose] for name, (arguments, purpose) in COMMANDS.items()]
        own: list[list[str]] = []
        for name, command in load_commands(self.session.customizations).items():
            listed = own if command.path else commands
            listed.append([f"/{name} {command.argument_hint[:_HINT]}", command.description])
        if self.console.width >= _WIDE:
            self._table([*commands, [], *_KEYS.items()], cut=False)
            if own:
                self._say("\nYour commands and skills:")
                self._table(own)
            return
        for typed, purpose in [*commands, *_KEYS.items(), *own]:
            self.console.print(Text.assemble((safe(typed.strip()), "bold"), "  ", safe(purpose)[:_WIDE]))

    async def measure_context(self) -> None:
        """Update the status line's count of the tokens in the model's window."""
        self.status.context = (await acontext_usage(self.session.agent(), self.session.config)).tokens

    def _say(self, text: str, style: str = "") -> None:
        self.console.print(safe(text), style=style)

    def _print_output(self, text: str) -> None:
        self.console.out(safe(text), highlight=False)

    async def _warn(self, text: str) -> None:
        self._say(text, "yellow")

    def _listing(self, title: str, described: dict[str, str], where: str) -> None:
        self._say(f"{title}:" if described else f"{title}: none. Write one as {where}")
        self._table([f"  {name}", description] for name, description in described.items())

    def _table(self, rows: Iterable[Sequence[str]], figures: Sequence[str] = (), *, cut: bool = True) -> None:
        rows = list(rows)
        if rows:
            self.console.print(describe.table(rows, figures, cut=cut))


def _has_option(argument: str, word: str) -> bool:
    """Whether the argument is `word`. Any other argument is a `Failure`."""
    if argument.removeprefix("--") not in ("", word):
        raise Failure(f"Only {word!r} can follow this command.")
    return bool(argument)


def slash_effort(session: Session, argument: str) -> str:
    """Set the effort, if `argument` names a level or "default". Returns a line that says what is in force."""
    assert session.model is not None
    name = session.settings.model
    if argument:
        effort = None
        if argument.lower() != "default":
            effort = checked({"effort": argument.lower()}, {"effort": "The effort"})["effort"]
            problem = why_no_effort(session.model, effort)
            if problem:
                raise Failure(f"{name} {problem}.")
        session.settings = replace(session.settings, effort=effort)
        session.use_model(name, session.settings.base_url)
    effort = session.settings.effort
    problem = why_no_effort(session.model, effort or "high")
    if problem:
        return f"Effort: the model's default. {name} {problem}."
    levels = (session.model.profile or {}).get("reasoning_effort_levels") or ["low", "medium", "high"]
    return f"Effort: {effort or 'default'}. /effort takes {', '.join(levels)} or default."


async def slash_jobs(jobs: JobsMiddleware, console: Console, argument: str) -> None:
    """List the session's jobs, show one's output, or stop one or all."""
    match argument.split():
        case []:
            _list_jobs(jobs.jobs(None), console)
        case ["stop", name]:
            chosen = jobs.jobs(None) if name == "all" else [_find_job(jobs, name)]
            running = [job for job in chosen if job.status == "running"]
            if not running:
                raise Failure("No job is running." if name == "all" else "That job has already ended.")
            for job in running:
                await asyncio.to_thread(jobs.stop, None, job.id)
                console.print(f"Stopped {job.id}.")
        case [name] if name != "stop":
            job = _find_job(jobs, name)
            console.print(safe(f"{job.id} ({_job_state(job)}): {job.command}"), style="bold")
            console.print(safe(job.last_output.rstrip("\n")) or "It has printed nothing.")
        case _:
            raise Failure("Use /jobs, /jobs N, /jobs stop N or /jobs stop all.")


def _list_jobs(jobs: list[JobInfo], console: Console) -> None:
    if not jobs:
        console.print("No job has been started. The agent starts one for a server or a long command.")
        return
    rows = [
        [str(number), job.id, _job_state(job), ago(job.started_at), job.command]
        for number, job in enumerate(jobs, 1)
    ]
    console.print(describe.table(rows))
    console.print("/jobs N shows its output · /jobs stop N ends it", style="dim")


def _job_state(job: JobInfo) -> str:
    return f"exit {job.exit_code}" if job.status == "exited" else job.status.replace("_", " ")


def _find_job(jobs: JobsMiddleware, name: str) -> JobInfo:
    for number, job in enumerate(jobs.jobs(None), 1):
        if name in (str(number), job.id):
            return job
    raise Failure(f"There is no job {name}. /jobs lists them.")
