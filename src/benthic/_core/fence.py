"""Lets a worker fence the writes that a feature makes through database connections of its own."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

# Enter it first in a writing transaction, and leave it just before the commit. Either step raises if the
# run is no longer this process's. It takes the transaction's psycopg connection, or None for SQLite.
Fence: TypeAlias = Callable[[Any], AbstractContextManager[None]]

FENCE: ContextVar[Fence | None] = ContextVar("benthic_fence", default=None)
