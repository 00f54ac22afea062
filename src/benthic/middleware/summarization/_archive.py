"""The files that keep what leaves the model's view within its reach."""

import base64
import logging
import mimetypes
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from langchain_core.messages import AnyMessage

from benthic._core.io import IO
from benthic._files.files import Files

from ._text import digest, transcript

logger = logging.getLogger(__name__)

# An append stores the whole file again on most backends, so a long history goes on in a new one.
_HISTORY_CHARACTERS = 200_000


class Archive:
    """A failure to save is logged and never raised: the thread still stores every message."""

    def __init__(self, workspace: Files) -> None:
        self._workspace = workspace

    def result_path(self, text: str) -> str:
        return self._workspace.artifact("large_tool_results", digest(text)[:12])

    async def save_result(self, io: IO, text: str) -> str | None:
        try:
            await self._write(io, path := self.result_path(text), text)
        except Exception as error:
            logger.warning("Could not move a message to a file: %s", error)
            return None
        return path

    async def save_history(
        self, io: IO, messages: Sequence[AnyMessage], previous: str | None, session: str | None = None
    ) -> str | None:
        """Add `messages` to the history that `previous` ends with, and return its path. Safe to repeat."""
        media: dict[str, bytes] = {}
        try:
            body = "\n".join(transcript(each, lambda block: self._locate(block, media)) for each in messages)
            mark = digest(f"{[each.id for each in messages]}{body}")
            section = f"## Summarized at {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} ({mark})\n\n{body}\n\n"
            path = self._workspace.artifact("conversation_history", f"session_{mark}.md")
            if session and not previous:
                previous = path = self._workspace.artifact("conversation_history", f"{session}.md")
            earlier = await self._workspace.read_text(io, previous) if previous else None
            if previous and earlier and (mark in earlier or len(earlier) < _HISTORY_CHARACTERS):
                path, text = previous, earlier if mark in earlier else earlier + section
            else:
                text = f"Earlier messages are in {previous}\n\n{section}" if earlier else section
            await self._write(io, path, text)
        except Exception as error:
            logger.warning("Could not save the conversation history: %s", error)
            return None
        await self._save_media(io, media)
        return path

    def _locate(self, block: dict[str, Any], media: dict[str, bytes]) -> str | None:
        name = digest(block["base64"]) + (mimetypes.guess_extension(block.get("mime_type") or "") or ".bin")
        path = self._workspace.artifact("conversation_history", f"media/{name}")
        try:
            media[path] = base64.b64decode(block["base64"])
        except ValueError:
            return None
        return path

    async def _save_media(self, io: IO, media: dict[str, bytes]) -> None:
        try:
            for response in await self._workspace.upload(io, list(media.items())) if media else ():
                if response.error:
                    raise OSError(f"{response.path}: {response.error}")
        except Exception as error:
            logger.warning("Could not save the conversation's media: %s", error)

    async def _write(self, io: IO, path: str, text: str) -> None:
        storable = text.encode("utf-8", "backslashreplace").decode()
        if error := (await self._workspace.write(io, path, storable, overwrite=True)).error:
            raise OSError(error)
