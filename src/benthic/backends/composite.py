"""Sending each path to the backend of its prefix."""

from collections.abc import Callable
from typing import Any

from benthic._backend_core.foreign import as_native
from benthic._backend_core.native import Wrapper
from benthic._backend_core.router import Route, Router
from benthic._backend_core.runtime import resolve
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import (
    BackendProtocol,
)
from benthic.text.paths import normalize

_Backend = BackendProtocol | Callable[[Any], BackendProtocol]


class CompositeBackend(Wrapper):
    """Routes paths by their longest prefix. A route's backend sees them without it.

    Args:
        default: Serves every other path, and runs commands.
        routes: A backend, or a factory for one, for each prefix such as `"/memories/"`.
        artifacts_root: The folder for offloaded results and history.
    """

    def __init__(self, default: _Backend, routes: dict[str, _Backend], *, artifacts_root: str = "/") -> None:
        if len({normalize(prefix) for prefix in routes}) < len(routes):
            raise ValueError(f"Two routes name the same folder: {sorted(routes)}.")
        self.default = default
        self.routes = routes
        self.artifacts_root = artifacts_root

    @property
    def sorted_routes(self) -> list[tuple[str, _Backend]]:
        """The routes, longest prefix first."""
        return sorted(self.routes.items(), key=lambda route: -len(route[0]))

    @property
    def _delegate(self) -> Router:
        backends = {"": resolve(self.default)} | {
            normalize(at): resolve(one) for at, one in self.routes.items()
        }
        # With their prefixes stripped, two routes to one place would show the same files.
        sharing: dict[object, list[str]] = {}
        for at, backend in backends.items():
            if isinstance(backend, BaseBackend) and backend._shared_place:
                sharing.setdefault(backend._shared_place, []).append(at)
        for group in sharing.values():
            if len(group) > 1:
                backends |= {at: backends[at]._apart(at, first=at == group[0]) for at in group}
        default = as_native(backends.pop(""))
        return Router(default, [Route(at, as_native(one)) for at, one in backends.items()])

    def _shell(self) -> Router:
        default = Router(as_native(self.default))
        if not default.can("execute"):
            raise NotImplementedError(
                "Default backend doesn't support command execution. Give a default that has `execute`, "
                "such as LocalShellBackend or a sandbox (SandboxBackendProtocol)."
            )
        return default
