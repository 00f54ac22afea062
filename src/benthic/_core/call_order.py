"""The calls of one reply run in parallel; commands and file tools still take effect in call order."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager

from langchain.agents.middleware.types import ToolCallRequest

from benthic._core.io import IO
from benthic._langgraph.step import current_step

WRITERS = frozenset({"write_file", "edit_file", "delete"})
READERS = frozenset({"ls", "read_file", "glob", "grep"})

# The earlier calls that each tool waits for.
_WAITS_FOR = {
    **dict.fromkeys(WRITERS, WRITERS | READERS | {"execute"}),
    **dict.fromkeys(READERS, WRITERS | {"execute"}),
    "execute": WRITERS | READERS | {"execute"},
    "task": WRITERS,
}
_RECHECK_SECONDS = 0.05  # a call that outer middleware answers never gets here to say that it is done


@asynccontextmanager
async def in_call_order(io: IO, request: ToolCallRequest) -> AsyncIterator[None]:
    blockers = _WAITS_FOR.get(request.tool_call["name"])
    if blockers is None:
        yield
        return
    step = current_step()

    def done(call_id: str | None) -> Future[None]:
        future: Future[None] = step.shared.setdefault(("done", call_id), Future())
        return future

    try:
        for sibling in step.earlier_calls(blockers):
            earlier = done(sibling.call["id"])
            while not earlier.done() and not step.has_ended(sibling):
                if io.sync:
                    wait([earlier], _RECHECK_SECONDS)
                else:
                    await asyncio.wait([asyncio.wrap_future(earlier)], timeout=_RECHECK_SECONDS)
        yield
    finally:
        if not (mine := done(request.tool_call["id"])).done():
            mine.set_result(None)
