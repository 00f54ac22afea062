"""From a plan and its middleware to a graph."""

from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AnyMessage

from benthic._agent.bind_once import BindOnce
from benthic._agent.chain import Chain, chained
from benthic._agent.plan import Plan, Stack
from benthic._agent.profiles import redescribed
from benthic._agent.provider_rules import ProviderRules
from benthic._core.media import MatchingIndexes
from benthic._core.messages import scan_new_messages
from benthic._core.state import DeepAgentState
from benthic._langgraph.graph import Graph
from benthic._langgraph.model_node import repair_only_if, untrace
from benthic._langgraph.tools import spare_routing, spare_threads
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
    # These change no behaviour: each drops work that LangChain would repeat at every step.
    untrace(agent, Chain)
    repair_only_if(agent, _malformed_replies)
    spare_threads(agent)
    spare_routing(agent)
    OF_AGENT[agent.builder] = next(each for each in stack if isinstance(each, JournalMiddleware))
    return agent


def _malformed_replies(messages: Sequence[AnyMessage]) -> MatchingIndexes:
    def is_malformed(message: AnyMessage) -> bool:
        return isinstance(message, AIMessage) and bool(message.invalid_tool_calls)

    return scan_new_messages(_malformed_replies, messages, lambda: MatchingIndexes(is_malformed))
