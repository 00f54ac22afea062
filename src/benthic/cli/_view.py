"""A turn on the terminal. What is finished is printed once; what is under way is redrawn below it."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from benthic.cli import _describe
from benthic.cli._events import Call, Event, Notice, Replied, Spent, Todos, Words
from benthic.cli._markdown import Markdown, last_lines, split_settled
from benthic.cli._status import Status
from benthic.cli._terminal import no_echo

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


@dataclass
class _Running:
    call: Call
    steps: int = 0
    doing: str = ""


@dataclass
class View:
    """With `answer_apart`, the final answer is left for the caller to print."""

    console: Console
    status: Status
    answer_apart: bool = False
    _words: str = ""
    _running: dict[str, _Running] = field(default_factory=dict)
    _todos: list[Mapping[str, str]] = field(default_factory=list)
    _last_printed: str = ""
    _started: float = field(default_factory=time.monotonic)
    _live: Live | None = None

    @contextmanager
    def showing(self) -> Iterator[None]:
        try:
            with no_echo():
                self._start()
                yield
        finally:
            self._stop()
            if not self.answer_apart:
                self._settle_words()
            self._settle_plan()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Give the terminal over to a question."""
        self._stop()
        self._print("question")
        yield
        self._start()

    async def show(self, event: Event) -> None:
        match event:
            case Words(text):
                self._words += text
            case Replied(message, agent):
                self.status.note(event)
                if agent is None and (message.tool_calls or not self.answer_apart):
                    self._settle_words()
            case Call(name=name) if name not in _describe.PLANNING:
                self._call(event)
            case Todos(items):
                self._todos = items
                if not self.console.is_interactive or all(item["status"] == "completed" for item in items):
                    self._settle_plan()
            case Spent(usage):
                self.status.account(usage)
            case Notice(text, voids, reopens):
                if voids:
                    self._words = ""
                if reopens:
                    self._settle_words()
                self._print("line", Text(_describe.one_line(text), "yellow"))

    def _call(self, call: Call) -> None:
        subject = _describe.subject(call.name, call.args)
        if call.agent is None and call.result is None:
            self._running[call.id] = _Running(call)
        elif call.agent is None:
            steps = self._running.pop(call.id, _Running(call)).steps
            note = _describe.result(call) or (_describe.count(steps, "step") if steps else "")
            self._print("line", self._line(_mark(call), call.name, subject, note))
        elif task := self._running.get(call.agent):
            if call.result is None:
                task.doing = f"{call.name} {subject}"
                return
            task.steps += 1
            # A subagent's reads only pass by, but what it changes stays on record.
            if call.name not in ("ls", "read_file", "glob", "grep") or not self.console.is_interactive:
                mark = Text.assemble(_mark(call), " ", (f"{_agent_name(task.call)} ›", "magenta"))
                self._print("line", self._line(mark, call.name, subject, _describe.result(call)))

    def _line(self, mark: Text, name: str, subject: str, note: str) -> Text:
        """A call in one line. The subject gives way to the note, down to half of the width."""
        width = self.console.width
        line = Text.assemble(mark, " ", (_describe.one_line(name), "bold"), " ", subject)
        tail = f" · {note}" if note else ""
        line.truncate(max(width - cell_len(tail), width // 2), overflow="ellipsis")
        line.append(tail, "dim")
        line.truncate(width, overflow="ellipsis")
        return line

    def _settle_words(self) -> None:
        words, self._words = self._words, ""
        self._print_words(words)

    def _settle_plan(self) -> None:
        todos, self._todos = self._todos, []
        if todos:
            self._print("plan", *_describe.todo_lines(todos))

    def _print_words(self, words: str) -> None:
        if words.strip():
            self._print("words", Segments(_flat(self._render(words))))

    def _render(self, words: str) -> list[list[Segment]]:
        lines = self.console.render_lines(Markdown(words), pad=False)
        filled = [n for n, line in enumerate(lines) if any(segment.text.strip() for segment in line)]
        return lines[filled[0] : filled[-1] + 1] if filled else []

    def _print(self, kind: str, *parts: RenderableType) -> None:
        """Print for good, with a blank line between things that aren't one list."""
        gap = self._last_printed and not kind == self._last_printed == "line"
        self._last_printed = kind
        self.console.print(*[Text()] * bool(gap), *parts, sep="\n", end="\n" if gap or parts else "")

    def _start(self) -> None:
        if self.console.is_interactive:
            # Rich's own refresh runs in a thread, and can erase lines that are printed meanwhile.
            self._live = Live(
                self, console=self.console, transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start()
            self._redraw(self._live)

    def _redraw(self, live: Live) -> None:
        if live is not self._live:
            return
        if not self.answer_apart:
            settled, self._words = split_settled(self._words)
            self._print_words(settled)
        live.refresh()
        asyncio.get_running_loop().call_later(0.1, self._redraw, live)

    def _stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        seconds = time.monotonic() - self._started
        spinner = Text(_SPINNER[int(seconds * 10) % len(_SPINNER)], "cyan")
        below: list[Text] = []
        for running in list(self._running.values()):
            call, steps = running.call, _describe.count(running.steps, "step") if running.steps else ""
            below.append(self._line(spinner, call.name, _describe.subject(call.name, call.args), steps))
            if running.doing:
                below.append(Text(f"    {running.doing}", "dim"))
        if self._todos:
            below += [Text(), *_describe.todo_lines(self._todos)]
        clock = f" {seconds:.0f}s · "
        facts = self.status.line(console.width - len(clock) - 1, "Ctrl-C stops")
        below += [Text(), Text.assemble(spinner, (clock + facts, "dim"))]
        words = self._render(last_lines(self._words, console.height))
        lines = [[], *words] if words and self._last_printed else words
        for text in below:
            text.truncate(console.width, overflow="ellipsis")
            lines += console.render_lines(text, pad=False)
        # What scrolls off the top can't be redrawn.
        yield from _flat(lines[-max(console.height - 2, 1) :])


def _flat(lines: list[list[Segment]]) -> list[Segment]:
    return [segment for line in lines for segment in (*line, Segment.line())]


def _mark(call: Call) -> Text:
    return Text("✗", "red") if _describe.failed(call) else Text("●", "green")


def _agent_name(task: Call) -> str:
    return _describe.one_line(task.args.get("subagent_type", "subagent"))
