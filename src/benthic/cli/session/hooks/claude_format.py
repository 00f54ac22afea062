"""Tool calls, their results and the conversation, in the form that hooks written for Claude Code expect."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from benthic._core.traits import CHANGES, READS
from benthic.cli.session.approvals.hosts import FETCH_URL
from benthic.cli.session.approvals.policy import PROPOSE_PLAN, Policy
from benthic.cli.session.mcp import full_name
from benthic.text import shell
from benthic.text.paths import PathError

MODES = {"plan": "plan", "accept-edits": "acceptEdits", "auto": "auto", "everything": "bypassPermissions"}

# For each of our tools: Claude Code's names for it, and its names for the arguments where they differ.
_TOOLS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    "execute": (("Bash",), {"background": "run_in_background"}),
    "delete": (("Bash",), {}),  # Claude Code deletes with rm, so that is what guards look for
    "read_file": (("Read",), {}),
    "write_file": (("Write",), {}),
    "edit_file": (("Edit",), {}),
    "ls": (("LS",), {}),
    "glob": (("Glob",), {}),
    "grep": (("Grep",), {"ignore_case": "-i", "context_lines": "-C", "max_count": "head_limit"}),
    "task": (("Task", "Agent"), {"description": "prompt"}),
    "write_todos": (("TodoWrite",), {}),
    FETCH_URL: (("WebFetch",), {}),
    "ask_user": (("AskUserQuestion",), {}),
    PROPOSE_PLAN: (("ExitPlanMode",), {}),
}


@dataclass(frozen=True)
class ToolUse:
    """A call as a hook sees it, or one of the calls that it amounts to, such as one file's part of a patch.

    Attributes:
        names: What a matcher may call it. The first is the hook's `tool_name`.
        is_whole: Whether this is the call itself, so that a hook can change its input.
    """

    names: tuple[str, ...]
    input: dict[str, Any]
    is_whole: bool

    def meets(self, condition: tuple[str, str] | None, folder: Path) -> bool:
        """Whether a hook's `if` holds. Where that can't be told, it does."""
        if condition is None:
            return True
        tool, pattern = condition
        if tool not in self.names and (tool, self.names[0]) != ("Edit", "Write"):
            return False
        command, path = self.input.get("command"), self.input.get("file_path", self.input.get("path"))
        if self.names[0] == "Bash" and isinstance(command, str):
            return _has_command(command, pattern)
        if isinstance(path, str):
            return _is_path(path, pattern, folder)
        return True


def _has_command(line: str, pattern: str) -> bool:
    parsed = shell.parse(line)
    if not parsed.is_plain:
        return True
    pattern = re.sub(r":\*$", " *", pattern).replace("[", "[[]")
    commands = [re.sub(r"^(\w+=\S* )*", "", " ".join(each.argv)) for each in parsed.commands]
    return any(fnmatchcase(each, pattern) or f"{each} *" == pattern for each in [line, *commands])


def _is_path(path: str, pattern: str, folder: Path) -> bool:
    """The pattern is as in .gitignore, except that one from the machine's root starts with `//` or `~/`."""
    from pathspec import GitIgnoreSpec

    if pattern.startswith(("//", "~/")):
        pattern = os.path.expanduser(pattern.removeprefix("/"))
    else:
        path, pattern = path.removeprefix(f"{folder}/"), re.sub(r"^\./", "/", pattern)
    try:
        return GitIgnoreSpec.from_lines([pattern]).match_file(path)
    except ValueError:
        return True


def uses_of(call: ToolCall, policy: Policy) -> list[ToolUse]:
    """What hooks are shown for a call: one use, or for a patch one for each file. Input to a job is Bash."""
    name, amounts_to = call["name"], policy.traits(call["name"]).amounts_to
    parts: dict[tuple[str, str], dict[str, Any]] = {}
    for tool, args in amounts_to(call["args"]) if amounts_to else ():
        if tool == "delete":  # a patch must not get past a guard on Write by deleting the file
            parts.setdefault(("write_file", args["file_path"]), {**args, "content": ""})
        part = parts.setdefault((tool, args.get("file_path", "")), {})
        for key, value in args.items():
            is_further_hunk = key in part and key in ("old_string", "new_string")
            part[key] = f"{part[key]}\n{value}" if is_further_hunk else value
    if not parts:
        uncut = full_name(policy.added_tools.get(name))
        names = (uncut,) if uncut else _names(name)
        return [ToolUse((*names, name), _input(name, call["args"], policy), name != "delete")]
    return [
        ToolUse((*_names(tool), tool, name), _input(tool, args, policy), False)
        for (tool, _), args in parts.items()
    ]


def _names(tool: str) -> tuple[str, ...]:
    if tool in _TOOLS:
        return _TOOLS[tool][0]
    return (f"mcp__{tool}",) if "__" in tool else ()


def _input(tool: str, args: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
    if tool not in _TOOLS:
        return dict(args)
    shown = {_TOOLS[tool][1].get(key, key): value for key, value in args.items()}
    traits = policy.traits(tool)
    if traits.effect in READS | CHANGES and isinstance(traits.paths, str) and policy.paths:
        given = shown.get(traits.paths)
        if isinstance(given, str) and given:
            with suppress(PathError):  # the tool will refuse it
                shown[traits.paths] = policy.paths.real(given)
    if tool == "execute" and isinstance(args.get("timeout"), int):
        shown["timeout"] *= 1000
    elif tool == "edit_file":
        shown.setdefault("old_string", "")
    elif tool == "task":
        shown["description"] = str(args.get("description", "")).partition("\n")[0][:80]
    elif tool == "delete":
        path = str(shown.get("file_path"))
        shown["command"] = shlex.join(["rm", "-rf", path] if os.path.isdir(path) else ["rm", path])
    return shown


def updated_arguments(call: ToolCall, use: ToolUse, updated: Mapping[str, Any]) -> dict[str, Any]:
    """The call's arguments with what a hook changed in its input. What the hook left out stays."""
    tool = call["name"]
    if tool not in _TOOLS:
        return {**call["args"], **updated}
    ours = {theirs: name for name, theirs in _TOOLS[tool][1].items()}
    changed = {key: value for key, value in updated.items() if use.input.get(key) != value}
    changed.pop("description", None)  # only a label, which our tools lack
    if tool == "execute" and isinstance(changed.get("timeout"), int):
        changed["timeout"] = max(1, changed["timeout"] // 1000)
    return {**call["args"], **{ours.get(key, key): value for key, value in changed.items()}}


def response_of(use: ToolUse, result: ToolMessage) -> dict[str, Any]:
    """The `tool_response` of a call that succeeded."""
    text = str(result.text)
    response: dict[str, Any] = {"success": True, "content": text}
    if use.names[0] == "Bash":
        output = re.sub(r"\n?\[Command succeeded with exit code 0\]$", "", text)
        response |= {"stdout": output, "stderr": "", "interrupted": False}
    elif "file_path" in use.input:
        response["filePath"] = use.input["file_path"]
    return response


def transcript(messages: Iterable[AnyMessage], thread_id: str) -> Iterator[str]:
    """The conversation's text, calls and results, one line of JSON for each message."""
    for message in messages:
        role, text = "user", str(message.text)
        content: Any = text
        if isinstance(message, AIMessage):
            role = "assistant"
            content = [{"type": "text", "text": text}] if text else []
            for call in message.tool_calls:
                name = (*_names(call["name"]), call["name"])[0]
                content.append({"type": "tool_use", "id": call["id"], "name": name, "input": call["args"]})
        elif isinstance(message, ToolMessage):
            block = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": text}
            content = [{**block, "is_error": message.status == "error"}]
        line = {"type": role, "sessionId": thread_id, "uuid": message.id}
        yield as_json({**line, "message": {"role": role, "content": content}})


def as_json(value: object) -> str:
    """One line. Scripts that search it with grep expect no spaces, and no escapes for letters."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return text.encode(errors="replace").decode() + "\n"
