"""Search of past conversations."""

from ._index import SessionIndex
from ._models import LocalModels
from ._records import Hit, IndexedMessage, IndexedThread

__all__ = ["Hit", "IndexedMessage", "IndexedThread", "LocalModels", "SessionIndex"]
