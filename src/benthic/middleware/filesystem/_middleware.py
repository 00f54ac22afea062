"""Gives an agent the file tools, and passes each tool result and each request through the offloader."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self, get_args

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import BaseTool

from benthic._backend_core.rules import FilesystemPermission
from benthic._backend_core.state import FilesState
from benthic._core import keys
from benthic._core.io import IO
from benthic._core.media import MatchingIndexes, api_of, has_media, media_after_results
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    Update,
    emit,
    with_system,
    with_update,
)
from benthic._core.parallel_calls import in_call_order
from benthic._core.retrying import blames_media, is_invalid_request
from benthic._core.scope import in_scope
from benthic._core.setup import AgentSetup
from benthic._core.tools import is_built_in, make_tool
from benthic._core.traits import DEFAULT_TRAITS, ToolTraits, declared_traits, traits_of_call, with_traits
from benthic._files.files import Files
from benthic._files.permissions import Access
from benthic._langgraph.undo import files_undone_on_failure
from benthic.backends.protocol import BackendProtocol
from benthic.backends.state import StateBackend

from ._calls import Calls
from ._offload import Blobs, Offloader, as_sent, notes_for_files
from ._results import with_media_block
from ._toolbox import Overwrite, Settings
from ._tools import ARGUMENTS, DEFAULT_READ_LIMIT, FsToolName, arguments_of, descriptions


def supports_execution(backend: BackendProtocol) -> bool:
    """Whether an agent on this backend gets the `execute` tool."""
    return Files(backend).can("execute")


class FilesystemMiddleware(Middleware):
    """Gives an agent file tools over a backend, and moves what is too large for a prompt into files.

    Args:
        backend: Where files live, or a function of the runtime that says so. By default, in the state.
        system_prompt: Text to add to the system prompt.
        custom_tool_descriptions: Replacements for the tools' descriptions, by name.
        tool_token_limit_before_evict: A larger tool result goes to a file. `read_file` pages at this size.
        human_message_token_limit_before_evict: A larger message is sent as a preview and a file's path.
        max_execute_timeout: The longest time-out, in seconds, that the model may ask for.
        grep_max_count: Matching lines after which `grep` stops, unless the model asks for more.
        tools: The tools to offer. `read_file` must be one.
        offload_binary_content: Keep the bytes of images and other attachments in files, not in messages.
        permissions: Rules for the file tools. They bind `execute` only in a `BubblewrapSandbox`.
        overwrite: When `write_file` may replace a file: if the thread has "seen" its current content,
            "always" or "never".
        read_limit: The lines in a page of `read_file`, unless the model asks for another number.
        line_numbers: Start each line that `read_file` shows with its number.
    """

    state_schema = FilesState

    def __init__(
        self,
        *,
        backend: BackendProtocol | None = None,
        system_prompt: str | None = None,
        custom_tool_descriptions: Mapping[str, str] | None = None,
        tool_token_limit_before_evict: int | None = 20000,
        human_message_token_limit_before_evict: int | None = 50000,
        max_execute_timeout: int = 3600,
        grep_max_count: int | None = 1000,
        tools: list[FsToolName] | Literal["all"] | None = None,
        offload_binary_content: bool = False,
        permissions: list[FilesystemPermission] | None = None,
        _permissions: list[FilesystemPermission] | None = None,
        overwrite: Overwrite = "seen",
        read_limit: int = DEFAULT_READ_LIMIT,
        line_numbers: bool = False,
    ) -> None:
        if read_limit <= 0:
            raise ValueError(f"read_limit must be positive, got {read_limit}")
        if max_execute_timeout <= 0:
            raise ValueError(f"max_execute_timeout must be positive, got {max_execute_timeout}")
        if grep_max_count is not None and grep_max_count <= 0:
            raise ValueError(f"grep_max_count must be positive or None, got {grep_max_count}")
        if overwrite not in get_args(Overwrite):
            raise ValueError(f"overwrite must be 'seen', 'always' or 'never', got {overwrite!r}")
        if _permissions is not None:
            if permissions is not None:
                raise ValueError("Pass only permissions, not both permissions and _permissions.")
            warnings.warn(
                "`_permissions` is deprecated: use `permissions`.", DeprecationWarning, stacklevel=2
            )
        self._names = _tool_names(tools)
        self.backend = StateBackend() if backend is None else backend
        self._custom_system_prompt = system_prompt
        self._custom_tool_descriptions = dict(custom_tool_descriptions or {})
        self._settings = Settings(
            overwrite, tool_token_limit_before_evict, grep_max_count, max_execute_timeout, line_numbers
        )
        self._read_limit = read_limit
        self._message_tokens = human_message_token_limit_before_evict
        self._offload_binary_content = offload_binary_content
        self._permissions = list(permissions or _permissions or ())
        self._in_deep_agent = self._has_jobs = False
        self._use(Files(self.backend))
        self._warn_of_shell()

    def bind(self, setup: AgentSetup) -> Self:
        """A copy that reaches the agent's mounts, and obeys its rules wherever none of its own matches."""
        bound = copy.copy(self)
        bound._in_deep_agent = True
        bound._has_jobs = is_built_in(setup.tools.get("read_job")) and "read_job" not in setup.hidden_tools
        inherited = [rule for rule in setup.permissions if rule not in self._permissions]
        bound._permissions = [*self._permissions, *inherited]
        bound._use(Files(self.backend, setup.files.mounts))
        return bound

    def _use(self, files: Files) -> None:
        self._files = files
        access = Access(files, self._permissions)
        self._calls = Calls(self._names, access, self._settings)
        self._offloader = Offloader(self._files, access, self._settings.tokens, self._message_tokens)
        self._blobs = Blobs(self._files)
        if "tools" in vars(self):  # already handed out, so the user may have changed the list
            self.tools = [
                self._tool(tool.name, tool.description) if _is_file_tool(tool) else tool
                for tool in self.tools
            ]

    def _warn_of_shell(self) -> None:
        routes = tuple(getattr(self.backend, "routes", ()))
        guarded = [path for rule in self._permissions if rule.mode != "allow" for path in rule.paths]
        if "execute" not in self._names or all(path.startswith(routes) for path in guarded):
            return
        unenforced = None if callable(self.backend) else self._files.unenforced(self._calls.access.rules)
        if unenforced:
            named = "; ".join(f"{path!r} ({reason})" for path, reason in unenforced.items())
            warnings.warn(f"These permissions don't fully bind the shell (`execute`): {named}.", stacklevel=3)
        elif unenforced is None and (callable(self.backend) or self._files.can("execute")):
            warnings.warn(
                "Permissions bind the file tools only: the shell (`execute`) is not bound by them. "
                "Use BubblewrapSandbox, or ask about commands with interrupt_on={'execute': True}.",
                stacklevel=3,
            )

    @cached_property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        told = descriptions(self._settings.overwrite, self._settings.line_numbers)
        return [
            self._tool(name, self._custom_tool_descriptions.get(name) or told[name]) for name in self._names
        ]

    def _tool(self, name: str, description: str) -> BaseTool:
        run = partial(self._calls.run, name)
        timeout = getattr(getattr(self.backend, "default", self.backend), "_default_timeout", None)
        seconds = timeout if isinstance(timeout, int | float) else None
        arguments = arguments_of(
            name, self._read_limit, self._settings.grep_max_count, seconds, self._has_jobs
        )
        traits = DEFAULT_TRAITS[name]
        tool = make_tool(name, description, arguments, run, idempotent=traits.idempotent is True)
        return with_traits(traits)(tool)

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        traits = traits_of_call(request)
        async with in_call_order(io, request.runtime, request.tool_call["id"], traits.effect):
            with in_scope(self._calls.access.rules):  # for a sandbox that can hold commands to them
                if traits.paths and declared_traits(request.tool) and not _is_file_tool(request.tool):
                    result = await self._calls.run_users_tool(io, request, handler, traits)
                else:
                    result = await handler(request)
        if isinstance(result, ToolMessage):
            return await self._offload(io, result, traits)
        if not isinstance(result.update, dict) or not isinstance(result.update.get("messages"), list):
            return result
        messages = []
        for message in result.update["messages"]:
            if isinstance(message, ToolMessage):
                message = await self._offload(io, message, traits)
            messages.append(message)
        return replace(result, update={**result.update, "messages": messages})

    async def _offload(self, io: IO, result: ToolMessage, traits: ToolTraits) -> ToolMessage:
        """A result as the thread should keep it."""
        if keys.SCRIPT_RESULT in result.response_metadata:  # no model will read it
            return result
        result = with_media_block(result)
        if not traits.bounds_output:
            return await self._offloader.result(io, result, traits)
        if self._offload_binary_content and has_media(result):
            return await self._blobs.store(io, result)
        return result

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        request = self._with_tools_and_notes(request)
        # In a deep agent, outer middleware undoes the writes of a failed step.
        with nullcontext() if self._in_deep_agent else files_undone_on_failure():
            messages, changed = await self._prepared(io, request.messages)
            try:
                response = await handler(self._with_messages(request, messages))
            except Exception as error:
                # Left in the thread, a damaged image would fail every later request too.
                response, notes = await self._ask_without_files(request, messages, handler, error)
                changed |= notes
        return with_update(response, _replacing(request, changed))

    async def _ask_without_files(
        self, request: Request, messages: list[AnyMessage], handler: ModelHandler, error: Exception
    ) -> tuple[Any, dict[int, AnyMessage]]:
        """After `error`, a reply to the request with notes in place of its media, and the notes to store.

        The files that came since the last reply go first, and for good. Earlier ones, which some model has
        taken, go only if the server blames them, and only from this request.
        """
        start = max((place for place, message in enumerate(messages) if message.type == "ai"), default=0)
        new, every = notes_for_files(messages, start), notes_for_files(messages, 0)
        for notes, applies in ((new, is_invalid_request), (every if every != new else {}, blames_media)):
            if not notes or not applies(error):
                continue
            fewer = [notes.get(place, message) for place, message in enumerate(messages)]
            try:
                response = await handler(self._with_messages(request, fewer))
            except Exception as again:
                error = again
                continue
            paths = [str(note.additional_kwargs.get(keys.READ_PATH, "a file")) for note in notes.values()]
            emit(request.runtime, {"type": "media_rejected", "paths": paths, "error": str(error)[:500]})
            return response, new
        raise error

    def _with_tools_and_notes(self, request: Request) -> Request:
        """The request without the tools that the backend can't serve, and with our part of the prompt."""
        missing = [effect for effect in ("delete", "execute") if not self._files.can(effect)]
        tools = [
            tool
            for tool in request.tools
            if not (missing and _is_file_tool(tool) and DEFAULT_TRAITS[tool.name].effect in missing)  # type: ignore[union-attr]
        ]
        request = with_system(request.override(tools=tools), self._custom_system_prompt)
        if "execute" in self._names and "execute" not in missing:
            request = with_system(request, self._files.shell_note())
        return request

    async def _prepared(
        self, io: IO, history: list[AnyMessage]
    ) -> tuple[list[AnyMessage], dict[int, AnyMessage]]:
        """The messages as the model should see them, and by place those to store again."""
        messages, changed = list(history), {}
        for place in scan_new_messages(
            self._offloader, history, lambda: MatchingIndexes(self._offloader.is_huge)
        ):
            if (saved := await self._offloader.saved(io, history[place])) is not history[place]:
                changed[place] = saved
            messages[place] = as_sent(saved)
        for place in scan_new_messages(self._blobs, history, lambda: MatchingIndexes(has_media)):
            whole = changed.get(place, history[place])
            wanted = self._offload_binary_content and whole.type == "human"
            if wanted and (stored := await self._blobs.store(io, whole)) is not whole:
                changed[place] = stored
            messages[place] = await self._blobs.restore(io, messages[place])
        return messages, changed

    def _with_messages(self, request: Request, messages: list[AnyMessage]) -> Request:
        # In a deep agent, UnsupportedContentMiddleware does this later, once the model is settled.
        if not self._in_deep_agent and api_of(request.model) == "chat-completions":
            messages = media_after_results(messages)
        return request.override(messages=messages)


def _replacing(request: Request, changed: Mapping[int, AnyMessage]) -> Update:
    """The update that stores changed messages, but none that outer middleware made for this request alone."""
    stored = {message.id: message for message in request.state.get("messages", ())} if changed else {}
    messages = [
        message
        for place, message in changed.items()
        if message.id is not None and stored.get(message.id) == request.messages[place]
    ]
    return {"messages": messages} if messages else None


def _tool_names(tools: Sequence[str] | None) -> list[str]:
    if tools is None or tools == "all":
        return list(ARGUMENTS)
    if isinstance(tools, str) or "read_file" not in tools:
        raise ValueError("read_file must be included in tools; it is required by FilesystemMiddleware")
    if unknown := [name for name in tools if name not in ARGUMENTS]:
        warnings.warn(f"Ignoring {unknown} in tools: the file tools are {list(ARGUMENTS)}.", stacklevel=3)
    return [name for name in ARGUMENTS if name in tools]


def _is_file_tool(tool: Any) -> bool:
    """False for a tool of the user's that has the name of a file tool."""
    name = getattr(tool, "name", None)
    return name in ARGUMENTS and is_built_in(tool) and issubclass(tool.args_schema, ARGUMENTS[name])
