"""`benthic` with no subcommand: a chat in the current folder."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from prompt_toolkit.patch_stdout import patch_stdout
from rich.text import Text

from benthic import __version__
from benthic.cli.chat.ask import TerminalFrontend, read_line
from benthic.cli.chat.prompt import Prompt, parse_command, prompts_on
from benthic.cli.chat.slash import Commands
from benthic.cli.chat.terminal import console, drop_typed_keys, interruptible, no_echo
from benthic.cli.chat.view import Status, View
from benthic.cli.commands.run import UNVERIFIED, why_stopped
from benthic.cli.common import Failure, Interrupted, safe, short_path
from benthic.cli.session import trust
from benthic.cli.session.session import Session, open_session


async def run_chat(flags: Mapping[str, Any], thread_id: str | None, first_message: str | None = None) -> int:
    try:
        await _offer_trust(Path.cwd())
    except Interrupted:
        return 130
    async with open_session(Path.cwd(), flags, thread_id) as session:
        with prompts_on(sys.stdout), no_echo():
            await _Chat(session).loop(first_message)
    return 0


async def _offer_trust(folder: Path) -> None:
    """Ask whether to trust the folder, if its files ask for anything that takes trust."""
    if trust.is_trusted(folder):
        return
    requests = trust.trust_requests(folder)
    if not requests:
        return
    drop_typed_keys()
    console().print("This folder's own files ask for:", *(f"  {safe(line)}" for line in requests), sep="\n")
    if (await read_line("Trust this folder? [y/N] ")).strip().lower() in ("y", "yes"):
        trust.set_trusted(folder, True)


class _Chat:
    def __init__(self, session: Session) -> None:
        self.session, self.console, self.status = session, console(), Status(session)
        self.commands = Commands(session, self.console, self.status, self._turn)

    async def loop(self, first_message: str | None) -> None:
        self._greet()
        await self.commands.recap()
        prompt = Prompt(self.commands.purposes, self.session.policy, self.status.line)
        with suppress(EOFError):
            if first_message:
                self.console.print(Text.assemble(("\n> ", "bold cyan"), safe(first_message)))
                await self._handle(first_message)
            while True:
                self._tell_learned()
                self.console.print()
                try:
                    with patch_stdout():
                        text = (await prompt.read()).strip()
                except Interrupted:
                    self.console.print("Ctrl-D leaves.", style="dim")
                else:
                    await self._handle(text)
        if await self.session.messages():
            self.console.print(safe(f"To resume: {self.session.command()}"), soft_wrap=True)

    async def _handle(self, text: str) -> None:
        try:
            command = parse_command(text, self.session.project.folder)
            if command:
                await interruptible(self.commands.run(*command))
            elif text:
                await interruptible(self._turn(text))
        except Interrupted:
            self.console.print("Interrupted. Say what to do instead, or /continue.", style="yellow")
        except Failure as error:
            self.console.print(safe(str(error)), style="red")

    async def _turn(self, text: str | None) -> None:
        view = View(self.console, self.status)
        self.console.print()
        if text is not None:
            self.status.new_turn()
        with view.showing():
            outcome = await self.session.turn(text, TerminalFrontend(view, self.session.policy))
        self.status.account(outcome.usage)
        if not outcome.usage.get("total_tokens"):  # the server doesn't count them
            await self.commands.measure_context()
        if outcome.verification == "unverified":
            self.console.print(UNVERIFIED, style="yellow")
        if outcome.stop_reason:
            self.console.print(f"{why_stopped(outcome.stop_reason)} Send a message to go on.", style="yellow")

    def _greet(self) -> None:
        settings = self.session.settings
        sandbox = [] if settings.sandbox == "none" else [f"{settings.sandbox} sandbox"]
        where = " · ".join(["", short_path(self.session.project.folder), *sandbox])
        self.console.print(Text.assemble((f"Benthic {__version__}", "bold cyan"), safe(where)))
        self.console.print("/help lists commands · Shift-Tab changes the mode · Ctrl-D leaves", style="dim")

    def _tell_learned(self) -> None:
        while self.session.learned:
            change = self.session.learned.pop(0)
            how = "Learned" if change.status == "applied" else "Awaits approval (/memory pending)"
            self.console.print(safe(f"{how}: {change.summary}"), style="magenta")
