"""A turn's events as the lines of `--stream-json`."""

from dataclasses import dataclass, field
from typing import Any, assert_never

from benthic.cli.chat import describe
from benthic.cli.commands.json_lines import JsonLines
from benthic.cli.common import Failure
from benthic.cli.session import events
from benthic.cli.session.session import Action, Decision, Outcome, Session


@dataclass
class JsonFrontend:
    """Writes each event as a line. It asks nobody, so a call that needs approval pauses the thread."""

    lines: JsonLines
    answer: Decision | None = None
    """The answer, given beforehand, to the questions that a paused thread already has."""
    _running: set[tuple[str | None, str]] = field(default_factory=set)
    _usage: Any = None

    async def run_turn(self, session: Session, task: str | None) -> Outcome:
        model, folder = session.settings.model, str(session.project.folder)
        self.lines.start(session.thread_id, model, session.policy.mode, folder)
        outcome = await session.turn(task, self)
        for each in outcome.pending:
            self.lines.write(
                "approval_needed", each["name"], each["args"], each.get("agent"), each.get("diff")
            )
        return outcome

    async def ask(self, action: Action) -> Decision | None:
        return self.answer

    async def show(self, event: events.Event) -> None:
        write = self.lines.write
        match event:
            case events.Words():
                write("text", event.text)
            case events.Reasoning():
                write("reasoning", event.text)
            case events.Steered():
                write("steer", event.text)
            case events.Replied():
                self.answer = None
                write("reply", event.agent, str(event.message.text))
            case events.Call():
                self._show_call(event)
            case events.Output():
                write("command_output", event.agent, event.call_id, event.job_id, event.text)
            case events.Subagent():
                write("subagent", event.agent, event.call_id, event.name, event.description, event.status)
            case events.Todos():
                write("todos", event.items)
            case events.Spent():
                if event.usage != self._usage:
                    self._usage = event.usage
                    write("usage", event.usage)
            case events.Attached():
                write("attachment", event.name, event.kind, event.detail)
            case events.NotAttached():
                write("warning", event.text)
            case events.Notice():
                write("notice", event.text, event.discards_reply)
            case _:
                assert_never(event)
        if not self.lines.has_reader:
            raise Failure("Stopped: nobody reads the output any more.")

    def _show_call(self, call: events.Call) -> None:
        key = (call.agent, call.id)
        if call.result is not None:
            self._running.discard(key)
            self.lines.write("tool_result", *key, call.name, describe.failed(call), str(call.result.text))
        elif key not in self._running:  # a call comes again once it is approved
            self._running.add(key)
            self.lines.write("tool_call", *key, call.name, call.args)
