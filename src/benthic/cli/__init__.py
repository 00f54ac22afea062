"""The `benthic` command. Nothing in this package is public but `main`."""

import io
import logging
import os
import sys
import warnings

from benthic.cli.common import Failure, Interrupted, fail, warn

__all__ = ["main"]


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def main() -> None:
    """Run the command line. With `BENTHIC_DEBUG` set, an error keeps its traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    logging.lastResort = _Warnings(logging.WARNING)
    try:
        from benthic.cli.app import app

        app(prog_name="benthic")
    except (Interrupted, KeyboardInterrupt):
        fail("Interrupted.", 130)
    except Exception as error:
        if os.environ.get("BENTHIC_DEBUG"):
            raise
        if isinstance(error, Failure):
            fail(str(error), error.status)
        fail(f"{type(error).__name__}: {error}\nSet BENTHIC_DEBUG=1 to see the traceback.")
