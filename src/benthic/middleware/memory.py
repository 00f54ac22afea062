"""AGENTS.md files, loaded into the system prompt at each turn."""

import logging
import re
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langgraph.runtime import Runtime
from typing_extensions import TypedDict

from benthic._core.io import IO
from benthic._core.media import api_of, text_block
from benthic._core.middleware import Middleware, Request, Update, with_system
from benthic._core.sources import check_template, fill, mount_points, source_list
from benthic._files.files import Files
from benthic.backends.protocol import BackendProtocol, FileDownloadResponse
from benthic.text.encodings import decode, is_binary
from benthic.text.lines import unify

__all__ = ["MEMORY_SYSTEM_PROMPT", "MemoryMiddleware", "MemoryState", "MemoryStateUpdate"]

logger = logging.getLogger(__name__)

MEMORY_SYSTEM_PROMPT = """<agent_memory>
{agent_memory}
</agent_memory>

<memory_guidelines>
These files are your notes from earlier work. They may be out of date: the user's words and what you \
observe come first. When you learn something that later conversations will need (a preference, a correction, \
a fact about the project), save it there with edit_file. Never save secrets or passing details.
</memory_guidelines>"""

_CACHED = {"cache_control": {"type": "ephemeral"}}
# Code matches so that a comment in it stays. What is unclosed matches so that the search stays linear.
_COMMENT = re.compile(r"^ *```[^`\n]*\n.*?(?:^ *```|\Z)|`[^`\n]+`|<!--.*?(-->|\Z)", re.DOTALL | re.MULTILINE)


class MemoryState(AgentState[Any]):
    memory_contents: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]


class MemoryStateUpdate(TypedDict):
    memory_contents: dict[str, str]


class MemoryMiddleware(Middleware):
    """Puts the files at `sources` in the system prompt, as they are at the start of each turn.

    Args:
        backend: Where the files are. The agent's file tools reach `sources` through it too.
        sources: Paths of files, in the order to show them. A missing one is skipped with a warning.
        add_cache_control: Mark the end of the memory as a cache breakpoint for Anthropic models.
        system_prompt: A template with an `{agent_memory}` slot, or None to load into state only.
    """

    state_schema = MemoryState

    def __init__(
        self,
        *,
        backend: BackendProtocol,
        sources: list[str],
        add_cache_control: bool = False,
        system_prompt: str | None = MEMORY_SYSTEM_PROMPT,
    ) -> None:
        check_template(system_prompt)
        if system_prompt is not None and "{agent_memory}" not in system_prompt:
            raise ValueError("system_prompt must contain the `{agent_memory}` format slot")
        self.sources = source_list(sources)
        self.system_prompt = system_prompt
        self._backend = backend
        self._files = Files(backend)
        self._add_cache_control = add_cache_control
        self._warned: set[str] = set()

    def modify_request(self, request: Request) -> Request:
        """The request with the loaded memory at the end of its system prompt."""
        if self.system_prompt is not None:
            state: Mapping[str, Any] = request.state
            memory = self._format_agent_memory(state.get("memory_contents") or {}, self.system_prompt)
            request = with_system(request, memory)
        if self._add_cache_control and request.system_message and api_of(request.model) == "anthropic":
            content = request.system_message.content
            *start, last = [content] if isinstance(content, str) else content
            last = {**(text_block(last) if isinstance(last, str) else last), **_CACHED}
            system = request.system_message.model_copy(update={"content": [*start, last]})
            request = request.override(system_message=system)
        return request

    def _format_agent_memory(self, contents: Mapping[str, str], template: str = MEMORY_SYSTEM_PROMPT) -> str:
        shown = ((path, _without_comments(contents.get(path, ""))) for path in self.sources)
        memory = "\n\n".join(f"{path}\n\n{text}" for path, text in shown if text)
        if not memory and template == MEMORY_SYSTEM_PROMPT and self.sources:
            memory = f"(No memory loaded)\nStart it in {self.sources[-1]}"
        return fill(template, agent_memory=memory or "(No memory loaded)")

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        found = await self._files.download(io, self.sources) if self.sources else []
        loaded = {path: self._text(path, file) for path, file in zip(self.sources, found, strict=True)}
        contents = {path: text for path, text in loaded.items() if text is not None}
        return None if contents == state.get("memory_contents") else {"memory_contents": contents}

    def _text(self, path: str, found: FileDownloadResponse) -> str | None:
        if found.error in ("file_not_found", "is_directory", "invalid_path"):
            if path not in self._warned:
                self._warned.add(path)
                logger.warning("No memory loaded from %s: %s", path, found.error)
            return None
        if found.error or found.content is None or is_binary(found.content):
            # Going on without the project's rules would be worse than stopping.
            raise ValueError(f"Failed to download {path}: {found.error or 'it is not a text file'}")
        return decode(found.content).text

    def _edit_request(self, request: Request) -> Request:
        return self.modify_request(request)

    @property
    def _mounted(self) -> Mapping[str, BackendProtocol]:
        return dict.fromkeys(mount_points(self.sources), self._backend)


def _without_comments(text: str) -> str:
    return unify(_COMMENT.sub(lambda found: "" if found[1] else found[0], text)).rstrip()
