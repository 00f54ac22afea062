"""Running the `benthic` command: in this process, in a new one, or in a pseudo-terminal."""

import logging
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pexpect
import pyte
import pytest

from benthic.cli import common as _common
from benthic.cli import main
from tests.support.services import wait_for

COMMAND = [sys.executable, "-P", "-m", "benthic"]


def served_by(server, *, learning=False):
    """The flags that point the command at a `ModelServer`."""
    flags = ["--model", "openai:gpt-4.1", "--base-url", f"{server.url}/v1"]
    return flags if learning else [*flags, "--no-learning"]


@dataclass
class Ran:
    status: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder that is the current one."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def benthic(project, monkeypatch, capsys):
    """`benthic(*arguments)` runs the command in this process, with no terminal."""
    monkeypatch.setattr(logging, "lastResort", logging.lastResort)

    def benthic(*arguments):
        _common.warn.cache_clear()
        monkeypatch.setattr(sys, "argv", ["benthic", *map(str, arguments)])
        with pytest.raises(SystemExit) as left:
            main()
        return Ran(left.value.code, *capsys.readouterr())

    return benthic


def in_new_process(*arguments, stdin=""):
    done = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, encoding="utf-8")
    return Ran(done.returncode, done.stdout, done.stderr)


def is_running(pid):
    stat = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(stat.strip()) and not stat.strip().startswith("Z")


def pid_in(path):
    """The process id that a command writes to `path`, once it has."""
    return int(wait_for(lambda: Path(path).exists() and Path(path).read_text().strip(), path))


class Terminal:
    """The command in a pseudo-terminal, with an emulator that keeps what a person would see."""

    def __init__(self, *arguments, columns=80, rows=40, **environment):
        self.raw = ""
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.Stream(self.screen)
        inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.process = pexpect.spawn(
            COMMAND[0],
            [*COMMAND[1:], *arguments],
            dimensions=(rows, columns),
            env={**inherited, "TERM": "xterm-256color", **environment},
            encoding="utf-8",
        )
        self.screen.write_process_input = self.process.send  # answers "where is the cursor?"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill(signal.SIGKILL)  # an orderly exit would leave a review running
        self.process.close(force=True)

    @property
    def lines(self):
        """Every line, those that have scrolled off too."""
        try:
            while True:
                data = self.process.read_nonblocking(65536, timeout=0)
                self.raw += data
                self._stream.feed(data)
        except (pexpect.TIMEOUT, pexpect.EOF):
            pass
        rows = [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]
        return ["".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows]

    @property
    def text(self):
        return "\n".join(self.lines)

    def colour_of(self, text):
        row, line = next((y, line) for y, line in enumerate(self.screen.display) if text in line)
        return self.screen.buffer[row][line.index(text)].fg

    def until(self, condition, what):
        try:
            wait_for(condition, what)
        except AssertionError as error:
            raise AssertionError(f"{error}, with this on the screen:\n{self.text.rstrip()}") from None

    def see(self, text):
        self.until(lambda: text in self.text, repr(text))

    def at_prompt(self, prompt=">"):
        """Wait until the cursor stands after `prompt` and nothing else."""

        def there():
            lines = self.lines
            return lines[len(self.screen.history.top) + self.screen.cursor.y] == prompt

        self.until(there, f"the prompt {prompt!r}")

    def type(self, text, prompt=">"):
        """Enter a line at the prompt, and wait until it has been taken."""
        self.at_prompt(prompt)
        self.process.send(text)
        self.until(
            lambda: f"{prompt} {text}" in self.lines[len(self.screen.history.top) + self.screen.cursor.y],
            text,
        )
        self.process.send("\r")

    def press(self, keys):
        self.process.send(keys)

    def wait(self):
        """The exit status."""
        self.until(lambda: self.lines and not self.process.isalive(), "the command's end")
        return self.process.exitstatus
