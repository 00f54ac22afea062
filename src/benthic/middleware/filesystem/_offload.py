"""Text too large for a prompt goes to a file, and a preview takes its place."""

import hashlib
import logging
import re
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from benthic._core.io import IO
from benthic._core.media import M, text_block
from benthic._files.files import Files
from benthic.backends.utils import TRUNCATION_MARKER_TEMPLATE

from ._access import Access
from ._results import exceeds

logger = logging.getLogger(__package__)

_SAVED_TO = "lc_evicted_to"
_HOW = "\n\nPage through it with read_file, or search it with grep. A preview:\n\n{content_sample}"
TOO_LARGE_TOOL_MSG = (
    "Tool result too large, so it was saved in the filesystem at this path: {file_path}" + _HOW
)
TOO_LARGE_HUMAN_MSG = "Message content too large, so it was saved to the filesystem at: {file_path}" + _HOW
_END_LINES = 5
_LINE_WIDTH = 1000


@dataclass
class Offloader:
    workspace: Files
    access: Access
    result_tokens: int | None
    message_tokens: int | None

    async def result(self, io: IO, message: ToolMessage) -> ToolMessage:
        """A new tool result as the thread should keep it."""
        text = _text(message)
        if not exceeds(text, self.result_tokens):
            return message
        name = re.sub(r"[^\w-]", "_", message.tool_call_id, flags=re.ASCII)[:64] or _digest(text)
        # Some servers give every call the same id.
        path = await self._save(io, "large_tool_results", [name, _digest(text)], text)
        if path is None:
            return message
        if message.name == "execute" and isinstance(message.artifact, dict):
            message = message.model_copy(update={"artifact": {**message.artifact, "output_file": path}})
        return _shortened(message, TOO_LARGE_TOOL_MSG, path)

    def is_huge(self, message: AnyMessage) -> bool:
        """Whether a message of the history is to be sent as a preview."""
        if _SAVED_TO in message.additional_kwargs:
            return True
        if message.type == "human":
            return exceeds(_text(message), self.message_tokens)
        if not (self.message_tokens and self.result_tokens) or message.type == "system":
            return False
        # A reply's blocks may be signed, and a page of read_file must stay whole.
        limit = max(self.message_tokens, 2 * self.result_tokens)
        return isinstance(message.content, str) and exceeds(message.content, limit)

    async def saved(self, io: IO, message: M) -> M:
        """A huge message, still whole, that names a file with its text."""
        if _SAVED_TO in message.additional_kwargs:
            return message
        text = _text(message)
        path = await self._save(io, "conversation_history", [f"{_digest(text)}.md"], text)
        kwargs = {**message.additional_kwargs, _SAVED_TO: path}
        return message if path is None else message.model_copy(update={"additional_kwargs": kwargs})

    async def _save(self, io: IO, folder: str, names: list[str], text: str) -> str | None:
        """Store `text` under the first name that is free. None if the agent couldn't read it back."""
        text = text.encode(errors="backslashreplace").decode()  # no file can hold a lone surrogate
        problem: object = None
        try:
            for name in names:
                path = self.workspace.artifact(folder, name)
                if await self.access.denies_reading(io, path):
                    problem = "the permissions deny reading it"
                    continue
                problem = (await self.workspace.write(io, path, text)).error
                if not problem or await self.workspace.read_text(io, path) == text:
                    return path
        except GraphBubbleUp:
            raise
        except Exception as error:  # whatever the store raises, the text must not be lost with it
            problem = error
        logger.warning("A large text stays in the conversation: it can't go to %s/ (%s).", folder, problem)
        return None


def as_sent(message: M) -> M:
    """The message, or a preview if its text was saved."""
    path = message.additional_kwargs.get(_SAVED_TO)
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
