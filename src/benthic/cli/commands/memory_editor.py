"""Editing memory or a learned skill in the user's editor."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benthic.cli.commands.memory_views import skill
from benthic.cli.common import Failure
from benthic.memory import Change, Refused, UserMemory
from benthic.memory._storage.entries import SEPARATOR, split
from benthic.memory._storage.portable import read_text
from benthic.memory._storage.records import TARGETS


def edit_in_editor(memory: UserMemory, what: str) -> Change | None:
    if what in TARGETS:
        old = [entry.text for entry in memory.entries(what)]
        text = SEPARATOR.join(old) + "\n"
        return _edit(f"{what.upper()}.md", text, lambda new: memory.rewrite(what, old, split(new)))
    before = skill(memory, what).files["SKILL.md"]

    def save(new: str) -> Change | None:
        if skill(memory, what).files["SKILL.md"] != before:
            raise Refused("The skill changed while you were editing it.")
        return memory.write_skill(what, new)

    return _edit("SKILL.md", before, save)


def _edit(name: str, text: str, save: Callable[[str], Change | None]) -> Change | None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
    file = Path(tempfile.mkdtemp(prefix="benthic-")) / name
    file.write_text(text, encoding="utf-8")
    try:
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), file], check=True)
        change = save(read_text(file))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise Failure(f"{error}\nNothing was saved. Your text is in {file}") from None
    shutil.rmtree(file.parent)
    return change
