"""Tells the model when its edit has broken a file's syntax."""

import ast
import copy
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, Self

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage

from benthic._core.io import IO
from benthic._core.middleware import Middleware, ToolHandler, ToolResult, with_note
from benthic._files.files import Files
from benthic.backends.protocol import BackendProtocol

__all__ = ["SyntaxCheckMiddleware"]

_BROKEN = "Warning: the file was saved, but it is not valid {kind}: {error}. Fix that before you go on."
_MAX_CHARACTERS = 2_000_000
_MAX_YAML_CHARACTERS = 200_000  # its parser is the slowest by far
# Files named .json whose readers allow comments and trailing commas.
_LENIENT_JSON = re.compile(r"(^|/)(\.vscode/.*|([tj]sconfig.*|\.?devcontainer|\.eslintrc)\.json)$")


class SyntaxCheckMiddleware(Middleware):
    """Adds a warning to the result of a `write_file` or `edit_file` that leaves a file unparsable.

    It knows Python, JSON, TOML, YAML and notebooks. The edit stands, and a file that didn't parse before
    it gets no warning.

    Args:
        backend: Where the files are. In a deep agent, the agent's own backend is used.
    """

    def __init__(self, *, backend: BackendProtocol | None = None) -> None:
        self._workspace = Files(backend)

    def _joined(self, backend: Any, mounts: Mapping[str, BackendProtocol]) -> Self:
        joined = copy.copy(self)
        joined._workspace = Files(backend, mounts)
        return joined

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        path = request.tool_call["args"].get("file_path")
        if request.tool_call["name"] not in ("write_file", "edit_file") or not isinstance(path, str):
            return await handler(request)
        suffix = PurePosixPath(path).suffix.lower()
        if suffix not in _FORMATS:
            return await handler(request)

        before = await self._read(io, path)
        result = await handler(request)
        if not isinstance(result, ToolMessage) or result.status == "error":
            return result
        after = await self._read(io, path)
        if after is None or (not before and _is_dialect(path, after)):
            return result
        kind, parse = _FORMATS[suffix]
        error = await io.run(_first_error, parse, after)
        if error is None or (before and await io.run(_first_error, parse, before)):
            return result
        result = with_note(result, _BROKEN.format(kind=kind, error=error))
        result.response_metadata = {**result.response_metadata, "syntax_error": error}
        return result

    async def _read(self, io: IO, path: str) -> str | None:
        try:
            return await self._workspace.read_text(io, await self._workspace.resolve(io, path))
        except (OSError, ValueError, NotImplementedError):  # the tool reports what is wrong with the path
            return None


def syntax_error(path: str, text: str) -> str | None:
    """Why `text` is not valid in the format that its path names. None if it is, or if that can't be told."""
    known = _FORMATS.get(PurePosixPath(path).suffix.lower())
    if known is None or _is_dialect(path, text):
        return None
    return _first_error(known[1], text)


def _is_dialect(path: str, text: str) -> bool:
    """Whether a new file only borrows its format's suffix, as a Helm template does."""
    if path.endswith((".yaml", ".yml")):
        return re.search(r"(?<!\$)\{\{|\{%", text) is not None
    return _LENIENT_JSON.search(path) is not None


def _first_error(parse: Callable[[str], object], text: str) -> str | None:
    """Where and why parsing fails. It quotes no line, since the agent may not be allowed to read the file."""
    if len(text) > _MAX_CHARACTERS:
        return None
    try:
        parse(text)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except ValueError as error:
        return str(error)[:300]
    except (RecursionError, MemoryError):  # nested too deeply to tell
        return None
    return None


def _parse_python(text: str) -> None:
    with warnings.catch_warnings(action="ignore"):  # such as an invalid escape, which still runs
        compile(text, "<file>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _parse_yaml(text: str) -> None:
    import yaml

    if len(text) > _MAX_YAML_CHARACTERS:
        return
    try:
        # Composing builds no objects, so an application's own tags, such as `!Ref`, pass.
        list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{error.problem} (line {line})") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def _parse_notebook(text: str) -> None:
    notebook = json.loads(text)
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise ValueError('it has no list of "cells"')
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict) or "cell_type" not in cell or "source" not in cell:
            raise ValueError(f'cell {number} needs a "cell_type" and a "source"')


_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_FORMATS: dict[str, tuple[str, Callable[[str], object]]] = {
    ".py": (_PYTHON, _parse_python),
    ".pyi": (_PYTHON, _parse_python),
    ".json": ("JSON", json.loads),
    ".toml": ("TOML", tomllib.loads),
    ".yaml": ("YAML", _parse_yaml),
    ".yml": ("YAML", _parse_yaml),
    ".ipynb": ("notebook JSON", _parse_notebook),
}
