"""Keeps a large set of tools out of the prompt, and lets the model search it."""

from benthic.middleware.tool_search._middleware import ToolSearchMiddleware

__all__ = ["ToolSearchMiddleware"]
