"""Profiles by key: `"provider"` for all of a provider's models, `"provider:model"` for one."""

from collections.abc import Callable
from typing import Generic, TypeVar

P = TypeVar("P")


class Registry(dict[str, P], Generic[P]):
    """`merge(under, over)` layers a later registration on an earlier one, and a model's on its provider's."""

    def __init__(self, merge: Callable[[P, P], P]) -> None:
        super().__init__()
        self._merge = merge

    def add(self, key: str, profile: P) -> None:
        provider, colon, model = key.partition(":")
        if not key:
            raise ValueError("Profile key must be a non-empty string.")
        if colon and not (provider and model):
            raise ValueError(f"Profile key {key!r} has an empty provider or model half.")
        if key != key.strip():
            raise ValueError(f"Profile key {key!r} has leading or trailing whitespace.")
        if provider != provider.strip() or model != model.strip():
            raise ValueError(f"Profile key {key!r} has whitespace adjacent to ':'; write 'provider:model'.")
        self[key] = self._merge(self[key], profile) if key in self else profile

    def find(self, spec: str) -> P | None:
        """The profile for `provider:model`, layered on its provider's; or whichever of the two exists."""
        provider, colon, model = spec.partition(":")
        if colon and not (provider and model):
            return None
        general = self.get(provider) if colon else None
        exact = self.get(spec)
        if general and exact:
            return self._merge(general, exact)
        return exact or general
