"""Choosing the model, making its client, and saying what to do when calling it fails."""

import json
import os
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from benthic.cli.common import Failure, warn
from benthic.cli.session.saved_keys import saved_key

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "google_genai": "GOOGLE_API_KEY",
    "ollama": "OLLAMA_API_KEY",
}
# A local model on a CPU can take longer over a prompt than the client's usual two minutes.
# With socket options the client would build a transport of its own, which ignores HTTP_PROXY and warns.
_OPENAI_STYLE_SERVER = {"stream_usage": True, "stream_chunk_timeout": 900, "http_socket_options": ()}
# The profiles of these clients list a model's levels, so a model that they know and give none has none.
_CLIENTS_THAT_LIST_EFFORTS = {"ChatAnthropic", "ChatBedrockConverse", "ChatGoogleGenerativeAI", "ChatOpenAI"}
WAYS_TO_A_MODEL = """Do one of these:
  run `benthic setup` in a terminal, to choose a model and save it
  set ANTHROPIC_API_KEY or OPENAI_API_KEY (or GEMINI_API_KEY, or DEEPSEEK_API_KEY)
  pass --model provider:name
  pass --model NAME --base-url URL for Ollama, llama.cpp or any other chat-completions server
`benthic demo` needs no key."""


@dataclass(frozen=True)
class ModelOptions:
    """The settings that shape a model's client, each under its setting's name."""

    context_window: int | None = None
    openai_api: str = "auto"
    effort: str | None = None

    @classmethod
    def of(cls, settings: object) -> "ModelOptions":
        return cls(**{name: getattr(settings, name) for name in cls.__dataclass_fields__})


def choose(spec: str | None, base_url: str | None) -> str:
    """The model asked for, else the server's only one, else one for a key in the environment."""
    from benthic._core.models import model_from_environment

    if spec:
        return spec
    served = served_models(base_url) if base_url else []
    if len(served) == 1:
        return f"openai:{served[0]}"
    if served:
        raise Failure(f"Choose one of the server's models with --model: {', '.join(served[:20])}", 2)
    chosen = model_from_environment()
    if chosen:
        return chosen
    if base_url:
        raise Failure(f"{base_url} didn't list its models. Check it, or pass --model.", 2)
    raise Failure(f"No model is chosen, and no API key is set. {WAYS_TO_A_MODEL}", 2)


def make_model(
    spec: str, base_url: str | None = None, options: ModelOptions | None = None, *, key: str | None = None
) -> "BaseChatModel":
    """The client for `provider:name`, at `base_url` if one is given. `key` wins over any other."""
    from benthic._core.models import resolve_model

    options = options or ModelOptions()
    provider, name = _split_spec(spec, base_url)
    arguments: dict[str, Any] = {}
    if base_url:
        provider, arguments = _for_server(provider, name, base_url, key)
        spec = f"{provider}:{name}"
    elif key or _saved_provider_key(provider):
        arguments["api_key"] = key or _saved_provider_key(provider)
    elif provider in ("openai", "anthropic") and not os.environ.get(_KEYS[provider]):
        raise Failure(
            f"{spec} needs a key: set {_KEYS[provider]}, or run `benthic setup`.\n"
            "Or choose another --model, or pass --base-url for a local server.",
            2,
        )
    if options.openai_api != "auto" and spec.startswith(("openai:", "gpt-")):
        arguments["use_responses_api"] = options.openai_api == "responses"
    if options.context_window and provider == "ollama":
        arguments["num_ctx"] = options.context_window
    try:
        model = resolve_model(spec, **arguments)
        if options.effort:  # only a client knows which levels its model takes
            problem = why_no_effort(model, options.effort)
            if problem:
                warn(f"{spec} {problem}, so the effort {options.effort} is ignored.")
            else:
                model = resolve_model(spec, **arguments, **_effort_arguments(model, options.effort))
    except ImportError as error:
        raise Failure(str(error), 2) from None
    except Exception as error:
        cause = str(error).strip().splitlines()[0][:300]
        raise Failure(
            f"Can't use the model {spec!r}: {cause}\nPass it as --model provider:name.", 2
        ) from None
    if options.context_window:
        model.profile = {**(model.profile or {}), "max_input_tokens": options.context_window}
    return model


def why_no_effort(model: "BaseChatModel", effort: str) -> str | None:
    """What keeps the model from taking this level, as the rest of a sentence about it.

    None if nothing is known to: the server of a model that has no profile decides for itself.
    """
    profile = model.profile or {}
    levels = profile.get("reasoning_effort_levels")
    if levels:
        return None if effort in levels else f"takes only the efforts {', '.join(levels)}"
    reasons = profile.get("reasoning_output")
    is_known_without = reasons is False or (reasons and type(model).__name__ in _CLIENTS_THAT_LIST_EFFORTS)
    if is_known_without or not _effort_arguments(model, effort):
        return "has no setting for its reasoning effort"
    return None


def _effort_arguments(model: "BaseChatModel", effort: str) -> dict[str, Any]:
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


def with_saved_key(spec: str) -> "str | BaseChatModel":
    """A subagent's model: its client if that needs a saved key, which the library knows nothing of."""
    if _saved_provider_key(_split_spec(spec, None)[0]):
        return make_model(spec)
    return spec


def _for_server(provider: str, name: str, base_url: str, key: str | None) -> tuple[str, dict[str, Any]]:
    """The provider whose client speaks to the server at `base_url`, and that client's arguments."""
    from benthic._core.models import uses_responses_api

    if key is None:
        key = _server_key(provider, base_url)
    if provider == "ollama" and not urlsplit(base_url).path.strip("/"):  # its own API, and not its /v1
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return provider, {"base_url": base_url, "client_kwargs": {"headers": headers}}
    arguments: dict[str, Any] = {"base_url": base_url, "api_key": key or "none"}
    if provider == "anthropic":
        return provider, arguments
    from benthic.cli.session.whole_replies import WholeReplies

    if not uses_responses_api(name, base_url):
        arguments["use_responses_api"] = False
    return "openai", {**arguments, **_OPENAI_STYLE_SERVER, "http_async_client": WholeReplies()}


def served_models(base_url: str, key: str | None = None) -> list[str]:
    """What a chat-completions server lists. Empty if it can't say."""
    if key is None:
        key = _server_key("openai", base_url)
    request = urllib.request.Request(f"{base_url.rstrip('/')}/models")
    if key:
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            return [str(model["id"]) for model in json.load(response)["data"]]
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return []


def explain(error: BaseException, spec: str, base_url: str | None) -> str:
    """A failed run's cause, and the likely fix."""
    causes: list[BaseException] = [error]
    while causes[-1].__cause__ and len(causes) < 10:
        causes.append(causes[-1].__cause__)
    server = base_url or f"the provider of {spec}"
    for cause in causes:
        status = getattr(cause, "status_code", None)
        if isinstance(status, int):
            message = f"HTTP {status} from {server}: {_error_text(cause)}"
            if status in (401, 403):
                key = _KEYS.get(_split_spec(spec, base_url)[0], "the provider's API key")
                fix = f"Check {key}, run `benthic setup`, or choose another --model."
                return f"The API key was refused. {message}\n{fix}"
            if status == 404:
                return f"{message}\nCheck --model ({spec})" + (" and --base-url." if base_url else ".")
            return message
        if any(kind.__name__ in ("APIConnectionError", "TransportError") for kind in type(cause).__mro__):
            request = getattr(cause, "_request", None) or vars(cause).get("request")
            server = str(getattr(request, "url", server))
            fix = "Check that the server is running, and --base-url." if base_url else "Check the network."
            return f"Can't reach {server}: {str(causes[-1]) or type(causes[-1]).__name__}\n{fix}"
    if base_url and "No generations found" in str(error):
        return f"{base_url} sent no chat completion.\nCheck --base-url: it usually ends in /v1."
    return f"{type(error).__name__}: {str(error)[:1000]}"


def _error_text(error: BaseException) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict):
        body = body.get("message") or body.get("error")
    return " ".join(str(body or error).split())[:400]


def _split_spec(spec: str, base_url: str | None) -> tuple[str, str]:
    """The provider and the model's name. An unnamed provider is `openai` for a server, and else empty."""
    provider, colon, name = spec.partition(":")
    # A local model's own name may hold a colon, as in `qwen3:8b`.
    if colon and (provider in _KEYS or not base_url):
        return provider, name
    return ("openai" if base_url else ""), spec


def _server_key(provider: str, base_url: str) -> str | None:
    """A key that was saved for a provider is never sent to another address."""
    return os.environ.get("BENTHIC_API_KEY") or saved_key(base_url) or _environment_key(provider)


def _saved_provider_key(provider: str) -> str | None:
    if provider not in _KEYS or _environment_key(provider):
        return None
    return saved_key(provider)


def _environment_key(provider: str) -> str | None:
    key = os.environ.get(_KEYS[provider])
    if not key and provider == "google_genai":
        return os.environ.get("GEMINI_API_KEY")
    return key
