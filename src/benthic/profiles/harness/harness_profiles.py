"""How the agent is fitted to a model: its prompt, tools and middleware."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, Self

from langchain.agents.middleware.types import AgentMiddleware

from benthic.profiles._registry import Registry

_Middleware = AgentMiddleware[Any, Any, Any]
_REQUIRED = ("FilesystemMiddleware", "SubAgentMiddleware")


@dataclass(frozen=True)
class GeneralPurposeSubagentProfile:
    """Changes to the general-purpose subagent. None keeps the default."""

    enabled: bool | None = None
    description: str | None = None
    system_prompt: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        _check_keys(cls, data)
        for key, value in data.items():
            _check_optional(key, value, bool if key == "enabled" else str)
        return cls(**data)


@dataclass(frozen=True)
class HarnessProfile:
    """Applies to each agent, main or sub, whose model matches the key that it is registered under.

    Attributes:
        base_system_prompt: Follows the main agent's `system_prompt`, and replaces a subagent's.
        system_prompt_suffix: Ends every agent's prompt.
        tool_description_overrides: Descriptions by tool name.
        excluded_tools: Tools that the model is not offered and can't call.
        excluded_middleware: Middleware to leave out, by exact class or by name.
        extra_middleware: Middleware to add, or a function that makes it anew for each agent.
    """

    base_system_prompt: str | None = None
    system_prompt_suffix: str | None = None
    tool_description_overrides: Mapping[str, str] = field(default_factory=dict)
    excluded_tools: frozenset[str] = frozenset()
    excluded_middleware: frozenset[type[_Middleware] | str] = frozenset()
    extra_middleware: Sequence[_Middleware] | Callable[[], Sequence[_Middleware]] = ()
    general_purpose_subagent: GeneralPurposeSubagentProfile | None = None

    def __post_init__(self) -> None:
        _settle(self)
        if not callable(self.extra_middleware):
            object.__setattr__(self, "extra_middleware", tuple(self.extra_middleware))

    def materialize_extra_middleware(self) -> list[_Middleware]:
        return list(self.extra_middleware() if callable(self.extra_middleware) else self.extra_middleware)


@dataclass(frozen=True)
class HarnessProfileConfig:
    """The part of a `HarnessProfile` that a JSON or YAML file can hold."""

    base_system_prompt: str | None = None
    system_prompt_suffix: str | None = None
    tool_description_overrides: Mapping[str, str] = field(default_factory=dict)
    excluded_tools: frozenset[str] = frozenset()
    excluded_middleware: frozenset[str] = frozenset()
    general_purpose_subagent: GeneralPurposeSubagentProfile | None = None

    def __post_init__(self) -> None:
        _check_strings("excluded_middleware", self.excluded_middleware)
        _settle(self)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for key, value in vars(self).items():
            if isinstance(value, GeneralPurposeSubagentProfile):
                data[key] = value.to_dict()
            elif isinstance(value, str):
                data[key] = value
            elif value:
                data[key] = dict(value) if isinstance(value, Mapping) else sorted(value)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        _check_keys(cls, data)
        arguments = {key: value for key, value in data.items() if value is not None}
        for key, value in arguments.items():
            if key.startswith("excluded_"):
                if not isinstance(value, list | tuple | set | frozenset):
                    raise TypeError(f"`{key}` must be a list/set of strings, got {type(value).__name__}")
                _check_strings(key, value)
            elif "prompt" in key:
                _check_optional(key, value, str)
            elif not isinstance(value, Mapping):
                raise TypeError(f"`{key}` must be a mapping, got {type(value).__name__}")
            elif key == "general_purpose_subagent":
                arguments[key] = GeneralPurposeSubagentProfile.from_dict(value)
            elif not all(isinstance(each, str) for each in (*value, *value.values())):
                raise TypeError(f"`{key}` keys and values must be strings")
        return cls(**arguments)

    def to_harness_profile(self) -> HarnessProfile:
        return HarnessProfile(**vars(self))

    @classmethod
    def from_harness_profile(cls, profile: HarnessProfile) -> Self:
        values = dict(vars(profile))
        if values.pop("extra_middleware"):
            raise ValueError("A config holds no code, so it cannot export `extra_middleware`.")
        names = set()
        for entry in profile.excluded_middleware:
            name = entry if isinstance(entry, str) else getattr(entry, "serialized_name", None)
            if not name:
                raise ValueError(
                    f"A config cannot serialize `excluded_middleware` class {entry!r}: it has no "
                    "`serialized_name`. Exclude it by name."
                )
            names.add(name)
        return cls(**{**values, "excluded_middleware": frozenset(names)})


def _settle(profile: HarnessProfile | HarnessProfileConfig) -> None:
    """Check a new profile, and give it its own immutable collections."""
    overrides = MappingProxyType(dict(profile.tool_description_overrides))
    object.__setattr__(profile, "tool_description_overrides", overrides)
    for key in ("excluded_tools", "excluded_middleware"):
        object.__setattr__(profile, key, frozenset(getattr(profile, key)))
    for entry in profile.excluded_middleware:
        name = entry if isinstance(entry, str) else entry.__name__
        if not name.strip():
            raise ValueError("`excluded_middleware` entries must be non-empty, non-whitespace names.")
        if ":" in name:
            raise ValueError(
                f"`excluded_middleware` takes names: class-path {name!r} is not currently supported."
            )
        if isinstance(entry, str) and name.startswith("_"):
            raise ValueError(f"`excluded_middleware` entry {name!r} cannot start with '_'.")
        if name in _REQUIRED:
            raise ValueError(f"{name}: required scaffolding cannot be excluded. Use `excluded_tools`.")


def _check_keys(cls: Any, data: Mapping[str, Any]) -> None:
    unknown = data.keys() - {each.name for each in fields(cls)}
    if unknown:
        raise TypeError(f"Unknown keys in {cls.__name__} dict: {sorted(unknown)}")


def _check_optional(key: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"`{key}` must be {kind.__name__} or None, got {type(value).__name__}")


def _check_strings(key: str, values: Iterable[object]) -> None:
    if not all(isinstance(value, str) for value in values):
        raise TypeError(f"`{key}` entries must be strings")


def _merge(under: HarnessProfile, over: HarnessProfile) -> HarnessProfile:
    def extra_middleware() -> list[_Middleware]:
        both = (*under.materialize_extra_middleware(), *over.materialize_extra_middleware())
        return list({type(each): each for each in both}.values())

    def last(key: str) -> Any:
        return getattr(under, key) if getattr(over, key) is None else getattr(over, key)

    general = last("general_purpose_subagent")
    if general and under.general_purpose_subagent:
        general = GeneralPurposeSubagentProfile(
            **{**under.general_purpose_subagent.to_dict(), **general.to_dict()}
        )
    both_add = under.extra_middleware and over.extra_middleware
    return HarnessProfile(
        last("base_system_prompt"),
        last("system_prompt_suffix"),
        {**under.tool_description_overrides, **over.tool_description_overrides},
        under.excluded_tools | over.excluded_tools,
        under.excluded_middleware | over.excluded_middleware,
        extra_middleware if both_add else under.extra_middleware or over.extra_middleware,
        general,
    )


_HARNESS_PROFILES = Registry(_merge)


def register_harness_profile(key: str, profile: HarnessProfile | HarnessProfileConfig) -> None:
    """Layer `profile` on whatever `key` already has."""
    is_config = isinstance(profile, HarnessProfileConfig)
    _HARNESS_PROFILES.add(key, profile.to_harness_profile() if is_config else profile)  # type: ignore[union-attr, arg-type]
