"""Tells the model when its edit has broken a file's syntax."""

import copy
from typing import Self

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.middleware import Middleware, ToolHandler, ToolResult, with_note
from benthic._core.setup import AgentSetup
from benthic._core.traits import paths_in, traits_of_call
from benthic._files.files import Files
from benthic.backends.protocol import BackendProtocol
from benthic.text.syntax import format_of, new_syntax_error

__all__ = ["SyntaxCheckMiddleware"]

_BROKEN = "Warning: {file} was saved, but it is not valid {kind}: {error}. Fix that before you go on."


class SyntaxCheckMiddleware(Middleware):
    """Adds a warning to the result of a tool, such as `edit_file`, that leaves a file unparsable.

    It knows Python, JSON, TOML, YAML and notebooks. The edit stands, and a file that didn't parse before
    it gets no warning.

    Args:
        backend: Where the files are. In a deep agent, the agent's own backend is used.
    """

    def __init__(self, *, backend: BackendProtocol | None = None) -> None:
        self._files = Files(backend)

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        bound._files = setup.files
        return bound

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        traits = traits_of_call(request)
        paths = [path for path in paths_in(traits, request.tool_call["args"]) if format_of(path)]
        if traits.effect != "write" or not paths:
            return await handler(request)

        before = {path: await self._read(io, path) for path in paths}
        result = await handler(request)
        if not isinstance(result, ToolMessage) or result.status == "error":
            return result
        for path, old in before.items():
            error = await io.run(new_syntax_error, path, old, await self._read(io, path))
            if error is not None:
                subject = path if len(before) > 1 else "the file"
                result = with_note(result, _BROKEN.format(file=subject, kind=format_of(path), error=error))
                result.response_metadata = {**result.response_metadata, keys.SYNTAX_ERROR: error}
        return result

    async def _read(self, io: IO, path: str) -> str | None:
        try:
            return await self._files.read_text(io, await self._files.resolve(io, path))
        except (OSError, ValueError, NotImplementedError):  # the tool reports what is wrong with the path
            return None
