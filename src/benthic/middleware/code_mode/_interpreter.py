"""Runs a script in a Monty process, as far as the next thing that it needs from outside."""

import builtins
import keyword
import os
import re
import signal
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

_MAX_PRINTED = 1_000_000  # characters
_MAX_PAUSES = 100_000  # beside tool calls: sleeps, names looked up and refused requests
_SLEEPS = ("time.sleep", "asyncio.sleep")


@dataclass(frozen=True)
class Limits:
    timeout: float
    max_memory: int
    max_calls: int


@dataclass(frozen=True)
class Call:
    name: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class End:
    error: str | None = None


def function_names(tools: Collection[str]) -> dict[str, str]:
    """The tool for each name that a script can call. A tool's own name wins over another's stand-in."""
    functions = {}
    for tool in tools:
        name = re.sub(r"\W|^(?=\d)", "_", tool)
        functions[name] = tool
        if keyword.iskeyword(name) or hasattr(builtins, name):
            functions[name + "_"] = tool
    return functions | {tool: tool for tool in tools}


class Interpreter:
    """One script. Given the same `started` and the same answers, it does the same again.

    `start` and `resume` block. `kill` and `close` may come from another thread meanwhile.
    """

    def __init__(self, functions: Mapping[str, str], limits: Limits) -> None:
        self._functions, self._limits = functions, limits
        self._resources = ExitStack()
        self._running = threading.Lock()
        self._closed = False
        self._pid: int | None = None
        self._snapshot: Any = None
        self._printed: list[str] = []
        self._printed_size = 0

    @property
    def printed(self) -> str:
        text = "".join(self._printed)
        if self._printed_size > _MAX_PRINTED:
            return (
                f"{text}\n[{self._printed_size - _MAX_PRINTED:,} more characters were printed, and not kept.]"
            )
        return text

    def start(self, code: str, started: float) -> Call | Sleep | End:
        """`started` is the time that the script's clock shows, and the seed of its random numbers."""
        return self._run(lambda: self._session(started).feed_start(code, print_callback=self._print))

    def resume(self, answer: object) -> Call | Sleep | End:
        """Return `answer` from the call or the sleep, or raise it there if it is an exception."""
        kind = "exception" if isinstance(answer, Exception) else "return_value"
        return self._run(lambda: self._snapshot.resume({kind: answer}))

    def kill(self) -> None:
        self._closed = True
        if self._pid is not None and self._running.locked():
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)

    def close(self) -> None:
        self.kill()
        with self._running:
            self._pid = None
            self._resources.close()

    def _session(self, started: float) -> Any:
        from pydantic_monty import Monty

        pool = self._resources.enter_context(Monty(min_processes=0, max_processes=1))
        checkout = pool.checkout(
            limits={
                "max_feed_duration_secs": self._limits.timeout,
                "max_memory": self._limits.max_memory,
                "max_suspensions": self._limits.max_calls + _MAX_PAUSES,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(started, UTC),
                "random_start": {"seed": started},
                "sleep": "call_host",
            },
        )
        session = self._resources.enter_context(checkout)
        self._pid = session.worker_pid
        if self._closed:  # before there was a process to kill
            self.kill()
        return session

    def _run(self, go_on: Callable[[], Any]) -> Call | Sleep | End:
        from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError

        with self._running:
            if self._closed:
                return End("The script was stopped.")
            try:
                self._snapshot = go_on()
                return self._next_need()
            except (MontyRuntimeError, MontySyntaxError) as error:
                return End(error.display())
            except MontyError as error:
                return End(f"The interpreter stopped: {error}")

    def _next_need(self) -> Call | Sleep | End:
        """Answer the script until it ends, sleeps or calls a tool. Whatever else it asks for is refused."""
        from pydantic_monty import MontyComplete, NameLookupSnapshot

        while True:
            asked = self._snapshot
            if isinstance(asked, MontyComplete):
                if not self._printed and asked.output is not None:
                    self._print("stdout", str(asked.output))
                return End()
            if isinstance(asked, NameLookupSnapshot):
                if asked.variable_name in self._functions:
                    self._snapshot = asked.resume(value=_function_named(asked.variable_name))
                else:
                    self._snapshot = asked.resume()
            elif not asked.is_os_function:
                try:
                    return self._call(asked.function_name, asked.args, asked.kwargs)
                except (NameError, TypeError) as error:
                    self._snapshot = asked.resume({"exception": error})
            elif asked.function_name in _SLEEPS:
                return Sleep(asked.args[0])
            else:
                self._snapshot = asked.resume_not_handled()

    def _call(self, name: str, by_position: tuple[Any, ...], by_keyword: dict[str, Any]) -> Call:
        if name not in self._functions:
            raise NameError(f"name {name!r} is not defined, and is no tool that a script can call")
        if by_position:
            raise TypeError(f"{name}() takes keyword arguments only")
        try:
            return Call(self._functions[name], to_jsonable_python(by_keyword))
        except (PydanticSerializationError, ValueError) as error:
            raise TypeError(f"{name}() takes only what JSON can hold: {error}") from None

    def _print(self, stream: str, text: str) -> None:
        if self._printed_size < _MAX_PRINTED:
            self._printed.append(text[: _MAX_PRINTED - self._printed_size])
        self._printed_size += len(text)


def _function_named(name: str) -> Callable[[], None]:
    """A value for a tool that the script passes around. Monty reports a call of it under its name."""

    def function() -> None: ...

    function.__name__ = name
    return function
