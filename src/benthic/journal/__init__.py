"""A record of tool calls and replaced content, for recovering from a crash and for undoing a turn."""

from benthic.journal._fork import afork, fork
from benthic.journal._middleware import JournalMiddleware as JournalMiddleware
from benthic.journal._results import RedoResult, RewindResult
from benthic.journal._rewind import aredo, arewind, redo, rewind
from benthic.journal._store import Change, Journal

__all__ = [
    "Change",
    "Journal",
    "RedoResult",
    "RewindResult",
    "afork",
    "aredo",
    "arewind",
    "fork",
    "redo",
    "rewind",
]
