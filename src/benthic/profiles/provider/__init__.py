"""Provider profiles."""

from benthic._core.exports import exports_from_stub

__getattr__, __all__ = exports_from_stub(__name__, __file__)
