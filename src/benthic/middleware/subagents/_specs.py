"""How a subagent is declared."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, NotRequired

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from typing_extensions import TypedDict

DEFAULT_SUBAGENT_PROMPT = (
    "Another agent has handed you one task. Do it with your tools. It sees only your last message, so put "
    "everything that it needs there."
)
DEFAULT_GENERAL_PURPOSE_DESCRIPTION = "Has your tools. For any self-contained research or multi-step work."


class SubAgent(TypedDict):
    """A subagent that Benthic builds. It inherits `model`, `tools`, `interrupt_on` and `permissions`.

    With `mode="fork"` it starts from the parent's conversation, prompt, skills and memory.
    """

    name: str
    description: str
    tools: NotRequired[Sequence[BaseTool | Callable[..., Any] | dict[str, Any]]]
    model: NotRequired[str | BaseChatModel]
    middleware: NotRequired[list[AgentMiddleware[Any, Any, Any]]]
    interrupt_on: NotRequired[dict[str, Any]]
    skills: NotRequired[list[str]]
    permissions: NotRequired[list[Any]]
    response_format: NotRequired[Any]
    system_prompt: NotRequired[str]
    mode: NotRequired[Literal["isolated", "fork"]]


class CompiledSubAgent(TypedDict):
    """Any runnable that takes and returns a state with `messages`."""

    name: str
    description: str
    runnable: Runnable[Any, Any]
    mode: NotRequired[Literal["isolated", "fork"]]


GENERAL_PURPOSE_SUBAGENT: SubAgent = {
    "name": "general-purpose",
    "description": DEFAULT_GENERAL_PURPOSE_DESCRIPTION,
    "system_prompt": DEFAULT_SUBAGENT_PROMPT,
}


def by_name(specs: Sequence[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """Check the specs now, since each is built only when it is first used."""
    named: dict[str, Mapping[str, Any]] = {}
    for spec in specs:
        if not isinstance(spec, Mapping) or not isinstance(name := spec.get("name"), str) or not name:
            raise ValueError(f"A subagent must be a dict with a 'name' and a 'description', not {spec!r}.")
        if name in named:
            raise ValueError(f"Duplicate subagent name {name!r}: `task` couldn't tell them apart.")
        _check(name, spec)
        named[name] = spec
    return named


def _check(name: str, spec: Mapping[str, Any]) -> None:
    if not isinstance(spec.get("description"), str):
        raise ValueError(f"SubAgent {name!r} must specify 'description': the parent chooses by it.")
    if (mode := spec.get("mode", "isolated")) not in ("isolated", "fork", None):
        raise ValueError(f"SubAgent {name!r} has invalid mode {mode!r}; expected 'isolated' or 'fork'.")
    if mode == "fork" and spec.get("skills"):
        raise ValueError(f"SubAgent {name!r} cannot set skills under mode='fork': a fork has its parent's.")
    if "runnable" in spec and not hasattr(spec["runnable"], "invoke"):
        raise ValueError(f"The 'runnable' of subagent {name!r} has no invoke method. Is the graph compiled?")
    for key in ("tools", "middleware", "skills", "permissions"):
        if not isinstance(spec.get(key) or (), list | tuple):
            raise ValueError(f"The {key!r} of subagent {name!r} must be a list.")
    for tool in spec.get("tools") or ():
        if not (isinstance(tool, BaseTool | dict) or callable(tool)):
            raise ValueError(f"Subagent {name!r} lists {tool!r} in 'tools', which is no tool or function.")
    known = [*SubAgent.__annotations__, "runnable"]
    for key in spec.keys() - known:
        nearest = get_close_matches(key, known, n=1, cutoff=0)[0]
        warnings.warn(
            f"Subagent {name!r} has the unknown key {key!r}. Did you mean {nearest!r}?", stacklevel=5
        )
