"""Where the shared services are."""

import asyncio
from dataclasses import KW_ONLY, dataclass, field

from temporalio.client import Client, TLSConfig
from temporalio.service import RPCError

RPC_SECONDS = 20


class WorkersError(Exception):
    """A request that can't be carried out, or a service that can't be used. The message says why."""


@dataclass(frozen=True)
class Cluster:
    """The settings that workers and their clients have in common.

    `temporal` is `host:port` and `database` a Postgres URL. All workers of a `queue` serve the same agent.
    `tls=None` means TLS only with an `api_key`.
    """

    temporal: str
    database: str = field(repr=False)
    _: KW_ONLY
    namespace: str = "default"
    queue: str = "benthic"
    tls: bool | TLSConfig | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # An empty address would make the drivers fall back on a server that nobody named.
        for name in ("temporal", "database", "namespace", "queue"):
            if not getattr(self, name).strip():
                raise ValueError(f"`{name}` is empty.")
        if "://" in self.temporal:
            raise ValueError(f"Give Temporal's address as host:port, not {self.temporal!r}.")


async def connect(cluster: Cluster) -> Client:
    """A Temporal client whose address, key and namespace are known to work."""
    try:
        async with asyncio.timeout(RPC_SECONDS):
            client = await Client.connect(
                cluster.temporal, namespace=cluster.namespace, tls=cluster.tls, api_key=cluster.api_key
            )
            await client.count_workflows("WorkflowId = 'benthic'")
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        raise temporal_error(cluster, error) from error
    return client


def temporal_error(cluster: Cluster, error: Exception) -> WorkersError:
    cause = str(error) or "no answer"
    if "ConnectionRefused" in cause:
        cause = "connection refused. Is the server running?"
    return WorkersError(f"Can't use Temporal at {cluster.temporal}: {cause}")
