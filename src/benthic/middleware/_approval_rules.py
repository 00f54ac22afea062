"""The rules of `interrupt_on`."""

from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolCall
from langgraph.config import get_config
from langgraph.runtime import Runtime

from benthic._core.asking import DECISIONS

ANY_DECISION = {"allowed_decisions": list(DECISIONS)}


def parse_rule(name: str, given: Any) -> dict[str, Any] | None:
    if given is False or given is None:
        return None
    if given is not True and not isinstance(given, Mapping):
        raise TypeError(f"interrupt_on[{name!r}] must be True, False or a dict, not {given!r}.")
    rule: dict[str, Any] = {**ANY_DECISION, **({} if given is True else given)}
    known = {"allowed_decisions", "description", "args_schema", "when", "interrupt_before", "interrupt_after"}
    if unknown := rule.keys() - known:
        raise ValueError(f"interrupt_on[{name!r}] has unknown keys {sorted(unknown)}; use {sorted(known)}.")
    if not rule["allowed_decisions"] or not set(rule["allowed_decisions"]) <= set(DECISIONS):
        raise ValueError(f"interrupt_on[{name!r}]: allowed_decisions must list some of {list(DECISIONS)}.")
    return rule


def applies(rule: Mapping[str, Any], call: ToolCall, state: Any, runtime: Runtime[Any]) -> bool:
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


def review_config(call: ToolCall, rule: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "action_name": call["name"],
        **{k: rule[k] for k in ("allowed_decisions", "args_schema") if k in rule},
    }
