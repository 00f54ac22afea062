"""How a tool refuses a call, and how other code learns why."""

import re

from langchain_core.messages import ToolMessage

from benthic._core import keys
from benthic._core.keys import ErrorCode

_NOT_FOUND = re.compile(r"not.found|no such|not exist", re.IGNORECASE)


class Refusal(Exception):
    """Ends a tool call with an error result. Its text is for the model, and its code for other code."""

    def __init__(self, reason: object, code: ErrorCode = "failed") -> None:
        super().__init__(reason)
        self.code = code

    def result(self, name: str, call_id: str | None) -> ToolMessage:
        text = str(self)
        if not text.startswith("Error"):
            text = f"Error: {text}"
        metadata = {keys.ERROR_CODE: self.code}
        return ToolMessage(text, name=name, tool_call_id=call_id, status="error", response_metadata=metadata)


def backend_error_code(error: str | None) -> ErrorCode | None:
    """The code for a backend's error. The protocol carries only text, so this one place must read it."""
    if not error:
        return None
    if _NOT_FOUND.search(error):
        return "not_found"
    return "failed"


def raise_if_failed(error: str | None) -> None:
    """Turn a backend's error, if there is one, into a Refusal."""
    code = backend_error_code(error)
    if code is not None:
        raise Refusal(error, code)


def error_code(result: ToolMessage) -> ErrorCode | None:
    """Why a call failed. None if it didn't."""
    if result.status != "error":
        return None
    code: ErrorCode | None = result.response_metadata.get(keys.ERROR_CODE)
    if code is not None:
        return code
    # LangChain's own approval middleware marks a rejection by its wording alone.
    if result.response_metadata.get(keys.DECISION) == "reject" or result.text.startswith("User rejected"):
        return "rejected"
    return "failed"
