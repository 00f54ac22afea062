"""A note in place of each attachment that the model can't take, so that one file never breaks a thread."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AnyMessage

from benthic._core import keys
from benthic._core.media import (
    Block,
    MatchingIndexes,
    api_of,
    has_media,
    is_attachment,
    media_after_results,
    media_kind,
    text_block,
    with_media,
)
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import Middleware, Request

__all__ = ["UnsupportedContentMiddleware"]

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)")
_WEB_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
_OFFICE_FILE = re.compile(r"text/|application/(json|rtf|msword|vnd\.(ms-|openxmlformats-|oasis\.))")
_ANTHROPIC_IMAGE_LIMIT = 5 * 1024 * 1024


class UnsupportedContentMiddleware(Middleware):
    """Fits each request's attachments to its model. The stored history keeps them, for another model.

    The model's `profile` decides; what it doesn't rule out is sent.
    """

    def _edit_request(self, request: Request) -> Request:
        indexes = scan_new_messages(self, request.messages, lambda: MatchingIndexes(has_media))
        if not indexes:
            return request
        api = api_of(request.model)
        profile = getattr(request.model, "profile", None)
        messages = list(request.messages)
        for index in indexes:
            messages[index] = _without_unsupported(
                messages[index], profile if isinstance(profile, Mapping) else {}, api
            )
        if api == "chat-completions":
            messages = media_after_results(messages)
        return request.override(messages=messages)


def _without_unsupported(message: AnyMessage, profile: Mapping[str, Any], api: str | None) -> AnyMessage:
    def fit(block: Block) -> Block:
        reason = _why_unsupported(block, message.type == "tool", profile, api)
        if reason is None:
            return block
        path = message.additional_kwargs.get(keys.READ_PATH, "the requested file")
        source = "" if is_attachment(message) else "read_file: "
        return text_block(f"[{source}{path} was not attached because {reason}.]")

    return with_media(message, fit)


def _why_unsupported(
    block: Block, in_result: bool, profile: Mapping[str, Any], api: str | None
) -> str | None:
    """Why the model can't take this block, if it can't."""
    kind, mime = media_kind(block), _mime_type(block)
    feature = "pdf" if kind == "file" and mime == "application/pdf" else kind
    if feature == "file":
        # A file given by id or URL is the provider's to judge.
        supported = "base64" not in block or (api == "responses" and bool(_OFFICE_FILE.match(mime or "")))
    else:
        supported = (
            profile.get(f"{feature}_inputs") is not False
            and not (in_result and profile.get(f"{feature}_tool_message") is False)
            and not (api and kind == "image" and mime and mime not in _WEB_IMAGES)
            and not (api in ("anthropic", "responses") and kind in ("audio", "video"))
            and not (api == "chat-completions" and kind == "video")
            and not (api == "ollama" and kind != "image")
        )
    if not supported:
        return f"this model does not support {kind} content ({mime or 'unknown'})"
    if api == "anthropic" and kind == "image" and len(block.get("base64", "")) > _ANTHROPIC_IMAGE_LIMIT:
        return "it is over this model's limit of 5 MB, encoded, for an image"
    return None


def _mime_type(block: Block) -> str | None:
    """The block's MIME type, which OpenAI's spelling puts in a data URL."""
    inner = block.get(block["type"])
    url = inner.get("url") or inner.get("file_data") if isinstance(inner, dict) else inner
    found = _DATA_URL.match(url) if isinstance(url, str) else None
    return found[1] if found else block.get("mime_type")
