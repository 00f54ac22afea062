"""Editing memory or a learned skill in the user's editor."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from benthic.cli.commands.memory_views import skill
from benthic.cli.common import Failure, read_text
from benthic.memory import Change, Refused, UserMemory


def edit_in_editor(memory: UserMemory, what: str) -> Change | None:
    if what == "user":
        return _edit_entries(memory, "user")
    if what == "memory":
        return _edit_entries(memory, "memory")
    before = skill(memory, what).files["SKILL.md"]

    def save(new: str) -> Change | None:
        if skill(memory, what).files["SKILL.md"] != before:
            raise Refused("The skill changed while you were editing it.")
        return memory.write_skill(what, new)

    return _edit("SKILL.md", before, save)


def _edit_entries(memory: UserMemory, target: Literal["user", "memory"]) -> Change | None:
    old = [entry.text for entry in memory.entries(target)]
    text = "\n§\n".join(old) + "\n"
    return _edit(f"{target.upper()}.md", text, lambda new: memory.rewrite(target, old, [new]))


def _edit(name: str, text: str, save: Callable[[str], Change | None]) -> Change | None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
    file = Path(tempfile.mkdtemp(prefix="benthic-")) / name
    file.write_text(text, encoding="utf-8")
    try:
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), file], check=True)
        edited = read_text(file)
        if edited is None:
            raise Failure("The editor left no file.")
        change = save(edited)
    except (Failure, OSError, ValueError, subprocess.CalledProcessError) as error:
        raise Failure(f"{error}\nNothing was saved. Your text is in {file}") from None
    shutil.rmtree(file.parent)
    return change
