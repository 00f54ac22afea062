"""Rules around any backend."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from benthic._files.foreign import Adapter
from benthic._files.router import Router
from benthic.backends._enforcer import Enforcer
from benthic.backends._policy_rules import AuditFile, RateLimit, Rules, protected_path
from benthic.backends._wrapper import Wrapper
from benthic.backends.protocol import BackendProtocol


class PolicyBackend(Wrapper):
    """Wraps `backend`, and refuses with an error result whatever breaks a rule.

    Commands are rate-limited and audited, but what they do to files is beyond these rules.

    Args:
        check: Gets a path and all the text that the file would hold. Gives the reason to refuse, or None.
        audit: A JSON Lines file to append to, or a function; either gets one record for each operation.
        rate_limit: `(calls, seconds)`: the most operations in any such period.
        max_bytes: The largest that a file may become.
        read_only: Files and folders that nothing may change or delete.
    """

    def __init__(
        self,
        backend: BackendProtocol | Callable[[Any], BackendProtocol],
        *,
        check: Callable[[str, str], str | None] | None = None,
        audit: str | Path | Callable[[dict[str, Any]], object] | None = None,
        rate_limit: tuple[int, float] | None = None,
        max_bytes: int | None = None,
        read_only: Sequence[str] = (),
    ) -> None:
        if max_bytes is not None and max_bytes < 0:
            raise ValueError(f"max_bytes can't be negative, got {max_bytes}.")
        self.backend = backend
        self.artifacts_root = getattr(backend, "artifacts_root", "/")
        self._rules = Rules(
            check=check,
            audit=AuditFile(audit) if isinstance(audit, str | Path) else audit,
            rate=rate_limit and RateLimit(*rate_limit),
            max_bytes=max_bytes,
            read_only=tuple(map(protected_path, [read_only] if isinstance(read_only, str) else read_only)),
        )

    @property
    def id(self) -> str:
        """The wrapped sandbox's."""
        return cast(str, Adapter(self.backend).backend.id)

    @property
    def _delegate(self) -> Router:
        return cast(Router, Enforcer(Adapter(self.backend), self._rules))

    def _shell(self) -> Adapter:
        if not self._delegate.can("execute"):
            raise NotImplementedError("The wrapped backend doesn't support command execution.")
        return cast(Adapter, self._delegate)
