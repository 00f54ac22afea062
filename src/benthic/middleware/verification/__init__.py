"""Sends an agent back when it has changed code and run no passing check since."""

from benthic._core.checks import verification_of

from ._middleware import VerificationMiddleware

__all__ = ["VerificationMiddleware", "verification_of"]
