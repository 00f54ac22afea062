"""Makes `import deepagents` give Benthic, on request.

benthic.compat.install()            before the first `import deepagents`
python -m benthic.compat app.py     or: python -m benthic.compat -m package
pytest -p benthic.compat
"""

import runpy
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_core.messages import SystemMessage

__all__ = ["install"]

_ALIAS = "deepagents"
_PLUGIN_GROUPS = ("deepagents.provider_profiles", "deepagents.harness_profiles")


def install() -> None:
    """Resolve `deepagents` and its submodules to Benthic's, for the rest of the process.

    It wins over an installed deepagents, but not over one that is already imported: that is an error.
    The first call also runs the entry points by which installed packages register deepagents' profiles.
    """
    loaded = sys.modules.get(_ALIAS)
    if loaded is not None and loaded.__name__ != "benthic":
        raise RuntimeError(
            "The real deepagents is already imported, and the two would mix. Call benthic.compat.install() "
            "before the first `import deepagents`."
        )
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Alias())
        _load_profile_plugins()


def _load_profile_plugins() -> None:
    """Before the program runs, so that its own profiles are layered on top. A broken plugin is a warning."""
    for group in _PLUGIN_GROUPS:
        for plugin in entry_points(group=group):
            try:
                plugin.load()()
            except Exception as error:
                warnings.warn(
                    f"Skipping the {group} plugin {plugin.name!r} ({plugin.value}): {error!r}", stacklevel=3
                )


def _append_to_system_message(system_message: "SystemMessage | None", text: str) -> "SystemMessage":
    """A new system message that ends with `text`, as a paragraph and a content block of its own."""
    from langchain_core.messages import SystemMessage

    if system_message is None or not system_message.content:
        return SystemMessage([{"type": "text", "text": text}])
    return SystemMessage(
        content_blocks=[*system_message.content_blocks, {"type": "text", "text": "\n\n" + text}]
    )


# Private modules of deepagents, with the names that other packages import from them. They exist only under
# the alias, and are no part of Benthic's API.
_STAND_INS = {
    # For langchain-quickjs.
    "deepagents.middleware._utils": {"append_to_system_message": _append_to_system_message},
}


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _ALIAS:
            return None
        if name in _STAND_INS:
            return ModuleSpec(name, self)
        real = find_spec(_real_name(name))
        if real is None:
            return None
        return ModuleSpec(name, self, origin=real.origin, is_package=bool(real.submodule_search_locations))

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _STAND_INS:
            vars(module).update(_STAND_INS[module.__name__])
            return
        # The import system returns whatever is in sys.modules, so both names give one module object.
        sys.modules[module.__name__] = import_module(_real_name(module.__name__))


def _real_name(name: str) -> str:
    return "benthic" + name.removeprefix(_ALIAS)


def pytest_addoption() -> None:
    """The first hook that pytest calls on a plugin, before it loads any conftest or test."""
    install()


def _main(arguments: Sequence[str]) -> None:
    is_module = list(arguments[:1]) == ["-m"]
    sys.argv = list(arguments[1:] if is_module else arguments)
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit("usage: python -m benthic.compat (SCRIPT | -m MODULE) [ARGUMENTS]")
    import_module("benthic.compat").install()  # not this copy, which is `__main__`
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif not Path(sys.argv[0]).exists():
        sys.exit(f"No such script: {sys.argv[0]}")
    else:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
