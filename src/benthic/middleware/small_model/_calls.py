"""From an action to the calls of the agent's real tools that carry it out."""

import posixpath
import re
import shlex
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolCall

from benthic.text.syntax import syntax_error

from . import _edits
from ._actions import FIELDS
from ._edits import Unusable
from ._intent import Intent, words_of
from ._project import Project, windows
from ._turn import Action, Turn

_MAX_RENAMED_FILES = 50


def tool_call(name: str, /, **args: Any) -> ToolCall:
    return ToolCall(name=name, args=args, id=f"call_{uuid.uuid4().hex[:24]}", type="tool_call")


class NotRead(Exception):
    """The action would change a file that the model hasn't seen. It is shown the file instead."""


@dataclass
class Translator:
    project: Project
    intent: Intent
    turn: Turn

    async def calls(self, action: Action) -> list[ToolCall]:
        """Raises Unusable or NotRead if the action must not run as it is."""
        name = action["tool"]
        if name not in FIELDS:
            return [tool_call(name, **action.get("arguments", {}))]
        if name == "run":
            return [tool_call("execute", command=await self._with_test_runner(action["command"]))]
        if name == "search":
            options = {"output_mode": "content", "ignore_case": True, "max_count": 20}
            return [tool_call("grep", pattern=action["text"], path=".", **options)]
        path = self.project.relative(action["path"])
        if name == "read":
            return await self.reads(path)
        if self.intent.protects(path):
            raise Unusable(f"{path} is a test, and must stay as it is. Fix the code that it tests.")
        if name == "move":
            return [await self._move(path, action["to"])]
        if name == "delete_file":
            if self.intent.spares(path):
                raise Unusable(f"You were not asked to delete {path}. Finish, unless other files are left.")
            if not self.intent.may_delete(path):
                raise Unusable(
                    f"You were not asked to delete all of {path}. Use replace to remove text from it."
                )
            return [tool_call("delete", file_path=path)]
        return await self._change(path, action)

    async def reads(self, path: str) -> list[ToolCall]:
        searched = " ".join(action["text"] for action in self.turn.actions if action["tool"] == "search")
        words = self.intent.words | words_of(searched)
        parts = windows(await self.project.text(path), words, self.turn.pages(path))
        return [tool_call("read_file", file_path=path, **part) for part in parts]

    async def _with_test_runner(self, command: str) -> str:
        """Started as a script, a file of tests runs none of them, or can't import what it tests."""
        script = re.fullmatch(r"(python3?) ([\w./-]+\.py)", command.strip())
        if script is None or command.strip() in self.intent.text or not self.intent.protects(script[2]):
            return command
        python, path = script.groups()
        text = await self.project.text(self.project.relative(path)) or ""
        if "TestCase" in text:
            return f"{python} -m unittest {path}"
        if re.search(r"(?m)^def test", text) and "__main__" not in text and not re.search(r"(?m)^test", text):
            return f"{python} -m pytest -q {path}"
        return f"PYTHONPATH=. {command}" if "/" in path else command

    async def _move(self, path: str, target: str) -> ToolCall:
        into_folder = target.endswith("/") or (posixpath.splitext(path)[1] and "." not in target)
        target = self.project.relative(target)
        if into_folder or await self.project.is_folder(target):
            target = posixpath.join(target, posixpath.basename(path))
        elif self.intent.keeps_name(path, target):
            target = posixpath.join(posixpath.dirname(target), posixpath.basename(path))
        if target == path:
            raise Unusable('"path" is the name that the file has now, and "to" is its new name.')
        if await self.project.exists(target):
            raise Unusable(f"{target} exists already.")
        # There is no action for copying, so a model that is asked for a copy reaches for this one.
        program = ["cp", "-R"] if self.intent.copies else ["mv"]
        command = shlex.join([*program, "-n", "--", path, target])
        if folder := posixpath.dirname(target):
            command = f"{shlex.join(['mkdir', '-p', '--', folder])} && {command}"
        return tool_call("execute", command=command)

    async def _change(self, path: str, action: Action) -> list[ToolCall]:
        name = action["tool"]
        text = await self.project.text(path)
        if text is None:
            return [self._change_unseen(path, action)]
        if text.strip() and not self.turn.has_seen(path):
            raise NotRead
        if name == "append":
            readings = _edits.appended(text, action["text"], self.intent)
        elif name == "create":
            readings = _edits.rewritten(text, action["text"], self.intent)
        else:
            names = _edits.renaming(action["old"], action["new"], self.intent)
            is_rename = names and (self.intent.renames or _edits.defines(text, names[0]))
            if names and is_rename and (calls := await self._rename(path, *names)):
                return calls
            readings = _edits.replaced(text, action["old"], action["new"], self.intent)
        result = _first_valid(path, text, readings)
        if not result.strip() and not self.intent.names(path):
            raise Unusable(f"That would empty {path}, which the request doesn't name.")
        return [self._edit(path, text, result)]

    def _change_unseen(self, path: str, action: Action) -> ToolCall:
        """For a new file, or one that can't be looked at here. The tool has the last word."""
        if action["tool"] == "replace":
            return tool_call("edit_file", file_path=path, old_string=action["old"], new_string=action["new"])
        content = _edits.with_final_newline(action["text"])
        if action["tool"] == "append" and self.turn.has_seen(path):
            return tool_call("edit_file", file_path=path, new_string=content, append=True)
        if content:
            content = _first_valid(path, None, [content, content.replace("\\n", "\n")])
        return tool_call("write_file", file_path=path, content=content)

    async def _rename(self, path: str, old: str, new: str) -> list[ToolCall]:
        """Change a name in its file, and in the files that are named or that use that file."""
        module = posixpath.splitext(posixpath.basename(path))[0].lower()
        everywhere = not self.intent.names(path)
        calls = []
        for other in await self.project.containing(old):
            text = await self.project.text(other) or ""
            if everywhere or other == path or self.intent.names(other) or module in words_of(text):
                result = _edits.renamed(text, old, new)
                if result != text:
                    calls.append(self._edit(other, text, result))
        if len(calls) > _MAX_RENAMED_FILES:
            raise Unusable(f"{old} is in {len(calls)} files, too many to change at once. Tell the user.")
        return calls

    def _edit(self, path: str, text: str, result: str) -> ToolCall:
        return tool_call("edit_file", file_path=path, **_edits.as_edit(text, result))


def _first_valid(path: str, text: str | None, readings: Iterable[str]) -> str:
    """The first reading that doesn't break the file's syntax."""
    was_broken = bool(text and syntax_error(path, text))
    errors = []
    for result in readings:
        if result == text:
            raise Unusable(f"That changes nothing: {path} has it already.")
        error = syntax_error(path, result)
        if error is None or was_broken:
            return result
        errors.append(error)
    raise Unusable(f"Not saved, because it would break {path}: {errors[0]}")
