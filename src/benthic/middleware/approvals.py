"""Pauses the run so that a person can approve, edit, reject or answer tool calls."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.runtime import Runtime

from benthic._core.asking import APPROVED, EDITED, RESULT_NOTES, ask, decided, last_reply, shown_in
from benthic._core.io import IO
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    Update,
    map_result,
    with_note,
    with_update,
)
from benthic._langgraph.step import current_step
from benthic.middleware._approval_rules import ANY_DECISION, applies, parse_rule, review_config


class _Files(Protocol):
    async def _needs_approval(self, io: IO, tool_call: ToolCall) -> bool: ...
    async def _preview(self, io: IO, tool_call: ToolCall) -> str | None: ...


class ApprovalMiddleware(Middleware):
    """Asks about the tools in `interrupt_on`, with the payload of LangChain's `HumanInTheLoopMiddleware`.

    A rule is True, False or a dict with any of `allowed_decisions`, `description`, `args_schema`, `when`,
    `interrupt_before` and `interrupt_after`. With `approve_on_resume`, resuming with None approves.
    """

    _name = "HumanInTheLoopMiddleware"  # paused threads store the node's name

    def __init__(self, interrupt_on: Mapping[str, Any], *, approve_on_resume: bool = False) -> None:
        rules = {name: parse_rule(name, given) for name, given in interrupt_on.items()}
        self.interrupt_on = {name: rule for name, rule in rules.items() if rule is not None}
        self.approve_on_resume = approve_on_resume
        # What create_deep_agent knows of the agent, and a plain create_agent doesn't tell.
        self._files: _Files | None = None
        self._tools: frozenset[str] | None = None
        self._offers: Callable[[str], bool] = lambda name: True

    def _within(self, files: _Files | None, tools: frozenset[str], offers: Callable[[str], bool]) -> Self:
        other = copy.copy(self)
        other._files, other._tools, other._offers = files, tools, offers
        return other

    def _together_with(self, given: AgentMiddleware[Any, Any, Any]) -> list[AgentMiddleware[Any, Any, Any]]:
        """These rules and those of a user's middleware of the same name: neither lifts the other's."""
        if isinstance(given, ApprovalMiddleware):
            both = copy.copy(given)
            both.interrupt_on = {**self.interrupt_on, **given.interrupt_on}
            both.approve_on_resume |= self.approve_on_resume
            return [both]
        renamed = copy.copy(self)
        renamed._name = "ApprovalMiddleware"
        return [given, renamed]

    @property
    def name(self) -> str:
        return self._name

    async def _after_reply(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        reply, results = last_reply(state["messages"])
        if reply is None:
            return None
        calls = [call for call in reply.tool_calls if call["id"] not in results]
        asked = [call for call in calls if await self._needs_approval(io, call, state, runtime)]
        decisions: dict[str | None, Any] = {}
        if (question := current_step().question()) is not None:
            # The answer is to what was shown then, whatever the rules would ask about now.
            decisions = {call["id"]: {"type": "unasked"} for call in asked}
            asked = shown_in(calls, question) or asked
        if not asked:
            return None
        rules = [self.interrupt_on.get(call["name"], ANY_DECISION) for call in asked]
        answers = ask(
            [
                await self._request(io, call, rule, state, runtime)
                for call, rule in zip(asked, rules, strict=True)
            ],
            [review_config(call, rule) for call, rule in zip(asked, rules, strict=True)],
            approve_on_resume=self.approve_on_resume,
            tools=self._tools,
        )
        decisions.update((call["id"], answer) for call, answer in zip(asked, answers, strict=True))
        return {"messages": decided(reply, decisions)}

    async def _needs_approval(self, io: IO, call: ToolCall, state: Any, runtime: Runtime[Any]) -> bool:
        if not self._offers(call["name"]):
            return False
        rule = self.interrupt_on.get(call["name"])
        if rule is not None and rule.get("interrupt_before", True) and applies(rule, call, state, runtime):
            return True
        return self._files is not None and await self._files._needs_approval(io, call)

    async def _request(
        self, io: IO, call: ToolCall, rule: Mapping[str, Any], state: Mapping[str, Any], runtime: Runtime[Any]
    ) -> dict[str, Any]:
        request: dict[str, Any] = {"name": call["name"], "args": call["args"]}
        if self._files is not None and (diff := await self._files._preview(io, call)):
            request["diff"] = diff
        description = rule.get("description")
        if description is None:
            details = f"\n{request['diff']}" if "diff" in request else f"Args: {call['args']}"
            description = f"Tool execution requires approval\n\nTool: {call['name']}\n{details}"
        request["description"] = description(call, state, runtime) if callable(description) else description
        return request

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        reply, _ = last_reply(request.state["messages"])
        decision = reply and reply.response_metadata.get("decisions", {}).get(request.tool_call["id"])
        token = APPROVED.set(decision is not None)
        try:
            result = await handler(request)
        finally:
            APPROVED.reset(token)
        return (
            map_result(result, lambda message: with_note(message, EDITED)) if decision == "edit" else result
        )

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        """Show results for review. They are stored by now, so a resume doesn't run their tools again."""
        if not any(rule.get("interrupt_after") for rule in self.interrupt_on.values()):
            return await handler(request)
        shared = current_step().shared  # a retried model call must not ask twice
        if "reviewed" not in shared:
            shared["reviewed"] = self._review_results(request)
        changed: dict[str | None, ToolMessage] = shared["reviewed"]
        if not changed:
            return await handler(request)
        response = await handler(request.override(messages=[changed.get(m.id, m) for m in request.messages]))
        return with_update(response, {"messages": list(changed.values())})

    def _review_results(self, request: Request) -> dict[str | None, ToolMessage]:
        reply, results = last_reply(request.state["messages"])
        if reply is None or not isinstance(request.state["messages"][-1], ToolMessage):
            return {}
        shown = [
            (call, results[call["id"]])
            for call in reply.tool_calls
            if call["id"] in results
            and "decision" not in results[call["id"]].response_metadata
            and (rule := self.interrupt_on.get(call["name"], {})).get("interrupt_after")
            and applies(rule, call, request.state, request.runtime)
        ]
        if not shown:
            return {}
        requests = [
            {
                "name": call["name"],
                "args": call["args"],
                "result": result.text,
                "description": f"Tool {call['name']} has run. Its result:\n\n{result.text}",
            }
            for call, result in shown
        ]
        decisions: list[Any] = ask(
            requests, ("approve", *RESULT_NOTES), approve_on_resume=self.approve_on_resume
        )
        return {
            result.id: with_note(result, f"{RESULT_NOTES[d['type']]} {d.get('message') or ''}".rstrip())
            for (_, result), d in zip(shown, decisions, strict=True)
            if d["type"] != "approve"
        }
