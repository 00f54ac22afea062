"""How the client for a `"provider:model"` string is constructed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from benthic.profiles._registry import Registry


@dataclass(frozen=True)
class ProviderProfile:
    """Arguments for `init_chat_model`.

    `pre_init(spec)` runs first, and may raise. `init_kwargs_factory` is called for each new client, and wins
    over `init_kwargs`.
    """

    init_kwargs: Mapping[str, Any] = field(default_factory=dict)
    pre_init: Callable[[str], None] | None = None
    init_kwargs_factory: Callable[[], dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "init_kwargs", MappingProxyType(dict(self.init_kwargs)))


def _merge(under: ProviderProfile, over: ProviderProfile) -> ProviderProfile:
    checks = [profile.pre_init for profile in (under, over) if profile.pre_init]
    factories = [profile.init_kwargs_factory for profile in (under, over) if profile.init_kwargs_factory]

    def check_both(spec: str) -> None:
        for check in checks:
            check(spec)

    def make_both() -> dict[str, Any]:
        return {key: value for factory in factories for key, value in factory().items()}

    return ProviderProfile(
        {**under.init_kwargs, **over.init_kwargs},
        check_both if len(checks) > 1 else next(iter(checks), None),
        make_both if len(factories) > 1 else next(iter(factories), None),
    )


_PROVIDER_PROFILES = Registry(_merge)


def register_provider_profile(key: str, profile: ProviderProfile) -> None:
    """Layer `profile` on whatever `key` already has."""
    _PROVIDER_PROFILES.add(key, profile)


def get_provider_profile(spec: str) -> ProviderProfile | None:
    return _PROVIDER_PROFILES.find(spec)


def apply_provider_profile(
    spec: str, kwargs: Mapping[str, Any] | None = None, *, run_pre_init: bool = True
) -> dict[str, Any]:
    """The arguments to construct `spec` with. The caller's `kwargs` win over the profile's."""
    profile = get_provider_profile(spec) or ProviderProfile()
    if run_pre_init and profile.pre_init:
        profile.pre_init(spec)
    made = profile.init_kwargs_factory() if profile.init_kwargs_factory else {}
    return {**profile.init_kwargs, **made, **(kwargs or {})}
