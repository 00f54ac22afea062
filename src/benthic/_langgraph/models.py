"""What a chat model says of itself."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel


def identify(model: BaseChatModel) -> tuple[str | None, str | None]:
    """Its provider and its name, as traces show them. Nothing is sent, and no other callback hears of it."""
    details = _trace_metadata(model)
    provider = details.get("ls_provider")
    name = details.get("ls_model_name") or getattr(model, "model_name", None) or getattr(model, "model", None)
    return provider if isinstance(provider, str) else None, name if isinstance(name, str) else None


def _trace_metadata(model: BaseChatModel) -> dict[str, Any]:
    """LangChain tells this only to callbacks, so begin a call and stop it in the first of them."""
    # A bound or configurable model hands out the methods of the model inside it.
    inner = getattr(getattr(model, "generate", None), "__self__", None)
    if not isinstance(inner, BaseChatModel):
        return {}
    try:
        BaseChatModel.generate(inner, [[]], callbacks=[_StopAtStart()])
    except _Stopped as stopped:
        return stopped.metadata
    except (AttributeError, TypeError, NotImplementedError):  # a model that can't describe itself
        pass
    return {}


class _Stopped(BaseException):
    """Not an `Exception`, which LangChain would log as a callback's fault."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        self.metadata = metadata


class _StopAtStart(BaseCallbackHandler):
    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        raise _Stopped(kwargs["metadata"])
