"""Asking the person at the terminal whether a tool call may run, and the agent's own questions."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.rule import Rule
from rich.text import Text

from benthic.cli.chat import describe
from benthic.cli.chat.terminal import Markdown, can_ask, drop_typed_keys, read_line
from benthic.cli.chat.view import View
from benthic.cli.common import Failure, safe, to_json
from benthic.cli.session.approvals.policy import PROPOSE_PLAN, Policy
from benthic.cli.session.events import Event, Replied, is_question
from benthic.cli.session.session import Action, Decision

_VERBS = {
    "execute": "run a command",
    "read_file": "read",
    "write_file": "write",
    "edit_file": "edit",
    "apply_patch": "apply a patch",
    "delete": "delete",
    "fetch_url": "fetch a page",
    "write_job": "send input to a job",
    PROPOSE_PLAN: "carry out this plan",
}
_EDITABLE = {
    "execute": "command",
    "write_file": "content",
    "edit_file": "new_string",
    "delete": "file_path",
    "apply_patch": "input",
    "fetch_url": "url",
    PROPOSE_PLAN: "plan",
}
_LONG_RULE = 33  # characters; a longer one doesn't fit the menu's line in 80 columns
_PLAN_CHOICES = {
    "y": "yes",
    "a": "yes, and accept edits",
    "auto": "yes, in auto mode",
    "n [what to change]": "keep planning",
    "e": "edit",
}


@dataclass
class TerminalFrontend:
    """Shows a turn on `view`, and asks about its calls if there is a terminal to ask on."""

    view: View
    policy: Policy
    answer: Decision | None = None
    """The answer, given beforehand, to the questions that a paused thread already has."""

    async def show(self, event: Event) -> None:
        if isinstance(event, Replied):
            self.answer = None
        await self.view.show(event)

    async def ask(self, action: Action) -> Decision | None:
        if self.answer and not is_question(action):
            return self.answer
        if not can_ask():
            return None
        async with self.view.paused():
            drop_typed_keys()
            show_action(self.view.console, action, self.policy.folder)
            if is_question(action):
                return {"type": "respond", "message": await self._answer(action["args"])}
            return await self._decide(action)

    async def _answer(self, question: Mapping[str, Any]) -> str:
        """The options that the user picks by number, or else their own words."""
        options = {str(n): option for n, option in enumerate(question["options"], 1)}
        if options:
            numbers = "one or more numbers" if question["multi_select"] else "a number"
            self.view.console.print(f"Give {numbers}, or your own words. Esc stops the turn.", style="dim")
        while True:
            answer = (await read_line("Answer: ")).strip()
            picked = dict.fromkeys(re.split(r"[,\s]+", answer))
            if answer and not picked.keys() <= options.keys():
                return answer
            if answer and (len(picked) == 1 or question["multi_select"]):
                return "; ".join(options[number] for number in picked)
            self.view.console.print("Pick only one." if answer else "Type an answer.", style="dim")

    async def _decide(self, action: Action) -> Decision:
        console, name, args = self.view.console, action["name"], action["args"]
        choices = {"y": "yes", "n [reason]": "no", "e": "edit"}
        rule = self.policy.rule_for(name, args)
        if rule:
            choices["a"] = f"always allow {safe(rule)}"
        if rule and name == "execute" and len(rule) > _LONG_RULE and "…" not in rule:
            choices["a"] = "always allow exactly this"  # the command stands just above
        is_plan = name == PROPOSE_PLAN and self.policy.mode == "plan"
        if is_plan:
            choices = _PLAN_CHOICES
        menu = [Text.assemble((key, "bold"), " ", (label, "dim")) for key, label in choices.items()]
        line = Text("   ").join(menu)
        console.print(line if line.cell_len <= console.width else Text("\n").join(menu))
        while True:
            typed = (await read_line("Allow? ")).strip()
            word, _, rest = typed.partition(" ")
            word, rest = word.lower().rstrip(",:."), rest.strip()
            if word in ("n", "no"):
                return rejection(rest)
            if word in ("y", "yes") and not rest:
                return {"type": "approve"}
            if word in ("a", "always") and rule and not rest:
                self.policy.always(name, args)
                return {"type": "approve"}
            if word == "auto" and is_plan and not rest:
                try:
                    self.policy.enter("auto")
                except Failure as error:
                    console.print(safe(str(error)), style="red")
                    continue
                return {"type": "approve"}
            if word in ("e", "edit") and not rest:
                return {"type": "edit", "edited_action": {"name": name, "args": await _edit(name, args)}}
            prompt = self.view.prompt
            if word not in ("y", "yes") and prompt is not None and prompt.keep_stray(typed):
                console.print("That is no answer, so it is kept for your next message.", style="dim")
            console.print(
                f"Answer {', '.join(key.split()[0] for key in choices)}, or Esc to stop.", style="dim"
            )


def rejection(reason: str) -> Decision:
    return {"type": "reject", "message": reason} if reason else {"type": "reject"}


def show_action(console: Console, action: Action, folder: Path) -> None:
    """Print which agent asks, and in full what its call would do."""
    name, args = action["name"], action["args"]
    who = f"Subagent {action['agent']}" if action.get("agent") else "Benthic"
    what = f"use {name}"
    if name in _VERBS:
        what = f"{_VERBS[name]} {describe.from_project(str(args.get('file_path', '')), folder)}"
    title = Text(
        describe.one_line(f"{who} asks" if is_question(action) else f"{who} wants to {what}"), "bold yellow"
    )
    console.print(Rule(title, align="left", style="yellow") if title.cell_len < console.width - 4 else title)
    if "hook" in action:
        console.print(Text(safe(f"A hook asks for your approval: {action['hook']}"), "yellow"))
    if is_question(action):
        console.print(safe(args["question"]))
        for n, option in enumerate(args["options"], 1):
            console.print(Text.assemble((f"  {n} ", "bold"), safe(option)))
    elif action.get("diff"):
        console.print(describe.diff(describe.diff_from_project(action["diff"], folder)))
    elif name == "apply_patch" and isinstance(args.get("input"), str):
        console.print(describe.diff(args["input"]))
    elif name == "execute":
        console.print(Text.assemble(("$ ", "dim"), safe(str(args.get("command"))), overflow="fold"))
    elif name == PROPOSE_PLAN:
        console.print(Markdown(str(args.get("plan"))))
    elif name == "fetch_url" and args.keys() <= {"url", "page"}:
        console.print(Text(safe(str(args.get("url"))), overflow="fold"))
    elif name != "delete":
        console.print(Text(to_json(args), overflow="fold"))
    caution = describe.caution(name, args)
    if caution:
        console.print(caution, style="yellow")


async def _edit(name: str, args: dict[str, Any]) -> dict[str, Any]:
    """Let the user edit a call's main argument or, for a tool that has none, all of them as JSON."""
    hint = "(Enter accepts, Alt-Enter adds a line, Ctrl-X Ctrl-E opens $EDITOR)"
    if name in _EDITABLE:
        key = _EDITABLE[name]
        return {**args, key: await read_line(f"{key} {hint}\n", str(args.get(key, "")))}
    label, text = f"arguments {hint}\n", to_json(args)
    while True:
        text = await read_line(label, text)
        try:
            return {**json.loads(text)}
        except (ValueError, TypeError) as error:
            label = f"That isn't a JSON object: {error}\n"
