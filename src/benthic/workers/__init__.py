"""Durable runs on a pool of workers, with Temporal and Postgres. See docs/scaling.md."""

try:
    import langgraph.checkpoint.postgres  # noqa: F401
    import psycopg_pool  # noqa: F401
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(f"Workers need an extra: pip install 'benthic[workers]' ({error}).") from error

from ._batch import BatchResult
from ._client import AsyncClient, Client
from ._cluster import Cluster, WorkersError
from ._runs import Run
from ._worker import run_worker

__all__ = ["AsyncClient", "BatchResult", "Client", "Cluster", "Run", "WorkersError", "run_worker"]
