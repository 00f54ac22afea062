"""The profile for small models. `_middleware` has the overview."""

from benthic.middleware.small_model._middleware import SmallModelMiddleware

__all__ = ["SmallModelMiddleware"]
