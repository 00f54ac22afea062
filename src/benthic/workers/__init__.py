"""Durable runs on a pool of workers, with Temporal and Postgres. See docs/scaling.md."""

from benthic._core.exports import exports_from_stub

try:
    import psycopg_pool  # noqa: F401
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(f'Workers need an extra. In the clone: pip install ".[workers]" ({error}).') from error

__getattr__, __all__ = exports_from_stub(__name__, __file__)
