"""The middleware: decides at each step whether the conversation must get smaller."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic._io import IO
from benthic.backends._workspace import Workspace
from benthic.backends.protocol import BackendProtocol
from benthic.middleware._base import Middleware, ModelHandler, ModelResult, Request, Response, with_update
from benthic.middleware._reading import follow
from benthic.middleware._retrying import is_overflow
from benthic.text.tokens import count_tokens

from ._archive import Archive
from ._context import MIN_ROOM, Context
from ._limits import (
    FULL,
    KEEP,
    TOKENS_WITHOUT_WINDOW,
    TRIGGER,
    ContextSize,
    Limits,
    Trigger,
    TruncateArgsSettings,
    window_of,
)
from ._prompts import DEFAULT_SUMMARY_PROMPT
from ._state import SummarizationState
from ._summary import Summarizer, Writer, author_of
from ._text import as_json, count_messages, map_arguments, message_tokens, prompt_tokens

TokenCounter = Callable[..., int]

_KEEP_MESSAGES: ContextSize = ("messages", 20)
_OVERFLOWS = 8  # each halves the request


class SummarizationMiddleware(Middleware):
    """Shows the model a summary in place of a long conversation's start. The thread keeps every message.

    Args:
        model: Writes the summaries.
        backend: Where the history and oversized messages are saved; by default the agent's.
        trigger: When to compact: a size, a clause of sizes that must all be reached, or a list of which
            any will do. With None, only when the conversation doesn't fit the window.
        keep: How much of the end stays as it is.
        token_counter: Counts a list of messages. One of your own gets the whole request at each step.
        summary_prompt: Has `{messages}` where the transcript goes.
        trim_tokens_to_summarize: The most tokens of transcript that the model reads; None for all that fit.
        truncate_args_settings: Shortens old arguments of file writes. Each change misses the prompt cache.
        summarizer: Another model, or a function or runnable from messages to text, to write the summaries.
        save_tokens: Show a pointer for a repeated result, and move old bulky results to files.
        max_tokens_before_summary: An older way to say `trigger=("tokens", n)`.
        messages_to_keep: An older way to say `keep=("messages", n)`.
    """

    state_schema = SummarizationState

    def __init__(
        self,
        model: str | BaseChatModel,
        *,
        backend: Any = None,
        trigger: Trigger = None,
        keep: ContextSize = _KEEP_MESSAGES,
        token_counter: TokenCounter = count_messages,
        summary_prompt: str = DEFAULT_SUMMARY_PROMPT,
        trim_tokens_to_summarize: int | None = 4000,
        truncate_args_settings: TruncateArgsSettings | None = None,
        summarizer: Summarizer | None = None,
        save_tokens: bool = False,
        max_tokens_before_summary: int | None = None,
        messages_to_keep: int | None = None,
    ) -> None:
        if trigger is None and max_tokens_before_summary is not None:
            trigger = ("tokens", max_tokens_before_summary)
        if keep == _KEEP_MESSAGES and messages_to_keep is not None:
            keep = ("messages", messages_to_keep)
        self.model: BaseChatModel = author_of(model) if isinstance(model, str) else model
        self.token_counter = token_counter
        self._limits = Limits(trigger, keep)
        if self._limits.uses_fractions and not window_of(self.model):
            warnings.warn(
                f"The model's window is unknown, so a fraction means {TOKENS_WITHOUT_WINDOW:,} tokens as a trigger "
                'and 6 messages to keep. Give the model profile={"max_input_tokens": ...} to change that.',
                stacklevel=2,
            )
        author = self.model if summarizer is None else author_of(summarizer)
        self._writer = Writer(author, summary_prompt, trim_tokens_to_summarize)
        self._truncation: TruncateArgsSettings = truncate_args_settings or {}
        self._truncate_at = Limits(
            self._truncation.get("trigger"), self._truncation.get("keep", _KEEP_MESSAGES)
        )
        self._save_tokens = save_tokens
        self._backend = backend
        self._archive = Archive(Workspace(backend))
        self._offered: tuple[list[Any], int, bool] = [], 0, False

    def _joined(self, backend: Any, mounts: Mapping[str, BackendProtocol]) -> Self:
        if self._backend is not None:
            return self
        joined = copy.copy(self)
        joined._archive = Archive(Workspace(backend))
        return joined

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        context = self._context(io, request)
        key = context.event, context.trims, context.saves_tokens
        context.view = follow(self, context.unsummarized, context.new_view, key)
        await context.shelve()
        tokens = self._tokens(context, request)
        full = tokens >= (window_of(request.model) or float("inf"))
        if full or self._limits.reached(tokens, len(context.view.shown), context.window):
            await self._shrink(context, self._room(request))
        return with_update(await self._call(context, request, handler), context.update)

    async def _call(self, context: Context, request: Request, handler: ModelHandler) -> Response:
        """Call the model, halving the conversation for as long as the server says that it is too long."""
        overflows = 0
        while True:
            changes: dict[str, Any] = {"messages": self._shown(context, request)}
            if context.update:
                changes["state"] = {**request.state, **context.update}
            try:
                return await handler(request.override(**changes))
            except Exception as error:
                overflows += 1
                if not is_overflow(error) or overflows > _OVERFLOWS:
                    raise
                before = context.view.tokens
                summarized = await self._shrink(context, max(before // 2, MIN_ROOM))
                if context.view.tokens >= before and not (summarized and overflows == 1):
                    raise

    async def _shrink(self, context: Context, room: int) -> int:
        """Fit the conversation into `room` tokens, and return how many messages were summarized."""
        before = context.view.tokens
        await context.clip(room, only_huge=True)
        summarized = 0
        # If one huge message was the whole trouble, the rest needs no summary.
        if context.view.tokens == before or context.view.tokens > room // 2:
            summarized = await context.compact(room, max(room // 2, MIN_ROOM))
        await context.clip(room, only_huge=False)
        return summarized

    def _context(self, io: IO, request: Request) -> Context:
        counter = self.token_counter
        return Context(
            io=io,
            state=request.state or {},
            runtime=request.runtime,
            messages=request.messages,
            archive=self._archive,
            writer=self._writer,
            limits=self._limits,
            size=message_tokens if counter is count_messages else lambda message: counter([message]),
            saves_tokens=self._save_tokens and self._tools(request.tools)[1],
            window=window_of(request.model) or window_of(self.model),
        )

    def _room(self, request: Request) -> int:
        """The tokens that messages can be trusted to have."""
        window = window_of(request.model)
        usable = (
            int(window * FULL) if window else max(TOKENS_WITHOUT_WINDOW, self._limits.threshold(None) or 0)
        )
        return max(usable - self._overhead(request), MIN_ROOM)

    def _tokens(self, context: Context, request: Request) -> int:
        """The size of the next request, with arguments truncated if they are to be."""
        shown = self._shown(context, request) if self._truncation else context.view.shown
        if self.token_counter is count_messages and self._truncation:
            cut = [(old, new) for old, new in zip(context.view.shown, shown, strict=True) if old is not new]
            saved = sum(message_tokens(old) - message_tokens(new) for old, new in cut)
            return max(
                context.view.tokens + self._overhead(request) - saved, 0 if cut else context.reported_tokens()
            )
        return self._whole_tokens(context, request, shown)

    def _whole_tokens(self, context: Context, request: Request, shown: Sequence[AnyMessage]) -> int:
        if self.token_counter is count_messages:
            return max(context.view.tokens + self._overhead(request), context.reported_tokens())
        system = [request.system_message] if request.system_message else []
        return self.token_counter([*system, *shown], **_tools_argument(self.token_counter, request.tools))

    def _overhead(self, request: Request) -> int:
        system = request.system_message
        return (prompt_tokens(str(system.text)) if system else 0) + self._tools(request.tools)[0]

    def _tools(self, tools: list[Any]) -> tuple[int, bool]:
        """The tools' size, and whether they can read what is moved to a file."""
        offered = self._offered
        if tools != offered[0]:
            schemas = [
                each if isinstance(each, dict) else convert_to_openai_tool(each) for each in tools or ()
            ]
            reads = any(getattr(each, "name", None) == "read_file" for each in tools or ())
            offered = self._offered = list(tools or ()), sum(count_tokens(as_json(s)) for s in schemas), reads
        return offered[1:]

    def _shown(self, context: Context, request: Request) -> list[AnyMessage]:
        shown, settings = context.view.shown.copy(), self._truncation
        if not settings.get("trigger"):
            return shown
        if not self._truncate_at.reached(
            self._whole_tokens(context, request, shown), len(shown), context.window
        ):
            return shown
        longest, ending = (
            settings.get("max_length", 2000),
            settings.get("truncation_text", "...(argument truncated)"),
        )

        def truncate(tool: str, text: str) -> str:
            return text[:20] + ending if tool in ("write_file", "edit_file") and len(text) > longest else text

        for index, message in enumerate(
            shown[: self._truncate_at.first_kept(context.view.sizes, context.window)]
        ):
            if isinstance(message, AIMessage) and (short := map_arguments(message, truncate)) != message:
                shown[index] = short
        return shown


def _tools_argument(counter: TokenCounter, tools: list[Any]) -> dict[str, Any]:
    try:
        return {"tools": tools} if "tools" in inspect.signature(counter).parameters else {}
    except ValueError:  # a built-in, such as len
        return {}


def create_summarization_middleware(
    model: BaseChatModel,
    backend: Any,
    *,
    summary_prompt: str = DEFAULT_SUMMARY_PROMPT,
    trim_tokens_to_summarize: int | None = None,
    token_counter: TokenCounter = count_messages,
    summarizer: Summarizer | None = None,
    save_tokens: bool = True,
) -> SummarizationMiddleware:
    """The default agent's: compacts at 85% of the window and keeps 10%, or at 170,000 tokens and keeps 6 messages."""
    if isinstance(model, str):
        raise TypeError("`create_summarization_middleware` expects a `BaseChatModel`, not a model's name.")
    middleware = SummarizationMiddleware(
        model,
        backend=backend,
        summary_prompt=summary_prompt,
        trim_tokens_to_summarize=trim_tokens_to_summarize,
        token_counter=token_counter,
        summarizer=summarizer,
        save_tokens=save_tokens,
    )
    # Set afterwards: the model may not be chosen yet, and an unknown window is no mistake of the caller's.
    middleware._limits = Limits(TRIGGER, KEEP)
    return middleware
