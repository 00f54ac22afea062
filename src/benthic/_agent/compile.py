"""From a plan and its middleware to a graph."""

from typing import Any

from langchain.agents import create_agent

from benthic._agent.bind_once import BindOnce
from benthic._agent.chain import chained
from benthic._agent.plan import Plan, Stack
from benthic._agent.profiles import redescribed
from benthic._agent.provider_rules import ProviderRules
from benthic._core.state import DeepAgentState
from benthic._langgraph.graph import Graph
from benthic.journal._middleware import OF_AGENT, JournalMiddleware


def compile_agent(plan: Plan, stack: Stack, **options: Any) -> Graph:
    agent: Graph = create_agent(
        plan.model,
        [redescribed(tool, plan.profile) for tool in plan.tools],
        system_prompt=plan.system_prompt,
        middleware=chained([*stack, ProviderRules(), BindOnce()]),
        response_format=plan.response_format,
        state_schema=plan.state_schema or DeepAgentState,
        name=plan.name,
        **options,
    )
    OF_AGENT[agent.builder] = next(each for each in stack if isinstance(each, JournalMiddleware))
    return agent
