"""What the programs in this folder share. They run here, and in the real deepagents' environment."""

import asyncio

try:
    from benthic.testing import ScriptedModel, call
except ImportError:  # that environment has only this one module of ours on its path
    from scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call", "stream"]


def stream(agent, given, config, modes, *, is_async):
    """A run's (mode, data) chunks, and the exception that ended it, if any."""
    chunks = []

    async def collect():
        async for chunk in agent.astream(given, config, stream_mode=modes):
            chunks.append(chunk)

    try:
        if is_async:
            asyncio.run(collect())
        else:
            for chunk in agent.stream(given, config, stream_mode=modes):
                chunks.append(chunk)
    except Exception as error:
        return chunks, error
    return chunks, None
