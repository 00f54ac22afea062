"""The shared services: where they are, how to connect to them, and the workers' tables in Postgres."""

import asyncio
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row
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


# The number of entries is the tables' version. `json`, unlike `jsonb` and `text`, holds any string.
MIGRATIONS = (
    """
    CREATE TABLE benthic_workers (version integer NOT NULL, id uuid NOT NULL DEFAULT gen_random_uuid());
    INSERT INTO benthic_workers (version) VALUES (0);
    CREATE TABLE benthic_threads (
        id text PRIMARY KEY,
        queue text NOT NULL,
        lease bigint NOT NULL DEFAULT 0
    );
    CREATE TABLE benthic_runs (
        id text PRIMARY KEY,
        position bigserial UNIQUE,
        thread_id text NOT NULL REFERENCES benthic_threads ON DELETE CASCADE,
        state text NOT NULL DEFAULT 'queued',
        request json NOT NULL,
        digest text NOT NULL,
        outcome json,
        pauses integer NOT NULL DEFAULT 0,
        decision json,
        progress json NOT NULL DEFAULT '[]',
        events integer NOT NULL DEFAULT 0,
        attempts integer NOT NULL DEFAULT 0,
        fruitless integer NOT NULL DEFAULT 0,
        checkpoint text,
        worker text,
        submitted_at timestamptz NOT NULL DEFAULT now(),
        updated_at timestamptz NOT NULL DEFAULT now()
    );
    CREATE INDEX ON benthic_runs (thread_id, position);
    CREATE INDEX ON benthic_runs (thread_id, position) WHERE state IN ('queued', 'running', 'waiting');
    """,
)
_SETUP_LOCK = 0x62656E74_776F726B
# Starts every transaction. A process that freezes in one loses its session, and with it its locks.
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s'"
# Notice a server that has gone without closing the connection.
_NETWORK = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}


def connection_options(url: str) -> dict[str, Any]:
    """A pooler may give each transaction another session, so nothing may outlast a transaction.

    That rules out prepared statements, a `SET` without `LOCAL`, session locks and `LISTEN`.
    """
    try:
        from_url = conninfo_to_dict(url)
    except psycopg.Error:
        # The driver's message would quote the URL, password included.
        raise WorkersError("The database must be a URL like postgresql://user:password@host/name.") from None
    return {**_NETWORK, **from_url, "autocommit": True, "prepare_threshold": None, "row_factory": dict_row}


def database_error(error: psycopg.Error) -> WorkersError:
    return WorkersError(f"Can't use the database: {' '.join(str(error).split())}")


def set_up(url: str, set_up_others: Callable[[psycopg.Connection[DictRow]], None] | None = None) -> str:
    """Create or upgrade the tables, and return the id that tells this database from any other.

    Any number of processes may call it at once. `set_up_others` sets up other tables in the same
    transaction. Without it, tables that are up to date are only read.
    """
    try:
        # The end of the block commits.
        with psycopg.Connection[DictRow].connect(**connection_options(url)) as connection:
            if connection.info.server_version < 14_00_00:
                raise WorkersError("Workers need Postgres 14 or later.")
            if set_up_others or _version(connection) < len(MIGRATIONS):
                connection.execute(f"{BEGIN}; SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
                _migrate(connection)
            if set_up_others:
                set_up_others(connection)
            return str(_value(connection, "SELECT id FROM benthic_workers"))
    except psycopg.Error as error:
        raise database_error(error) from error


def _version(connection: psycopg.Connection[DictRow]) -> int:
    query = "SELECT count(*) FROM pg_class WHERE relname = 'benthic_workers' AND pg_table_is_visible(oid)"
    exists = _value(connection, query)
    version: int = _value(connection, "SELECT version FROM benthic_workers") if exists else 0
    if version > len(MIGRATIONS):
        raise WorkersError(
            f"The database's worker tables have version {version}, and this Benthic knows up to "
            f"{len(MIGRATIONS)}. Upgrade Benthic."
        )
    return version


def _migrate(connection: psycopg.Connection[DictRow]) -> None:
    version = _version(connection)
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        connection.execute(statements)
        connection.execute("UPDATE benthic_workers SET version = %s", [number])


def _value(connection: psycopg.Connection[DictRow], query: str) -> Any:
    [row] = connection.execute(query)
    [value] = row.values()
    return value
