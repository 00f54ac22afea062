"""Applies the command's policy inside the agent."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.types import Command

from benthic._core import keys
from benthic._core.errors import Refusal
from benthic._core.middleware import with_note
from benthic._core.scope import in_scope
from benthic._core.traits import CHANGES, DEFAULT_TRAITS, READS
from benthic._files.files import OtherShell
from benthic.cli.common import Failure
from benthic.cli.session.approvals.modes import HOW_TO_LEAVE
from benthic.cli.session.approvals.policy import OUTSIDE_SANDBOX, PROPOSE_PLAN, Policy
from benthic.middleware.tool_search import dispatched_call

# What programs say when they meet the sandbox's walls.
_BLOCKED = re.compile(
    r"read-only file system|resource busy|network is unreachable|name resolution|could not resolve"
    r"|name or service not known|EAI_AGAIN|ENOTFOUND|ENETUNREACH|EROFS|dns error|bad address"
    r"|command not found",
    re.IGNORECASE,
)
_SANDBOX_NOTE = f"[This ran in the sandbox, which has no network and shows few files. {HOW_TO_LEAVE}]"
_PRIVATE_NOTE = "If it is the user's own server, they can allow it with --allow-hosts HOST:PORT."
_MOVED_OUTSIDE = "this path now leads outside the project. Call again, and the user will be asked."
_NOW_ASKS = "not run, because this call has come to need approval. Call again, and the user will be asked."


class Gate(AgentMiddleware[Any, Any, Any]):
    """Records on each reply which of its calls the policy allows or refuses, so that those cause no pause.

    The approval step runs again on resume, perhaps in another mode or process, and must then ask about
    the same calls. So it reads this record and not the policy.

    In auto mode it also sends commands to the sandbox.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        # Facts about the machine are gathered by a command, too.
        with in_scope(await self._shell(self.policy.mode == "auto", refresh=False)):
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
        name, args = request.tool_call["name"], request.tool_call["args"]
        is_auto = self.policy.mode == "auto"
        reason = await asyncio.to_thread(self._refusal, request)
        is_auto |= self.policy.mode == "auto"  # it may have been entered meanwhile, and have allowed the call
        if reason is not None:
            return Refusal(reason, "denied").result(name, request.tool_call["id"])
        if self.policy.is_fetch(name):
            return await self._fetch(request, handler)
        if is_auto and name == "execute" and args.get(OUTSIDE_SANDBOX) and _decision_on(request):
            assert self.policy.sandbox is not None
            with in_scope(OtherShell(self.policy.sandbox.host)):
                return await handler(request)
        try:
            shell = await self._shell(is_auto, refresh=name == "execute")
        except Failure as error:
            return Refusal(f"Nothing ran. {error}").result(name, request.tool_call["id"])
        with in_scope(shell):
            result = await handler(request)
        if is_auto and name == "execute" and isinstance(result, ToolMessage):
            self.policy.sandboxed_jobs.update(
                job["id"] for job in result.response_metadata.get(keys.JOBS, ())
            )
            if _BLOCKED.search(result.text) and "[Command succeeded" not in result.text:
                return with_note(result, _SANDBOX_NOTE)
        return result

    async def _shell(self, is_auto: bool, *, refresh: bool) -> OtherShell:
        if not is_auto:
            return OtherShell(None)
        if self.policy.sandbox is None:
            raise Failure("Auto mode needs a sandbox, and this session has none.")
        ready = self.policy.sandbox.ready
        return OtherShell(await asyncio.to_thread(ready, self.policy.folders, refresh=refresh))

    async def _fetch(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        url = request.tool_call["args"].get("url")
        tool = self.policy.hosts.tool(url, approved=_decision_on(request) is not None)
        result = await handler(request.override(tool=tool))
        if isinstance(result, ToolMessage) and result.status == "error" and "private address" in result.text:
            return with_note(result, _PRIVATE_NOTE)
        return result

    def record(self, reply: AIMessage) -> None:
        """Note on the reply what the policy makes of each of its calls."""
        calls, record = [self._real_call(call) for call in reply.tool_calls], reply.response_metadata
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

    def _real_call(self, call: ToolCall) -> ToolCall:
        """The call that a `call_tool` is about to become."""
        if call["name"] in self.policy.added_tools:
            return call
        return dispatched_call(call) or call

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
        decision = _decision_on(request)
        effect = self.policy.traits(name).effect
        is_auto_edit = effect in CHANGES and self.policy.mode == "auto"
        if decision is None and (effect == "execute" or is_auto_edit):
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
    for name in [*DEFAULT_TRAITS, *policy.middleware_tools, *policy.added_tools]:
        effect = policy.traits(name).effect
        if effect in (*READS, *CHANGES, "execute") or name in (*policy.added_tools, PROPOSE_PLAN):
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


def _decision_on(request: ToolCallRequest) -> str | None:
    """What the user, or a hook of theirs, decided about the call."""
    record, call_id = _record_of(request), request.tool_call["id"]
    if record.get(keys.HOOKED_CALLS, {}).get(call_id, {}).get("permission") == "allow":
        return "approve"
    decision: str | None = record.get(keys.DECISIONS, {}).get(call_id)
    return decision


def _record_of(request: ToolCallRequest) -> dict[str, Any]:
    reply = next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
    return reply.response_metadata
