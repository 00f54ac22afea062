"""Settings, from the weakest source to the strongest: user, project, thread, environment, flags."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from benthic.cli.common import Failure, did_you_mean, home, read_text

Mode = Literal["plan", "ask", "accept-edits", "everything"]

# From the strictest to the loosest.
MODES: dict[Mode, str] = {
    "plan": "reads and plans, and changes nothing",
    "ask": "asks before each change and command",
    "accept-edits": "changes the project's files unasked, and asks before commands",
    "everything": "never asks",
}

PROJECT_FILE = "benthic.toml"
LIMITS = ("max_model_calls", "max_tokens", "max_cost_usd", "max_seconds")
_LISTS = ("allow_tools", "allow_commands")
_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    model: str | None = None
    base_url: str | None = None
    context_window: PositiveInt | None = None
    openai_api: Literal["auto", "responses", "chat-completions"] = "auto"
    profile: Literal["auto", "small", "standard"] = "auto"
    mode: Mode = "ask"
    allow_tools: list[str] = []
    allow_commands: list[str] = []
    sandbox: Literal["none", "bubblewrap", "docker"] = "none"
    sandbox_image: str = "python:3.12-slim"
    sandbox_network: bool = False
    undo_days: PositiveInt = 30
    check_work: bool = True
    learning: bool = True
    review_model: str | None = None
    max_model_calls: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    max_cost_usd: _Amount | None = None
    max_seconds: _Amount | None = None

    @field_validator(*LIMITS, "context_window", "undo_days", mode="before")
    @classmethod
    def _is_no_switch(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("it should be a number")
        return value

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url and not re.match(r"https?://[^\s/]+\S*$", url):
            raise ValueError("it must start with http:// or https://, as in http://localhost:11434/v1")
        return url

    def of_thread(self) -> dict[str, Any]:
        """What a thread keeps. Of the sandbox and learning, only the stricter choice is kept."""
        sandbox = set() if self.sandbox == "none" else {"sandbox", "sandbox_image", "sandbox_network"}
        learning = set() if self.learning else {"learning"}
        profile = set() if self.profile == "auto" else {"profile"}
        api = set() if self.openai_api == "auto" else {"openai_api"}
        model = {"model", "base_url", "context_window", *api, *profile}
        return self.model_dump(include={*model, *sandbox, *learning})


def load(
    folder: Path, flags: Mapping[str, Any], *, trusted: bool, thread: Mapping[str, Any] | None = None
) -> Settings:
    """The settings in force in `folder`. `thread` is what the thread being continued last ran with."""
    names = {key: f"BENTHIC_{key.upper()}" for key in Settings.model_fields if key not in _LISTS}
    environment = {key: os.environ[name] for key, name in names.items() if os.environ.get(name)}
    user, project = _read(home() / "config.toml"), _read(folder / PROJECT_FILE)
    if not trusted:
        project = {key: value for key, value in project.items() if _only_tightens(key, value, user)}
    merged: dict[str, Any] = {}
    for layer in (
        user,
        project,
        thread or {},
        checked(environment, names),
        checked(flags, {key: "--" + key.replace("_", "-") for key in flags}),
    ):
        if changes_provider(merged.get("model"), layer.get("model")):
            merged.update(base_url=None, context_window=None)
        merged |= {**layer, **{key: merged.get(key, []) + layer.get(key, []) for key in _LISTS}}
    return Settings(**merged)


def needing_trust(folder: Path) -> dict[str, Any]:
    """The project's settings that are ignored until its folder is trusted."""
    user, project = _read(home() / "config.toml"), _read(folder / PROJECT_FILE)
    return {key: value for key, value in project.items() if not _only_tightens(key, value, user)}


def _only_tightens(key: str, value: Any, user: Mapping[str, Any]) -> bool:
    current = getattr(Settings(**user), key)
    if key == "mode":
        return list(MODES).index(value) <= list(MODES).index(current)
    if key in LIMITS:
        return current is None or value <= current
    if key == "check_work":
        return bool(value or not current)
    return bool(value == current or value is False)


def changes_provider(old: str | None, new: str | None) -> bool:
    """A server chosen for one provider's model is no place for another's."""
    return bool(old and new) and str(old).startswith("anthropic:") != str(new).startswith("anthropic:")


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path) or ""
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # repr() shows what can't be seen, such as a no-break space.
        lines = [repr(text.split("\n")[int(n) - 1]) for n in re.findall(r"\(at line (\d+)", str(error))[-1:]]
        raise Failure("\n  ".join([f"{path} isn't valid TOML: {error}", *lines]), 2) from None
    if "undo_days" in values and path.name == PROJECT_FILE:
        raise Failure(f"{path}: undo_days is for all projects, so it goes in {home() / 'config.toml'}.", 2)
    for key, value in values.items():
        if key not in Settings.model_fields:
            hint = (
                did_you_mean(key.lower(), Settings.model_fields)
                or f"Use: {', '.join(Settings.model_fields)}."
            )
            if isinstance(value, dict):
                hint = "Settings go at the top of the file, under no [heading]."
            raise Failure(f"{path}: there is no setting {key!r}. {hint}", 2)
    return checked(values, {key: f"{path}: {key}" for key in values})


def checked(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The values in their right types. An error calls a setting by its name in `names`."""
    try:
        return Settings(**values).model_dump(exclude_unset=True)
    except ValidationError as error:
        first = error.errors()[0]
        where = names[str(first["loc"][0])]
        why = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise Failure(f"{where} can't be {first['input']!r}: {why}.", 2) from None
