"""`benthic run`: one task, with progress on stderr and the answer alone on stdout."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benthic._core.messages import EXPLANATIONS
from benthic.cli.chat import describe
from benthic.cli.chat.ask import TerminalFrontend, show_action
from benthic.cli.chat.terminal import Markdown, can_ask, console, interruptible
from benthic.cli.chat.view import Status, View
from benthic.cli.commands.json_events import JsonFrontend
from benthic.cli.commands.json_lines import JsonLines, error_result
from benthic.cli.common import STOPPED, WAITING, Failure, Interrupted, safe, to_json
from benthic.cli.session import threads
from benthic.cli.session.opening import open_session
from benthic.cli.session.session import Decision, Outcome, Session
from benthic.cli.settings import LIMITS, flag_name

_EXIT = {"done": 0, "paused": WAITING, "stopped": STOPPED}
UNVERIFIED = "Unverified: code changed, and no check has passed since."


async def run_task(
    task: str | None,
    flags: Mapping[str, Any],
    thread_id: str | None,
    *,
    as_json: bool = False,
    lines: JsonLines | None = None,
    answer: Decision | None = None,
) -> int:
    """Run one turn, print its result and return the exit status.

    With no `task`, the thread's unfinished turn goes on, and `answer` decides the calls that it waits on.
    With `lines`, the progress and the result go there, and nobody is asked.
    """
    if lines:
        lines.thread_id = thread_id
    try:
        if task is None:
            threads.get(thread_id or "")
        async with open_session(Path.cwd(), flags, thread_id) as session:
            named = thread_id is not None
            thread_id = session.thread_id
            session.review_on_close = False
            session.attended = can_ask() and not lines
            # Whoever passes --yes may have walked away.
            session.asks_user = session.attended and session.policy.mode != "everything"
            resume = _resume_command(session, flags)
            try:
                if lines:
                    outcome = await interruptible(JsonFrontend(lines, answer).run_turn(session, task))
                else:
                    outcome = await run_turn(session, task, answer)
            except Interrupted:
                raise Failure(f"Interrupted. To go on: {resume}", 130) from None
            except Failure as error:
                if error.__cause__ is None:  # the turn never began
                    raise
                raise Failure(f"{error}\nTo try again: {resume}", error.status) from None
            # A thread that was named, or isn't done, is likely to go on: it is reviewed once it lies idle.
            session.review_on_close = outcome.status == "done" and not named
    except Failure as error:
        if as_json:
            print(to_json({"thread_id": thread_id, **error_result(error)}))
        raise
    if lines:
        lines.end(asdict(outcome))
    elif as_json:
        print(to_json({"thread_id": thread_id, **asdict(outcome)}))
    else:
        print_answer(outcome)
    sys.stdout.flush()
    if outcome.verification == "unverified":
        console(stderr=True).print(UNVERIFIED, style="yellow")
    style = "dim" if outcome.status == "done" else ""
    console(stderr=True).print(safe(_closing_line(session, outcome, resume)), style=style, soft_wrap=True)
    return exit_status(outcome)


async def run_turn(session: Session, task: str | None, answer: Decision | None = None) -> Outcome:
    """Run the turn on stderr, and show what it waits for if it pauses."""
    errors = console(stderr=True)
    view = View(errors, Status(session), answer_apart=True)
    with view.showing():
        outcome = await interruptible(session.turn(task, TerminalFrontend(view, session.policy, answer)))
    for action in outcome.pending:
        show_action(errors, action, session.project.folder)
    return outcome


def _resume_command(session: Session, flags: Mapping[str, Any]) -> str:
    """The command that goes on with the turn, with the same budget, allowances, and plan or auto mode."""
    kept = [f"{flag_name(key)}={flags[key]}" for key in LIMITS if key in flags]
    if flags.get("mode") in ("plan", "auto"):
        kept.append(f"--mode={flags['mode']}")
    for key in ("allow_commands", "allow_hosts"):
        kept += [f"{flag_name(key)}={shlex.quote(each)}" for each in flags.get(key, ())]
    return " ".join([session.command("run"), *kept])


def _closing_line(session: Session, outcome: Outcome, resume: str) -> str:
    if outcome.pending:
        return _how_to_approve(session, outcome, resume)
    if outcome.stop_reason in ("refusal", "content_filter"):
        return f"{why_stopped(outcome.stop_reason)} To ask in another way: {session.command('run')} TASK"
    if outcome.stop_reason:
        return f"{why_stopped(outcome.stop_reason)} To go on: {session.command('run')} continue"
    return f"Thread {session.thread_id} · {describe.usage(outcome.usage)}"


def _how_to_approve(session: Session, outcome: Outcome, resume: str) -> str:
    """It offers --yes only where that helps: it answers no hook's question, and ends plan or auto mode."""
    reason, options = "This needs approval, and there is no terminal to ask on.", ["--approve"]
    if any("hook" in action for action in outcome.pending):
        reason = "A hook wants this approved."
    elif session.policy.mode not in ("plan", "auto"):
        options = ["--yes      # approve this and all that follows", "--approve  # approve only this"]
    commands = [f"  {resume} {option}" for option in (*options, "--reject REASON")]
    return "\n".join([f"{reason} To go on:", *commands])


def why_stopped(reason: str) -> str:
    if reason.startswith("max_"):
        return f"Stopped: the budget ({flag_name(reason)}) is spent."
    if reason in EXPLANATIONS:
        return f"Stopped: {EXPLANATIONS[reason]}."
    if reason == "cancelled":
        return "Stopped: you cancelled the turn."
    if reason == "hook":
        return "Stopped: a hook ended the turn."
    return "Stopped: the same call kept failing."


def print_answer(outcome: Outcome) -> None:
    if outcome.answer and sys.stdout.isatty():
        console().print("", Markdown(outcome.answer), sep="\n")
    elif outcome.answer:
        print(safe(outcome.answer))


def exit_status(outcome: Outcome) -> int:
    return _EXIT[outcome.status]
