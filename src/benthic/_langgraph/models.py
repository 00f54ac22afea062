"""What a chat model says of itself."""

from langchain_core.language_models import BaseChatModel


def identify(model: BaseChatModel) -> tuple[str | None, str | None]:
    """Its provider and its name."""
    try:
        details = dict(model._get_ls_params())
    except (AttributeError, TypeError, NotImplementedError):
        details = {}
    name = details.get("ls_model_name") or getattr(model, "model_name", None) or getattr(model, "model", None)
    provider = details.get("ls_provider")
    return provider if isinstance(provider, str) else None, name if isinstance(name, str) else None
