"""Applies the approval policy inside the agent, so that an allowed call causes no pause."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, SystemMessage

from benthic.cli._policy import Policy

_ALLOWED = "benthic_allowed"
PLAN_MODE = (
    "The user has turned plan mode on: file changes and commands are refused. "
    "Read and search what you need, then reply with a plan."
)


class Gate(AgentMiddleware[Any, Any, Any]):
    """Records on each reply which of its calls the policy allows.

    The approval step runs again on resume, perhaps in another mode or process, and must then ask about
    the same calls. So it reads this record and not the policy.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if self.policy.mode == "plan":
            prompt = request.system_message.text if request.system_message else ""
            request = request.override(system_message=SystemMessage(f"{prompt}\n\n{PLAN_MODE}"))
        response = await handler(request)
        for reply in response.result:
            if isinstance(reply, AIMessage) and (calls := reply.tool_calls):
                # Some servers give every call the same id, so one refusal counts for all that share it.
                refused = {call["id"] for call in calls if not self.policy.allows(call["name"], call["args"])}
                reply.response_metadata[_ALLOWED] = [c["id"] for c in calls if c["id"] not in refused]
        return response


def interrupt_on(tools: Iterable[str]) -> dict[str, Any]:
    return {name: {"allowed_decisions": ["approve", "edit", "reject"], "when": _must_ask} for name in tools}


def _must_ask(request: ToolCallRequest) -> bool:
    reply = next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
    return request.tool_call["id"] not in reply.response_metadata.get(_ALLOWED, ())
