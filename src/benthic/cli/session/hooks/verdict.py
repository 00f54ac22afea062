"""Runs one hook's program, and reads what it decided from its exit status and output."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benthic.backends._shell.process import NO_TERMINAL, cancellable, run
from benthic.cli.session.hooks.files import Hook
from benthic.text.terminal import plain

_BLOCKS = 2  # the exit status
_MAX_OUTPUT_BYTES = 5_000_000  # `updatedInput` may hold a whole file
_MAX_TEXT = 10_000  # characters, of what one hook tells the model
_PERMISSIONS = ("allow", "ask", "deny")
_OLDER_PERMISSIONS = {"approve": "allow", "block": "deny"}
_OUTPUT_IS_CONTEXT = ("UserPromptSubmit", "SessionStart")
_KEYS = {"continue", "stopReason", "suppressOutput", "systemMessage", "decision", "reason"}
_TOOL_KEYS = {"permissionDecision", "permissionDecisionReason", "updatedInput"}


@dataclass
class Verdict:
    """What some hooks decided about one event.

    Attributes:
        blocks: The reason of each hook that blocks.
        asks: The reason of each hook that wants the user asked.
        stop: Why the turn must end, if a hook says that it must.
        context: Texts for the model.
        notices: Texts for the user.
    """

    blocks: list[str] = field(default_factory=list)
    asks: list[str] = field(default_factory=list)
    allows: bool = False
    stop: str | None = None
    updated_input: dict[str, Any] = field(default_factory=dict)
    context: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def reason(self) -> str:
        return "\n".join(dict.fromkeys(self.blocks))

    def add(self, other: "Verdict") -> None:
        self.blocks += other.blocks
        self.asks += other.asks
        self.allows |= other.allows
        self.stop = self.stop or other.stop
        self.updated_input |= other.updated_input
        self.context += other.context
        self.notices += other.notices


async def run_hook(hook: Hook, stdin: str) -> Verdict:
    """A hook that fails, or outlasts its time, gives a notice and decides nothing."""
    name = f"The {hook.event} hook `{hook.label}`"
    environment = {**os.environ, **NO_TERMINAL, "CLAUDE_PROJECT_DIR": str(hook.folder)}
    environment.pop("CLAUDE_ENV_FILE", None)  # it would be that of a Claude Code which started this process
    start = partial(run, hook.argv(), timeout=hook.seconds, limit=_MAX_OUTPUT_BYTES)
    try:
        done = await cancellable(partial(start, stdin=stdin.encode(), cwd=hook.folder, env=environment))
    except (OSError, ValueError) as error:
        return Verdict(notices=[f"{name} couldn't start: {error}"])
    if done.timeout is not None:
        return Verdict(notices=[f"{name} was ended after {hook.seconds:g} s."])
    output, errors = (
        plain(each.kept().decode(errors="replace")).strip() for each in (done.stdout, done.stderr)
    )
    if done.exit_code == _BLOCKS:
        return Verdict(blocks=[_cut(errors) or f"`{hook.label}` gave no reason."])
    if done.exit_code:
        last_words = " ".join((errors or output).split())[-300:]
        return Verdict(notices=[f"{name} failed with status {done.exit_code}. {last_words}".rstrip()])
    try:
        return _from_output(hook, output)
    except (ValueError, RecursionError) as error:
        return Verdict(notices=[f"{name} printed JSON that can't be used: {error}"])


def _from_output(hook: Hook, output: str) -> Verdict:
    """Raises ValueError if the output looks like a decision and isn't one."""
    takes_text = hook.event in _OUTPUT_IS_CONTEXT
    try:
        answer = json.loads(output)
    except ValueError:
        is_prose = takes_text and not output.startswith("{")
        has_key = any(f'"{key}"' in output for key in ("hookSpecificOutput", "decision", "continue"))
        if has_key and not is_prose:
            raise
        answer = None
    known = {*_KEYS, *_TOOL_KEYS, "hookSpecificOutput", "additionalContext"}
    if isinstance(answer, dict) and (not answer or answer.keys() & known):
        return _from_json(hook, answer)
    return Verdict(context=[_cut(output)] if output and takes_text else [])


def _from_json(hook: Hook, answer: dict[str, Any]) -> Verdict:
    specific = answer.pop("hookSpecificOutput", None) or {}
    if not isinstance(specific, dict):
        raise ValueError("hookSpecificOutput must be an object.")
    fields = {key: value for key, value in {**answer, **specific}.items() if value is not None}
    verdict = Verdict(context=_texts(fields, "additionalContext"), notices=_texts(fields, "systemMessage"))
    known = {*_KEYS, "hookEventName"}
    if hook.event not in ("Stop", "PreCompact"):
        known.add("additionalContext")
    if fields.get("continue") is False:
        verdict.stop = "".join(_texts(fields, "stopReason")) or f"`{hook.label}` gave no reason."

    decision = fields.get("decision", "approve")
    if decision not in ("approve", "block"):
        raise ValueError(f'decision must be "block", not {decision!r:.40}.')
    reason = "".join(_texts(fields, "permissionDecisionReason") or _texts(fields, "reason"))
    reason = reason or f"`{hook.label}` gave no reason."
    permission = "deny" if decision == "block" else None
    if hook.event == "PreToolUse":
        known |= _TOOL_KEYS
        permission = fields.get("permissionDecision", _OLDER_PERMISSIONS.get(fields.get("decision", "")))
        if permission is not None and permission not in _PERMISSIONS:
            raise ValueError(f"permissionDecision must be one of {_PERMISSIONS}, not {permission!r:.40}.")
        verdict.updated_input = fields.get("updatedInput", {})
        if not isinstance(verdict.updated_input, dict):
            raise ValueError("updatedInput must be an object.")
    verdict.allows = permission == "allow"
    if permission == "ask":
        verdict.asks.append(reason)
    elif permission == "deny":
        verdict.blocks.append(reason)

    ignored = ", ".join(sorted(fields.keys() - known))
    if ignored:
        verdict.notices.append(f"Ignored in the output of the {hook.event} hook `{hook.label}`: {ignored}.")
    return verdict


def _texts(fields: Mapping[str, Any], key: str) -> list[str]:
    """The field's text, if it has any."""
    text = str(fields.get(key, "")).encode(errors="replace").decode().strip()
    return [_cut(text)] if text else []


def _cut(text: str) -> str:
    if len(text) <= _MAX_TEXT:
        return text
    half = _MAX_TEXT // 2
    return f"{text[:half]}\n[{len(text) - _MAX_TEXT:,} characters are left out.]\n{text[-half:]}"
