"""How hard a model reasons: which levels it takes, and what each provider's client calls the setting."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# The profiles of these clients list a model's levels, so a model that they know and give none has none.
_LIST_LEVELS = {"ChatAnthropic", "ChatBedrockConverse", "ChatGoogleGenerativeAI", "ChatOpenAI"}


def why_no_effort(model: "BaseChatModel", effort: str) -> str | None:
    """What keeps the model from taking this level, as the rest of a sentence about it.

    None if nothing is known to: the server of a model that has no profile decides for itself.
    """
    profile = model.profile or {}
    levels = profile.get("reasoning_effort_levels")
    if levels:
        return None if effort in levels else f"takes only the efforts {', '.join(levels)}"
    reasons = profile.get("reasoning_output")
    is_known_without = reasons is False or (reasons and type(model).__name__ in _LIST_LEVELS)
    if is_known_without or not effort_arguments(model, effort):
        return "has no setting for its reasoning effort"
    return None


def effort_arguments(model: "BaseChatModel", effort: str) -> dict[str, Any]:
    """The arguments that give a client like `model` this effort, and have it show its reasoning."""
    client = type(model).__name__
    if client == "ChatOllama":
        return {"reasoning": False if effort == "none" else effort}
    if client == "ChatOpenRouter":
        return {"reasoning": {"effort": effort}}
    if client == "ChatGoogleGenerativeAI":
        return {"thinking_level": effort, "include_thoughts": True}
    if getattr(model, "use_responses_api", False) and effort != "none":
        return {"reasoning": {"effort": effort, "summary": "auto"}}
    if client == "ChatAnthropic":
        levels = (model.profile or {}).get("reasoning_effort_levels", ())
        # Claude 4.6 thinks only when it is asked to. The client asks for the later ones, which have "xhigh".
        if "max" in levels and "xhigh" not in levels:
            return {"reasoning_effort": effort, "thinking": {"type": "adaptive"}}
    if "reasoning_effort" in type(model).model_fields:
        return {"reasoning_effort": effort}
    return {}
