"""The flags that the chat, `run`, `acp` and `doctor` share, derived from the fields of `Settings`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import typer

from benthic.cli.settings import SETTING_TYPES, Flag, flag_name

Flags = dict[str, Any]

_YES = Annotated[bool, Flag("Approve every change and command: --mode everything.", short="-y")]
_FLAG_TYPES = {
    name: annotation
    for name, annotation in {**SETTING_TYPES, "yes": _YES}.items()
    if get_origin(annotation) is Annotated
}


def with_flags(command: Callable[..., None], *, hidden: bool = False) -> Callable[..., None]:
    """Give a command the shared flags. It gets those that were set, before or after its name, as `flags`."""

    @functools.wraps(command)
    def wrapper(context: typer.Context, **arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in _FLAG_TYPES}
        flags = {name: value for name, value in values.items() if value not in (None, [])}
        if flags.pop("yes", False):
            flags.setdefault("mode", "everything")
            if flags["mode"] != "everything":
                raise typer.BadParameter(f"--yes and --mode {flags['mode']} contradict each other.")
        earlier = context.obj or {}
        for name, value in flags.items():
            if isinstance(value, list):
                flags[name] = [*earlier.get(name, ()), *value]
        context.obj = {**earlier, **flags}
        command(context=context, flags=context.obj, **arguments)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "flags"]
    shared = [_parameter(name, hidden) for name in _FLAG_TYPES]
    return with_parameters(wrapper, [*own, *shared])


def with_ignored_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Accept the shared flags and don't list them, so that a script can pass one set to every command."""
    return with_flags(command, hidden=True)


def with_parameters(command: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Have Typer see `parameters` as the command's."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _parameter(name: str, hidden: bool) -> inspect.Parameter:
    """The Typer option for a setting. Its default is None, so that a weaker source's value stands."""
    setting_type, flag = get_args(_FLAG_TYPES[name])
    spellings = [flag_name(name), flag.short] if flag.short else []
    option = typer.Option(*spellings, metavar=flag.metavar, help=flag.help, show_default=False, hidden=hidden)
    annotation = Annotated[_parsed_type(setting_type) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parsed_type(setting_type: Any) -> type:
    """What Typer parses a value as. A choice stays text, to be checked like one from any other source."""
    if get_origin(setting_type) is list:
        return list[str]
    for kind in (bool, int, float):
        if setting_type is kind or kind in get_args(setting_type):
            return kind
    return str
