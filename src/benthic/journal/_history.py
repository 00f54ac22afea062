"""A thread's past, as its checkpoints hold it."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from benthic._core.io import IO
from benthic._langgraph.checkpoints import OWN_UPDATE, command_writes, task_writes

# Keys of a checkpoint's metadata.
REWOUND_TO = "rewound_to"  # the id of the first message that a rewind took out
LEFT_ALONE = "left_alone"  # how many files it left
REDO_OF = "redo_of"  # the id of the checkpoint that a redo brought back
REDO_LEFT = "redo_left"  # the keys of the rewinds that it took back, if it left files
FORKED_FROM = "forked_from"  # on a fork's first checkpoint: the id of the thread that it copies


class History:
    """The checkpoints from the newest, number 0, back along its parents. Each is loaded when first needed.

    A redo's parent is the checkpoint that it brought back, as if the rewind had never been.
    """

    def __init__(self, io: IO, agent: Any, head: CheckpointTuple) -> None:
        self._io, self._agent = io, agent
        self.checkpoints = [head]
        self._values: dict[int, dict[str, Any]] = {}

    async def at(self, number: int) -> CheckpointTuple | None:
        while len(self.checkpoints) <= number:
            last = self.checkpoints[-1]
            parent: RunnableConfig | None = last.parent_config
            if REDO_OF in last.metadata:
                redone = last.metadata.get(REDO_OF)
                parent = {"configurable": {**last.config["configurable"], "checkpoint_id": redone}}
            if not parent:
                return None
            found = await self._io.call(self._agent.checkpointer, "get_tuple", parent)
            if found is None:
                return None
            writes = [write for write in found.pending_writes or () if write[1] == "files"]
            checkpoint = {**found.checkpoint, "channel_values": {}}  # a long thread's would fill the memory
            self.checkpoints.append(found._replace(checkpoint=checkpoint, pending_writes=writes))
        return self.checkpoints[number]

    async def values(self, number: int) -> dict[str, Any]:
        """The state at a checkpoint. Empty before the thread began. Each costs as much as the thread."""
        if number not in self._values:
            found = await self.at(number)
            if found is None:
                return {}
            self._values = dict(list(self._values.items())[-3:])
            self._values[number] = (await self._io.call(self._agent, "get_state", found.config)).values
        return self._values[number]

    async def holds(self, number: int, message_id: object) -> bool:
        return any(message.id == message_id for message in (await self.values(number)).get("messages", ()))

    async def first_with(self, message_id: str | None, newer: int) -> int:
        """The checkpoint at which a message came, given a `newer` one that holds it."""
        older = newer + 1
        while await self.holds(older, message_id):
            newer, older = older, await self._leap(older)
        while older - newer > 1:
            middle = (newer + older) // 2
            newer, older = (middle, older) if await self.holds(middle, message_id) else (newer, middle)
        return newer

    async def _leap(self, start: int) -> int:
        """Twice as far back, but not past a rewind: a message that it took out may have been sent again."""
        for number in range(start + 1, start * 2):
            if (found := await self.at(number)) is None or REWOUND_TO in found.metadata:
                return number
        return start * 2

    async def files_set_by_people(self, since: int, among: set[str]) -> set[str]:
        """Those of these files in state that a later input, a `Command` or `update_state` changed."""
        changed: set[str] = set()
        for number in range(since):
            if changed >= among:
                break
            this, previous = self.checkpoints[number].metadata, self.checkpoints[number + 1]
            changed.update(*command_writes(previous, "files"))
            is_update = this.get("source") == "update" and OWN_UPDATE not in this
            gave_files = previous.metadata.get("source") == "input" and any(
                not isinstance(write, dict) or (write.keys() & among) - changed
                for write in task_writes(previous, "files")
            )
            if is_update or gave_files:
                new, old = [(await self.values(n)).get("files", {}) for n in (number, number + 1)]
                changed |= {path for path in among if new.get(path) != old.get(path)}
        return changed & among
