"""Sends an agent back when it has changed code and run no passing check since."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, Self

from langchain.agents.middleware.types import AgentState, OmitFromInput, ToolCallRequest, hook_config
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.runtime import Runtime

from benthic._core import keys
from benthic._core.checks import (
    MARK_TIME,
    ShellCommand,
    WorkStep,
    is_code,
    last_turn,
    list_changed_code,
    replay,
    verification_of,
    work_steps,
)
from benthic._core.errors import error_code
from benthic._core.io import IO
from benthic._core.middleware import Middleware, ToolHandler, ToolResult, Update, emit, map_result
from benthic._core.scope import current_scope, in_scope
from benthic._core.setup import AgentSetup
from benthic._core.traits import ToolTraits, paths_in, traits_of, traits_of_call
from benthic._files.files import Files
from benthic._langgraph.channels import NoneUntilSet
from benthic.backends.protocol import BackendProtocol

__all__ = ["VerificationMiddleware", "verification_of"]


logger = logging.getLogger(__name__)

_SOURCE = "verification"  # the `lc_source` of a reminder
_SCAN_SECONDS = 5

_UNCHECKED = "You changed {files} and have run no check since."
_FAILED = "You changed {files}, and the last check failed. Fix the cause if it is your change."
_REMINDER = (
    "{problem} Use `execute` to run {check}. Then give your whole answer again. "
    "If no check can pass, or the user asked you to run none, say so in that answer."
)
_ANY_CHECK = "the project's tests, or else the code that you changed"


@dataclass
class _Parent:
    """Collects a subagent's steps, for the call that delegated to it."""

    steps: list[WorkStep]


class _VerificationState(AgentState[Any]):
    verification: NotRequired[Annotated[str | None, OmitFromInput, NoneUntilSet]]


class VerificationMiddleware(Middleware):
    """Sends the agent back if it answers after changing code, with no passing check since.

    The result's `verification` is as `verification_of` gives it. As shared middleware it counts what
    subagents change and check as their parent's, and sends back only the parent.

    Args:
        max_reminders: How often the agent is sent back in one turn. With 0, the outcome is only reported.
        checks: Command prefixes that count as checks, beside the usual ones. The reminder names them.
        backend: Where commands run. In a deep agent, the agent's own backend is used.
    """

    state_schema = _VerificationState
    private_keys = ("verification",)

    def __init__(
        self, *, max_reminders: int = 2, checks: Sequence[str] = (), backend: BackendProtocol | None = None
    ) -> None:
        if max_reminders < 0:
            raise ValueError(f"max_reminders must not be negative, got {max_reminders}.")
        if isinstance(checks, str):
            raise TypeError(f"checks must be a list of commands, such as [{checks!r}].")
        self.max_reminders = max_reminders
        self.checks = list(checks)
        self._files = Files(backend)
        self._traits: Callable[[str], ToolTraits] = traits_of

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        bound._files = setup.files
        bound._traits = setup.traits
        return bound

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        traits, args = traits_of_call(request), request.tool_call["args"]
        steps: list[WorkStep] = []
        if traits.effect == "delegate":
            with in_scope(_Parent(steps)):
                result = await handler(request)
        elif traits.effect == "execute" and isinstance(args.get("command"), str):
            result, steps = await self._run_command(io, request, handler)
        else:
            result = await handler(request)
            code = [path for path in paths_in(traits, args) if is_code(path)]
            if code and getattr(result, "status", None) != "error":
                if traits.effect == "write":
                    steps = [{"changed": code}]
                elif traits.effect == "delete":
                    steps = [{"removed": code}]
        if not steps:
            return result
        parent = current_scope().get(_Parent)
        if parent is not None:
            parent.steps += steps  # now, in case this subagent never reaches its end

        def record(message: ToolMessage) -> ToolMessage:
            # A script's result already lists its steps, with those from before a pause.
            return message.model_copy(
                update={"response_metadata": {keys.WORK: steps, **message.response_metadata}}
            )

        return map_result(result, record)

    async def _run_command(
        self, io: IO, request: ToolCallRequest, handler: ToolHandler
    ) -> tuple[ToolResult, list[WorkStep]]:
        command = ShellCommand(request.tool_call["args"]["command"], self.checks)
        if command.only_reads:
            return await handler(request), []
        marker = await self._shell(io, MARK_TIME)
        result = await handler(request)
        changed = await self._shell(io, list_changed_code(marker[0])) if marker else []
        artifact = getattr(result, "artifact", None)
        if not isinstance(result, ToolMessage) or not isinstance(artifact, dict):
            return result, []
        step: WorkStep = {}
        if changed:
            step["changed"] = [path.removeprefix("./") for path in changed]
        if command.removed and artifact.get("exit_code") == 0:
            step["removed"] = command.removed
        passed = command.passed(artifact.get("exit_code", 1), result.text, changed_code=bool(changed))
        if passed is not None:
            step["passed"] = passed
        return result, [step] if step else []

    async def _shell(self, io: IO, command: str) -> list[str]:
        """The lines that one of our own commands prints. Its failure must not fail the agent's command."""
        if not self._files.can("execute"):
            return []
        try:
            done = await self._files.execute(io, command, _SCAN_SECONDS)
        except Exception:
            logger.info("Could not look for changed code.", exc_info=True)
            return []
        if done.exit_code != 0:
            logger.info("Could not look for changed code: %s", done.output)
            return []
        return [line for line in done.output.splitlines() if line.startswith(("/", "./"))]

    @hook_config(can_jump_to=["model"])
    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        turn = last_turn(state["messages"])
        outcome = verification_of(turn)
        parent = current_scope().get(_Parent)
        if parent is not None:
            # The steps from before a pause are only in the messages. Those since move to the end.
            steps = work_steps(turn)
            parent.steps[:] = [*(step for step in parent.steps if step not in steps), *steps]
        elif outcome == "unverified" and not state.get("stop_reason") and self._may_send_back(turn):
            files, passed = replay(work_steps(turn))
            emit(runtime, {"type": "verification", "status": "sent_back", "files": files})
            return {"messages": [self._reminder(files, passed)], "jump_to": "model"}
        if outcome == state.get("verification"):
            return None
        return {"verification": outcome}

    def _may_send_back(self, turn: Sequence[AnyMessage]) -> bool:
        if not isinstance(turn[-1], AIMessage) or not self._files.can("execute"):
            return False
        results = [each for each in turn if isinstance(each, ToolMessage)]
        commands = [each for each in results if self._traits(each.name or "").effect == "execute"]
        if commands and error_code(commands[-1]) == "rejected":
            return False  # a person has just said no
        reminders = sum(each.additional_kwargs.get(keys.SOURCE) == _SOURCE for each in turn)
        return reminders < self.max_reminders

    def _reminder(self, files: list[str], passed: bool | None) -> HumanMessage:
        named = ", ".join(files[:5])
        if len(files) > 5:
            named += f" and {len(files) - 5} more"
        problem = _UNCHECKED if passed is None else _FAILED
        check = " or ".join(f"`{each}`" for each in self.checks) or _ANY_CHECK
        text = _REMINDER.format(problem=problem.format(files=named), check=check)
        return HumanMessage(text, additional_kwargs={keys.SOURCE: _SOURCE})
