"""The agent's features. Each also works alone in `langchain.agents.create_agent`."""

from benthic._core.exports import exports_from_stub

__getattr__, __all__ = exports_from_stub(__name__, __file__)
