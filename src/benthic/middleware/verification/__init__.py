"""Sends an agent back when it has changed code and run no passing check since."""

from ._middleware import VerificationMiddleware, verification_of

__all__ = ["VerificationMiddleware", "verification_of"]
