"""Images and other attachments: keeping their bytes out of checkpoints, and surviving a rejected one."""

import base64
import hashlib
import logging
import re
import threading
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage
from langgraph.errors import GraphBubbleUp

from benthic._core.io import IO
from benthic._core.media import Block, M, has_media, media_kind, text_block, with_media
from benthic._files.files import Files

logger = logging.getLogger(__package__)

_REFERENCE = "deepagents_blob"  # as in the threads that deepagents writes
_DIGEST = re.compile(r"[0-9a-f]{64}")
_GONE = (
    "[Binary content from an earlier read_file call is no longer available. Read the file again to see it.]"
)
_CACHE_CHARACTERS = 64_000_000


class Blobs:
    """Swaps a block's base64 for the name of a file that holds its bytes, and back."""

    def __init__(self, workspace: Files) -> None:
        self._workspace = workspace
        # Keyed by message too, so that knowing a digest never reaches another user's bytes.
        self._cache: dict[tuple[str | None, str], str] = {}
        self._lock = threading.Lock()

    async def store(self, io: IO, message: M) -> M:
        """The message with references. A block that can't be stored stays as it is."""
        digests = {}
        for encoded in _values(message, "base64"):
            try:
                data = base64.b64decode(encoded, validate=True)
                digest = hashlib.sha256(data).hexdigest()
                [stored] = await self._workspace.upload(
                    io, [(self._workspace.artifact("blobs", digest), data)]
                )
                if stored.error:
                    raise OSError(stored.error)
                digests[encoded] = digest
            except GraphBubbleUp:
                raise
            except Exception as error:  # whatever the store raises, the bytes must not be lost with it
                logger.warning("An attachment stays in the conversation: it can't go to blobs/ (%s).", error)

        def refer(block: Block) -> Block:
            digest = digests.get(block.get("base64", ""))
            return block if digest is None else {**_without(block, "base64"), _REFERENCE: digest}

        return with_media(message, refer)

    async def restore(self, io: IO, message: M) -> M:
        found = {digest: await self._load(io, message.id, digest) for digest in _values(message, _REFERENCE)}

        def fill(block: Block) -> Block:
            if _REFERENCE not in block:
                return block
            encoded = found.get(str(block[_REFERENCE]))
            return (
                text_block(_GONE) if encoded is None else {**_without(block, _REFERENCE), "base64": encoded}
            )

        return with_media(message, fill)

    async def _load(self, io: IO, message_id: str | None, digest: str) -> str | None:
        if (cached := self._cache.get((message_id, digest))) is not None or not _DIGEST.fullmatch(digest):
            return cached
        [fetched] = await self._workspace.download(io, [self._workspace.artifact("blobs", digest)])
        if fetched.content is None or hashlib.sha256(fetched.content).hexdigest() != digest:
            return None
        encoded = base64.b64encode(fetched.content).decode()
        if message_id is not None:
            with self._lock:
                self._cache[message_id, digest] = encoded
                while sum(map(len, self._cache.values())) > _CACHE_CHARACTERS:
                    del self._cache[next(iter(self._cache))]
        return encoded


def without_new_files(messages: Sequence[AnyMessage]) -> dict[int, AnyMessage]:
    """By place: the files read since the model's last reply, each as a note that it was rejected."""
    notes: dict[int, AnyMessage] = {}
    for place in reversed(range(len(messages))):
        message = messages[place]
        if message.type == "ai":
            break
        if message.type == "tool" and message.name == "read_file" and has_media(message):
            path = message.additional_kwargs.get("read_file_path", "the file")
            note = (
                f"Unsupported content: the model's provider rejected {path}. It may be damaged or too large."
            )
            notes[place] = message.model_copy(update={"content": note})
    return notes


def _values(message: BaseMessage, key: str) -> list[str]:
    blocks: Sequence[Any] = message.content
    return [block[key] for block in blocks if media_kind(block) and isinstance(block.get(key), str)]


def _without(block: Block, key: str) -> Block:
    return {name: value for name, value in block.items() if name != key}
