import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self, get_args

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import AnyMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from benthic._core.call_order import in_call_order
from benthic._core.io import IO
from benthic._core.media import MatchingIndexes, api_of, has_media, media_after_results
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    Response,
    ToolHandler,
    ToolResult,
    Update,
    with_system,
    with_update,
)
from benthic._core.tools import make_tool
from benthic._files.files import Files
from benthic._files.state import FilesState
from benthic._langgraph.undo import files_undone_on_failure
from benthic.backends.protocol import BackendProtocol
from benthic.backends.state import StateBackend

from ._access import Access
from ._arguments import (
    ARGUMENTS,
    DEFAULT_READ_LIMIT,
    READ_ONLY,
    FsToolName,
    Overwrite,
    arguments_of,
    descriptions,
)
from ._attachments import Blobs, without_new_files
from ._calls import Calls
from ._offload import Offloader, as_sent
from ._permissions import FilesystemPermission, Rules
from ._tools import Settings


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
        permissions: Rules for the file tools. They don't bind `execute`.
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
        self._alone = True
        self._mount({})
        self._warn_of_shell()

    @property
    def _asks(self) -> bool:
        return any(rule.mode == "interrupt" for rule in self._permissions)

    def _mount(self, mounts: Mapping[str, BackendProtocol]) -> None:
        self._workspace = Files(self.backend, mounts)
        access = Access(self._workspace, Rules(self._permissions))
        self._calls = Calls(self._names, self._workspace, access, self._settings)
        self._offloader = Offloader(self._workspace, access, self._settings.tokens, self._message_tokens)
        self._blobs = Blobs(self._workspace)
        if "tools" in vars(self):  # already handed out, so the user may have changed the list
            self.tools = [
                self._tool(tool.name, tool.description) if tool.name in ARGUMENTS and _is_ours(tool) else tool
                for tool in self.tools
            ]

    def _joined(self, backend: Any, mounts: Mapping[str, BackendProtocol]) -> Self:
        joined = copy.copy(self)
        joined._alone = False
        joined._mount({path: other for path, other in mounts.items() if other is not self.backend})
        return joined

    def _under(self, permissions: Sequence[FilesystemPermission]) -> Self:
        """A copy that obeys an agent's rules wherever none of its own matches."""
        other = copy.copy(self)
        other._permissions = [*self._permissions, *(r for r in permissions if r not in self._permissions)]
        other._mount({})
        return other

    def _warn_of_shell(self) -> None:
        routes = tuple(getattr(self.backend, "routes", ()))
        guarded = [path for rule in self._permissions if rule.mode != "allow" for path in rule.paths]
        if "execute" not in self._names or all(path.startswith(routes) for path in guarded):
            return
        if callable(self.backend) or self._workspace.can("execute"):
            warnings.warn(
                "Permissions bind the file tools only: the shell (`execute`) is not bound by them. "
                "Use a sandbox, or ask about commands with interrupt_on={'execute': True}.",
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
        arguments = arguments_of(name, self._read_limit, self._settings.grep_max_count, seconds)
        return make_tool(name, description, arguments, run, idempotent=name in READ_ONLY)

    async def _needs_approval(self, io: IO, tool_call: ToolCall) -> bool:
        return self._asks and await self._calls.needs_approval(io, tool_call)

    async def _preview(self, io: IO, tool_call: ToolCall) -> str | None:
        return await self._calls.preview(io, tool_call)

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        async with in_call_order(io, request):
            result = await handler(request)
        if isinstance(result, ToolMessage):
            return await self._kept(io, request, result)
        if isinstance(result.update, dict) and isinstance(messages := result.update.get("messages"), list):
            kept = [await self._kept(io, request, m) if isinstance(m, ToolMessage) else m for m in messages]
            return replace(result, update={**result.update, "messages": kept})
        return result

    async def _kept(self, io: IO, request: ToolCallRequest, result: ToolMessage) -> ToolMessage:
        """A result as the thread should keep it."""
        name = request.tool_call["name"]
        if name == "execute" or name not in ARGUMENTS or not (request.tool is None or _is_ours(request.tool)):
            return await self._offloader.result(io, result)
        # The other file tools bound their own text.
        return (
            await self._blobs.store(io, result)
            if self._offload_binary_content and has_media(result)
            else result
        )

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        if not self._alone:
            return await self._call_model(io, request, handler)
        with files_undone_on_failure():
            return await self._call_model(io, request, handler)

    async def _call_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        hidden = [name for name in ("delete", "execute") if not self._workspace.can(name)]
        tools = [
            tool for tool in request.tools if not (getattr(tool, "name", "") in hidden and _is_ours(tool))
        ]
        has_shell = "execute" in self._names and "execute" not in hidden
        request = with_system(request, self._custom_system_prompt)
        request = with_system(request, self._workspace.shell_note() if has_shell else None)
        messages, changed = await self._prepared(io, request.messages)
        try:
            response = await self._send(request.override(tools=tools, messages=messages), handler)
        except ModelInvalidRequestError:
            # Left in the thread, a damaged image would fail every later request too.
            if not (notes := without_new_files(messages)):
                raise
            messages = [notes.get(place, message) for place, message in enumerate(messages)]
            response = await self._send(request.override(tools=tools, messages=messages), handler)
            changed |= notes
        return with_update(response, _replacing(request, changed))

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

    async def _send(self, request: Request, handler: ModelHandler) -> Response:
        # In a deep agent, UnsupportedContentMiddleware does this later, once the model is settled.
        if self._alone and api_of(request.model) == "chat-completions":
            request = request.override(messages=media_after_results(request.messages))
        return await handler(request)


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


def _is_ours(tool: Any) -> bool:
    """False for a tool of the user's that has the name of a file tool."""
    schema = getattr(tool, "args_schema", None)
    return isinstance(schema, type) and tool.name in ARGUMENTS and issubclass(schema, ARGUMENTS[tool.name])
