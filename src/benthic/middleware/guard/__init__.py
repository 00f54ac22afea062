"""Keeps the loop going past failing tools and malformed replies, and stops it when it is stuck."""

from benthic.middleware.guard._middleware import LoopGuardMiddleware
from benthic.middleware.guard._replies import BadReplyError

__all__ = ["BadReplyError", "LoopGuardMiddleware"]
