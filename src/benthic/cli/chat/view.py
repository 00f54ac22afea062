"""A turn on the terminal. What is finished is printed once; what is under way is redrawn below it."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from benthic.cli.chat import describe
from benthic.cli.chat.terminal import Markdown, last_lines, no_echo, split_settled
from benthic.cli.session.events import Call, Event, Notice, Replied, Spent, Todos, Words
from benthic.cli.session.session import Session

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_COUNTS = ("model_calls", "input_tokens", "cached_tokens", "output_tokens")


@dataclass
class Status:
    """What a chat has used so far, and the status line that says it. `context` is the window's tokens."""

    session: Session
    context: int = 0
    _turns: list[Mapping[str, Any]] = field(default_factory=lambda: [{}])
    _unaccounted: int = 0

    def new_turn(self) -> None:
        self._turns.append({})

    def note(self, event: Replied) -> None:
        """Count a reply at once: a subagent's comes into the run's own account only later."""
        if usage := event.message.usage_metadata:
            self._unaccounted += usage["total_tokens"]
            if event.agent is None:
                self.context = usage["total_tokens"]

    def account(self, usage: Mapping[str, Any]) -> None:
        """Replace the current turn's counts with the run's own."""
        self._turns[-1], self._unaccounted = usage.get("agents", {}), 0

    def agents(self) -> dict[str, dict[str, Any]]:
        """The counts of each agent, and last of all under "total"."""
        names = dict.fromkeys(name for turn in self._turns for name in turn)
        rows = {name: _sum_usage([turn[name] for turn in self._turns if name in turn]) for name in names}
        return {**rows, "total": _sum_usage(list(rows.values()))}

    def line(self, width: int, *extras: str) -> str:
        """The status line. To fit `width`, it drops the start of the model's name and then the extras."""
        total, window = self.agents()["total"], self.session.window
        used = describe.tokens(self.context) + (f"/{describe.tokens(window)}" if window else "")
        spent = total["input_tokens"] + total["output_tokens"] + self._unaccounted
        facts = [
            f"context {used}",
            describe.spent(spent, total["model_calls"]),
            describe.cost(total["cost_usd"]),
        ]
        model = describe.one_line(self.session.settings.model or "scripted")
        mode, short = self.session.policy.mode, model.rpartition("/")[2].split(":", 1)[-1]
        for parts in ([mode, model, *facts, *extras], [mode, short, *facts, *extras], [mode, short, *facts]):
            line = " · ".join(parts)
            if cell_len(line) <= width:
                return line
        return " · ".join([mode, *facts, short])


def _sum_usage(rows: list[Mapping[str, Any]]) -> dict[str, Any]:
    costs: list[Any] = [row.get("cost_usd") for row in rows]
    counts = {key: sum(row.get(key, 0) for row in rows) for key in _COUNTS}
    return {**counts, "cost_usd": None if None in costs else sum(costs)}


@dataclass
class _RunningCall:
    """A call of the main agent. For a `task`, `steps` and `doing` tell of its subagent."""

    call: Call
    steps: int = 0
    doing: str = ""


@dataclass
class View:
    """Draws one turn. With `answer_apart`, the final answer is left for the caller to print."""

    console: Console
    status: Status
    answer_apart: bool = False
    _words: str = ""
    _running: dict[str, _RunningCall] = field(default_factory=dict)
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
                self._flush_words()
            self._flush_plan()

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
                    self._flush_words()
            case Call(name=name) if name not in describe.PLANNING:
                self._show_call(event)
            case Todos(items):
                self._todos = items
                if not self.console.is_interactive or all(item["status"] == "completed" for item in items):
                    self._flush_plan()
            case Spent(usage):
                self.status.account(usage)
            case Notice(text, discards_reply, reopens_turn):
                if discards_reply:
                    self._words = ""
                if reopens_turn:
                    self._flush_words()
                self._print("line", Text(describe.one_line(text), "yellow"))

    def _show_call(self, call: Call) -> None:
        subject = describe.subject(call.name, call.args)
        if call.agent is None and call.result is None:
            self._running[call.id] = _RunningCall(call)
        elif call.agent is None:
            steps = self._running.pop(call.id, _RunningCall(call)).steps
            note = describe.result(call) or (describe.count(steps, "step") if steps else "")
            self._print("line", self._call_line(_result_mark(call), call.name, subject, note))
        elif call.agent in self._running:
            task = self._running[call.agent]
            if call.result is None:
                task.doing = f"{call.name} {subject}"
                return
            task.steps += 1
            # A subagent's reads only pass by, but what it changes stays on record.
            if call.name not in ("ls", "read_file", "glob", "grep") or not self.console.is_interactive:
                mark = Text.assemble(_result_mark(call), " ", (f"{_agent_name(task.call)} ›", "magenta"))
                self._print("line", self._call_line(mark, call.name, subject, describe.result(call)))

    def _call_line(self, mark: Text, name: str, subject: str, note: str) -> Text:
        """A call in one line. The subject gives way to the note, down to half of the width."""
        width = self.console.width
        line = Text.assemble(mark, " ", (describe.one_line(name), "bold"), " ", subject)
        tail = f" · {note}" if note else ""
        line.truncate(max(width - cell_len(tail), width // 2), overflow="ellipsis")
        line.append(tail, "dim")
        line.truncate(width, overflow="ellipsis")
        return line

    def _flush_words(self) -> None:
        words, self._words = self._words, ""
        self._print_words(words)

    def _flush_plan(self) -> None:
        todos, self._todos = self._todos, []
        if todos:
            self._print("plan", *describe.todo_lines(todos))

    def _print_words(self, words: str) -> None:
        if words.strip():
            self._print("words", Segments(_join_lines(self._render(words))))

    def _render(self, words: str) -> list[list[Segment]]:
        lines = self.console.render_lines(Markdown(words), pad=False)
        filled = [n for n, line in enumerate(lines) if any(segment.text.strip() for segment in line)]
        return lines[filled[0] : filled[-1] + 1] if filled else []

    def _print(self, kind: str, *parts: RenderableType) -> None:
        """Print for good, with a blank line between things that aren't one list."""
        continues_list = kind == "line" and self._last_printed == "line"
        if self._last_printed and not continues_list:
            parts = (Text(), *parts)
        self._last_printed = kind
        self.console.print(*parts, sep="\n", end="\n" if parts else "")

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
            call = running.call
            steps = describe.count(running.steps, "step") if running.steps else ""
            below.append(self._call_line(spinner, call.name, describe.subject(call.name, call.args), steps))
            if running.doing:
                below.append(Text(f"    {running.doing}", "dim"))
        if self._todos:
            below += [Text(), *describe.todo_lines(self._todos)]
        clock = f" {seconds:.0f}s · "
        facts = self.status.line(console.width - len(clock) - 1, "Ctrl-C stops")
        below += [Text(), Text.assemble(spinner, (clock + facts, "dim"))]
        words = self._render(last_lines(self._words, console.height))
        lines = [[], *words] if words and self._last_printed else words
        for text in below:
            text.truncate(console.width, overflow="ellipsis")
            lines += console.render_lines(text, pad=False)
        # What scrolls off the top can't be redrawn.
        yield from _join_lines(lines[-max(console.height - 2, 1) :])


def _join_lines(lines: list[list[Segment]]) -> list[Segment]:
    return [segment for line in lines for segment in (*line, Segment.line())]


def _result_mark(call: Call) -> Text:
    return Text("✗", "red") if describe.failed(call) else Text("●", "green")


def _agent_name(task: Call) -> str:
    return describe.one_line(task.args.get("subagent_type", "subagent"))
