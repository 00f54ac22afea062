"""An HTTP client for chat-completions servers that ignore `stream` and send the whole reply."""

import json
from typing import Any

from openai import DefaultAsyncHttpxClient


class WholeReplies(DefaultAsyncHttpxClient):
    """Passes such a reply on as a stream of one chunk, so that it needn't be asked for again."""

    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        response = await super().send(request, stream=stream, **options)
        kind = response.headers.get("content-type", "").partition(";")[0].strip()
        if not (stream and response.is_success and kind == "application/json"):
            return response
        try:
            reply = json.loads(await response.aread())
            for choice in reply.get("choices", ()):
                choice["delta"] = choice.pop("message")
                choice["finish_reason"] = choice.get("finish_reason") or "stop"
                for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                    call["index"] = index
        except (ValueError, KeyError, TypeError, AttributeError):
            return response
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return type(response)(200, text=events, request=request)
