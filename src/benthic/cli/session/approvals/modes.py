"""What the model is told of the mode, and the tool with which it ends plan mode.

A change of mode is a message at the end of the conversation, and the tools are the same in every mode, so the
start of the prompt never changes.
"""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.tools import BaseTool
from pydantic import Field, create_model

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request
from benthic._core.setup import AgentSetup
from benthic._core.tools import Arguments, Context, is_built_in, make_tool
from benthic.cli.session.approvals.policy import OUTSIDE_SANDBOX, PROPOSE_PLAN, Policy

_SOURCE = "mode"  # the `lc_source` of a notice
_HEADING = "[A notice about the mode, not from the user. It replaces any earlier one]"
_ORDINARY = "Plan mode and auto mode are off. Work as usual: the user is asked where a call needs approval."
_PLAN = (
    "The user has turned plan mode on, so nothing may change. Commands that only read inside the project "
    "still run, such as `git diff`, `ls` and `rg`. Read and search what you need, then "
)
_BY_TOOL = f"call {PROPOSE_PLAN}. If the user only asked a question, just answer it."
_BY_REPLY = "reply with a plan."
_AUTO = (
    "Auto mode is on: edits and commands run unasked, and commands run in a sandbox. It has no network, and "
    "its own /tmp and localhost, which only commands reach. It writes only to the project. There, .git, "
    ".benthic, .claude, .mcp.json and benthic.toml are read-only, and show as empty folders if they don't "
    "exist, so use `mv` and not `git mv`."
)
HOW_TO_LEAVE = (
    "If a command needs more, such as `pip install` or `git commit`, call execute with the reason in "
    f"`{OUTSIDE_SANDBOX}`, and the user will be asked."
)
_FOLDERS = "The user has added these folders, which count as part of the project: {folders}"

_OUTSIDE_ARGUMENT = "Only in auto mode: why this command must leave the sandbox. The user is asked."
_PLAN_DESCRIPTION = "Only in plan mode: show the user your finished plan. If they approve, carry it out."
_APPROVED = "The user approved the plan, and plan mode is off. Carry it out now."


class _Plan(Arguments):
    plan: str = Field(description="In Markdown: what will change, where, and how you will check it.")


class Modes(Middleware):
    """Tells each agent of the mode whenever that differs from what it was last told.

    Args:
        small: Whether the profile for small models applies, whose tools stay as they are.
    """

    _updates_state = False

    def __init__(self, policy: Policy, *, small: bool) -> None:
        self._policy, self._small = policy, small
        self._execute: BaseTool | None = None
        self.tools = []
        if policy.approves_plans and not small:
            self.tools = [make_tool(PROPOSE_PLAN, _PLAN_DESCRIPTION, _Plan, self._leave_plan_mode)]

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        if setup.role == "subagent":
            bound.tools = []
        return bound

    async def _leave_plan_mode(self, io: IO, context: Context, call: _Plan) -> str:
        """The call gets this far only once it is approved."""
        if self._policy.mode == "plan":
            self._policy.mode = "ask"
        return _APPROVED

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        if not self._small:
            request = request.override(tools=[self._with_way_out(tool) for tool in request.tools])
        text = self._text()
        if text == _last_told(request.messages):
            return await handler(request)
        notice = HumanMessage(text, id=str(uuid.uuid4()), additional_kwargs={keys.SOURCE: _SOURCE})
        response = await handler(request.override(messages=[*request.messages, notice]))
        return replace(response, result=[notice, *response.result])

    def _text(self) -> str:
        lines = [_HEADING, _ORDINARY]
        if self._policy.mode == "plan":
            lines[1] = _PLAN + (_BY_TOOL if self.tools else _BY_REPLY)
        elif self._policy.mode == "auto":
            lines[1] = _AUTO if self._small else f"{_AUTO} {HOW_TO_LEAVE}"
        added = self._policy.folders[1:]
        if added:
            lines.append(_FOLDERS.format(folders=", ".join(map(str, added))))
        return "\n".join(lines)

    def _with_way_out(self, tool: Any) -> Any:
        """`execute` as the model sees it. The tool itself ignores the argument, which is for the gate."""
        if not is_built_in(tool) or tool.name != "execute":
            return tool
        if self._execute is None:
            self._execute = tool.model_copy(update={"args_schema": _with_reason(tool.args_schema)})
        return self._execute


def _with_reason(arguments: type[Arguments]) -> type[Arguments]:
    fields: dict[str, Any] = {OUTSIDE_SANDBOX: (str | None, Field(None, description=_OUTSIDE_ARGUMENT))}
    return create_model(arguments.__name__, __base__=arguments, **fields)


def _last_told(messages: Sequence[AnyMessage]) -> str:
    """The latest notice that the model still sees. With none, it takes the mode to be an ordinary one."""
    for message in reversed(messages):
        if message.additional_kwargs.get(keys.SOURCE) == _SOURCE:
            return str(message.text)
    return f"{_HEADING}\n{_ORDINARY}"
