"""Choosing a thread from a list that typing narrows. It comes before the chat's heavy imports."""

import sys
from collections.abc import Sequence

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput

from benthic.cli.chat.prompt import ESCAPE_SECONDS, output_to
from benthic.cli.common import safe
from benthic.cli.session.threads import Thread

_ROWS = 10


async def pick(threads: Sequence[Thread]) -> Thread | None:
    """The thread that the user chooses, or None if they back out."""
    return await _Picker(threads).application.run_async(handle_sigint=False)


def matching(threads: Sequence[Thread], query: str) -> list[Thread]:
    """The threads whose id or title holds every word of the query, in any case."""
    words = query.casefold().split()
    return [each for each in threads if all(word in f"{each.id} {each.title}".casefold() for word in words)]


class _Picker:
    def __init__(self, threads: Sequence[Thread]) -> None:
        self._threads, self._found, self._selected = threads, list(threads), 0
        query = Buffer(multiline=False, on_text_changed=self._search)
        label = BeforeInput("Search threads: ", "bold ansicyan")
        lines = [
            Window(BufferControl(query, input_processors=[label]), height=1),
            Window(FormattedTextControl(self._rows), dont_extend_height=True),
        ]
        output = output_to(sys.stdout)
        self.application: Application[Thread | None] = Application(
            Layout(HSplit(lines)), key_bindings=self._keys(), erase_when_done=True, output=output
        )
        self.application.ttimeoutlen = ESCAPE_SECONDS

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        steps = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -_ROWS, "pagedown": _ROWS}
        for key, step in steps.items():
            keys.add(key)(lambda _, step=step: self._move(step))
        for key in ("escape", "c-c", "c-d"):
            keys.add(key, eager=True)(lambda _: self.application.exit(result=None))
        keys.add("enter")(lambda _: self._choose())
        return keys

    def _search(self, query: Buffer) -> None:
        self._found, self._selected = matching(self._threads, query.text), 0

    def _move(self, step: int) -> None:
        self._selected = max(0, min(self._selected + step, len(self._found) - 1))

    def _choose(self) -> None:
        if self._found:
            self.application.exit(result=self._found[self._selected])

    def _rows(self) -> StyleAndTextTuples:
        height = max(1, min(_ROWS, self.application.output.get_size().rows - 3))
        first = self._selected // height * height
        shown = self._found[first : first + height]
        width = min(max((len(thread.id) for thread in shown), default=0), 24)
        rows: StyleAndTextTuples = []
        for place, thread in enumerate(shown, first):
            mark, style = ("▸", "bold") if place == self._selected else (" ", "")
            rows.append((style, safe(f"{mark} {thread.id:{width}}  {thread.age:10}  {thread.title}\n")))
        where = f"{self._selected + 1} of {len(self._found)}" if shown else "No thread matches"
        return [*rows, ("ansibrightblack", f"{where} · ↑↓ choose · Enter resumes · Esc cancels")]
