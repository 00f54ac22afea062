"""Lets the model call the agent's tools from a Python script."""

from benthic.middleware.code_mode._middleware import CodeModeMiddleware

__all__ = ["CodeModeMiddleware"]
