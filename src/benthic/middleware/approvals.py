"""Pauses the run so that a person can approve, edit, reject or answer tool calls."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self

from langchain.agents.middleware.types import ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime

from benthic._io import IO
from benthic._langgraph.step import current_step
from benthic.middleware._base import (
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
from benthic.middleware._review import APPROVED, DECISIONS, ask

_REJECTED = "The user rejected this `{name}` call, so it was not run."
_EDITED = "Note: the user edited this call before it ran. It is shown above as it ran; don't repeat your own."
_UNASKED = "Error: not run, because this call came to need approval while the run was paused. Send it again."
_ANY = {"allowed_decisions": list(DECISIONS)}
_RESULT_NOTES = {"reject": "The call ran, but the user rejected its result.", "respond": "The user adds:"}


class _Files(Protocol):
    async def _needs_approval(self, io: IO, tool_call: ToolCall) -> bool: ...
    async def _preview(self, io: IO, tool_call: ToolCall) -> str | None: ...


class ApprovalMiddleware(Middleware):
    """Asks about the tools in `interrupt_on`, with the payload of LangChain's `HumanInTheLoopMiddleware`.

    A rule is True, False or a dict with any of `allowed_decisions`, `description`, `args_schema`, `when`,
    `interrupt_before` and `interrupt_after`. With `approve_on_resume`, resuming with None approves.
    """

    def __init__(self, interrupt_on: Mapping[str, Any], *, approve_on_resume: bool = False) -> None:
        rules = {name: _rule(name, given) for name, given in interrupt_on.items()}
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

    @property
    def name(self) -> str:
        return "HumanInTheLoopMiddleware"  # paused threads store the node's name

    async def _after_reply(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        reply, results = _last_reply(state["messages"])
        if reply is None:
            return None
        calls = [call for call in reply.tool_calls if call["id"] not in results]
        asked = [call for call in calls if await self._needs_approval(io, call, state, runtime)]
        decisions: dict[str | None, Any] = {}
        if (question := current_step().question()) is not None:
            # The answer is to what was shown then, whatever the rules would ask about now.
            decisions = {call["id"]: {"type": "unasked"} for call in asked}
            asked = _shown(calls, question) or asked
        if not asked:
            return None
        rules = [self.interrupt_on.get(call["name"], _ANY) for call in asked]
        answers = ask(
            [
                await self._request(io, call, rule, state, runtime)
                for call, rule in zip(asked, rules, strict=True)
            ],
            [_review_config(call, rule) for call, rule in zip(asked, rules, strict=True)],
            approve_on_resume=self.approve_on_resume,
            tools=self._tools,
        )
        decisions.update((call["id"], answer) for call, answer in zip(asked, answers, strict=True))
        return {"messages": _decided(reply, decisions)}

    async def _needs_approval(self, io: IO, call: ToolCall, state: Any, runtime: Runtime[Any]) -> bool:
        if not self._offers(call["name"]):
            return False
        rule = self.interrupt_on.get(call["name"])
        if rule is not None and rule.get("interrupt_before", True) and _applies(rule, call, state, runtime):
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
        reply, _ = _last_reply(request.state["messages"])
        decision = reply and reply.response_metadata.get("decisions", {}).get(request.tool_call["id"])
        token = APPROVED.set(decision is not None)
        try:
            result = await handler(request)
        finally:
            APPROVED.reset(token)
        return (
            map_result(result, lambda message: with_note(message, _EDITED)) if decision == "edit" else result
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
        reply, results = _last_reply(request.state["messages"])
        if reply is None or not isinstance(request.state["messages"][-1], ToolMessage):
            return {}
        shown = [
            (call, results[call["id"]])
            for call in reply.tool_calls
            if call["id"] in results
            and "decision" not in results[call["id"]].response_metadata
            and (rule := self.interrupt_on.get(call["name"], {})).get("interrupt_after")
            and _applies(rule, call, request.state, request.runtime)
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
            requests, ("approve", *_RESULT_NOTES), approve_on_resume=self.approve_on_resume
        )
        return {
            result.id: with_note(result, f"{_RESULT_NOTES[d['type']]} {d.get('message') or ''}".rstrip())
            for (_, result), d in zip(shown, decisions, strict=True)
            if d["type"] != "approve"
        }


def _rule(name: str, given: Any) -> dict[str, Any] | None:
    if given is False or given is None:
        return None
    if given is not True and not isinstance(given, Mapping):
        raise TypeError(f"interrupt_on[{name!r}] must be True, False or a dict, not {given!r}.")
    rule: dict[str, Any] = {**_ANY, **({} if given is True else given)}
    known = {"allowed_decisions", "description", "args_schema", "when", "interrupt_before", "interrupt_after"}
    if unknown := rule.keys() - known:
        raise ValueError(f"interrupt_on[{name!r}] has unknown keys {sorted(unknown)}; use {sorted(known)}.")
    if not rule["allowed_decisions"] or not set(rule["allowed_decisions"]) <= set(DECISIONS):
        raise ValueError(f"interrupt_on[{name!r}]: allowed_decisions must list some of {list(DECISIONS)}.")
    return rule


def _applies(rule: Mapping[str, Any], call: ToolCall, state: Any, runtime: Runtime[Any]) -> bool:
    if (when := rule.get("when")) is None:
        return True
    context: ToolRuntime[Any, Any] = ToolRuntime(
        state=state,
        context=runtime.context,
        config=get_config(),
        stream_writer=runtime.stream_writer,
        tool_call_id=call["id"],
        store=runtime.store,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )
    return bool(when(ToolCallRequest(tool_call=call, tool=None, state=state, runtime=context)))


def _review_config(call: ToolCall, rule: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "action_name": call["name"],
        **{k: rule[k] for k in ("allowed_decisions", "args_schema") if k in rule},
    }


def _last_reply(messages: list[AnyMessage]) -> tuple[AIMessage | None, dict[str | None, ToolMessage]]:
    """The model's last reply, and the results that it has so far by call id."""
    results: dict[str | None, ToolMessage] = {}
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, results
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = message
    return None, results


def _shown(calls: list[ToolCall], question: Mapping[str, Any]) -> list[ToolCall]:
    """The calls that an earlier request listed."""
    listed = [(request["name"], request["args"]) for request in question.get("action_requests", ())]
    shown = []
    for call in calls:
        if (call["name"], call["args"]) in listed:
            listed.remove((call["name"], call["args"]))
            shown.append(call)
    return shown


def _decided(reply: AIMessage, decisions: Mapping[str | None, Any]) -> list[AnyMessage]:
    """The reply with its edits made, so that all middleware sees what really runs, then the answers."""
    calls: list[ToolCall] = []
    answers: list[AnyMessage] = []
    for call in reply.tool_calls:
        decision = decisions.get(call["id"], {"type": "approve"})
        if decision["type"] == "edit":
            action = decision["edited_action"]
            call = {**call, "name": action["name"], "args": action["args"]}
        elif decision["type"] != "approve":
            answers.append(_answer_instead(call, decision))
        calls.append(call)
    kinds = {call_id: decision["type"] for call_id, decision in decisions.items()}
    metadata = {**reply.response_metadata, "decisions": kinds}
    return [reply.model_copy(update={"tool_calls": calls, "response_metadata": metadata}), *answers]


def _answer_instead(call: ToolCall, decision: Mapping[str, Any]) -> ToolMessage:
    kind, text = decision["type"], decision.get("message") or ""
    if kind == "reject":
        reason = f"Their reason: {text}" if text else "Don't try it again unless they ask."
        text = f"{_REJECTED.format(name=call['name'])} {reason}"
    return ToolMessage(
        _UNASKED if kind == "unasked" else text,
        name=call["name"],
        tool_call_id=call["id"],
        status="success" if kind == "respond" else "error",
        response_metadata={"decision": kind},
    )
