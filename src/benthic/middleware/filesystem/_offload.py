"""What is too large for a prompt or a checkpoint goes to a file: long texts, and attachments' bytes."""

import base64
import hashlib
import logging
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.media import Block, M, has_media, is_attachment, media_kind, text_block, with_media
from benthic._core.traits import ToolTraits
from benthic._files.files import Files
from benthic._files.permissions import Access
from benthic.backends.utils import TRUNCATION_MARKER_TEMPLATE

from ._results import exceeds

logger = logging.getLogger(__package__)

_HOW = "\n\nPage through it with read_file, or search it with grep. A preview:\n\n{content_sample}"
TOO_LARGE_TOOL_MSG = (
    "Tool result too large, so it was saved in the filesystem at this path: {file_path}" + _HOW
)
TOO_LARGE_HUMAN_MSG = "Message content too large, so it was saved to the filesystem at: {file_path}" + _HOW
_END_LINES = 5
_LINE_WIDTH = 1000

_DIGEST = re.compile(r"[0-9a-f]{64}")
_GONE = (
    "[Binary content from an earlier read_file call is no longer available. Read the file again to see it.]"
)
_CACHE_CHARACTERS = 64_000_000


@dataclass
class Offloader:
    files: Files
    access: Access
    result_tokens: int | None
    message_tokens: int | None

    async def result(self, io: IO, message: ToolMessage, traits: ToolTraits) -> ToolMessage:
        """A new tool result as the thread should keep it."""
        text = _text(message)
        if not exceeds(text, self.result_tokens):
            return message
        name = re.sub(r"[^\w-]", "_", message.tool_call_id, flags=re.ASCII)[:64] or _digest(text)
        # Some servers give every call the same id.
        path = await self._save(io, "large_tool_results", [name, _digest(text)], text)
        if path is None:
            return message
        if traits.effect == "execute" and isinstance(message.artifact, dict):
            message = message.model_copy(update={"artifact": {**message.artifact, "output_file": path}})
        return _shortened(message, TOO_LARGE_TOOL_MSG, path)

    def is_huge(self, message: AnyMessage) -> bool:
        """Whether a message of the history is to be sent as a preview."""
        if keys.SAVED_TO in message.additional_kwargs:
            return True
        if message.type == "human":
            return exceeds(_text(message), self.message_tokens)
        if not (self.message_tokens and self.result_tokens) or message.type == "system":
            return False
        # A reply's blocks may be signed, and a page of read_file must stay whole.
        limit = max(self.message_tokens, 2 * self.result_tokens)
        return isinstance(message.content, str) and exceeds(message.content, limit)

    async def saved(self, io: IO, message: M) -> M:
        """Save a huge message's text to a file. Returns the message, still whole, marked with that path."""
        if keys.SAVED_TO in message.additional_kwargs:
            return message
        text = _text(message)
        path = await self._save(io, "conversation_history", [f"{_digest(text)}.md"], text)
        kwargs = {**message.additional_kwargs, keys.SAVED_TO: path}
        return message if path is None else message.model_copy(update={"additional_kwargs": kwargs})

    async def _save(self, io: IO, folder: str, names: list[str], text: str) -> str | None:
        """Store `text` under the first name that is free. None if the agent couldn't read it back."""
        text = text.encode(errors="backslashreplace").decode()  # no file can hold a lone surrogate
        problem: object = None
        try:
            for name in names:
                path = self.files.artifact(folder, name)
                if await self.access.denies_reading(io, path):
                    problem = "the permissions deny reading it"
                    continue
                problem = (await self.files.write(io, path, text)).error
                if not problem or await self.files.read_text(io, path) == text:
                    return path
        except GraphBubbleUp:
            raise
        except Exception as error:  # whatever the store raises, the text must not be lost with it
            problem = error
        logger.warning("A large text stays in the conversation: it can't go to %s/ (%s).", folder, problem)
        return None


def as_sent(message: M) -> M:
    """The message, or a preview if its text was saved."""
    path = message.additional_kwargs.get(keys.SAVED_TO)
    return _shortened(message, TOO_LARGE_HUMAN_MSG, path) if path else message


def _text(message: BaseMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n".join(b if isinstance(b, str) else b.get("text", "") for b in message.content if _is_text(b))


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or block.get("type") == "text"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _shortened(message: M, template: str, path: str) -> M:
    stub = template.format(file_path=path, content_sample=_preview(_text(message)))
    others = [] if isinstance(message.content, str) else [b for b in message.content if not _is_text(b)]
    return message.model_copy(update={"content": [text_block(stub), *others] if others else stub})


def _preview(text: str) -> str:
    """The first and last lines, numbered."""
    text = text.removesuffix("\n")
    total = text.count("\n") + 1
    lines = dict(enumerate(text.split("\n", _END_LINES)[:_END_LINES], 1))
    lines |= zip(range(total, 0, -1), text.rsplit("\n", _END_LINES)[::-1][:_END_LINES], strict=False)
    rows = []
    for number, line in sorted(lines.items()):
        if len(line) > _LINE_WIDTH:
            half = _LINE_WIDTH // 2
            line = f"{line[:half]} ... [{len(line) - _LINE_WIDTH} characters truncated] ... {line[-half:]}"
        rows.append(f"{number}  {line}")
    if total > len(lines):
        rows.insert(_END_LINES, TRUNCATION_MARKER_TEMPLATE.format(omitted_lines=total - len(lines)))
    return "\n".join(rows)


# Images and other attachments: keeping their bytes out of checkpoints, and surviving a rejected one.


class Blobs:
    """Swaps a block's base64 for the name of a file that holds its bytes, and back."""

    def __init__(self, files: Files) -> None:
        self._files = files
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
                [stored] = await self._files.upload(io, [(self._files.artifact("blobs", digest), data)])
                if stored.error:
                    raise OSError(stored.error)
                digests[encoded] = digest
            except GraphBubbleUp:
                raise
            except Exception as error:  # whatever the store raises, the bytes must not be lost with it
                logger.warning("An attachment stays in the conversation: it can't go to blobs/ (%s).", error)

        def refer(block: Block) -> Block:
            digest = digests.get(block.get("base64", ""))
            return block if digest is None else {**_without(block, "base64"), keys.BLOB: digest}

        return with_media(message, refer)

    async def restore(self, io: IO, message: M) -> M:
        found = {digest: await self._load(io, message.id, digest) for digest in _values(message, keys.BLOB)}

        def fill(block: Block) -> Block:
            if keys.BLOB not in block:
                return block
            encoded = found.get(str(block[keys.BLOB]))
            return text_block(_GONE) if encoded is None else {**_without(block, keys.BLOB), "base64": encoded}

        return with_media(message, fill)

    async def _load(self, io: IO, message_id: str | None, digest: str) -> str | None:
        if (cached := self._cache.get((message_id, digest))) is not None or not _DIGEST.fullmatch(digest):
            return cached
        [fetched] = await self._files.download(io, [self._files.artifact("blobs", digest)])
        if fetched.content is None or hashlib.sha256(fetched.content).hexdigest() != digest:
            return None
        encoded = base64.b64encode(fetched.content).decode()
        if message_id is not None:
            with self._lock:
                self._cache[message_id, digest] = encoded
                while sum(map(len, self._cache.values())) > _CACHE_CHARACTERS:
                    del self._cache[next(iter(self._cache))]
        return encoded


def notes_for_files(messages: Sequence[AnyMessage], start: int) -> dict[int, AnyMessage]:
    """Notes, by index, to stand for the files that were attached, or that tools gave, from `start` on."""
    notes: dict[int, AnyMessage] = {}
    for place in range(start, len(messages)):
        message = messages[place]
        if (message.type == "tool" or is_attachment(message)) and has_media(message):
            path = message.additional_kwargs.get(keys.READ_PATH, "the file")
            note = (
                f"Unsupported content: the model's provider rejected {path}. It may be damaged or too large."
            )
            if message.type == "tool" and message.text:  # such as the words beside an MCP tool's screenshot
                note = f"{message.text}\n{note}"
            notes[place] = message.model_copy(update={"content": note})
    return notes


def _values(message: BaseMessage, key: str) -> list[str]:
    blocks: Sequence[Any] = message.content
    return [block[key] for block in blocks if media_kind(block) and isinstance(block.get(key), str)]


def _without(block: Block, key: str) -> Block:
    return {name: value for name, value in block.items() if name != key}
