"""What every file tool has at hand during a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from benthic._core.io import IO
from benthic._files.files import Files
from benthic._files.permissions import Access

Overwrite = Literal["seen", "always", "never"]


@dataclass(frozen=True)
class Settings:
    overwrite: Overwrite
    tokens: int | None
    grep_max_count: int | None
    max_execute_timeout: int
    line_numbers: bool = False


@dataclass
class Toolbox:
    """The tools' base, for one call that the permissions let through. A tool replies or raises Refusal."""

    io: IO
    files: Files
    access: Access
    settings: Settings
    state: Mapping[str, Any]
