"""The flags that the chat, `run`, `acp` and `doctor` share, declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Flags = dict[str, Any]

# For each setting that has a flag: the type, the value's name in the help, and the help.
_FLAGS: dict[str, tuple[type, str | None, str]] = {
    "model": (str, "PROVIDER:NAME", "The model. By default, one for an API key in the environment."),
    "base_url": (str, "URL", "Any chat-completions server, such as Ollama, llama.cpp or vLLM."),
    "context_window": (int, "TOKENS", "The model's window, if Benthic doesn't know it."),
    "profile": (str, "NAME", "small or standard. auto takes small for a small local model."),
    "openai_api": (str, "API", "responses or chat-completions. By default, the model's name decides."),
    "yes": (bool, None, "Approve every change and command: --mode everything."),
    "mode": (str, "MODE", "ask, accept-edits, plan or everything."),
    "sandbox": (str, "KIND", "Run commands in bubblewrap or docker, or none."),
    "sandbox_image": (str, "IMAGE", "The image for --sandbox docker."),
    "sandbox_network": (bool, None, "Let the sandbox reach the network."),
    "check_work": (bool, None, "Check edits' syntax, and ask for a passing check (on by default)."),
    "learning": (bool, None, "Remember and learn across threads (on by default)."),
    "review_model": (str, "PROVIDER:NAME", "A cheaper model for learning's background review."),
    "max_model_calls": (int, "N", "Stop a turn after this many model calls."),
    "max_tokens": (int, "N", "Stop a turn after this many tokens."),
    "max_cost_usd": (float, "USD", "Stop a turn at this cost."),
    "max_seconds": (float, "S", "Stop a turn after this long."),
}
_SPELLINGS = {"model": ["--model", "-m"], "yes": ["--yes", "-y"]}


def with_flags(command: Callable[..., None], *, hidden: bool = False) -> Callable[..., None]:
    """Give a command the shared flags. It gets those that were set, before or after its name, as `flags`."""

    @functools.wraps(command)
    def wrapper(context: typer.Context, **arguments: Any) -> None:
        given = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        if given.pop("yes", False) and given.setdefault("mode", "everything") != "everything":
            raise typer.BadParameter(f"--yes and --mode {given['mode']} contradict each other.")
        context.obj = {**(context.obj or {}), **given}
        command(context=context, flags=context.obj, **arguments)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "flags"]
    return taking(wrapper, [*own, *(_parameter(name, *details, hidden) for name, details in _FLAGS.items())])


def taking(command: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Have Typer see `parameters` as the command's."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def with_ignored_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Accept the shared flags and don't list them, so that a script can pass one set to every command."""
    return with_flags(command, hidden=True)


def _parameter(name: str, kind: type, metavar: str | None, text: str, hidden: bool) -> inspect.Parameter:
    spellings = _SPELLINGS.get(name, ())
    option = typer.Option(*spellings, metavar=metavar, help=text, show_default=False, hidden=hidden)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
