"""Applies the command's policy inside the agent."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command

from benthic._core import keys
from benthic._core.errors import Refusal
from benthic._core.middleware import with_system
from benthic._core.traits import CHANGES, DEFAULT_TRAITS, READS
from benthic.cli.session.policy import Policy

PLAN_MODE = (
    "The user has turned plan mode on, so nothing may change. Commands that only read inside the project "
    "still run, such as `git diff`, `ls` and `rg`. Read and search what you need, then reply with a plan."
)
_MOVED_OUTSIDE = "this path now leads outside the project. Call again, and the user will be asked."
_NOW_ASKS = "not run, because this command has come to need approval. Call again, and the user will be asked."


class Gate(AgentMiddleware[Any, Any, Any]):
    """Records on each reply which of its calls the policy allows or refuses, so that those cause no pause.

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
            request = with_system(request, PLAN_MODE)
        response = await handler(request)
        for reply in response.result:
            if isinstance(reply, AIMessage) and reply.tool_calls:
                await asyncio.to_thread(self.record, reply)
        return response

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        reason = await asyncio.to_thread(self._refusal, request)
        if reason is not None:
            return Refusal(reason, "denied").result(request.tool_call["name"], request.tool_call["id"])
        return await handler(request)

    def record(self, reply: AIMessage) -> None:
        """Note on the reply what the policy makes of each of its calls."""
        calls, record = reply.tool_calls, reply.response_metadata
        # Some servers give every call the same id, so what counts against one counts for all that share it.
        asked = {call["id"] for call in calls if not self.policy.allows(call["name"], call["args"])}
        record[keys.ALLOWED_CALLS] = [call["id"] for call in calls if call["id"] not in asked]
        outside = [call["id"] for call in calls if self._leaves_project(call["name"], call["args"])]
        if outside:
            record[keys.OUTSIDE_CALLS] = outside
        for call in calls:
            reason = self.policy.refusal(call["name"], call["args"])
            if reason is not None:
                record.setdefault(keys.REFUSED_CALLS, {})[call["id"]] = reason

    def _refusal(self, request: ToolCallRequest) -> str | None:
        """Why a call may not run after all.

        It is judged again, since where a path leads depends on what the reply's earlier calls have made.
        """
        call, record = request.tool_call, _record_of(request)
        name, args = call["name"], call["args"]
        reason: str | None = record.get(keys.REFUSED_CALLS, {}).get(call["id"])
        reason = reason or self.policy.refusal(name, args)
        if reason is not None:
            return reason
        decision = record.get(keys.DECISIONS, {}).get(call["id"])
        if record.get(keys.HOOKED_CALLS, {}).get(call["id"], {}).get("permission") == "allow":
            decision = "approve"
        if decision is None and self.policy.traits(name).effect == "execute":
            return None if self.policy.allows(name, args) else _NOW_ASKS
        was_shown = decision == "edit" or call["id"] in record.get(keys.OUTSIDE_CALLS, ())
        if not was_shown and self._leaves_project(name, args):
            return _MOVED_OUTSIDE
        return None

    def _leaves_project(self, name: str, args: dict[str, Any]) -> bool:
        return self.policy.outside_path(name, args) is not None and not self.policy.allows(name, args)


def interrupt_on(policy: Policy) -> dict[str, Any]:
    """Rules for the tools that change files or run commands, for added tools, and for reads outside."""
    rules = {}
    for name in [*DEFAULT_TRAITS, *policy.added_tools]:
        effect = policy.traits(name).effect
        if effect in READS or effect in CHANGES or effect == "execute" or name in policy.added_tools:
            when = _reads_outside if effect in READS else _must_ask
            rules[name] = {"allowed_decisions": ["approve", "edit", "reject"], "when": when}
    return rules


def _reads_outside(request: ToolCallRequest) -> bool:
    # A reply stored by an earlier version lists no read as allowed.
    return request.tool_call["id"] in _record_of(request).get(keys.OUTSIDE_CALLS, ())


def _must_ask(request: ToolCallRequest) -> bool:
    record = _record_of(request)
    settled = [*record.get(keys.ALLOWED_CALLS, ()), *record.get(keys.REFUSED_CALLS, ())]
    return request.tool_call["id"] not in settled


def _record_of(request: ToolCallRequest) -> dict[str, Any]:
    reply = next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
    return reply.response_metadata
