"""From a plan and its middleware to a graph."""

from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from langgraph.types import Command

from benthic._agent.bind_once import BindOnce
from benthic._agent.chain import chained
from benthic._agent.plan import Plan, Stack, redescribed
from benthic._agent.provider_rules import ProviderRules
from benthic._core.final_errors import with_final_errors
from benthic._core.middleware import NODES, WRAPS, DeepAgentState, Middleware, hooks_of, stand_in
from benthic._core.setup import AgentParts, record_parts
from benthic._core.steering import repeat_jump
from benthic._langgraph.graph import Graph


def compile_agent(plan: Plan, stack: Stack, **options: Any) -> Graph:
    tools = [redescribed(tool, plan.profile) for tool in plan.tools]
    middleware = chained([*stack, ProviderRules(), BindOnce()])
    agent: Graph = create_agent(
        plan.model,
        tools,
        system_prompt=plan.system_prompt,
        middleware=_steerable([with_final_errors(each) for each in middleware]),
        response_format=plan.response_format,
        state_schema=plan.state_schema or DeepAgentState,
        name=plan.name,
        **options,
    )
    parts = _parts(agent, plan, stack, tools)
    record_parts(agent, parts)
    for each in stack:
        if isinstance(each, Middleware):
            each._compiled(parts, agent.builder.state_schema)
    return agent


def _steerable(stack: Stack) -> Stack:
    """Let steering keep a run going past `after_model` hooks. The first in the stack is the last to run."""
    for index, middleware in enumerate(stack):
        after_model = hooks_of(middleware, ["after_model"])
        if after_model:
            hooks = hooks_of(middleware, [*NODES.values(), *WRAPS.values()])
            hooks |= {name: _repeating_jump(hook) for name, hook in after_model.items()}
            return [*stack[:index], stand_in(middleware, hooks), *stack[index + 1 :]]
    return stack


def _repeating_jump(hook: Any) -> Any:
    def finish(result: Any) -> Any:
        update = result.update if isinstance(result, Command) else result
        if not isinstance(update, dict) or "jump_to" not in update:
            repeat_jump()
        return result

    def sync_hook(*args: Any, **kwargs: Any) -> Any:
        return finish(hook(*args, **kwargs))

    async def async_hook(*args: Any, **kwargs: Any) -> Any:
        return finish(await hook(*args, **kwargs))

    return wraps(hook)(async_hook if iscoroutinefunction(hook) else sync_hook)


def _parts(agent: Graph, plan: Plan, stack: Stack, tools: list[Any]) -> AgentParts:
    prompt = plan.system_prompt
    if isinstance(prompt, str):
        prompt = SystemMessage(prompt)
    # The tool node has the middleware's tools too, and has made tools of plain functions.
    tool_node: Any = agent.builder.nodes["tools"].runnable
    provider_tools = [tool for tool in tools if isinstance(tool, dict)]
    return AgentParts(plan.model, prompt, [*tool_node.tools_by_name.values(), *provider_tools], stack)
