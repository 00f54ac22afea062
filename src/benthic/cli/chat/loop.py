"""The chat once its session is open: each line is a command or a turn."""

from contextlib import suppress

from rich.text import Text

from benthic import atake_back_steers
from benthic.cli.chat.ask import TerminalFrontend
from benthic.cli.chat.prompt import LEAVE, Prompt, Work, parse_command
from benthic.cli.chat.slash import Commands
from benthic.cli.chat.steering import Steering
from benthic.cli.chat.terminal import console, interruptible, no_echo
from benthic.cli.chat.view import Status, View, sent_line
from benthic.cli.commands.run import UNVERIFIED, why_stopped
from benthic.cli.common import Failure, Interrupted, safe
from benthic.cli.session.session import Outcome, Session


class Chat:
    def __init__(self, session: Session, prompt: Prompt) -> None:
        self.session, self.prompt, self.console, self.status = session, prompt, console(), Status(session)
        self.commands = Commands(session, self.console, self.status, self._turn)
        session.asks_user = session.policy.approves_plans = True

    async def loop(self) -> None:
        await self._take_up_thread()
        await self.prompt.hide()  # the terminal's modes must be its own when `no_echo` notes them
        self.prompt.connect(self.commands.purposes, self.status.line, self._next_mode)
        with no_echo():
            try:
                with suppress(EOFError):
                    while True:
                        self._tell_learned()
                        await self._handle(await self.prompt.read())
            finally:
                await self.prompt.hide()
        if await self.session.messages():
            self.console.print(safe(f"\nTo resume: {self.session.command()}"), soft_wrap=True)

    async def _take_up_thread(self) -> None:
        sandbox = self.session.settings.sandbox
        if sandbox != "none":
            self.console.print(f"Commands run in a {sandbox} sandbox.", style="dim")
        await self.commands.recap()
        # What still waited when an earlier chat was killed.
        self.prompt.hand_back(await atake_back_steers(self.session.latest_agent(), self.session.config))

    async def _handle(self, text: str) -> None:
        if text != LEAVE:
            self.console.print(Text(), sent_line(text), sep="\n")
        try:
            command = parse_command(text, self.session.project.folder)
            if command:
                await self.prompt.hide()  # a command has the terminal to itself
                await interruptible(self.commands.run(*command))
            else:
                await interruptible(self._turn(text))
        except Interrupted:
            advice = " Say what to do instead, or /continue." if await self.session.unfinished() else ""
            self.console.print(f"Interrupted.{advice}", style="yellow")
        except Failure as error:
            self.console.print(safe(str(error)), style="red")

    async def _run_in_mid_turn(self, text: str) -> None:
        command = parse_command(text, self.session.project.folder)
        assert command is not None
        self.console.print(Text(), sent_line(text), sep="\n")
        try:
            await self.commands.run(*command)
        except Failure as error:
            self.console.print(safe(str(error)), style="red")
        self.console.print()

    async def _turn(self, text: str | None) -> None:
        if text is not None:
            self.status.new_turn()
        outcome = await self._steered_turn(text)
        self.status.account(outcome.usage)
        if not outcome.usage.get("total_tokens"):  # the server doesn't count them
            await self.commands.measure_context()
        if outcome.verification == "unverified":
            self.console.print(UNVERIFIED, style="yellow")
        if outcome.stop_reason:
            self.console.print(f"{why_stopped(outcome.stop_reason)} Send a message to go on.", style="yellow")

    async def _steered_turn(self, text: str | None) -> Outcome:
        """Run a turn with the prompt live under it."""
        prompt, steering = self.prompt, Steering(self.session, self._run_in_mid_turn)
        view = View(self.console, self.status, prompt=prompt, steering=steering)
        was_shown, goes_on = prompt.is_shown, False
        try:
            with view.showing():
                prompt.work = Work(view.above_prompt, steering.take, steering.stop)
                for line in prompt.take_sent():  # these were typed ahead
                    steering.take(line)
                await prompt.show()
                outcome = await self.session.turn(text, TerminalFrontend(view, self.session.policy))
            goes_on = outcome.status == "done" and not steering.stopping
            return outcome
        finally:
            prompt.work = None
            self._pass_on(await steering.end(), steering.later, goes_on=goes_on)
            if not was_shown:
                await prompt.hide()

    def _pass_on(self, undelivered: list[str], later: list[str], *, goes_on: bool) -> None:
        """What a turn left waiting comes next. If the turn was cut short, it goes back to the user."""
        if goes_on:
            next_turn = ["\n\n".join(undelivered)] if undelivered else []
            self.prompt.sent[:0] = [*next_turn, *later]
            return
        for line in later:
            if line == LEAVE:
                self.prompt.sent.append(line)
            elif parse_command(line, self.session.project.folder):
                self.console.print(safe(f"Not run: {line}"), style="dim")
            else:
                undelivered.append(line)
        self.prompt.hand_back(undelivered)

    def _next_mode(self) -> None:
        passed_over = self.session.policy.enter_next()
        if passed_over:
            self.console.print(safe(passed_over), style="yellow")

    def _tell_learned(self) -> None:
        while self.session.learned:
            change = self.session.learned.pop(0)
            how = "Learned" if change.status == "applied" else "Awaits approval (/memory pending)"
            self.console.print(safe(f"{how}: {change.summary}"), style="magenta")
