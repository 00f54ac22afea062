"""A turn on the terminal. What is finished is printed once; what is under way is redrawn below it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from benthic.cli.chat import describe
from benthic.cli.chat.terminal import Markdown, last_lines, no_echo, split_settled
from benthic.cli.common import Interrupted, count, safe
from benthic.cli.session.events import (
    ASK_USER,
    Call,
    Event,
    Notice,
    Output,
    Reasoning,
    Replied,
    Spent,
    Steered,
    Todos,
    Words,
)
from benthic.cli.session.session import Session

if TYPE_CHECKING:
    from benthic.cli.chat.prompt import Prompt
    from benthic.cli.chat.steering import Steering

_TAIL_LINES = 5  # of a running command's output
_TAIL_CHARACTERS = 4000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # colours and cursor moves
_REASONING = Style(dim=True, italic=True)
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
COUNTS = ("model_calls", "input_tokens", "cached_tokens", "output_tokens")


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
        usage = event.message.usage_metadata
        if usage:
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
    counts = {key: sum(row.get(key, 0) for row in rows) for key in COUNTS}
    return {**counts, "cost_usd": None if None in costs else sum(costs)}


@dataclass
class _RunningCall:
    """A call of the main agent. For a `task`, `steps` and `doing` tell of its subagent."""

    call: Call
    steps: int = 0
    doing: Call | None = None


@dataclass
class View:
    """Draws one turn. With `answer_apart`, the final answer is left for the caller to print.

    In the chat, `prompt` draws what is under way, and `steering` has the lines that wait.
    """

    console: Console
    status: Status
    answer_apart: bool = False
    prompt: "Prompt | None" = None
    steering: "Steering | None" = None
    _words: str = ""
    _reasoning: str = ""
    _output: dict[tuple[str | None, str], str] = field(default_factory=dict)  # by agent, and call or job
    _running: dict[str, _RunningCall] = field(default_factory=dict)
    _todos: list[Mapping[str, str]] = field(default_factory=list)
    _last_printed: str = ""
    _started: float = field(default_factory=time.monotonic)
    _live: Live | None = None
    _timer: asyncio.TimerHandle | None = None
    _wants_to_ask: bool = False

    @contextmanager
    def showing(self) -> Iterator[None]:
        if self.prompt is not None:
            self._last_printed = "message"
        try:
            with nullcontext() if self.prompt else no_echo():
                self._start()
                yield
        finally:
            self._stop()
            self._flush_reasoning()
            if not self.answer_apart:
                self._flush_words()
            self._flush_plan()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Give the terminal over to a question. Raises `Interrupted` if the user has stopped the turn."""
        if self.prompt is not None:
            self._wants_to_ask = True
            await self.prompt.make_way()
            self._wants_to_ask = False
        if self.steering is not None and self.steering.stopping:
            raise Interrupted
        self._stop()
        self._print("question")
        yield
        self._start()
        if self.prompt is not None:
            await self.prompt.show()

    async def show(self, event: Event) -> None:
        match event:
            case Words(is_stop_notice=True) if self.prompt is not None:
                pass  # the chat says why the turn stopped, and how to go on
            case Words(text):
                self._flush_reasoning()
                self._words += text
            case Reasoning(text) if self.console.is_interactive:
                self._reasoning += text
            case Steered(text):
                if self.steering is not None:
                    self.steering.delivered(text)
                self._flush_words()
                self._print("message", sent_line(text))
            case Output(call_id, text, agent, job_id):
                key = (agent, job_id or call_id)
                self._output[key] = (self._output.get(key, "") + text)[-_TAIL_CHARACTERS:]
            case Replied(message, agent):
                self.status.note(event)
                if agent is None:
                    self._flush_reasoning()
                if agent is None and (message.tool_calls or not self.answer_apart):
                    self._flush_words()
            case Call(name=name) if name not in (*describe.PLANNING, ASK_USER) or describe.failed(event):
                self._show_call(event)
            case Todos(items):
                self._todos = items
                if not self.console.is_interactive or all(item["status"] == "completed" for item in items):
                    self._flush_plan()
            case Spent(usage):
                self.status.account(usage)
            case Notice(text, discards_reply, reopens_turn):
                if discards_reply:
                    self._words = self._reasoning = ""
                if reopens_turn:
                    self._flush_words()
                self._print("line", Text(describe.one_line(text), "yellow"))

    def _show_call(self, call: Call) -> None:
        subject = self._subject(call)
        self._output.pop((call.agent, call.id), None)
        if call.agent is None and call.result is None:
            self._running[call.id] = _RunningCall(call)
        elif call.agent is None:
            steps = self._running.pop(call.id, _RunningCall(call)).steps
            note = describe.result(call)
            if steps and not note:
                note = count(steps, "step")
            self._print("line", self._call_line(_result_mark(call), call.name, subject, note))
        elif call.agent in self._running:
            task = self._running[call.agent]
            if call.result is None:
                task.doing = call
                return
            task.steps += 1
            # A subagent's reads only pass by, but what it changes stays on record.
            if call.name not in ("ls", "read_file", "glob", "grep") or not self.console.is_interactive:
                mark = Text.assemble(_result_mark(call), " ", (f"{_agent_name(task.call)} ›", "magenta"))
                self._print("line", self._call_line(mark, call.name, subject, describe.result(call)))

    def _subject(self, call: Call) -> str:
        subject = describe.subject(call.name, call.args)
        if call.name == "execute":
            return subject
        return describe.from_project(subject, self.status.session.project.folder)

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

    def _flush_reasoning(self) -> None:
        reasoning, self._reasoning = self._reasoning, ""
        self._print_words(reasoning, _REASONING)

    def _flush_plan(self) -> None:
        todos, self._todos = self._todos, []
        if todos:
            self._print("plan", *describe.todo_lines(todos))

    def _print_words(self, words: str, style: Style | None = None) -> None:
        if words.strip():
            self._print("words", Segments(_join_lines(self._render(words, style))))

    def _render(self, words: str, style: Style | None = None) -> list[list[Segment]]:
        lines = self.console.render_lines(Markdown(words), style=style, pad=False)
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
        if not self.console.is_interactive:
            return
        if self.prompt is None:
            # Rich's own refresh runs in a thread, and can erase lines that are printed meanwhile.
            self._live = Live(
                self, console=self.console, transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start()
        self._redraw()

    def _redraw(self) -> None:
        settled, self._reasoning = split_settled(self._reasoning)
        self._print_words(settled, _REASONING)
        if not self.answer_apart:
            settled, self._words = split_settled(self._words)
            self._print_words(settled)
        if self._live is not None:
            self._live.refresh()
        pause = 0.1
        if self.prompt is not None:
            self.prompt.redraw()
            pause = max(pause, 5 * self.prompt.draw_seconds)  # or drawing would starve the turn
        self._timer = asyncio.get_running_loop().call_later(pause, self._redraw)

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._live is not None:
            self._live.stop()
            self._live = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        clock = f" {time.monotonic() - self._started:.0f}s · "
        facts = self.status.line(console.width - len(clock) - 1, "Ctrl-C stops")
        yield from self._under_way(
            [Text.assemble(self._spinner(), (clock + facts, "dim"))], console.height - 2
        )

    def above_prompt(self, rows: int) -> str:
        """What is under way and what waits, with ANSI styles, in at most `rows` lines."""
        assert self.prompt is not None and self.steering is not None
        state = "Esc stops"
        if self.steering.stopping:
            state = "Stopping…"
        elif self._wants_to_ask:
            state = "A question waits for a pause in your typing"
        footer = [
            Text.assemble(self._spinner(), (f" {time.monotonic() - self._started:.0f}s · {state}", "dim"))
        ]
        waiting = {
            "waiting": self.steering.waiting,
            "after this turn": self.steering.later + self.prompt.sent,
        }
        for label, lines in waiting.items():
            footer += [Text.assemble((f"↳ {label}: ", "dim"), describe.one_line(line)) for line in lines]
        with self.console.capture() as drawn:
            self.console.print(Segments(self._under_way(footer, rows)), end="")
        return drawn.get()

    def _under_way(self, footer: list[Text], rows: int) -> list[Segment]:
        """The unfinished text, the running calls, the plan and then `footer`, cut from the top to `rows`."""
        lines: list[list[Segment]] = []
        for text, style in ((self._reasoning, _REASONING), (self._words, None)):
            if text.strip():
                lines += [[], *self._render(last_lines(text, rows), style)]
        below = [line for running in self._running.values() for line in self._running_lines(running)]
        if below and (lines or self._last_printed not in ("", "line")):
            below.insert(0, Text())
        if self._todos:
            below += [Text(), *describe.todo_lines(self._todos)]
        for line in (*below, Text(), *footer):
            line.truncate(self.console.width, overflow="ellipsis")
            lines += self.console.render_lines(line, pad=False)
        # What scrolls off the top can't be redrawn.
        return _join_lines(lines[-max(rows, 1) :])

    def _running_lines(self, running: _RunningCall) -> list[Text]:
        """A call's line, then what its subagent is doing, then the end of the command's output."""
        call = running.call
        steps = count(running.steps, "step") if running.steps else ""
        line = self._call_line(self._spinner(), call.name, self._subject(call), steps)
        details = []
        if running.doing is not None:
            call = running.doing
            details.append(f"{describe.one_line(call.name)} {self._subject(call)}")
        details += _tail(self._output.get((call.agent, str(call.args.get("job_id", call.id))), ""))
        return [line, *(Text(f"    {detail}", "dim") for detail in details)]

    def _spinner(self) -> Text:
        return Text(_SPINNER[int((time.monotonic() - self._started) * 10) % len(_SPINNER)], "cyan")


def sent_line(text: str) -> Text:
    """A line of the user's, as it stays on the screen."""
    return Text.assemble(("> ", "bold cyan"), safe(text), overflow="fold")


def _tail(output: str) -> list[str]:
    """The last lines of a command's output. Of a progress bar, which rewrites its line, only the latest."""
    lines = [line.rstrip().rpartition("\r")[2] for line in _ESCAPES.sub("", output).split("\n")]
    return [safe(line.expandtabs()) for line in lines if line][-_TAIL_LINES:]


def _join_lines(lines: list[list[Segment]]) -> list[Segment]:
    return [segment for line in lines for segment in (*line, Segment.line())]


def _result_mark(call: Call) -> Text:
    return Text("✗", "red") if describe.failed(call) else Text("●", "green")


def _agent_name(task: Call) -> str:
    return describe.one_line(task.args.get("subagent_type", "subagent"))
