"""Whether a text parses in the format that its file's name suggests."""

import ast
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import PurePosixPath

_MAX_CHARACTERS = 2_000_000
_MAX_YAML_CHARACTERS = 200_000  # its parser is the slowest by far
# Files named .json whose readers allow comments and trailing commas.
_LENIENT_JSON = re.compile(r"(^|/)(\.vscode/.*|([tj]sconfig.*|\.?devcontainer|\.eslintrc)\.json)$")


def format_of(path: str) -> str | None:
    """The name of a file's format, if it is one that can be checked."""
    known = _FORMATS.get(PurePosixPath(path).suffix.lower())
    return None if known is None else known[0]


def new_syntax_error(path: str, before: str | None, after: str | None) -> str | None:
    """The error that a change brought into a file of a known format. None if it didn't parse before."""
    if after is None:
        return None
    if not before:
        return syntax_error(path, after)
    _, parse = _FORMATS[PurePosixPath(path).suffix.lower()]
    error = _first_error(parse, after)
    if error is None or _first_error(parse, before):
        return None
    return error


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
