"""Lists a package's public API as JSON. It needs only the standard library, so any interpreter can run it.

python tests/support/api.py benthic > tests/public_api.json
"""

import ast
import inspect
import json
import pkgutil
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TypeVar

INTERNAL = ("benthic.text", "benthic.cli")
EMPTY = inspect.Parameter.empty


def describe(package):
    """Each dotted name with its parameters, or None if it can't be called. A class's members come once."""
    api, seen = {}, set()
    for module in modules(package):
        api[module.__name__] = None
        for name in names_in(module):
            value, dotted = getattr(module, name), f"{module.__name__}:{name}"
            api[dotted] = None
            if (inspect.isclass(value) or inspect.isfunction(value)) and value not in seen:
                seen.add(value)
                api[dotted] = parameters(value)
                for member in members(value, package) if inspect.isclass(value) else ():
                    api[f"{dotted}.{member}"] = parameters(getattr(value, member, None))
    return api


def modules(name):
    module = import_module(name)
    yield module
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ()), name + "."):
        if "._" not in inner.name and inner.name not in INTERNAL:
            yield from modules(inner.name)


def names_in(module):
    """Its `__all__`, or else what it defines and what it imports as `name as name`."""
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    names = set()
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ImportFrom):
            names |= {each.name for each in node.names if each.asname == each.name}
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names |= {each.id for each in targets if isinstance(each, ast.Name)}
        elif hasattr(node, "name"):
            names.add(node.name)
    public = (name for name in names if name[0] != "_" and name != "logger")
    return sorted(name for name in public if not isinstance(getattr(module, name), TypeVar))


@cache
def members(cls, package):
    """The methods, fields, keys and attributes that the package itself gives a class."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] != package:
            continue
        names |= {
            *vars(base),
            *vars(base).get("__annotations__", ()),
            *getattr(base, "__required_keys__", ()),
        }
        with suppress(OSError):  # a class made by a call has no source
            names |= set(
                re.findall(r"\bself\.(\w+)(?=(?:: [^=\n]+|(?:, self\.\w+)*) = )", inspect.getsource(base))
            )
    return sorted(
        name for name in names if name[0] != "_" and name not in ("model_config", "model_post_init")
    )


def parameters(value):
    """As in a signature: `["a", "b=1", "*", "c=..."]`. Only a short, plain default is written out."""
    if not callable(value) or hasattr(value, "model_fields"):
        return None
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    written = []
    for each in found:
        if each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL) and "*" not in written:
            written.append("*")
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name != "self":
            is_plain = isinstance(each.default, int | float | str | None) and len(repr(each.default)) < 30
            default = "" if each.default is EMPTY else f"={each.default!r}" if is_plain else "=..."
            written.append(each.name + default)
    return written


def breaks(api, package):
    """What a program written against `api` would miss in `package`."""
    for dotted, old in api.items():
        module, _, path = dotted.partition(":")
        name, _, member = path.partition(".")
        try:
            value = import_module(package + "".join(module.partition(".")[1:]))
            value = getattr(value, name) if name else value
            if member:
                is_listed = member in members(value, package)
                value = getattr(value, member, None) if is_listed else getattr(value, member)
        except (ImportError, AttributeError):
            yield f"{dotted} is missing"
            continue
        if old is not None:
            yield from (f"{dotted}: {problem}" for problem in differences(old, parameters(value) or []))


def differences(old, new):
    """Why a call that suits the `old` parameters may not suit the `new` ones."""
    (old_order, old_defaults), (new_order, new_defaults) = _parsed(old), _parsed(new)
    if new_order[: len(old_order)] != old_order:
        yield f"the positional order was {old_order} and is {new_order}"
    for name, default in old_defaults.items():
        if name not in new_defaults:
            yield f"{name} is missing"
        elif default and new_defaults[name] != default:
            yield f"the default of {name} was {default} and is {new_defaults[name] or 'gone'}"
    yield from (
        f"{n} is new and required" for n, d in new_defaults.items() if not d and n not in old_defaults
    )


def _parsed(written):
    defaults = dict(each.partition("=")[::2] for each in written if each != "*")
    return list(defaults)[: written.index("*") if "*" in written else None], defaults


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide the package's dependencies
    rows = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in describe(sys.argv[1]).items())
    print("{\n" + ",\n".join(rows) + "\n}")
