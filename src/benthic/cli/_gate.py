"""Applies the approval policy inside the agent, so that an allowed call causes no pause."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langgraph.types import Command

from benthic._core.middleware import tool_error
from benthic.cli._policy import FILE_READS, Policy

_ALLOWED = "benthic_allowed"
_OUTSIDE = "benthic_outside"
_MOVED_OUTSIDE = "Error: this path now leads outside the project. Call again, and the user will be asked."
PLAN_MODE = (
    "The user has turned plan mode on: file changes and commands are refused. "
    "Read and search what you need, then reply with a plan."
)


class Gate(AgentMiddleware[Any, Any, Any]):
    """Records on each reply which of its calls the policy allows.

    The approval step runs again on resume, perhaps in another mode or process, and must then ask about
    the same calls. So it reads this record and not the policy.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if self.policy.mode == "plan":
            prompt = request.system_message.text if request.system_message else ""
            request = request.override(system_message=SystemMessage(f"{prompt}\n\n{PLAN_MODE}"))
        response = await handler(request)
        for reply in response.result:
            if isinstance(reply, AIMessage) and reply.tool_calls:
                await asyncio.to_thread(self._record, reply)
        return response

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        """Where `/etc/x` leads depends on what exists, which the reply's earlier calls may change."""
        call, record = request.tool_call, _last_reply(request).response_metadata
        if call["id"] in record.get(_OUTSIDE, ()) or record.get("decisions", {}).get(call["id"]) == "edit":
            return await handler(request)
        if await asyncio.to_thread(self._leaves_project, call["name"], call["args"]):
            return tool_error(request, _MOVED_OUTSIDE)
        return await handler(request)

    def _record(self, reply: AIMessage) -> None:
        calls = reply.tool_calls
        # Some servers give every call the same id, so one refusal counts for all that share it.
        refused = {call["id"] for call in calls if not self.policy.allows(call["name"], call["args"])}
        reply.response_metadata[_ALLOWED] = [call["id"] for call in calls if call["id"] not in refused]
        if outside := [call["id"] for call in calls if self._leaves_project(call["name"], call["args"])]:
            reply.response_metadata[_OUTSIDE] = outside

    def _leaves_project(self, name: str, args: dict[str, Any]) -> bool:
        return self.policy.outside(name, args) is not None and not self.policy.allows(name, args)


def interrupt_on(tools: Iterable[str]) -> dict[str, Any]:
    """Rules for `tools`, and for reads outside the project."""
    rule = {"allowed_decisions": ["approve", "edit", "reject"], "when": _must_ask}
    return dict.fromkeys([*FILE_READS, *tools], rule)


def _must_ask(request: ToolCallRequest) -> bool:
    call, record = request.tool_call, _last_reply(request).response_metadata
    if call["name"] in FILE_READS:  # a reply stored by an earlier version lists no read as allowed
        return call["id"] in record.get(_OUTSIDE, ())
    return call["id"] not in record.get(_ALLOWED, ())


def _last_reply(request: ToolCallRequest) -> AIMessage:
    return next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
