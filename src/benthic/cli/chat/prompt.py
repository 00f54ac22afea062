"""The chat's input line: history, completion and the status line under it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TextIO, cast

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_done
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Window
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style

from benthic.cli.common import Interrupted, home, safe
from benthic.cli.session.policy import Policy
from benthic.cli.settings import MODES

_NEVER_LISTED = {".git", ".venv", "venv", "node_modules", "__pycache__", "target"}
_MOST_FILES = 50_000
_STYLE = Style.from_dict({"prompt": "bold ansicyan", "status": "ansibrightblack"})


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
    """Send prompts to `stream`. They never ask where the cursor is, since with no answer they stall."""
    output = create_output(stream)
    if isinstance(output, Vt100_Output):
        output.enable_cpr = False
    return create_app_session(output=output)


def editing_keys() -> KeyBindings:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return keys


class Prompt:
    """Reads the user's messages. `status(columns)` gives the line that is shown under the input."""

    def __init__(
        self, commands: Callable[[], Mapping[str, str]], policy: Policy, status: Callable[[int], str]
    ) -> None:
        self._commands, self._policy = commands, policy
        keys = editing_keys()
        keys.add("s-tab")(self._next_mode)
        self._session: PromptSession[str] = PromptSession(
            [("class:prompt", "> ")],
            history=FileHistory(home() / "history"),
            key_bindings=keys,
            style=_STYLE,
            complete_while_typing=Condition(self._may_complete),
            reserve_space_for_menu=6,
            enable_open_in_editor=True,
            interrupt_exception=Interrupted,
        )
        # Unlike `bottom_toolbar`, this stays next to the input and needs no cursor position.
        line = FormattedTextControl(lambda: "\n" + status(self._session.output.get_size().columns))
        under = ConditionalContainer(Window(line, height=2, style="class:status"), ~is_done)
        cast(HSplit, self._session.layout.container).children.append(under)

    async def read(self) -> str:
        """The next message. Ctrl-D raises EOFError, and Ctrl-C `Interrupted`."""
        completer = ThreadedCompleter(Completions(self._commands, self._policy.folder))
        return await self._session.prompt_async(completer=completer, handle_sigint=False)

    def _may_complete(self) -> bool:
        """Room for the menu is kept only while this holds."""
        return bool(re.search(r"\A/|@", self._session.default_buffer.text))

    def _next_mode(self, _: KeyPressEvent) -> None:
        # "everything" is never a key press away: it takes /mode.
        modes = [mode for mode in MODES if mode != "everything"]
        current = modes.index(self._policy.mode) if self._policy.mode in modes else 0
        self._policy.mode = modes[(current + 1) % len(modes)]
