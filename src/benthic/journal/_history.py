"""A thread's past, as its checkpoints hold it."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from benthic._core.io import IO
from benthic._langgraph.checkpoints import OWN_UPDATE, command_writes


class History:
    """The checkpoints from the newest, number 0, back along its parents. Each is loaded when first needed."""

    def __init__(self, io: IO, agent: Any, head: CheckpointTuple) -> None:
        self._io, self._agent = io, agent
        self.checkpoints = [head]
        self._values: dict[int, dict[str, Any]] = {}

    async def at(self, number: int) -> CheckpointTuple | None:
        while len(self.checkpoints) <= number:
            parent: RunnableConfig | None = self.checkpoints[-1].parent_config
            if not (found := parent and await self._io.call(self._agent.checkpointer, "get_tuple", parent)):
                return None
            self.checkpoints.append(found)
        return self.checkpoints[number]

    async def values(self, number: int) -> dict[str, Any]:
        """The state at a checkpoint. Empty before the thread began."""
        if number not in self._values:
            found = await self.at(number)
            self._values[number] = (
                (await self._io.call(self._agent, "get_state", found.config)).values if found else {}
            )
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
            if (found := await self.at(number)) is None or "rewound_to" in found.metadata:
                return number
        return start * 2

    async def files_set_by_people(self, since: int) -> set[str]:
        """The files in state that a later input, a `Command` or `update_state` changed."""
        changed: set[str] = set()
        for number in range(since):
            this, previous = self.checkpoints[number].metadata, self.checkpoints[number + 1]
            changed.update(*command_writes(previous, "files"))
            is_update = this.get("source") == "update" and OWN_UPDATE not in this
            if is_update or previous.metadata.get("source") == "input":
                new, old = [(await self.values(n)).get("files", {}) for n in (number, number + 1)]
                changed |= {path for path in {**new, **old} if new.get(path) != old.get(path)}
        return changed
