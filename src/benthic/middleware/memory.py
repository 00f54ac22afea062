"""AGENTS.md files: in the system prompt at each turn, or in the conversation once their folder is used."""

import copy
import logging
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NotRequired, Self

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.runtime import Runtime
from typing_extensions import TypedDict

from benthic._backend_core.results import digest
from benthic._core import keys
from benthic._core.io import IO
from benthic._core.media import api_of, text_block
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, Update, with_system
from benthic._core.setup import AgentSetup
from benthic._core.traits import paths_in, traits_of
from benthic._files.files import Files, text_of
from benthic._files.permissions import Access
from benthic._files.sources import NOT_SEARCHED, check_template, fill, mount_points, source_list
from benthic._langgraph.step import current_step
from benthic.backends.protocol import BackendProtocol, FileDownloadResponse
from benthic.text import paths, shell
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
_NESTED = (
    "The project's instructions for the files under {folder}/. There they come before its general ones.\n\n"
    "<instructions>\n{files}\n</instructions>"
)
_MAX_PATHS_IN_COMMAND = 20
# An AGENTS.md in an installed package or skill was written for another project.
_NOT_INSTRUCTED = NOT_SEARCHED | {".claude", ".agents", ".benthic"}

_FILE_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_RULES = ".claude/rules"
_MAX_HOPS = 5
_MAX_IMPORTED_CHARACTERS = 200_000
_ABSENT = ("file_not_found", "is_directory", "invalid_path")

# Code matches so that a comment in it stays. What is unclosed matches so that the search stays linear.
_CODE_OR_COMMENT = re.compile(
    r"^ *```[^`\n]*\n.*?(?:^ *```|\Z)|`[^`\n]+`|<!--.*?(-->|\Z)", re.DOTALL | re.MULTILINE
)
_IMPORT = re.compile(r"(?<![^\s(*：（])@((?:\\ |[^\s，。；：？！、）])+)")
# Other words after an `@` may be people, decorators or packages, so that their absence is no fault.
_SURELY_A_FILE = re.compile(r"(\.\.?|~)/.*|.*\.(md|mdc|txt|rst)", re.IGNORECASE)


def without_comments(text: str) -> str:
    return unify(_CODE_OR_COMMENT.sub(lambda found: "" if found[1] else found[0], text)).rstrip()


@dataclass
class Instructions:
    """Gathers texts in `found`, by path and in the order to show them.

    Attributes:
        files: Where they are read from.
        access: The agent's permissions. A file that it may not read unasked is left out.
        known: The files that the model has already. Neither they nor copies of them are gathered.
    """

    io: IO
    files: Files
    access: Access
    warn: Callable[[str], None]
    known: Mapping[str, str]
    found: dict[str, str] = field(default_factory=dict)
    _imported_characters: int = 0

    async def add_folder(self, folder: str, top: str, *, required: bool) -> None:
        """Add the folder's own files. If they are `required`, one that is damaged raises ValueError."""
        wanted = [posixpath.join(folder, name) for name in _FILE_NAMES]
        for path, file in zip(wanted, await self.files.download(self.io, wanted), strict=True):
            if file.error in _ABSENT or not await self._may_read(path):
                continue
            if file.error == "permission_denied":
                self.warn(f"{path} is left out: it is a link out of the project, or may not be read.")
                continue
            try:
                await self.add(path, text_of(file) or "", top)
            except OSError as error:
                if required:  # going on without the project's rules would be worse than stopping
                    raise ValueError(str(error)) from None
                self.warn(f"{error}. It is left out.")
        # A rule's header names the files that it is for, so it is shown with that header.
        rules = await self.files.glob(self.io, "**/*.md", posixpath.join(folder, _RULES))
        for path in sorted(each["path"] for each in rules.matches or ()):
            try:
                await self._import(path, top, 0)
            except OSError as error:
                self.warn(f"{path} is left out: {error}.")

    async def add(self, path: str, text: str, top: str, hops: int = 0) -> None:
        """Add one file, and then what it imports from inside the folder `top`."""
        have = {**self.known, **self.found}
        # CLAUDE.md is often a copy of AGENTS.md, or a link to it.
        if path in have or text in have.values():
            return
        self.found[path] = text
        for word in dict.fromkeys(_IMPORT.findall(_CODE_OR_COMMENT.sub(" ", unify(text)))):
            name = word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*")
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            if not name or target in self.found or target in self.known:
                continue
            try:
                if name.startswith("~") or not paths.within(target, top):
                    raise OSError(f"it is outside {top}")
                await self._import(target, top, hops + 1)
            except (OSError, paths.PathError) as error:
                if _SURELY_A_FILE.fullmatch(name):
                    self.warn(f"{path} imports @{name}, which is left out: {error}.")

    async def _import(self, path: str, top: str, hops: int) -> None:
        if not await self._may_read(path):
            raise OSError("the permissions don't allow reading it")
        text = await self.files.read_text(self.io, path)
        if text is None:
            raise OSError("there is no such file")
        if hops > _MAX_HOPS:
            self.warn(f"{path} is left out: imports go {_MAX_HOPS} files deep at most.")
        elif self._imported_characters + len(text) > _MAX_IMPORTED_CHARACTERS:
            self.warn(
                f"{path} is left out: rules and imports are over {_MAX_IMPORTED_CHARACTERS:,} characters."
            )
        else:
            self._imported_characters += len(text)
            await self.add(path, text, top, hops)

    async def _may_read(self, path: str) -> bool:
        if not self.access.rules.restrict("read"):
            return True
        return await self.access.read_mode(self.io, await self.access.files.resolve(self.io, path)) == "allow"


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
        project: A project's top folder. Its AGENTS.md and CLAUDE.md files are shown after `sources`, and
            those of a subfolder once the agent uses a file there. Any file's `@path` imports are followed.
        working_folder: A folder in `project`. The files from the top down to it are shown from the start.
    """

    state_schema = MemoryState
    _updates_state = False

    def __init__(
        self,
        *,
        backend: BackendProtocol,
        sources: list[str],
        add_cache_control: bool = False,
        system_prompt: str | None = MEMORY_SYSTEM_PROMPT,
        project: str | None = None,
        working_folder: str | None = None,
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
        self._project = None if project is None else paths.normalize(project)
        self._first_folders: list[str] = []
        if self._project is not None:
            self._first_folders = _down_to(paths.normalize(working_folder or self._project), self._project)
        if working_folder is not None and not self._first_folders:
            raise ValueError(f"working_folder must be inside project, and {working_folder!r} isn't.")
        self._access = Access(self._files, ())
        self._tools: Mapping[str, Any] = {}

    def bind(self, setup: AgentSetup) -> Self:
        if self._project is None:
            return self
        bound = copy.copy(self)
        bound._access, bound._tools = Access(setup.files, setup.permissions), setup.tools
        return bound

    def modify_request(self, request: Request) -> Request:
        """The request with the loaded memory at the end of its system prompt."""
        state: Mapping[str, Any] = request.state
        contents = state.get("memory_contents") or {}
        if self.system_prompt is not None and (contents or self.sources or self._project is None):
            request = with_system(request, self._format_agent_memory(contents, self.system_prompt))
        if self._add_cache_control and request.system_message and api_of(request.model) == "anthropic":
            content = request.system_message.content
            *start, last = [content] if isinstance(content, str) else content
            last = {**(text_block(last) if isinstance(last, str) else last), **_CACHED}
            system = request.system_message.model_copy(update={"content": [*start, last]})
            request = request.override(system_message=system)
        return request

    def _format_agent_memory(self, contents: Mapping[str, str], template: str = MEMORY_SYSTEM_PROMPT) -> str:
        if self._project is None:
            contents = {path: contents.get(path, "") for path in self.sources}
        memory = _as_shown(contents)
        if not memory and template == MEMORY_SYSTEM_PROMPT and self.sources:
            memory = f"(No memory loaded)\nStart it in {self.sources[-1]}"
        return fill(template, agent_memory=memory or "(No memory loaded)")

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        found = await self._files.download(io, self.sources) if self.sources else []
        loaded = {path: self._text(path, file) for path, file in zip(self.sources, found, strict=True)}
        contents = {path: text for path, text in loaded.items() if text is not None}
        if self._project is not None:
            instructions = self._instructions(io, {})
            for path, text in contents.items():
                await instructions.add(path, text, paths.parent(paths.normalize(path)))
            for folder in self._first_folders:
                await instructions.add_folder(folder, self._project, required=True)
            contents = instructions.found
        return None if contents == state.get("memory_contents") else {"memory_contents": contents}

    def _text(self, path: str, found: FileDownloadResponse) -> str | None:
        if found.error in ("file_not_found", "is_directory", "invalid_path"):
            self._warn(f"No memory loaded from {path}: {found.error}")
            return None
        if found.error or found.content is None or is_binary(found.content):
            # Going on without the project's rules would be worse than stopping.
            raise ValueError(f"Failed to download {path}: {found.error or 'it is not a text file'}")
        return decode(found.content).text

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        request = self.modify_request(request)
        nested = await self._nested(io, request)
        if not nested:
            return await handler(request)
        response = await handler(request.override(messages=[*request.messages, *nested]))
        return replace(response, result=[*nested, *response.result])

    async def _nested(self, io: IO, request: Request) -> list[HumanMessage]:
        """A message for each folder in use whose instructions are new, changed, or summarized out of view."""
        if self._project is None or self.system_prompt is None:
            return []
        state: Mapping[str, Any] = request.state
        history = state.get("messages", ())
        in_view = scan_new_messages(self, request.messages, _FoldersShown).digests
        folders = {*scan_new_messages(self._access, history, _FoldersShown).digests}
        for path in await self._paths_just_used(io, history):
            if _NOT_INSTRUCTED.isdisjoint(path.removeprefix(self._project).split("/")):
                folders.update(_down_to(path, self._project))
        # As with the system prompt, each folder is read once in a run.
        texts = current_step().run_shared.setdefault((_FoldersShown, id(self)), {})
        messages = []
        for folder in sorted(folders.difference(self._first_folders)):
            if folder not in texts:
                instructions = self._instructions(io, state.get("memory_contents") or {})
                await instructions.add_folder(folder, self._project, required=False)
                texts[folder] = _as_shown(instructions.found)
            if not texts[folder]:
                continue
            shown = {"folder": folder, "digest": digest(texts[folder].encode(errors="replace"))}
            if in_view.get(folder) != shown["digest"]:
                text = _NESTED.format(folder=folder, files=texts[folder])
                marks = {keys.SOURCE: "instructions", keys.INSTRUCTIONS: shown}
                messages.append(HumanMessage(text, additional_kwargs=marks))
        return messages

    async def _paths_just_used(self, io: IO, history: Sequence[AnyMessage]) -> list[str]:
        """The paths in the last reply's calls that succeeded."""
        succeeded, spellings = set(), []
        for message in reversed(history):
            if isinstance(message, ToolMessage) and message.status != "error":
                succeeded.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                for call in message.tool_calls:
                    if call["id"] in succeeded:
                        spellings += self._paths_in_call(call["name"], call["args"])
                break
        found = []
        for spelling in spellings:
            with suppress(paths.PathError):
                found.append(await self._access.files.resolve(io, spelling))
        return self._access.files.shown(found)

    def _paths_in_call(self, name: str, args: Mapping[str, Any]) -> list[str]:
        traits = traits_of(name, self._tools.get(name))
        if traits.effect != "execute":
            return paths_in(traits, args)
        words = []
        for command in shell.parse(str(args.get("command"))).commands:
            words += [word for word in command.argv[1:] if "/" in word or command.argv[0] == "cd"]
        return words[:_MAX_PATHS_IN_COMMAND]

    def _instructions(self, io: IO, known: Mapping[str, str]) -> Instructions:
        return Instructions(io, self._files, self._access, self._warn, known)

    def _warn(self, message: str) -> None:
        """Say it once, though the files are loaded at every turn."""
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s", message)

    @property
    def _mounted(self) -> Mapping[str, BackendProtocol]:
        return dict.fromkeys(mount_points(self.sources), self._backend)


class _FoldersShown:
    """A reader for `scan_new_messages`: a digest of the instructions last shown for each folder."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}

    def add(self, message: AnyMessage) -> None:
        shown = message.additional_kwargs.get(keys.INSTRUCTIONS)
        if shown:
            self.digests[shown["folder"]] = shown["digest"]


def _down_to(path: str, top: str) -> list[str]:
    """The path and the folders above it, from `top` down. Empty if the path isn't in `top`."""
    return [each for each in dict.fromkeys(["/", *paths.ancestors(path), path]) if paths.within(each, top)]


def _as_shown(contents: Mapping[str, str]) -> str:
    shown = ((path, without_comments(text)) for path, text in contents.items())
    return "\n\n".join(f"{path}\n\n{text}" for path, text in shown if text)
