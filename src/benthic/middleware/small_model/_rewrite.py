"""Changing a short program by having the model write it out.

A small model that can't describe a change of logic as `old` and `new` inside JSON can often write the right
code in a code block, as it was taught to.
"""

import ast
import re

from langchain_core.messages import AnyMessage, HumanMessage

from . import _prompt
from ._edits import Unusable
from ._intent import Intent
from ._project import Project
from ._turn import Turn

_SOURCE = (".py", ".js", ".ts", ".sh", ".rb", ".go", ".rs", ".c", ".java")
_MAX_CHARS = 1200
# Asked for the code alone, it tends to copy the file as it is.
_ASK = "Say in one sentence what must change in {path}. Then give the corrected {path} in one code block."
_BLOCK = re.compile(r"(?ms)^```[\w+]*\n(.*?)^```")
_DEFINED = re.compile(r"(?m)^\s*(?:async )?(?:def|class) (\w+)")
# How a line at the left margin starts: `import os`, `RATE`, `def add`, `if __name__`.
_OUTLINE = re.compile(r"(?m)^[\w#@\"'][^\n(=:]*(?<! )")


def is_short_program(path: str, turn: Turn) -> bool:
    """Whether the file is source code that was shown whole, and is quick to write out."""
    pages = turn.pages(path)
    return path.endswith(_SOURCE) and any(
        page.is_whole and 0 < len(page.text) <= _MAX_CHARS for page in pages
    )


def file_under_test(intent: Intent, turn: Turn) -> str | None:
    """The program to correct, if the tests have just failed and only one is in sight."""
    if not intent.fixes_tests or not turn.commands or turn.commands[-1].succeeded:
        return None
    if turn.commands[-1].refused or turn.changed_files:
        return None
    programs = [path for path in _shown(turn) if is_short_program(path, turn) and not intent.protects(path)]
    return programs[0] if len(programs) == 1 else None


async def request(path: str, intent: Intent, turn: Turn, project: Project) -> list[AnyMessage]:
    """The file as it is now, after its tests and their failure if there are any."""
    tests = [each for each in _shown(turn) if intent.protects(each) and is_short_program(each, turn)]
    parts = [f"{each}:\n```\n{(await project.text(each) or '').rstrip()}\n```" for each in [*tests, path]]
    if turn.commands and not turn.commands[-1].succeeded:
        parts.append(_prompt.command_result(turn.commands[-1]))
    return [HumanMessage("\n\n".join([*parts, intent.text, _ASK.format(path=path)]))]


def new_text(path: str, text: str, reply: str) -> str:
    """The file's text from the reply, which may hold only the functions that change.

    Raises Unusable if the reply may be a part of the file that can't be put in its place.
    """
    code = _code_in(reply, text).removeprefix(f"# {path}\n")
    old, new = _definitions(path, text), _definitions(path, code)
    if not old:
        if _count_lines(code) < _count_lines(text):
            raise Unusable("The reply may hold only a part of the program.")
        return code
    if not set(_OUTLINE.findall(text)) <= set(_OUTLINE.findall(code)):
        if not new.keys() <= old.keys():
            raise Unusable("The reply holds a part of the program, with a definition that has no place.")
        lines, new_lines = re.findall(r".*\n|.+", text), re.findall(r".*\n|.+", code)
        for name in reversed(old):
            if name in new:
                lines[old[name]] = new_lines[new[name]]
        imports = re.findall(r"(?m)^(?:import|from) .*\n", code)
        if not set(imports) <= set(lines):
            raise Unusable("The reply holds a part of the program, with an import that has no place.")
        code = "".join(lines)
    if not set(_DEFINED.findall(text)) <= set(_DEFINED.findall(code)):
        raise Unusable("The reply leaves out a function.")
    return code


def _count_lines(text: str) -> int:
    return sum(bool(line.strip()) for line in text.split("\n"))


def _code_in(reply: str, text: str) -> str:
    if block := _BLOCK.search(reply):
        return block[1]
    first_line = reply.strip().partition("\n")[0]
    starts_as_code = first_line in text.split("\n") or re.match(r"(def|class|function|import) ", first_line)
    if first_line and starts_as_code:  # the model left out the fence
        return reply.strip() + "\n"
    raise Unusable("The reply holds no whole program.")


def _shown(turn: Turn) -> list[str]:
    return list(dict.fromkeys(each.path for each in turn.outcomes if each.tool == "read_file"))


def _definitions(path: str, text: str) -> dict[str, slice]:
    """The lines of each function and class at the top of a Python file."""
    try:
        body = ast.parse(text).body if path.endswith(".py") else []
    except (SyntaxError, ValueError):
        return {}
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return {node.name: slice(node.lineno - 1, node.end_lineno) for node in body if isinstance(node, kinds)}
