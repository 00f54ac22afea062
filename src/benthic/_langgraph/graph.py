"""A compiled graph that records its runs, and keeps what an unfinished step had done when a message comes."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from functools import wraps
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_TASK_ID
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.runs import RUN_KEY, Run, running
from benthic._langgraph.checkpoints import as_own_update, task_writes

logger = logging.getLogger(__name__)

Graph = CompiledStateGraph[Any, Any, Any, Any]


class DeepAgentGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Given new input on a paused or crashed thread, LangGraph drops the whole step that was under way.

    That includes the results and files of the tool calls that had finished, which `get_state` has already
    shown. This graph commits those first, and drops only the calls that hadn't.
    """

    @classmethod
    def of(cls, graph: Graph) -> Graph:
        graph.__class__ = cls  # `create_agent` has no way to choose the class; copies keep it
        return graph

    @wraps(CompiledStateGraph.stream)
    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        with running(self, ensure_config(self.config, config)) as run:
            drive(self._keep_finished_work(SYNC, input, config))
            yield from super().stream(input, _with_run(config, run), **options)
            if run is not None:
                drive(run.clear(SYNC, list(run.delivered)))

    @wraps(CompiledStateGraph.astream)
    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        with running(self, ensure_config(self.config, config)) as run:
            await self._keep_finished_work(ASYNC, input, config)
            async with aclosing(
                cast(Any, super().astream(input, _with_run(config, run), **options))
            ) as chunks:
                async for chunk in chunks:
                    yield chunk
            if run is not None:
                await run.clear(ASYNC, list(run.delivered))

    async def _keep_finished_work(self, io: IO, given: Any, config: RunnableConfig | None) -> None:
        if given is None or isinstance(given, Command):
            return
        config = ensure_config(self.config, config)
        settings = config["configurable"]
        saver = settings.get(CONFIG_KEY_CHECKPOINTER, self.checkpointer)
        if not isinstance(saver, BaseCheckpointSaver) or settings.get("thread_id") is None:
            return
        if CONFIG_KEY_TASK_ID in settings or settings.get("checkpoint_id"):  # a subgraph, or time travel
            return
        config["configurable"] = {**settings, "thread_id": str(settings["thread_id"])}
        head = await io.call(saver, "get_tuple", config)
        if head is None or not task_writes(head, "messages"):
            return
        run_id = config.get("metadata", {}).get("run_id")
        if run_id is not None and run_id == head.metadata.get("run_id"):  # a server's retry resumes the step
            return
        try:
            await io.call(self, "update_state", as_own_update(config), None, as_node=END)
        except Exception as error:  # such as writes that the state refuses: the thread must still go on
            logger.warning("The work of the thread's unfinished step could not be kept: %s", error)


def _with_run(config: Any, run: Run | None) -> Any:
    """The config through which every node and subagent finds `run`."""
    if run is None:
        return config
    config = config or {}
    return {**config, "configurable": {**(config.get("configurable") or {}), RUN_KEY: run}}
