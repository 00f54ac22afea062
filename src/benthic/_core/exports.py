"""A package's exports are listed once, in its `__init__.pyi`, and each is imported on first use."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import lazy_loader


def exports_from_stub(package: str, init_file: str) -> tuple[Callable[[str], Any], list[str]]:
    """Return `__getattr__` and `__all__` for a package.

    Public submodules work as attributes too, as in `benthic.backends` after `import benthic`. They aren't
    listed in the stub, because `import *` would then import every one and bind names such as `docker`.
    """
    load_export, _, names = lazy_loader.attach_stub(package, init_file)

    def load(name: str) -> Any:
        if name in names:
            return load_export(name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, names
