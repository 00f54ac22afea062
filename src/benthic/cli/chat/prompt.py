"""The chat's input line, which stays at the bottom of the screen while the agent starts and works."""

import asyncio
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self, TextIO, cast

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import Application, create_app_session, get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching, to_filter
from prompt_toolkit.formatted_text import AnyFormattedText, to_formatted_text
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import FormattedTextControl, HSplit, Window
from prompt_toolkit.output import Output, create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import is_dumb_terminal

from benthic.cli.common import Interrupted, home, safe

LEAVE = "/exit"  # what Ctrl-D sends
# Alt and a key come as Esc and that key, in one piece. An Esc that stays alone this long is the key itself.
ESCAPE_SECONDS = 0.05
LONE_ESCAPE = Condition(lambda: not get_app().key_processor.input_queue)

_PAUSE_SECONDS = 1.5  # in typing, before a question may take the keyboard
_NEVER_LISTED = {".git", ".venv", "venv", "node_modules", "__pycache__", "target"}
_MOST_FILES = 50_000
_STYLE = Style.from_dict({"prompt": "bold ansicyan", "status": "ansibrightblack", "hint": "dim"})


def parse_command(text: str, folder: Path) -> tuple[str, str] | None:
    """The name, in lower case, and the argument of `/name argument`. The name of `!line` is "!".

    None for a message, which may start with a path such as /src/app.py, or /app.py if `folder` has that file.
    """
    if text.startswith("!"):
        return "!", text[1:].strip()
    command = re.fullmatch(r"/(\?|[\w:.-]*)(?:\s+(.*))?", text, re.DOTALL)
    if command is None or ("." in command[1] and os.path.exists(folder / command[1])):
        return None
    return command[1].lower(), command[2] or ""


class Completions(Completer):
    """`/commands` at the start of a message, and `@files` anywhere in it."""

    def __init__(self, commands: Callable[[], Mapping[str, str]], folder: Path) -> None:
        self.commands, self.folder = commands, folder

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        mention = re.search(r"(?<!\S)@(\S*)\Z", text)
        if re.fullmatch(r"/[\w:.-]*", text):
            for name, purpose in self.commands().items():
                if f"/{name}".startswith(text):
                    yield Completion(f"/{name}", -len(text), display_meta=purpose)
        elif mention:
            typed = mention[1].lower()
            matches = [path for path in self._files if typed in path.lower()]
            # First the paths with a part that starts with what was typed, then the shallow ones.
            matches.sort(key=lambda path: (f"/{typed}" not in f"/{path.lower()}", path.count("/"), path))
            for path in matches[:50]:
                yield Completion(f'"{path}"' if " " in path else path, -len(mention[1]), display=safe(path))

    @cached_property
    def _files(self) -> list[str]:
        files: list[str] = []
        for parent, folders, names in os.walk(self.folder):
            folders[:] = [
                name for name in folders if name not in _NEVER_LISTED and not name.endswith("_cache")
            ]
            prefix = f"{Path(parent).relative_to(self.folder).as_posix()}/".removeprefix("./")
            files += [prefix + name for name in names]
            if len(files) > _MOST_FILES:
                break
        return files


def prompts_on(stream: TextIO) -> AbstractContextManager[object]:
    return create_app_session(output=output_to(stream))


def output_to(stream: TextIO) -> Output:
    """An output that never asks where the cursor is, since a terminal that doesn't answer would stall it."""
    output = create_output(stream)
    if isinstance(output, Vt100_Output):
        output.enable_cpr = False
    return output


def editing_keys() -> KeyBindings:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return keys


@dataclass(frozen=True)
class Work:
    """A turn under way, as the prompt sees it.

    Attributes:
        draw: Gives what stands above the prompt, with ANSI styles, in at most so many rows.
        take: Gets each line that is sent, and says whether it took it.
        stop: Is called on Esc.
    """

    draw: Callable[[int], str]
    take: Callable[[str], bool]
    stop: Callable[[], None]


class Prompt:
    """Reads the user's lines. What is typed is kept while the prompt is hidden.

    Inside `async with`, whatever is printed while the prompt is shown goes above it.

    Attributes:
        sent: The lines that were sent and that nothing has taken yet.
        work: The turn that is under way.
        draw_seconds: How long the last redraw took.
    """

    def __init__(self, folder: Path) -> None:
        self.sent: list[str] = []
        self.work: Work | None = None
        self.draw_seconds = self._draw_began = 0.0
        self._folder = folder
        self._commands: Callable[[], Mapping[str, str]] = dict
        self._status: Callable[[int], str] = lambda _: "Starting…"
        self._next_mode: Callable[[], None] = self._note_mode_key
        self._early_mode_keys = 0
        self._is_starting, self._is_reading = True, False
        self._last_typed = 0.0
        self._drawn, self._changed = asyncio.Event(), asyncio.Event()
        self._running: asyncio.Task[str] | None = None
        self._editor: asyncio.Task[None] | None = None
        self._error: BaseException | None = None
        self._session = self._make_session()
        self._app, self._buffer = self._session.app, self._session.default_buffer
        self._printed = _Printed(self._app)
        self._redirects = ExitStack()

    async def __aenter__(self) -> Self:
        self._redirects.enter_context(redirect_stdout(cast(TextIO, _Stream(sys.stdout, self._printed))))
        self._redirects.enter_context(redirect_stderr(cast(TextIO, _Stream(sys.stderr, self._printed))))
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._redirects:
            await self.hide()
        unsent = [line for line in (*self.sent, self._buffer.text) if line.strip() and line != LEAVE]
        self._buffer.append_to_history()
        for line in unsent:
            print(safe(f"Not sent (Up brings it back next time): {line}"))

    def connect(
        self,
        commands: Callable[[], Mapping[str, str]],
        status: Callable[[int], str],
        next_mode: Callable[[], None],
    ) -> None:
        """Say that the agent is ready. `status(columns)` gives the line that is shown under the input."""
        self._commands, self._status, self._next_mode = commands, status, next_mode
        self._is_starting = False
        for _ in range(self._early_mode_keys):
            next_mode()

    async def read(self) -> str:
        """The next line that is sent. Raises EOFError if the terminal has gone."""
        self._list_files_afresh()
        self._is_reading = True
        try:
            while not self.sent:
                self._changed.clear()
                await self.show()
                if self._error is not None:
                    raise self._error
                if is_dumb_terminal():
                    await self._read_plainly()
                else:
                    await self._changed.wait()
        finally:
            self._is_reading = False
        return self.sent.pop(0)

    def take_sent(self) -> list[str]:
        sent, self.sent = self.sent, []
        return sent

    def hand_back(self, texts: Sequence[str]) -> None:
        """Put texts in the input, before what is being typed."""
        if texts:
            self._buffer.document = Document("\n".join(filter(None, [*texts, self._buffer.text])))

    def keep_stray(self, text: str) -> bool:
        """Add to the input a line that a question got in place of its answer. False for a mere slip."""
        typed = self._buffer.text.rstrip(" ")
        if not text or (not typed and " " not in text):
            return False
        self._buffer.document = Document(f"{typed} {text}".lstrip())
        return True

    # On and off the screen.

    @property
    def is_shown(self) -> bool:
        return self._running is not None

    async def show(self) -> None:
        """Draw the prompt, and take keys until `hide`. A dumb terminal gets it only in `read`."""
        self.redraw()
        if self.is_shown or self._error is not None or is_dumb_terminal():
            return
        self._drawn.clear()
        self._printed.hold()
        running = self._app.run_async(
            self._offer_completions, set_exception_handler=False, handle_sigint=False
        )
        self._running = asyncio.create_task(running)
        self._running.add_done_callback(self._ended)
        await self._drawn.wait()

    async def hide(self) -> None:
        """Take the prompt off the screen, and leave the keyboard to others."""
        running = self._running
        if running is None:
            return
        await self._drawn.wait()
        if self._editor is not None:
            await asyncio.wait([self._editor])
        if self._app.is_running and not self._app.is_done:
            self._app.exit(result="")
        await asyncio.wait([running])

    async def make_way(self) -> None:
        """Hide for a question, but not while the user types: the rest of the text would go to it."""
        await asyncio.sleep(ESCAPE_SECONDS)  # for keys that have come, and are still unread
        while self._buffer.text and time.monotonic() - self._last_typed < _PAUSE_SECONDS:
            await asyncio.sleep(0.1)
        await self.hide()

    def redraw(self) -> None:
        self._app.invalidate()

    def _ended(self, running: asyncio.Task[str]) -> None:
        self._running = None
        self._error = EOFError() if running.cancelled() else running.exception()
        self._drawn.set()
        self._changed.set()
        self._printed.release()

    async def _read_plainly(self) -> None:
        plain: PromptSession[str] = PromptSession("\n> ", interrupt_exception=Interrupted)
        try:
            self._buffer.text = await plain.prompt_async(default=self._buffer.text, handle_sigint=False)
        except Interrupted:
            print("Ctrl-D leaves.")
        else:
            self._accept(self._buffer)
        self._buffer.reset()

    # The layout.

    def _make_session(self) -> PromptSession[str]:
        session: PromptSession[str] = PromptSession(
            [("class:prompt", "> ")],
            history=FileHistory(home() / "history"),
            key_bindings=self._keys(),
            style=_STYLE,
            include_default_pygments_style=False,
            placeholder=self._hint,
            complete_while_typing=Condition(self._may_complete),
            reserve_space_for_menu=6,
            enable_suspend=True,
            erase_when_done=True,
        )
        session.app.ttimeoutlen = ESCAPE_SECONDS
        session.app.max_render_postpone_time = None  # it would spin while a stream keeps the loop busy
        session.app.before_render += self._before_draw
        session.app.after_render += self._after_draw
        session.app.key_processor.before_key_press += self._note_key
        session.default_buffer.accept_handler = self._accept
        session.layout.current_window.dont_extend_height = to_filter(True)
        # Unlike `bottom_toolbar`, the status line stays next to the input and needs no cursor position.
        under = FormattedTextControl(lambda: "\n" + self._status(session.output.get_size().columns))
        rows = cast(HSplit, session.layout.container).children
        rows.insert(0, Window(FormattedTextControl(self._above), dont_extend_height=True))
        rows.append(Window(under, height=2, style="class:status"))
        return session

    def _before_draw(self, _: object) -> None:
        self._draw_began = time.monotonic()

    def _after_draw(self, _: object) -> None:
        self.draw_seconds = time.monotonic() - self._draw_began
        self._drawn.set()

    def _above(self) -> AnyFormattedText:
        """The turn under way, or the lines that wait to be read; and then an empty row."""
        size = self._app.output.get_size()
        if self.work is not None:
            typed = sum(len(line) // size.columns + 1 for line in self._buffer.document.lines)
            if self._may_complete():
                typed = max(typed, self._session.reserve_space_for_menu)
            characters = to_formatted_text(ANSI(self.work.draw(max(size.rows - typed - 4, 1))))
            runs = groupby(characters, key=lambda character: character[0])
            return [(style, "".join(character[1] for character in run)) for style, run in runs]
        waiting = [f"↳ {safe(' '.join(line.split()))}\n" for line in self.sent[-5:]]
        return [("class:hint", "".join(["\n", *waiting]) if waiting else "")]

    def _hint(self) -> AnyFormattedText:
        if self.work is not None:
            return [("class:hint", "Type to steer")]
        if self.sent or not (self._is_reading or self._is_starting):
            return [("class:hint", "…")]
        return ""

    def _may_complete(self) -> bool:
        """Room for the menu is kept only while this holds."""
        return bool(re.search(r"\A/|@", self._buffer.text))

    def _offer_completions(self) -> None:
        self._list_files_afresh()
        if self._may_complete():
            self._buffer.start_completion()

    def _list_files_afresh(self) -> None:
        self._session.completer = ThreadedCompleter(Completions(self._commands, self._folder))

    # The keys.

    def _keys(self) -> KeyBindings:
        keys = editing_keys()
        is_working = Condition(lambda: self.work is not None)
        is_empty = Condition(lambda: not self._buffer.text)
        keys.add("s-tab")(lambda _: self._next_mode())
        keys.add("escape", filter=~is_searching & (is_working | has_completions), eager=LONE_ESCAPE)(
            self._escape
        )
        keys.add("c-c", filter=~is_searching)(self._interrupt)
        keys.add("c-d", filter=~is_searching & is_empty)(lambda _: self._send(LEAVE))
        keys.add("c-x", "c-e", filter=~is_searching)(self._open_editor)
        return keys

    def _accept(self, buffer: Buffer) -> bool:
        if buffer.text.strip():
            self._send(buffer.text.strip())
        return False  # the input is emptied

    def _send(self, line: str) -> None:
        if self.work is None or not self.work.take(line):
            self.sent.append(line)
            self._changed.set()

    def _escape(self, _: KeyPressEvent) -> None:
        if self._buffer.complete_state:
            self._buffer.cancel_completion()
        elif self.work is not None:
            self.work.stop()

    def _interrupt(self, _: KeyPressEvent) -> None:
        if self.work is not None or (self._is_starting and not self._buffer.text):
            signal.raise_signal(signal.SIGINT)  # as the terminal would, if the prompt weren't reading it
        elif self._buffer.text:
            self._buffer.reset(append_to_history=True)
        else:
            print("Ctrl-D leaves.")

    def _open_editor(self, _: KeyPressEvent) -> None:
        self._editor = self._buffer.open_in_editor(validate_and_handle=True)

    def _note_key(self, _: object) -> None:
        self._last_typed = time.monotonic()

    def _note_mode_key(self) -> None:
        self._early_mode_keys += 1


class _Printed:
    """Holds what any thread prints while the prompt is shown, and writes it out just before a redraw.

    prompt_toolkit's `patch_stdout` turns echo on for each write, so a key typed then would tear the screen.
    """

    def __init__(self, app: Application[str]) -> None:
        self._app = app
        self._lock = threading.RLock()
        self._held: str | None = None
        app.before_render += self._write_whole_lines

    def hold(self) -> None:
        with self._lock:
            self._held = ""

    def add(self, text: str) -> bool:
        """False if the prompt is hidden, so that the caller should write the text itself."""
        with self._lock:
            if self._held is None:
                return False
            self._held += text
        if "\n" in text:  # Rich writes "" whenever it renders, so each redraw would ask for another
            self._app.invalidate()
        return True

    def release(self) -> None:
        with self._lock:
            rest, self._held = self._held, None
            if rest:
                self._app.output.write_raw(rest)
                self._app.output.flush()

    def _write_whole_lines(self, app: Application[str]) -> None:
        with self._lock:
            lines, newline, self._held = (self._held or "").rpartition("\n")
        if newline:
            app.renderer.erase()
            app.output.write_raw(lines + newline)


class _Stream:
    """Stands in for stdout or stderr."""

    def __init__(self, stream: TextIO, printed: _Printed) -> None:
        self._stream, self._printed = stream, printed

    def write(self, text: str) -> int:
        if not self._printed.add(text):
            self._stream.write(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
