"""The jobs, and how one is judged. As a program, it runs a job's check in the current folder."""

import difflib
import json
import os
import runpy
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

HALVES = ("tuning", "held_back")
_CACHES = {"__pycache__", ".pytest_cache"}


@dataclass
class Job:
    """A folder, a request and a check of the effect.

    Attributes:
        files: Text by path. A long file is `repeat` `times` over, with `text` in place of one `line`.
        changes: The files that may be changed, made or removed. Touching any other fails the job.
        check: Python that raises unless the job is done. `run_check` lists the names that it can use.
        solution: A command that does the job and prints the answer. The tests try each check with it.
    """

    name: str
    kind: str
    request: str
    files: dict
    check: str
    solution: str
    changes: list = field(default_factory=list)

    def __post_init__(self):
        self.files = {path: _expand(content) for path, content in self.files.items()}

    def create(self, folder):
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content, encoding="utf-8")

    def stray_changes(self, folder):
        """The files that were changed, made or removed although the request didn't call for it."""
        now = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file() and not _CACHES & set(path.parts)
        }
        before = {path: content.encode() for path, content in self.files.items()}
        return sorted(path for path in {*now, *before} - {*self.changes} if now.get(path) != before.get(path))

    def diff(self, folder):
        """What became of the files that were to change."""
        lines = []
        for path in self.changes:
            now = (folder / path).read_text(errors="replace") if (folder / path).is_file() else ""
            before = self.files.get(path, "")
            lines += difflib.unified_diff(before.splitlines(), now.splitlines(), path, path, lineterm="")
        return "\n".join(lines)

    def check_input(self, answer):
        """What this program takes on stdin."""
        return json.dumps({"check": self.check, "before": self.files, "answer": answer})


def _expand(content):
    if isinstance(content, str):
        return content
    lines = [content["repeat"].format(n=n) for n in range(1, content["times"] + 1)]
    lines[content["line"] - 1] = content["text"]
    return "".join(lines)


def load_jobs(half):
    table = tomllib.loads(Path(__file__).with_name(f"{half}.toml").read_text(encoding="utf-8"))
    return [Job(name, **fields) for name, fields in table.items()]


def run_check(check, before, answer):
    sys.path.insert(0, os.getcwd())
    names = {
        "answer": answer,
        "before": before,
        "text": lambda path: Path(path).read_text(encoding="utf-8"),
        "exists": os.path.exists,
        "load": lambda path: SimpleNamespace(**runpy.run_path(path)),
        "output": lambda command: subprocess.check_output(command, shell=True, text=True).strip(),
        "json": json,
        "tomllib": tomllib,
    }
    exec(check, names)


if __name__ == "__main__":
    run_check(**json.load(sys.stdin))
