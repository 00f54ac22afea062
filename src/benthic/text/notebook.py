"""Jupyter notebooks as the text of their cells."""

import json
import re
from typing import Any

from benthic.text.replace import EditError
from benthic.text.terminal import plain

_OUTPUT_CHARS = 4000


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def render(text: str) -> str | None:
    """Each cell's source and outputs, with images named and left out. None unless it has cells."""
    notebook = _parse(text)
    if notebook is None:
        return None
    rows = []
    for number, cell in enumerate(notebook["cells"], 1):
        rows += [f"# %% cell {number} [{cell.get('cell_type')}]", _joined(cell.get("source")).rstrip("\n")]
        outputs = cell.get("outputs")
        for output in outputs if isinstance(outputs, list) else ():
            if isinstance(output, dict):
                rows += [f"# %% output of cell {number}", _output(output)]
    return ("\n".join(rows) + "\n").encode(errors="replace").decode()


def edit(text: str, old: str, new: str, replace_all: bool) -> tuple[str, int] | None:
    """The notebook with `old` replaced in its cells' sources, and how often. None if no source holds it."""
    notebook = _parse(text)
    if notebook is None:
        return None
    counts = [_joined(cell.get("source")).count(old) for cell in notebook["cells"]]
    if not any(counts):
        return None
    if sum(counts) > 1 and not replace_all:
        places = ", ".join(str(number) for number, count in enumerate(counts, 1) if count)
        raise EditError(
            f"old_string appears {sum(counts)} times (cells {places}). "
            "Add the lines around it, or pass replace_all=true."
        )
    for cell, count in zip(notebook["cells"], counts, strict=True):
        if count:
            source = _joined(cell["source"]).replace(old, new)
            cell["source"] = source if isinstance(cell["source"], str) else re.findall(r".*\n|.+", source)
    # Written as it was found, so that a diff shows the edit alone.
    indent = re.match(r"\{\r?\n([ \t]*)", text)
    escaped = text.isascii() and re.search(r"\\u(?!00[01])", text) is not None
    written = json.dumps(notebook, indent=indent[1] if indent else None, ensure_ascii=escaped)
    return written + text[len(text.rstrip()) :], sum(counts)


def _parse(text: str) -> dict[str, Any] | None:
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        return None
    if notebook["cells"] and all(isinstance(cell, dict) for cell in notebook["cells"]):
        return notebook
    return None


def _joined(value: object) -> str:
    """The format keeps a text as one string, or as a list of its lines."""
    if isinstance(value, list):
        return "".join(map(str, value))
    return value if isinstance(value, str) else ""


def _output(output: dict[str, Any]) -> str:
    parts = [_joined(output.get("text"))]
    if "ename" in output:
        trace = output.get("traceback")
        parts += map(str, trace) if isinstance(trace, list) else []
        parts.append(f"{output['ename']}: {output.get('evalue', '')}")
    data = output.get("data")
    for kind, value in data.items() if isinstance(data, dict) else ():
        parts.append(_joined(value) if kind in ("text/plain", "text/markdown") else f"[{kind}, not shown]")
    text = plain("\n".join(part.rstrip("\n") for part in parts if part))
    if len(text) <= _OUTPUT_CHARS:
        return text
    half = _OUTPUT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - _OUTPUT_CHARS} characters not shown]\n{text[-half:]}"
