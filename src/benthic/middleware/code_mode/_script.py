"""A script in the place of a model: each of its calls is a reply, and each result lets it go on.

The interpreter's memory is never stored. After a pause or a crash the script runs again from its start, and
the calls that it has already made get their stored results. So a later version of Monty can go on too.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from benthic._core import keys
from benthic._core.asking import EDITED
from benthic._core.cancellation import is_cancelled, sleep_unless_cancelled
from benthic._core.errors import error_code
from benthic._core.io import IO
from benthic._core.media import has_media
from benthic._core.metering import RunCancelledError, seconds_left
from benthic.middleware.code_mode._interpreter import Call, End, Interpreter, Limits, Sleep

_CANCELLED = End("The user cancelled the run, which ended the script.")
_DIVERGED = End(
    "The script could not go on after its pause, because it no longer made the same calls. "
    "The agent's tools may have changed."
)


class Script:
    """One call of `run_code`.

    Attributes:
        end: How the script ended, once it has.
        calls: How many of its calls have had their result.
        notes: What people and middleware added to results, which the model must hear of.
    """

    def __init__(self, code: str, call_id: str, interpreter: Interpreter, limits: Limits) -> None:
        self._code, self._call_id, self._interpreter, self._limits = code, call_id, interpreter, limits
        self._need: Call | Sleep | End | None = None
        self._slept = 0.0
        self.end: End | None = None
        self.calls = 0
        self.notes: list[str] = []

    async def next_reply(self, io: IO, messages: Sequence[AnyMessage], started: float) -> AIMessage:
        """The script's first call that isn't in `messages`. A reply without one means that it has ended."""
        replies = [each for each in messages if keys.SCRIPT_CALL in each.response_metadata]
        results = {each.tool_call_id: each for each in messages if isinstance(each, ToolMessage)}
        if self._need is None:
            self._need = await io.run(self._interpreter.start, self._code, started)
        while not isinstance(self._need, End):
            is_replay = self.calls < len(replies)
            if isinstance(self._need, Sleep):
                self._need = await self._sleep(io, self._need.seconds, is_replay)
            elif is_replay:
                self._need = await self._answer(
                    io, self._need, replies[self.calls], results.get(self._next_id)
                )
            elif (stop := self._reason_to_stop()) is not None:
                self._need = stop
            else:
                call = {"name": self._need.name, "args": self._need.args, "id": self._next_id}
                metadata = {keys.SCRIPT_CALL: _digest(self._need)}
                return AIMessage("", tool_calls=[call], response_metadata=metadata)
        self.end = self._need
        if self.end.error and is_cancelled():
            self.end = _CANCELLED
        elif self.calls < len(replies) and not self.end.error:
            self.end = _DIVERGED
        return AIMessage("")

    @property
    def _next_id(self) -> str:
        return f"{self._call_id}_{self.calls + 1}"

    def _reason_to_stop(self) -> End | None:
        if is_cancelled():
            return _CANCELLED
        if seconds_left() == 0:
            return End("The script was stopped, because the run's budget is spent (max_seconds).")
        if self.calls >= self._limits.max_calls:
            return End(f"The script was stopped at its limit of {self._limits.max_calls} tool calls.")
        return None

    async def _sleep(self, io: IO, seconds: float, is_replay: bool) -> Call | Sleep | End:
        self._slept += seconds
        if self._slept > self._limits.timeout:
            return End(f"The script was stopped: it may sleep for {self._limits.timeout:g} seconds in all.")
        if not is_replay:
            try:
                await sleep_unless_cancelled(io, seconds)
            except RunCancelledError:
                return _CANCELLED
        return await io.run(self._interpreter.resume, None)

    async def _answer(
        self, io: IO, call: Call, reply: AnyMessage, result: ToolMessage | None
    ) -> Call | Sleep | End:
        if reply.response_metadata[keys.SCRIPT_CALL] != _digest(call):
            return _DIVERGED
        if result is None:
            return End(f"The agent's middleware did not let the call of {call.name} run.")
        self.calls += 1
        if (
            isinstance(reply, AIMessage)
            and "edit" in reply.response_metadata.get(keys.DECISIONS, {}).values()
        ):
            ran = reply.tool_calls[0]
            self.notes.append(f"The user edited call {self.calls}. It ran as {ran['name']}({ran['args']}).")
        return await io.run(self._interpreter.resume, self._value(call, result))

    def _value(self, call: Call, result: ToolMessage) -> Any:
        """What the call gives the script: what the tool returned, or an exception."""
        text = result.text.removesuffix(f"\n\n{EDITED}")
        code = error_code(result)
        if code == "rejected":  # the script may swallow the exception
            self.notes.append(f"Call {self.calls}: {text}")
        if code in ("denied", "rejected"):
            return PermissionError(text)
        if code is not None:
            return RuntimeError(text)
        if has_media(result):
            return RuntimeError(f"A script can't take this attachment. Call {call.name} directly.")
        if isinstance(result.artifact, dict) and result.artifact.get("structured_content") is not None:
            return result.artifact["structured_content"]  # from an MCP server
        kind = result.response_metadata.get(keys.SCRIPT_RESULT)
        if kind == "data" and isinstance(result.content, list):  # LangChain takes some lists for content
            return result.content
        if kind == "text" or (kind != "data" and not text.startswith(("{", "["))):
            return text
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            return text
        if end == len(text):
            return value
        if kind != "data" or not text[end:].startswith("\n"):
            return text
        self.notes.append(f"Call {self.calls}: {text[end:].strip()}")
        return value


def _digest(call: Call) -> str:
    return hashlib.sha256(json.dumps([call.name, call.args]).encode()).hexdigest()[:16]
