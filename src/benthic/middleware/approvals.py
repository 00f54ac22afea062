"""Pauses the run so that a person can approve, edit, reject or answer tool calls."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime

from benthic._core import keys
from benthic._core.asking import (
    DECISIONS,
    EDITED,
    RESULT_NOTES,
    approval_request,
    ask,
    decided,
    decision_on,
    last_reply,
    shown_in,
    with_user_words,
)
from benthic._core.errors import Refusal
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
from benthic._core.scope import in_scope, step_local
from benthic._core.setup import AgentSetup
from benthic._core.tools import is_built_in, parsed_arguments
from benthic._core.traits import Args, ToolTraits
from benthic._files.permissions import Access
from benthic._files.preview import preview
from benthic._langgraph.step import current_step
from benthic.text.paths import PathError

_ANY_DECISION = {"allowed_decisions": list(DECISIONS)}


@dataclass
class _Review:
    """The results that a person added notes to, by id. With it, a retried call doesn't ask twice."""

    changed: dict[str | None, ToolMessage] | None = None


class ApprovalMiddleware(Middleware):
    """Asks about the tools in `interrupt_on`, with the payload of LangChain's `HumanInTheLoopMiddleware`.

    A rule is True, False or a dict with any of `allowed_decisions`, `description`, `args_schema`, `when`,
    `interrupt_before` and `interrupt_after`. With `approve_on_resume`, resuming with None approves.
    """

    _name = "HumanInTheLoopMiddleware"  # paused threads store the node's name

    def __init__(self, interrupt_on: Mapping[str, Any], *, approve_on_resume: bool = False) -> None:
        rules = {name: _parse_rule(name, given) for name, given in interrupt_on.items()}
        self.interrupt_on = {name: rule for name, rule in rules.items() if rule is not None}
        self._exempt = {name for name in rules if name not in self.interrupt_on}
        self.approve_on_resume = approve_on_resume
        # A plain create_agent tells nothing of the agent.
        self._setup: AgentSetup | None = None
        self._access: Access | None = None

    def bind(self, setup: AgentSetup) -> Self | None:
        """A copy that also asks where the permissions say so. None if there is nothing to ask about."""
        access = Access(setup.files, setup.permissions)
        if not self.interrupt_on and not access.may_ask:
            return None  # its node would cost a checkpoint at every step
        bound = copy.copy(self)
        bound._setup, bound._access = setup, access
        return bound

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
        rules = [await self._rule_shown(io, call, state, runtime) for call in asked]
        answers = ask(
            [
                await self._request(io, call, rule, state, runtime)
                for call, rule in zip(asked, rules, strict=True)
            ],
            [_review_config(call, rule) for call, rule in zip(asked, rules, strict=True)],
            approve_on_resume=self.approve_on_resume,
            tools=self._setup.tools if self._setup else None,
        )
        decisions.update((call["id"], answer) for call, answer in zip(asked, answers, strict=True))
        return {"messages": decided(reply, decisions)}

    async def _needs_approval(self, io: IO, call: ToolCall, state: Any, runtime: Runtime[Any]) -> bool:
        if not self._is_offered(call["name"]):
            return False
        for rule, ruled in await self._rules_for(io, call):
            if rule.get("interrupt_before", True) and _applies(rule, ruled, state, runtime):
                return True
        return await self._permissions_ask(io, call)

    async def _rules_for(self, io: IO, call: ToolCall) -> list[tuple[Mapping[str, Any], ToolCall]]:
        """The call's own rule, or else the rules for the calls that it amounts to. Each with its call."""
        name = call["name"]
        if name in self.interrupt_on:
            return [(self.interrupt_on[name], call)]
        amounts_to = self._setup.traits(name).amounts_to if self._setup else None
        if amounts_to is None or name in self._exempt:
            return []
        found: list[tuple[Mapping[str, Any], ToolCall]] = []
        for other, args in amounts_to(call["args"]):
            if other in self.interrupt_on:
                ruled: ToolCall = {**call, "name": other, "args": await self._whole_path(io, other, args)}
                found.append((self.interrupt_on[other], ruled))
        return found

    async def _whole_path(self, io: IO, name: str, args: Args) -> dict[str, Any]:
        """The arguments with their path as listings spell it, which is what a rule's `when` expects."""
        assert self._setup is not None
        files, key = self._setup.files, self._setup.traits(name).paths
        if isinstance(key, str) and isinstance(args.get(key), str):
            with suppress(PathError):  # the tool will refuse it
                return {**args, key: files.shown([await files.resolve(io, args[key])])[0]}
        return dict(args)

    async def _rule_shown(
        self, io: IO, call: ToolCall, state: Any, runtime: Runtime[Any]
    ) -> Mapping[str, Any]:
        """One rule for the question about a call. It allows only what each rule that asks allows."""
        if call["name"] in self.interrupt_on:
            return self.interrupt_on[call["name"]]
        allowed, descriptions = list(DECISIONS), []
        for rule, ruled in await self._rules_for(io, call):
            if _applies(rule, ruled, state, runtime):
                allowed = [each for each in allowed if each in rule["allowed_decisions"]]
                told = rule.get("description")
                descriptions.append(told(ruled, state, runtime) if callable(told) else told)
        description = "\n\n".join(dict.fromkeys(filter(None, descriptions)))
        return {"allowed_decisions": allowed or ["reject"], "description": description or None}

    def _is_offered(self, name: str) -> bool:
        """False for a tool that is hidden from the model, and so will refuse the call."""
        if self._setup is None:
            return True
        if name in self._setup.hidden_tools:
            return False
        effect = self._setup.traits(name).effect
        if effect in ("execute", "delete") and is_built_in(self._setup.tools.get(name)):
            return self._setup.files.can(effect)
        return True

    async def _permissions_ask(self, io: IO, call: ToolCall) -> bool:
        """Whether an interrupt rule applies. A call that the tool will refuse needs no approval."""
        if self._access is None or not self._access.may_ask:
            return False
        try:
            return await self._access.needs_approval(io, *await self._resolved(io, call))
        except Refusal:
            return False

    async def _diff(self, io: IO, call: ToolCall) -> str | None:
        if self._setup is None:
            return None
        try:
            return await preview(io, self._setup.files, *await self._resolved(io, call))
        except Refusal:
            return None

    async def _resolved(self, io: IO, call: ToolCall) -> tuple[ToolTraits, Args, list[str]]:
        """A call's traits, arguments and resolved paths. Raises Refusal if the call can't run."""
        assert self._setup is not None and self._access is not None
        tool = self._setup.tools.get(call["name"])
        args = parsed_arguments(tool, call["args"])
        if tool is None or args is None:
            raise Refusal("The call is malformed.", "invalid_arguments")
        traits = self._setup.traits(call["name"])
        return traits, args, await self._access.paths_of(io, traits, args)

    async def _request(
        self, io: IO, call: ToolCall, rule: Mapping[str, Any], state: Mapping[str, Any], runtime: Runtime[Any]
    ) -> dict[str, Any]:
        request = approval_request(call["name"], call["args"], await self._diff(io, call))
        description = rule.get("description")
        if callable(description):
            request["description"] = description(call, state, runtime)
        elif description is not None:
            request["description"] = description
        return request

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        decision = decision_on(request)
        with in_scope(approved=decision is not None):
            result = await handler(request)
        if decision == "edit":
            return map_result(result, lambda message: with_note(message, EDITED))
        return result

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        """Show results for review. They are stored by now, so a resume doesn't run their tools again."""
        if not any(rule.get("interrupt_after") for rule in self.interrupt_on.values()):
            return await handler(request)
        review = step_local(_Review)
        if review.changed is None:
            review.changed = await self._review_results(io, request)
        changed = review.changed
        if not changed:
            return await handler(request)
        response = await handler(request.override(messages=[changed.get(m.id, m) for m in request.messages]))
        return with_update(response, {"messages": list(changed.values())})

    async def _review_results(self, io: IO, request: Request) -> dict[str | None, ToolMessage]:
        reply, results = last_reply(request.state["messages"])
        if reply is None or not isinstance(request.state["messages"][-1], ToolMessage):
            return {}
        shown = []
        for call in reply.tool_calls:
            result = results.get(call["id"])
            if result is None or keys.DECISION in result.response_metadata:  # it didn't run
                continue
            rules = await self._rules_for(io, call)
            if any(
                rule.get("interrupt_after") and _applies(rule, ruled, request.state, request.runtime)
                for rule, ruled in rules
            ):
                shown.append((call, result))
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
        noted = {}
        for (_, result), decision in zip(shown, decisions, strict=True):
            if decision["type"] != "approve":
                note = f"{RESULT_NOTES[decision['type']]} {decision.get('message') or ''}".rstrip()
                noted[result.id] = with_user_words(with_note(result, note), decision)
        return noted


# The rules of `interrupt_on`.


def _parse_rule(name: str, given: Any) -> dict[str, Any] | None:
    if given is False or given is None:
        return None
    if given is not True and not isinstance(given, Mapping):
        raise TypeError(f"interrupt_on[{name!r}] must be True, False or a dict, not {given!r}.")
    rule: dict[str, Any] = {**_ANY_DECISION, **({} if given is True else given)}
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
