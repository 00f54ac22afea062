"""From a plan and its middleware to a graph."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import SystemMessage

from benthic._agent.bind_once import BindOnce
from benthic._agent.chain import chained
from benthic._agent.plan import Plan, Stack, redescribed
from benthic._agent.provider_rules import ProviderRules
from benthic._core.parts import AgentParts, record_parts
from benthic._core.state import DeepAgentState
from benthic._langgraph.graph import Graph


def compile_agent(plan: Plan, stack: Stack, **options: Any) -> Graph:
    tools = [redescribed(tool, plan.profile) for tool in plan.tools]
    agent: Graph = create_agent(
        plan.model,
        tools,
        system_prompt=plan.system_prompt,
        middleware=chained([*stack, ProviderRules(), BindOnce()]),
        response_format=plan.response_format,
        state_schema=plan.state_schema or DeepAgentState,
        name=plan.name,
        **options,
    )
    record_parts(agent, _parts(agent, plan, stack, tools))
    return agent


def _parts(agent: Graph, plan: Plan, stack: Stack, tools: list[Any]) -> AgentParts:
    prompt = plan.system_prompt
    if isinstance(prompt, str):
        prompt = SystemMessage(prompt)
    # The tool node has the middleware's tools too, and has made tools of plain functions.
    tool_node: Any = agent.builder.nodes["tools"].runnable
    provider_tools = [tool for tool in tools if isinstance(tool, dict)]
    return AgentParts(plan.model, prompt, [*tool_node.tools_by_name.values(), *provider_tools], stack)
