"""One conversation at one step, the three ways to make it smaller, and the files that keep what is cut."""

import logging
import mimetypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage
from langgraph.errors import GraphBubbleUp

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.metering import BudgetSpentError
from benthic._core.middleware import emit
from benthic._core.scope import CompactionWatcher, current_scope
from benthic._files.files import Files
from benthic._langgraph.stash import stash, stashed
from benthic._langgraph.step import current_step
from benthic.middleware.summarization._limits import Limits, RequestCounter, first_within
from benthic.middleware.summarization._summary import Writer, summary_message
from benthic.middleware.summarization._text import digest, inline_media, transcript
from benthic.middleware.summarization._view import (
    EVENT,
    SESSION,
    TRIMS,
    VERSION,
    SummarizationEvent,
    Trims,
    View,
    key_of,
    resume_at,
    safe_cut,
    stored,
)

logger = logging.getLogger(__name__)

# An append stores the whole file again on most backends, so a long history goes on in a new one.
_HISTORY_CHARACTERS = 200_000
MIN_ROOM = 1000  # tokens
_PREVIEW_TOKENS = 2000
_STASH_CHANNEL = f"benthic:summary:v{VERSION}"


class Archive:
    """Saves what leaves the model's view to files that the model can read.

    A failure to save is logged and never raised: the thread still stores every message.
    """

    def __init__(self, workspace: Files) -> None:
        self._workspace = workspace

    def result_path(self, text: str) -> str:
        return self._workspace.artifact("large_tool_results", digest(text)[:12])

    async def save_result(self, io: IO, text: str) -> str | None:
        """Save one message's text, and return its path, or None if it couldn't be saved."""
        try:
            path = self.result_path(text)
            await self._write(io, path, text)
        except Exception as error:
            logger.warning("Could not move a message to a file: %s", error)
            return None
        return path

    async def save_history(
        self, io: IO, messages: Sequence[AnyMessage], previous: str | None, session: str | None = None
    ) -> str | None:
        """Add `messages` to the history that `previous` ends with, and return its path. Safe to repeat."""
        media: dict[str, bytes] = {}
        # A fork starts with its parent's summary, which stands for messages that are saved already.
        messages = [each for each in messages if each.additional_kwargs.get(keys.SOURCE) != "summarization"]
        try:
            body = "\n".join(transcript(each, lambda block: self._locate(block, media)) for each in messages)
            mark = digest(f"{[each.id for each in messages]}{body}")
            section = f"## Summarized at {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} ({mark})\n\n{body}\n\n"
            path = self._workspace.artifact("conversation_history", f"session_{mark}.md")
            if session and not previous:
                previous = path = self._workspace.artifact("conversation_history", f"{session}.md")
            earlier = await self._workspace.read_text(io, previous) if previous else None
            if not previous or not earlier:
                text = section
            elif mark in earlier:  # an earlier attempt at this step has saved them
                path, text = previous, earlier
            elif len(earlier) < _HISTORY_CHARACTERS:
                path, text = previous, earlier + section
            else:
                text = f"Earlier messages are in {previous}\n\n{section}"
            await self._write(io, path, text)
        except Exception as error:
            logger.warning("Could not save the conversation history: %s", error)
            return None
        await self._save_media(io, media)
        return path

    def _locate(self, block: dict[str, Any], media: dict[str, bytes]) -> str | None:
        try:
            data, mime_type = inline_media(block)
        except ValueError:
            return None
        name = digest(block.get("base64") or block["url"]) + (mimetypes.guess_extension(mime_type) or ".bin")
        path = self._workspace.artifact("conversation_history", f"media/{name}")
        media[path] = data
        return path

    async def _save_media(self, io: IO, media: dict[str, bytes]) -> None:
        if not media:
            return
        try:
            for response in await self._workspace.upload(io, list(media.items())):
                if response.error:
                    raise OSError(f"{response.path}: {response.error}")
        except Exception as error:
            logger.warning("Could not save the conversation's media: %s", error)

    async def _write(self, io: IO, path: str, text: str) -> None:
        storable = text.encode("utf-8", "backslashreplace").decode()
        result = await self._workspace.write(io, path, storable, overwrite=True)
        if result.error:
            raise OSError(result.error)


@dataclass
class Conversation:
    """A thread's messages at one step. `shelve`, `clip` and `compact` make its `view` smaller.

    `update` collects the changes that they make to the thread's state. A `room` is a number of tokens.
    """

    io: IO
    state: Mapping[str, Any]
    runtime: object
    messages: Sequence[AnyMessage]
    archive: Archive
    writer: Writer
    limits: Limits
    counter: RequestCounter
    saves_tokens: bool
    window: int | None
    update: dict[str, Any] = field(default_factory=dict)
    view: View = field(init=False)

    def __post_init__(self) -> None:
        self.event: SummarizationEvent | None = stored(self.state, EVENT)
        self.trims: Trims = stored(self.state, TRIMS) or Trims()
        start = resume_at(self.messages, self.event)
        if start is None:
            self.event = None
        self.start = start or 0

    @property
    def unsummarized(self) -> Sequence[AnyMessage]:
        return self.messages[self.start :]

    def new_view(self) -> View:
        summary = self.event["summary_message"] if self.event else None
        shelf = self.archive.result_path if self.saves_tokens else None
        changed = max(record.get("created_at_index", 0) for record in (self.event or Trims(), self.trims))
        summarized = self.event["cutoff_index"] if self.event else 0
        return View(summary, self.unsummarized, self.trims, max(changed - summarized, 0), shelf)

    def refresh(self) -> None:
        self.view = self.new_view()
        for message in self.unsummarized:
            self.view.add(message)

    @property
    def _stored_count(self) -> int:
        return len(self.state.get("messages") or self.messages)

    def _trim(self, changes: Trims) -> None:
        self.trims = {**self.trims, **changes, "created_at_index": self._stored_count, "version": VERSION}
        self.update[TRIMS] = self.trims
        self.refresh()

    async def shelve(self) -> None:
        """Move old bulky results to files, if a batch is due."""
        batch = self.view.due_batch()
        for result in batch:
            if await self.archive.save_result(self.io, result.text) is None:
                self.view.postpone_batch()
                return
        if batch:
            self._trim({"shelved": [*self.trims.get("shelved", [])[-1:], key_of(batch[-1])]})

    async def clip(self, room: int, *, only_huge: bool) -> None:
        """Cut the largest messages to a preview until the view fits `room`.

        With `only_huge`, only a message that is larger than `room` by itself is cut.
        """
        view, tokens = self.view, min(_PREVIEW_TOKENS, room // 4)
        excess, clips = view.tokens - room, {}
        for index in sorted(range(view.first, len(view.sizes)), key=lambda index: -view.sizes[index]):
            message, size = view.sources[index], view.sizes[index]
            if excess <= 0 or size <= (room if only_huge else tokens * 1.5):
                break
            whole = transcript(message) if isinstance(message, AIMessage) else message.text
            if len(whole) > tokens:  # else its size is in its media
                clips[key_of(message)] = {
                    "tokens": tokens,
                    "path": await self.archive.save_result(self.io, whole),
                }
                excess -= size - tokens
        if clips:
            in_view = set(map(key_of, view.sources))
            earlier = {key: clip for key, clip in self.trims.get("clipped", {}).items() if key in in_view}
            self._trim({"clipped": {**earlier, **clips}})  # type: ignore[dict-item]

    async def compact(self, room: int, most_kept: int, *, optional: bool = False) -> int:
        """Put a summary in place of all but the latest messages, and return how many it newly covers.

        If no summary can be had, an `optional` compaction raises, and any other goes ahead without one.
        """
        view = self.view
        wanted = self.limits.first_kept(view.shown, view.sizes, self.window, self.counter)
        wanted = max(wanted, first_within(view.sizes, most_kept))
        cut = safe_cut(view.sources, wanted)
        if cut <= view.first:
            return 0
        watcher = current_scope().get(CompactionWatcher)
        if watcher is not None and not await watcher.allows():
            return 0
        emit(self.runtime, {"type": "compaction", "status": "started", "tokens": view.tokens})
        cut, summary = await self._summary(cut, room, optional)
        leaving, old = view.sources[view.first : cut], self.event
        previous = old.get("file_path") if old else None
        path = await self.archive.save_history(self.io, leaving, previous, self.state.get(SESSION))
        if path:
            self.update[SESSION] = PurePosixPath(path).stem
        message = summary_message(
            summary,
            previous=old["summary_message"] if old else None,
            leaving=leaving,
            kept=view.sources[cut:],
            path=path,
            todos=self.state.get("todos"),
            room=room,
        )
        message.id = f"summary-{digest(key_of(leaving[-1]))}"
        self.start += len(leaving)
        event: SummarizationEvent = {
            "cutoff_index": self.start,
            "summary_message": message,
            "file_path": path or previous,
            "anchor_id": leaving[-1].id,
            "created_at_index": self._stored_count,
            "version": VERSION,
        }
        # The request's messages may not be the state's, whose index is the one to store.
        event["cutoff_index"] = resume_at(self.state.get("messages", ()), event) or self.start
        self.event = self.update[EVENT] = event
        self.refresh()
        done = {"tokens": self.view.tokens, "messages": len(leaving), "file_path": path}
        emit(self.runtime, {"type": "compaction", "status": "finished", **done})
        if watcher is not None:
            watcher.done()
        return len(leaving)

    async def _summary(self, cut: int, room: int, optional: bool) -> tuple[int, str | None]:
        """A cut and its summary: one that an unfinished step has paid for, or else a new one at `cut`."""
        sources = self.view.sources
        prefix_digests = [""]
        for message in sources:
            prefix_digests.append(digest(f"{prefix_digests[-1]}{message.id}{transcript(message)}"))
        # Summaries by a digest of what they cover. A middleware further out may call again within a step.
        paid: dict[str, str] = current_step().shared.setdefault(_STASH_CHANNEL, {})
        for record in await stashed(self.io, _STASH_CHANNEL):
            paid.update(record)
        for place in reversed(range(self.view.first + 1, len(sources))):
            if prefix_digests[place] in paid and safe_cut(sources, place) == place:
                return place, paid[prefix_digests[place]]
        try:
            summary = await self.writer.write(self.io, self.view.shown[:cut], room)
        except (GraphBubbleUp, BudgetSpentError):
            raise
        except Exception as error:
            if optional:
                raise
            logger.warning("Compacting without a summary: %s", error)
            return cut, None
        paid[prefix_digests[cut]] = summary
        await stash(self.io, _STASH_CHANNEL, {prefix_digests[cut]: summary})
        return cut, summary
