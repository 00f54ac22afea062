"""From a `"provider:name"` string, or the environment, to a chat model."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from benthic.profiles.provider.provider_profiles import apply_provider_profile

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# In order of preference.
DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-6",
    "OPENAI_API_KEY": "openai:gpt-5.5",
    "DEEPSEEK_API_KEY": "deepseek:deepseek-v4-pro",
    "GOOGLE_API_KEY": "google_genai:gemini-3.8-flash",
    "GEMINI_API_KEY": "google_genai:gemini-3.8-flash",
}
_EXTRAS = {
    "langchain-aws": "bedrock",
    "langchain-deepseek": "deepseek",
    "langchain-google-genai": "google",
    "langchain-ollama": "ollama",
    "langchain-openrouter": "openrouter",
}
_GPT = re.compile(r"(?:openai:)?gpt-(\d)(?:\.(\d+))?(?:-[\w.-]+)?")


def model_from_environment() -> str | None:
    return next((spec for key, spec in DEFAULT_MODELS.items() if os.environ.get(key, "").strip()), None)


def resolve_model(model: "str | BaseChatModel", **kwargs: Any) -> "BaseChatModel":
    """A client for `model`. `kwargs` win over the provider profile, and that over Benthic's defaults."""
    if not isinstance(model, str):
        return _with_ollama_window(model)
    from langchain.chat_models import init_chat_model

    try:
        options = apply_provider_profile(model, kwargs)
        return _with_ollama_window(init_chat_model(model, **{**_defaults(model, options), **options}))
    except ImportError as error:
        if (found := re.search(r"langchain-[\w-]+", str(error))) is None:
            raise
        extra = f" (Benthic's `{_EXTRAS[found[0]]}` extra)" if found[0] in _EXTRAS else ""
        raise ImportError(f"The model {model!r} needs a package{extra}: pip install {found[0]}") from error


def uses_responses_api(spec: str, base_url: str | None) -> bool:
    """Whether `spec` is one of OpenAI's models that should be called through the Responses API."""
    gpt = _GPT.fullmatch(spec)
    if gpt is None:
        return False
    version = int(gpt[1]), int(gpt[2] or 0)
    if base_url:
        # A gateway may have only chat completions, so it keeps them until they refuse the model's tools.
        return version >= (5, 6)
    return version >= (5, 0)


def _defaults(spec: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that a provider's client needs for an agent's work, given those already chosen."""
    if spec.startswith("google_genai:") and "retries" not in options:
        return {"max_retries": 1}  # it counts requests, and its own retries ignore the delay that is asked
    base_url = options.get("base_url") or options.get("openai_api_base")
    if "use_responses_api" in options or not uses_responses_api(spec, base_url):
        return {}
    if options.get("use_previous_response_id") or "-chat" in spec:
        return {"use_responses_api": True}
    # As with chat completions, OpenAI stores no conversation. The reasoning travels in the thread.
    return {"use_responses_api": True, "store": False, "include": ["reasoning.encrypted_content"]}


def _with_ollama_window(model: "BaseChatModel") -> "BaseChatModel":
    """Ollama silently cuts a prompt to its own small default, unless each request names the window."""
    if getattr(model, "num_ctx", 0) is None and model.profile and "max_input_tokens" in model.profile:
        return model.model_copy(update={"num_ctx": model.profile["max_input_tokens"]})
    return model
