"""Commands that the user runs, and not the model: `!command`, and a custom command's inline ones."""

from collections.abc import Callable

from benthic._backend_core.jobs import Listener, listening
from benthic.cli.common import Failure
from benthic.cli.session.project import Project
from benthic.text.terminal import plain

_MAX_CHARACTERS = 30_000  # of one command's output, for the model
_SECONDS = 24 * 3600  # the user is there to press Ctrl-C
_NOTE = (
    "Before that message, the user ran a command themselves.\n"
    "<command>{command}</command>\n<output>\n{output}\n</output>"
)


async def output_of(project: Project, command: str, timeout: int | None = None) -> tuple[str, int | None]:
    """Run a command where the agent's run, with no input. Gives its output, for the model, and its status."""
    done = await project.backend.aexecute(command, timeout=timeout)
    output, half = plain(done.output).rstrip(), _MAX_CHARACTERS // 2
    if len(output) > _MAX_CHARACTERS:
        output = f"{output[:half]}\n[... the middle is left out ...]\n{output[-half:]}"
    return output, done.exit_code


async def run_typed(project: Project, command: str, notes: list[str], show: Callable[[str], None]) -> None:
    """Run `!command`, show its lines as they come, and add its output to `notes`, for the next message."""
    if not command:
        raise Failure("Write a command after the !, as in: !git status")
    lines, output = _Lines(command, show), None
    try:
        with listening(lines):
            output, status = await output_of(project, command, _SECONDS)
    finally:
        if output is None:
            output = f"{plain(lines.latest)}\n[The user stopped it.]"
        note = _NOTE.format(command=command, output=output)
        notes.append(note)
    if not lines.latest:  # it printed nothing, or couldn't start
        show(output)
    elif status:
        show(f"Exit code: {status}")


class _Lines(Listener):
    """Shows a command's output in whole lines, and keeps the end of it."""

    def __init__(self, command: str, show: Callable[[str], None]) -> None:
        super().__init__(command, None, lambda _: None)
        self.latest = ""
        self._show, self._unshown = show, ""

    def _add(self, text: str) -> None:
        self.latest = (self.latest + text)[-_MAX_CHARACTERS:]
        self._unshown += text

    def flush(self, *, final: bool = False) -> None:
        whole, newline, rest = self._unshown.rpartition("\n")
        if rest and (final or len(rest) > _MAX_CHARACTERS):
            self._show(plain(self._unshown))
            self._unshown = ""
        elif newline:
            self._show(plain(whole))
            self._unshown = rest
