"""An agent that learns: bounded memory, skills from experience, and search of past conversations."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from ._storage.portable import Imported as Imported
    from ._storage.records import Change as Change
    from ._storage.records import Entry as Entry
    from ._storage.records import Refused as Refused
    from ._storage.records import Skill as Skill
    from .index import Hit as Hit
    from .index import IndexedMessage as IndexedMessage
    from .index import IndexedThread as IndexedThread
    from .index import LocalModels as LocalModels
    from .index import SessionIndex as SessionIndex
    from .learning import Learning as Learning
    from .user_memory import UserMemory as UserMemory
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            "._storage.portable": "Imported",
            "._storage.records": "Change Entry Refused Skill",
            ".index": "Hit IndexedMessage IndexedThread LocalModels SessionIndex",
            ".learning": "Learning",
            ".user_memory": "UserMemory",
        },
    )
