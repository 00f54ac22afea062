"""Durable runs on a pool of workers, with Temporal and Postgres. See docs/scaling.md."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

try:
    import psycopg_pool  # noqa: F401
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(f'Workers need an extra. In the clone: pip install ".[workers]" ({error}).') from error

if TYPE_CHECKING:
    from benthic.workers._batch import BatchResult as BatchResult
    from benthic.workers._client import AsyncClient as AsyncClient
    from benthic.workers._client import Client as Client
    from benthic.workers._cluster import Cluster as Cluster
    from benthic.workers._cluster import WorkersError as WorkersError
    from benthic.workers._runs import Run as Run
    from benthic.workers._worker import run_worker as run_worker
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            "._batch": "BatchResult",
            "._client": "AsyncClient Client",
            "._cluster": "Cluster WorkersError",
            "._runs": "Run",
            "._worker": "run_worker",
        },
    )
