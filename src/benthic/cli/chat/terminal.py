"""The terminal itself: consoles, echo, signals, and Markdown in which no text is lost or obeyed."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, TypeVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax

from benthic.cli.common import Interrupted, safe

T = TypeVar("T")


def console(*, stderr: bool = False) -> Console:
    """A console on which a string is only ever text."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


async def interruptible(work: Awaitable[T]) -> T:
    """Await `work`, which a signal cancels so that its commands end too.

    Ctrl-C then raises `Interrupted`; a request to terminate, or a closed terminal, leaves the program.
    """
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    received: list[int] = []

    def cancel(number: int, _: object) -> None:
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # What `nohup` or a shell's `&` has turned off stays off.
    before = {n: signal.signal(n, cancel) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        return await task
    except asyncio.CancelledError:
        if not received:
            raise
        if received[-1] != signal.SIGINT:
            raise SystemExit(128 + received[-1]) from None
        raise Interrupted from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def no_echo() -> Iterator[None]:
    """Keep typed keys from tearing the display. They wait for the next prompt, Ctrl-D too."""
    if sys.platform == "win32" or not _in_foreground():
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stdin)
    modes = before[3] & ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(sys.stdin, termios.TCSANOW, [*before[:3], modes, *before[4:]])
    try:
        yield
    finally:
        if sys.stdin.isatty():
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def drop_typed_keys() -> None:
    """Call this before a question appears: what was typed until then is no answer to it."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    clear_typeahead(create_input())  # what the last prompt read beyond its own line
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def read_line(label: str, default: str = "") -> str:
    """One answer from the keyboard. Esc, Ctrl-C and Ctrl-D raise `Interrupted`."""
    from prompt_toolkit import PromptSession

    from benthic.cli.chat.prompt import ESCAPE_SECONDS, LONE_ESCAPE, editing_keys, prompts_on

    keys = editing_keys()
    keys.add("escape", eager=LONE_ESCAPE, filter=LONE_ESCAPE)(
        lambda event: event.app.exit(exception=Interrupted())
    )
    with prompts_on(sys.stderr):
        prompt: PromptSession[str] = PromptSession(
            [("bold", label)],
            key_bindings=keys,
            enable_open_in_editor=True,
            interrupt_exception=Interrupted,
            eof_exception=Interrupted,
        )
        prompt.app.ttimeoutlen = ESCAPE_SECONDS
        return await prompt.prompt_async(default=default, handle_sigint=False)


def _in_foreground() -> bool:
    try:
        return can_ask() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False


# Rich's own parser takes `<div>` and `Vec<T>` for HTML, and drops them.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    """Code with no frame or background, so that it copies cleanly."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        text = Syntax(code, self.lexer_name, theme="ansi_dark", background_color="default").highlight(code)
        text.rstrip()
        text.justify, text.no_wrap, text.overflow = "default", False, "fold"
        yield text


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"
            yield table


class Markdown(markdown.Markdown):
    elements: ClassVar = {
        **markdown.Markdown.elements,
        "heading_open": _Heading,
        "table_open": _Table,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False, justify="default")
        self.parsed = _PARSER.parse(text)
        _keep_as_text(self.parsed)


def _keep_as_text(tokens: Iterable[Token]) -> None:
    """Done after parsing, which can turn `&#x202e;` or a link's `%1b` into the character itself."""
    for token in tokens:
        token.content = safe(token.content)
        if token.type == "softbreak":  # a model that starts a new line means it
            token.type = "hardbreak"
        elif token.markup == "__":  # far more often `__init__.py` than bold
            token.type, token.tag, token.content = "text", "", token.markup
        if token.children:
            _keep_as_text(token.children)
            _keep_operators(token.children)


# Markdown reads emphasis into `w**2 + h**2`, `(a)*(b)*(c)` and `src/*.py or lib/*.py`. What stands on the two
# sides of the asterisks tells those apart. Scripts that have no spaces may still emphasize inside a sentence.
_NO_OPENING = re.compile(r"[\w)\]].|/[./_]", re.ASCII)
_NO_CLOSING = re.compile(r".\w|/(?:/|\.\w)", re.ASCII)


def _keep_operators(tokens: Sequence[Token]) -> None:
    """Turn a paragraph's emphasis back into asterisks wherever those are part of a formula or a pattern."""
    text, opened = " ", []
    pairs: list[tuple[Token, int, Token, int]] = []
    for token in tokens:
        if token.type in ("em_open", "strong_open"):
            opened.append((token, len(text) - 1))
        elif token.type in ("em_close", "strong_close"):
            pairs.append((*opened.pop(), token, len(text) - 1))
        else:
            text += token.content if token.type == "text" else " "
    for opening, start, closing, end in pairs:
        if _NO_OPENING.match(text, start) or _NO_CLOSING.match(text, end):
            for token in (opening, closing):
                token.type, token.tag, token.content = "text", "", token.markup


def split_settled(text: str) -> tuple[str, str]:
    """The blocks that more text can't change, and the rest."""
    lines = text.split("\n")
    blocks = _PARSER.parse("\n".join(lines[:-1]).replace("\r", " "))
    starts = [token.map[0] for token in blocks if token.level == 0 and token.map]
    cut = starts[-1] if starts else 0
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])


def last_lines(text: str, count: int) -> str:
    """The end of a text, still in its code block if it was in one."""
    lines = text.split("\n")
    fences = [line for line in lines[:-count] if line.startswith("```")]
    kept = lines[-count:]
    if len(fences) % 2 == 1:
        kept.insert(0, fences[-1])
    return "\n".join(kept)
