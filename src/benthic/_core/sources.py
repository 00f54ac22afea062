"""What memory and skills share: a list of sources, and a prompt template with slots."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from benthic.text.paths import PathError, normalize

T = TypeVar("T")

_SLOT = re.compile(r"\{\{|\}\}|\{(\w+)\}")


def source_list(sources: Iterable[T]) -> list[T]:
    if isinstance(sources, str):
        raise TypeError(f"sources must be a list of paths, such as [{sources!r}]")
    return list(sources)


def mount_points(sources: Iterable[str]) -> list[str]:
    """The sources as the file tools name them. The root is left out: it would hide all other files."""
    points = []
    for source in sources:
        with suppress(PathError):
            points.append(normalize(source))
    return [point for point in points if point != "/"]


def check_template(template: object) -> None:
    if template is not None and not isinstance(template, str):
        raise TypeError(f"system_prompt must be str or None, got {type(template).__name__}")


def fill(template: str, **slots: str) -> str:
    """Like `str.format`, but other braces, such as those of a JSON example, stay as they are."""
    return _SLOT.sub(lambda found: slots.get(found[1], found[0]) if found[1] else found[0][0], template)
