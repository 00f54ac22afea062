"""Runs hooks inside the agent's loop: before and after a tool, before a summary, and at the end of a turn."""

import asyncio
import copy
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from langchain.agents.middleware.types import ModelResponse, ToolCallRequest, hook_config
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.runtime import Runtime

from benthic._core import keys
from benthic._core.asking import last_reply
from benthic._core.checks import last_turn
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
    emit,
    map_result,
    with_note,
    with_update,
)
from benthic._core.scope import CompactionWatcher, current_scope, in_scope
from benthic._core.setup import AgentParts, AgentSetup
from benthic._core.traits import CHANGES, traits_of_call
from benthic.cli.session.approvals.policy import OUTSIDE_SANDBOX
from benthic.cli.session.hooks.claude_format import ToolUse, response_of, updated_arguments, uses_of
from benthic.cli.session.hooks.runner import Hooks, Moment
from benthic.cli.session.hooks.verdict import Verdict
from benthic.journal import JournalMiddleware
from benthic.middleware.approvals import ApprovalMiddleware

STOP_REASON = "hook"
_MAX_STOP_BLOCKS = 8  # in one turn
_CONTEXT_SOURCE, _STOP_SOURCE = "hook", "stop_hook"  # values of `lc_source`

_BLOCKED = "not run, because one of the user's hooks blocked it: {reason}"
_ENDED = "not run, because one of the user's hooks ended the turn."
_CHANGED = "A hook changed this call's arguments. It is shown above as it ran."
_CANT_CHANGE = (
    "it wants other arguments, which can't be put into this call. Make a call that has them: {input}"
)
_REWRITTEN = "A hook, such as a formatter, then changed {path}. Read it before you edit those lines again."
_SAYS = "From the user's hooks:\n{text}"
_NOT_DONE = "One of the user's hooks says that you aren't done:\n{reason}"


def with_hooks(hooks: Hooks, others: Sequence[Any], rejudge: Callable[[AIMessage], None]) -> list[Any]:
    """An agent's shared middleware, with that of the hooks around it.

    `rejudge` applies the policy again to a reply whose calls a hook has changed.
    """
    if not hooks.declared:
        return list(others)
    return [BeforeTools(hooks, rejudge), AtStop(hooks), *others, AfterTool(hooks), _Approvals({})]


class _HookMiddleware(Middleware):
    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self._is_main = True
        self._journal: JournalMiddleware

    def bind(self, setup: AgentSetup) -> Self | None:
        bound = copy.copy(self)
        bound._is_main = setup.role == "main"
        return bound

    def _compiled(self, parts: AgentParts, state_schema: type) -> None:
        self._journal = next(each for each in parts.middleware if isinstance(each, JournalMiddleware))

    async def _fire_for(
        self, event: str, call: ToolCall, use: ToolUse, moment: Moment, **more: Any
    ) -> Verdict:
        fields = {"tool_name": use.names[0], "tool_input": use.input, "tool_use_id": call["id"], **more}
        fields["benthic_tool_name"] = call["name"]
        subagents = current_scope().subagents
        if subagents:
            fields["agent_type"] = subagents[-1]
        verdict = await self.hooks.fire(event, fields, moment, use.names, use)
        self.hooks.stop = self.hooks.stop or verdict.stop
        return verdict


class BeforeTools(_HookMiddleware):
    """Runs PreToolUse on each reply's calls, and records the outcome on the reply.

    The reply is stored before anyone is asked to approve a call, so no resume runs those hooks again. This
    also gives the model what hooks have to tell it, runs PreCompact, and ends a turn that a hook has stopped.
    """

    # Outermost, so that it sees each call as it will run: repaired, and taken out of `call_tool`.
    _chooses_tools = True

    def __init__(self, hooks: Hooks, rejudge: Callable[[AIMessage], None]) -> None:
        super().__init__(hooks)
        self._rejudge = rejudge

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        hooks, moment = self.hooks, _moment(request.state["messages"], request.runtime)
        if self._is_main:
            await hooks.start_if_due(moment)
        if hooks.stop:
            notice = AIMessage(f"A hook ended the turn: {hooks.stop}")
            return with_update(ModelResponse([notice]), {"stop_reason": STOP_REASON})
        context = hooks.context[:] if self._is_main else []
        notes = []
        if context:
            text = _SAYS.format(text="\n\n".join(context))
            notes.append(HumanMessage(text, additional_kwargs={keys.SOURCE: _CONTEXT_SOURCE}))
        watchers = []
        if self._is_main:
            watchers.append(
                CompactionWatcher(partial(hooks.may_compact, "auto", "", moment), hooks.compacted)
            )
        with in_scope(*watchers):
            response = await handler(request.override(messages=[*request.messages, *notes]))
        added: list[Any] = [*notes, *response.result]
        reply, answered = last_reply(added)
        if reply is not None and reply.tool_calls and hooks.has("PreToolUse"):
            await self._judge(reply, answered, replace(moment, messages=[*moment.messages, *added]))
        del hooks.context[: len(context)]
        return replace(response, result=added)

    async def _judge(self, reply: AIMessage, answered: Mapping[str | None, Any], moment: Moment) -> None:
        metadata, before = reply.response_metadata, list(reply.tool_calls)
        refused, records = dict(metadata.get(keys.REFUSED_CALLS, {})), {}
        for index, call in enumerate(before):
            if call["id"] in answered or call["id"] in refused or self.hooks.stop:
                continue
            verdict, args = await self._judge_call(call, moment)
            if verdict.blocks:
                refused[call["id"]] = _BLOCKED.format(reason="\n".join([verdict.reason, *verdict.context]))
                continue
            record = {}
            if args != call["args"]:
                reply.tool_calls[index] = {**call, "args": args}
                record["note"] = _CHANGED
            if verdict.context:
                said = _SAYS.format(text="\n".join(verdict.context))
                record["note"] = f"{record.get('note', '')}\n{said}".lstrip()
            if verdict.asks:
                record |= {"permission": "ask", "reason": "\n".join(dict.fromkeys(verdict.asks))}
            elif verdict.allows and self._may_allow(args):
                record["permission"] = "allow"
            if record:
                records[call["id"]] = record
        if self.hooks.stop:
            refused = {call["id"]: _ENDED for call in before} | refused
        if reply.tool_calls != before:
            await asyncio.to_thread(self._rejudge, reply)
        if refused:
            metadata[keys.REFUSED_CALLS] = {**metadata.get(keys.REFUSED_CALLS, {}), **refused}
        if records:
            metadata[keys.HOOKED_CALLS] = records

    def _may_allow(self, args: Mapping[str, Any]) -> bool:
        """A hook that allows `npm test` knows nothing of the sandbox, so only the user can let it out."""
        return self.hooks.policy.mode != "plan" and not args.get(OUTSIDE_SANDBOX)

    async def _judge_call(self, call: ToolCall, moment: Moment) -> tuple[Verdict, dict[str, Any]]:
        """The verdict on a call, and its arguments. A patch is allowed only if each of its files is."""
        verdict, args, allowed = Verdict(), call["args"], []
        for use in uses_of(call, self.hooks.policy):
            found = await self._fire_for("PreToolUse", call, use, moment)
            if use.is_whole:
                args = updated_arguments(call, use, found.updated_input)
            elif {**use.input, **found.updated_input} != use.input:
                found.blocks.append(_CANT_CHANGE.format(input=json.dumps(found.updated_input)))
            allowed.append(found.allows)
            verdict.add(found)
        verdict.allows = all(allowed)
        return verdict, args


class _Approvals(ApprovalMiddleware):
    """The agent's own rules for approval, except where a hook has settled a call or asks about it."""

    async def _needs_approval(self, io: IO, call: ToolCall, state: Any, runtime: Runtime[Any]) -> bool:
        if call["id"] in _metadata(state).get(keys.REFUSED_CALLS, ()):
            return False
        permission = _record(state, call).get("permission")
        if permission is not None:
            return permission == "ask"
        return await super()._needs_approval(io, call, state, runtime)

    async def _request(
        self, io: IO, call: ToolCall, rule: Mapping[str, Any], state: Mapping[str, Any], runtime: Runtime[Any]
    ) -> dict[str, Any]:
        request, record = await super()._request(io, call, rule, state, runtime), _record(state, call)
        if "reason" in record:
            request["hook"] = record["reason"]
        return request


class AfterTool(_HookMiddleware):
    """Runs PostToolUse as part of the call, so that the reply's next edit waits for a formatter."""

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call = request.tool_call
        if self.hooks.stop:
            return Refusal(_ENDED, "denied").result(call["name"], call["id"])
        uses = uses_of(call, self.hooks.policy)  # now, since a deleted folder no longer shows what it was
        result = await handler(request)
        notes = [_record(request.state, call).get("note")]
        message = _message_in(result)
        if message is not None and _succeeded(message):
            notes.append(await self._run_hooks(io, request, uses, message))
        note = "\n".join(filter(None, notes))
        if not note:
            return result
        return map_result(result, lambda each: with_note(each, note))

    async def _run_hooks(
        self, io: IO, request: ToolCallRequest, uses: list[ToolUse], result: ToolMessage
    ) -> str | None:
        """What the hooks have to tell the model."""
        uses = [
            use for use in uses if self.hooks.matching("PostToolUse", use.names, use) and not _is_gone(use)
        ]
        if not uses:
            return None
        verdict, moment = Verdict(), _moment([*request.state["messages"], result], request.runtime)
        recording: AbstractAsyncContextManager[None] = nullcontext()
        if traits_of_call(request).effect in CHANGES | {"execute"}:
            recording = self._journal._recording_program(
                io, request.state, request.runtime, "PostToolUse hook"
            )
        paths = [use.input["file_path"] for use in uses if use.names[0] in ("Edit", "Write")]
        before = await asyncio.to_thread(_contents, paths)
        async with recording:
            for use in uses:
                more = {"tool_response": response_of(use, result)}
                verdict.add(await self._fire_for("PostToolUse", request.tool_call, use, moment, **more))
        if verdict.blocks:
            await moment.say(f"A PostToolUse hook tells the model: {verdict.reason[:300]}")
        after = await asyncio.to_thread(_contents, paths)
        changed = [_REWRITTEN.format(path=path) for path in before if before[path] != after[path]]
        text = "\n".join(filter(None, [verdict.reason, *verdict.context, *changed]))
        return _SAYS.format(text=text) if text else None


class AtStop(_HookMiddleware):
    """Runs Stop when the main agent has answered, and sends it back if a hook blocks."""

    def bind(self, setup: AgentSetup) -> Self | None:
        if setup.role != "main" or not self.hooks.has("Stop"):
            return None
        return super().bind(setup)

    @hook_config(can_jump_to=["model"])
    async def _after_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        if state.get("stop_reason"):
            return None
        messages, moment = state["messages"], _moment(state["messages"], runtime)
        blocked = sum(each.additional_kwargs.get(keys.SOURCE) == _STOP_SOURCE for each in last_turn(messages))
        fields = {"stop_hook_active": blocked > 0, "last_assistant_message": str(messages[-1].text)}
        async with self._journal._recording_program(io, state, runtime, "Stop hook"):
            verdict = await self.hooks.fire("Stop", fields, moment)
        if verdict.stop:
            await moment.say(f"A hook ended the turn: {verdict.stop}")
            return None
        if not verdict.blocks:
            return None
        if blocked >= _MAX_STOP_BLOCKS:
            await moment.say(f"A Stop hook still objects after {blocked} tries: {verdict.reason[:300]}")
            return {"stop_reason": STOP_REASON}
        text = f"Sent back by a Stop hook: {verdict.reason[:300]}"
        emit(runtime, {"type": "hook", "text": text, "reopens_turn": True})
        reminder = HumanMessage(
            _NOT_DONE.format(reason=verdict.reason), additional_kwargs={keys.SOURCE: _STOP_SOURCE}
        )
        return {"messages": [reminder], "jump_to": "model"}


def _moment(messages: Sequence[Any], runtime: object) -> Moment:
    async def say(text: str) -> None:
        emit(runtime, {"type": "hook", "text": text, "reopens_turn": False})

    return Moment(messages, say)


def _metadata(state: Mapping[str, Any]) -> Mapping[str, Any]:
    reply, _ = last_reply(state["messages"])
    return reply.response_metadata if reply else {}


def _record(state: Mapping[str, Any], call: ToolCall) -> Mapping[str, str]:
    """What PreToolUse left for a call: any of `permission`, its `reason`, and a `note` for the model."""
    record: Mapping[str, str] = _metadata(state).get(keys.HOOKED_CALLS, {}).get(call["id"], {})
    return record


def _message_in(result: ToolResult) -> ToolMessage | None:
    """The result's message, which a tool that updates the state puts inside a `Command`."""
    if isinstance(result, ToolMessage):
        return result
    if not isinstance(result.update, dict):
        return None
    return next((each for each in result.update.get("messages", ()) if isinstance(each, ToolMessage)), None)


def _succeeded(result: ToolMessage) -> bool:
    exit_code = result.artifact.get("exit_code") if isinstance(result.artifact, dict) else None
    return result.status != "error" and not exit_code


def _contents(paths: Sequence[str]) -> dict[str, bytes | None]:
    contents: dict[str, bytes | None] = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError):
            contents[path] = Path(path).read_bytes()
    return contents


def _is_gone(use: ToolUse) -> bool:
    """Whether this is a file that a patch has moved or deleted, which leaves a formatter nothing to do."""
    return not use.is_whole and use.names[0] != "Bash" and not os.path.lexists(use.input["file_path"])
