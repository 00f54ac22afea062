"""What the user sends while a turn is under way, and stopping that turn."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from benthic import acancel, asteer, atake_back_steers
from benthic.cli.chat.prompt import parse_command
from benthic.cli.chat.terminal import console
from benthic.cli.common import Failure, safe
from benthic.cli.session.hooks.runner import Moment
from benthic.cli.session.session import Session

# These commands leave the thread alone, so they needn't wait for its turn to end.
_AT_ONCE = {"", "?", "help", "mode", "cost", "context", "diff", "jobs"}
# A message that is sent after one of these is meant for the thread as they leave it.
_CHANGES_THREAD = {"new", "clear", "threads", "resume", "fork", "undo", "rewind", "redo"}


class Steering:
    """Sorts the lines sent during one turn: a message steers it, and most commands wait for its end.

    Attributes:
        waiting: The messages that the agent hasn't taken yet.
        later: The lines to handle once the turn is over.
        stopping: Whether the user has asked to stop the turn.
    """

    def __init__(self, session: Session, run_command: Callable[[str], Coroutine[Any, Any, None]]) -> None:
        self.waiting: list[str] = []
        self.later: list[str] = []
        self.stopping = False
        self._session, self._run_command = session, run_command
        self._holds_messages = self._has_steered = self._has_ended = False
        self._in_order = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    def take(self, text: str) -> bool:
        """Take a line that the user has sent. False if it belongs to the next turn."""
        if self.stopping:
            return False
        command = parse_command(text, self._session.project.folder)
        if command is None and not self._holds_messages:
            self.waiting.append(text)
            self._start(self._steer(text))
        elif command is not None and command[0] in _AT_ONCE:
            self._start(self._run_command(text))
        else:
            self.later.append(text)
            if command is not None and command[0] in _CHANGES_THREAD:
                self._holds_messages = True
        return True

    def delivered(self, text: str) -> None:
        if text in self.waiting:
            self.waiting.remove(text)

    def stop(self) -> None:
        if not self.stopping:
            self.stopping = True
            self._start(self._cancel_runs())

    async def end(self) -> list[str]:
        """Call this when the turn is over. Returns the messages that never reached the agent."""
        self._has_ended = True
        await asyncio.gather(*self._tasks)
        self._session.steering_attachments.clear()
        if not self._has_steered:
            return []
        return await atake_back_steers(self._session.latest_agent(), self._session.config)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def _steer(self, text: str) -> None:
        """Give the agent a message, unless the user's hooks refuse it as they could any other."""
        session = self._session
        async with self._in_order:
            try:
                with session.explaining():
                    if session.hooks.has("UserPromptSubmit"):
                        await session.hooks.submit(text, Moment(await session.messages(), _say))
                    await self._attach_files(text)
                    await asteer(session.latest_agent(), session.config, text)
                self._has_steered = True
            except Failure as error:
                self.waiting.remove(text)
                await _say(f"{error}\nUp brings your message back.")

    async def _attach_files(self, text: str) -> None:
        message = self._session.new_message()
        _, *attached = await asyncio.to_thread(message.compose, text)
        self._session.steering_attachments.hold(text, attached)
        for notice in message.events:
            await _say(notice.text)

    async def _cancel_runs(self) -> None:
        """A turn has a run for each pause, and between two there is none to cancel. So keep trying."""
        while not self._has_ended:
            await acancel(self._session.latest_agent(), self._session.config)
            await asyncio.sleep(0.05)


async def _say(notice: str) -> None:
    console().print(safe(notice), style="yellow")
