"""Settings, from the weakest source to the strongest: user, project, thread, environment, flags.

A new setting is one field of `Settings`. Its key in the files, its environment variable and its flag follow
from that. `benthic --help` loads this module, so pydantic is imported only when a value is checked.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from benthic.cli.common import Failure, did_you_mean, home, read_text

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Mode = Literal["plan", "ask", "accept-edits", "auto", "everything"]

# From the strictest to the loosest.
MODES: dict[Mode, str] = {
    "plan": "reads and plans, and changes nothing",
    "ask": "asks before each change, and each command that does more than read",
    "accept-edits": "changes the project's files unasked, and asks before commands that do more than read",
    "auto": "edits and runs commands unasked in a sandbox with no network, and asks before leaving it",
    "everything": "never asks",
}

PROJECT_FILE = "benthic.toml"
LIMITS = ("max_model_calls", "max_tokens", "max_cost_usd", "max_seconds")
_POSITIVE_NUMBERS = (*LIMITS, "context_window", "undo_days", "user_chars", "memory_chars")
# All projects share one journal and one memory, so no project may set these.
_USER_ONLY = (
    *("undo_days", "user_chars", "memory_chars"),
    *("memory_approval", "memory_embeddings", "memory_engine", "memory_engine_url"),
)
_LISTS = ("allow_tools", "allow_commands", "allow_hosts", "add_dir")  # every source adds to these


@dataclass(frozen=True)
class Flag:
    """Gives a setting a flag of the same name. `metavar` names its value in the help."""

    help: str
    metavar: str | None = None
    short: str | None = None


@dataclass(frozen=True)
class Settings:
    """The settings in force. Get them from `load_settings`, which checks each value."""

    model: Annotated[
        str | None,
        Flag("The model. By default, one for an API key in the environment.", "PROVIDER:NAME", "-m"),
    ] = None
    base_url: Annotated[
        str | None, Flag("Any chat-completions server, such as Ollama, llama.cpp or vLLM.", "URL")
    ] = None
    context_window: Annotated[
        int | None, Flag("The model's window, if Benthic doesn't know it.", "TOKENS")
    ] = None
    profile: Annotated[
        Literal["auto", "small", "standard", "gpt"],
        Flag("small, gpt or standard. auto chooses by the model.", "NAME"),
    ] = "auto"
    effort: Annotated[
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None,
        Flag("How hard the model reasons, such as low, medium or high.", "LEVEL"),
    ] = None
    openai_api: Annotated[
        Literal["auto", "responses", "chat-completions"],
        Flag("responses or chat-completions. By default, the model's name decides.", "API"),
    ] = "auto"
    mode: Annotated[Mode, Flag("ask, accept-edits, auto, plan or everything.", "MODE")] = "ask"
    allow_tools: list[str] = field(default_factory=list)
    allow_commands: Annotated[
        list[str], Flag("Run commands that start with these words unasked. Repeat it for more.", "PREFIX")
    ] = field(default_factory=list)
    allow_hosts: Annotated[
        list[str], Flag("Fetch pages from this host unasked. Repeat it for more.", "HOST[:PORT]")
    ] = field(default_factory=list)
    add_dir: Annotated[
        list[str], Flag("Treat another folder as part of the project. Repeat it for more.", "FOLDER")
    ] = field(default_factory=list)
    sandbox: Annotated[
        Literal["none", "bubblewrap", "docker"],
        Flag("Run commands in bubblewrap or docker, or none.", "KIND"),
    ] = "none"
    sandbox_image: Annotated[str, Flag("The image for --sandbox docker.", "IMAGE")] = "python:3.12-slim"
    sandbox_network: Annotated[bool, Flag("Let the sandbox reach the network.")] = False
    undo_days: int = 30
    check_work: Annotated[bool, Flag("Check edits' syntax, and ask for a passing check (on by default).")] = (
        True
    )
    learning: Annotated[bool, Flag("Remember and learn across threads (on by default).")] = True
    review_model: Annotated[
        str | None, Flag("A cheaper model for learning's background review.", "PROVIDER:NAME")
    ] = None
    memory_project: str | None = None
    memory_approval: bool = False
    memory_embeddings: bool = False
    memory_engine: str | None = None
    memory_engine_url: str | None = None
    user_chars: int = 1375
    memory_chars: int = 2200
    max_model_calls: Annotated[int | None, Flag("Stop a turn after this many model calls.", "N")] = None
    max_tokens: Annotated[int | None, Flag("Stop a turn after this many tokens.", "N")] = None
    max_cost_usd: Annotated[float | None, Flag("Stop a turn at this cost.", "USD")] = None
    max_seconds: Annotated[float | None, Flag("Stop a turn after this long.", "S")] = None

    explicit: frozenset[str] = field(default=frozenset(), compare=False)
    """Not a setting: the names of those that some source has set."""

    def limits(self) -> dict[str, Any]:
        """The limits that are set, as arguments for `Budget`."""
        return {key: getattr(self, key) for key in LIMITS if getattr(self, key) is not None}

    def kept_by_thread(self) -> dict[str, Any]:
        """What a thread stores and goes on with. Of the sandbox and learning, only the stricter choice."""
        kept = ["model", "base_url", "context_window"]
        kept += [key for key in ("openai_api", "profile") if getattr(self, key) != "auto"]
        if self.effort is not None:
            kept.append("effort")
        if self.sandbox != "none":
            kept += ["sandbox", "sandbox_image", "sandbox_network"]
        if self.add_dir:  # in a sandbox, its turns can't be undone without them
            kept.append("add_dir")
        if not self.learning:
            kept.append("learning")
        return {key: getattr(self, key) for key in kept}


SETTING_TYPES: dict[str, Any] = {each.name: each.type for each in fields(Settings) if each.name != "explicit"}


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def load_settings(
    folder: Path, flags: Mapping[str, Any], *, trusted: bool, thread: Mapping[str, Any] | None = None
) -> Settings:
    """The settings in force in `folder`. `thread` is what the thread being continued last ran with."""
    variables = {key: f"BENTHIC_{key.upper()}" for key in SETTING_TYPES if key not in _LISTS}
    environment = {key: os.environ[name] for key, name in variables.items() if os.environ.get(name)}
    user, project = _read(home() / "config.toml"), _read(folder / PROJECT_FILE)
    if not trusted:
        project = {key: value for key, value in project.items() if _only_tightens(key, value, user)}
    merged: dict[str, Any] = {}
    for source in (
        user,
        project,
        checked(thread or {}, {key: f"The thread's {key}" for key in SETTING_TYPES}),
        checked(environment, variables),
        checked(flags, {key: flag_name(key) for key in flags}),
    ):
        if changes_provider(merged.get("model"), source.get("model")):
            merged.update(base_url=None, context_window=None)
        lists = {key: merged.get(key, []) + source.get(key, []) for key in _LISTS}
        merged |= source | lists
    return Settings(**merged, explicit=frozenset(merged))


def settings_needing_trust(folder: Path) -> dict[str, Any]:
    """The project's settings that are ignored until its folder is trusted."""
    user, project = _read(home() / "config.toml"), _read(folder / PROJECT_FILE)
    return {key: value for key, value in project.items() if not _only_tightens(key, value, user)}


def _only_tightens(key: str, value: Any, user: Mapping[str, Any]) -> bool:
    """Whether a project's value allows no more than the user's own settings do."""
    current = getattr(Settings(**user), key)
    if key == "mode":
        return list(MODES).index(value) <= list(MODES).index(current)
    if key in LIMITS:
        return current is None or value <= current
    if key == "check_work":
        return bool(value or not current)
    return bool(value == current or value is False)


def changes_provider(old: str | None, new: str | None) -> bool:
    """Whether the two models speak different APIs, so that one's server is of no use to the other."""
    if not old or not new:
        return False
    return old.startswith("anthropic:") != new.startswith("anthropic:")


def _read(path: Path) -> dict[str, Any]:
    """The checked settings of one TOML file. A missing file has none."""
    import tomllib

    text = read_text(path) or ""
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"{path} isn't valid TOML: {error}"
        line_numbers = re.findall(r"\(at line (\d+)", str(error))
        if line_numbers:
            line = text.split("\n")[int(line_numbers[-1]) - 1]
            message += f"\n  {line!r}"  # repr() shows what can't be seen, such as a no-break space
        raise Failure(message, 2) from None
    for key, value in values.items():
        if key in _USER_ONLY and path.name == PROJECT_FILE:
            raise Failure(f"{path}: {key} is for all projects, so it goes in {home() / 'config.toml'}.", 2)
        if key not in SETTING_TYPES:
            hint = did_you_mean(key.lower(), SETTING_TYPES) or f"Use: {', '.join(SETTING_TYPES)}."
            if isinstance(value, dict):
                hint = "Settings go at the top of the file, under no [heading]."
            raise Failure(f"{path}: there is no setting {key!r}. {hint}", 2)
    return checked(values, {key: f"{path}: {key}" for key in values})


def checked(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The settings among `values`, in their right types. An error calls each by its name in `names`."""
    converted = {}
    for key in SETTING_TYPES:
        if key in values:
            converted[key] = _convert(key, values[key], names[key])
    return converted


def _convert(key: str, value: Any, name: str) -> Any:
    from pydantic import ValidationError

    def refusal(reason: str, bad_value: object = value) -> Failure:
        return Failure(f"{name} can't be {bad_value!r}: {reason}.", 2)

    if key in _POSITIVE_NUMBERS and isinstance(value, bool):
        raise refusal("it should be a number")
    try:
        converted = _adapter(key).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(first["msg"].replace("Input should", "it should"), first["input"]) from None
    if key in _POSITIVE_NUMBERS and converted is not None and converted <= 0:
        raise refusal("it should be greater than 0")
    if key == "base_url" and converted and not re.match(r"https?://[^\s/]+\S*$", converted):
        raise refusal("it must start with http:// or https://, as in http://localhost:11434/v1")
    return converted


@cache
def _adapter(key: str) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(SETTING_TYPES[key], config={"str_strip_whitespace": True, "allow_inf_nan": False})
