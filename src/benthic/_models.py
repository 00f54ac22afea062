"""From a `"provider:name"` string, or the environment, to a chat model."""

import os
import re
from typing import TYPE_CHECKING, Any

from benthic.profiles.provider.provider_profiles import apply_provider_profile

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# In order of preference.
DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-6",
    "OPENAI_API_KEY": "openai:gpt-5.5",
    "DEEPSEEK_API_KEY": "deepseek:deepseek-chat",
    "GOOGLE_API_KEY": "google_genai:gemini-2.5-pro",
}
_EXTRAS = {"langchain-deepseek": "deepseek", "langchain-google-genai": "google", "langchain-ollama": "ollama"}


def model_from_environment() -> str | None:
    return next((spec for key, spec in DEFAULT_MODELS.items() if os.environ.get(key, "").strip()), None)


def resolve_model(model: "str | BaseChatModel", **kwargs: Any) -> "BaseChatModel":
    if not isinstance(model, str):
        return model
    from langchain.chat_models import init_chat_model

    try:
        return init_chat_model(model, **apply_provider_profile(model, kwargs))  # type: ignore[no-any-return]
    except ImportError as error:
        if (found := re.search(r"langchain-[\w-]+", str(error))) is None:
            raise
        extra = f" (Benthic's `{_EXTRAS[found[0]]}` extra)" if found[0] in _EXTRAS else ""
        raise ImportError(f"The model {model!r} needs a package{extra}: pip install {found[0]}") from error
