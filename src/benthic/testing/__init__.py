"""Tools for testing agents and backends."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from .conformance import BackendConformance as BackendConformance
    from .scripted import ScriptedModel as ScriptedModel
    from .scripted import call as call
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            ".conformance": "BackendConformance",
            ".scripted": "ScriptedModel call",
        },
    )
