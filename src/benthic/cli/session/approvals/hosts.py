"""Which hosts `fetch_url` reaches unasked, and which may have a private address."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import httpx
from langchain_core.tools import BaseTool

from benthic.cli.common import Failure
from benthic.web import create_fetch_url
from benthic.web._download import allowed_host, is_public

FETCH_URL = "fetch_url"


@dataclass(frozen=True)
class Host:
    """With no `port`, it stands for all of them."""

    name: str
    port: int | None = None

    @classmethod
    def of(cls, url: object) -> "Host | None":
        """Where a URL leads, read as the tool reads it. None if the tool will refuse it."""
        try:
            parsed = httpx.URL(str(url).strip())
            name = parsed.raw_host.decode().lower().rstrip(".")
        except (httpx.InvalidURL, UnicodeError):
            return None
        default_port = {"http": 80, "https": 443}.get(parsed.scheme)
        if default_port is None or not name:
            return None
        return cls(name, parsed.port or default_port)

    @property
    def is_plainly_private(self) -> bool:
        """Whether the name itself says that this is no host of the internet."""
        if self.name.rpartition(".")[2] == "localhost":
            return True
        try:
            return not is_public(self.name)
        except ValueError:
            return False

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


@dataclass
class Hosts:
    """The hosts that the user has allowed."""

    allowed: set[Host] = field(default_factory=set)
    only_allowed: bool = False
    """Whether the user chose a sandbox with no network, which even the mode "everything" must respect."""
    _tools: dict[Host | None, BaseTool] = field(default_factory=dict)

    @classmethod
    def listed(cls, entries: Iterable[str], *, only_allowed: bool = False) -> "Hosts":
        hosts = cls(only_allowed=only_allowed)
        for entry in entries:
            try:
                hosts.allowed.add(Host(*allowed_host(entry)))
            except ValueError:
                hint = "Name a host, or a host and port, such as docs.python.org or localhost:8000."
                raise Failure(f"allow_hosts can't hold {entry!r}. {hint}", 2) from None
        return hosts

    def allows(self, url: object) -> bool:
        host = Host.of(url)
        return host is not None and not self.allowed.isdisjoint({host, Host(host.name)})

    def offer(self, url: object) -> Host | None:
        """What "always" would allow. On a private host each port is another service, so it is only one."""
        host = Host.of(url)
        if host is None or host.is_plainly_private:
            return host
        return Host(host.name)

    def tool(self, url: object = None, *, approved: bool = False) -> BaseTool:
        """The tool for a call. It reaches a private address only where the user knew that it would."""
        host = Host.of(url)
        if host is not None and host not in self.allowed:
            user_knew = host.is_plainly_private and (approved or self.allows(url))
            if not user_knew:
                host = None
        if host not in self._tools:  # kept, since each keeps the pages of long texts
            private = [str(host)] if host else []
            self._tools[host] = create_fetch_url(allow_private=private, cross_host_redirects=False)
        return self._tools[host]
