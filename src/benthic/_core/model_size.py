"""Choosing between the small and the standard profile, by asking a local server how large its model is."""

import ipaddress
import json
import os
import re
import urllib.request
from http.client import HTTPException
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

ProfileName = Literal["auto", "small", "standard", "gpt"]

SMALL_PARAMETERS = 5e9
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)
_LOCAL_NAME = re.compile(r"[^.]+|.*\.(local|localhost|internal|lan)")
_TIMEOUT = 5


def uses_small_profile(profile: str, model: object) -> bool:
    """Whether `profile` means the small one for this model. Only "auto" asks the model's server."""
    if profile not in get_args(ProfileName):
        raise ValueError(f'profile must be "auto", "gpt", "small" or "standard", not {profile!r}.')
    if profile != "auto":
        return profile == "small"
    parameters = reported_parameters(model)
    return parameters is not None and parameters < SMALL_PARAMETERS


def local_url(model: Any) -> str | None:
    """The address of the model's server, if that is local."""
    url = getattr(model, "openai_api_base", None) or getattr(model, "base_url", None)
    if not url and type(model).__name__ == "ChatOllama":
        url = _ollama_url()
    if isinstance(url, str) and is_local(urlsplit(url).hostname or ""):
        return url
    return None


def reported_parameters(model: Any) -> float | None:
    """The model's size, if it is on a local server that tells."""
    url = local_url(model)
    if url is None:
        return None
    is_ollama = type(model).__name__ == "ChatOllama"
    url, name = url.rstrip("/"), getattr(model, "model_name", None) or getattr(model, "model", "")
    key = getattr(model, "openai_api_key", None)
    served = _listing(f"{url}/models", "data", key)
    if len(served) > 1 or not any("meta" in each for each in served):  # llama.cpp's one model takes any name
        served = [each for each in served if each.get("id") in (name, f"{name}:latest")]
    for each in served:
        if isinstance(each.get("meta"), dict) and isinstance(each["meta"].get("n_params"), int):
            return float(each["meta"]["n_params"])
    if is_ollama or any(each.get("owned_by") == "library" for each in served):
        for each in _listing(f"{url.removesuffix('/v1')}/api/tags", "models", key):
            if each.get("name") in (name, f"{name}:latest") and isinstance(each.get("details"), dict):
                return _size_in(str(each["details"].get("parameter_size")))
    # vLLM and LM Studio give only names, such as Qwen2.5-3B-Instruct. There "1M" may be a context length.
    return next((_size_in(str(each.get("id")), "b") for each in served), None)


def _ollama_url() -> str:
    """Where Ollama's client goes when it is given no address."""
    host = os.environ.get("OLLAMA_HOST") or "127.0.0.1"
    if "://" in host:
        return host
    return f"http://{host}" if re.search(r":\d+", host) else f"http://{host}:11434"


def is_local(host: str) -> bool:
    """Whether a host is on this machine or its private network, by its spelling alone."""
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return _LOCAL_NAME.fullmatch(host) is not None


def _size_in(text: str, units: str = "bm") -> float | None:
    scales = {"b": 1e9, "m": 1e6}
    found = [(float(number), unit.lower()) for number, unit in _SIZE.findall(text)]
    return max((number * scales[unit] for number, unit in found if unit in units), default=None)


def _listing(url: str, field: str, key: Any) -> list[dict[str, Any]]:
    """The entries of a server's list. None of a server that can't say: its model is then not small."""
    request = urllib.request.Request(url)
    if hasattr(key, "get_secret_value"):
        request.add_unredirected_header("Authorization", f"Bearer {key.get_secret_value()}")
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            return [each for each in json.load(response)[field] if isinstance(each, dict)]
    except (OSError, ValueError, KeyError, TypeError, HTTPException):
        return []
