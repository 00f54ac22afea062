"""Events for a run's custom stream."""

from typing import Any


def emit(runtime: object, event: dict[str, Any]) -> None:
    """Send `event`, unless a hook was called outside a run."""
    if (write := getattr(runtime, "stream_writer", None)) is not None:
        write(event)
