"""Outside memory engines. Each adapter imports its client on first use."""

from benthic._core.exports import exports_from_stub

__getattr__, __all__ = exports_from_stub(__name__, __file__)
