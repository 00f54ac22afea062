"""From a plan and its middleware to a graph."""

from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AnyMessage

from benthic._fitting import redescribed
from benthic._langgraph.graph import Graph
from benthic._langgraph.model_node import repair_only_if, untrace
from benthic._langgraph.tools import spare_routing, spare_threads
from benthic._plan import Plan, Stack
from benthic.journal._middleware import OF_AGENT, JournalMiddleware
from benthic.middleware._binding import BindOnce
from benthic.middleware._chain import Chain, chained
from benthic.middleware._content import Places
from benthic.middleware._provider_rules import ProviderRules
from benthic.middleware._reading import follow
from benthic.middleware._state import DeepAgentState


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
    # These change no behaviour: each drops work that LangChain would repeat at every step.
    untrace(agent, Chain)
    repair_only_if(agent, _malformed_replies)
    spare_threads(agent)
    spare_routing(agent)
    OF_AGENT[agent.builder] = next(each for each in stack if isinstance(each, JournalMiddleware))
    return agent


def _malformed_replies(messages: Sequence[AnyMessage]) -> Places:
    def is_malformed(message: AnyMessage) -> bool:
        return isinstance(message, AIMessage) and bool(message.invalid_tool_calls)

    return follow(_malformed_replies, messages, lambda: Places(is_malformed))
