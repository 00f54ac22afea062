"""The middleware that decides at each step whether to compact, and the tool with which the model can."""

import copy
import warnings
from contextvars import ContextVar
from typing import Any, Self, cast

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from benthic._core.io import IO
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, with_system, with_update
from benthic._core.retrying import is_overflow
from benthic._core.setup import AgentSetup
from benthic._core.tools import Arguments, Context, make_tool
from benthic._files.files import Files
from benthic._langgraph.undo import files_undone_on_failure
from benthic.middleware.summarization._context import MIN_ROOM, Archive, Conversation
from benthic.middleware.summarization._limits import (
    FULL,
    KEEP,
    KEEP_MESSAGES,
    TOKENS_WITHOUT_WINDOW,
    TRIGGER,
    ContextSize,
    Limits,
    RequestCounter,
    TokenCounter,
    Trigger,
    TruncateArgsSettings,
    window_of,
)
from benthic.middleware.summarization._summary import DEFAULT_SUMMARY_PROMPT, Summarizer, Writer, author_of
from benthic.middleware.summarization._text import count_messages
from benthic.middleware.summarization._view import EVENT, SummarizationState, Truncation, resume_at, stored

_TOOL_DESCRIPTION = (
    "Replace the older part of this conversation with a summary, to free room. Use it when a piece of work "
    "is finished and its details are no longer needed."
)
_COMPACTED = "Conversation compacted. Summarized {count} messages."
_NOTHING_TO_COMPACT = "Nothing to compact yet: the conversation is within the token budget."
_COMPACTION_FAILED = "Compaction failed, so the conversation has not been compacted: {error}"

_MAX_OVERFLOWS = 8  # each halves the request
_TOOL_NAME = "compact_conversation"


# While set, a model call ends at the middleware, which hands over its request. See `_between_runs`.
PROBING: ContextVar[bool] = ContextVar("benthic_probing", default=False)


class RequestReached(BaseException):
    """Not an `Exception`, which a retry or a fallback on the way out would catch."""

    def __init__(self, middleware: "SummarizationMiddleware", request: Request) -> None:
        self.middleware, self.request = middleware, request


class SummarizationMiddleware(Middleware):
    """Shows the model a summary in place of a long conversation's start. The thread keeps every message.

    Args:
        model: Writes the summaries.
        backend: Where the history and oversized messages are saved; by default the agent's.
        trigger: When to compact: a size, a clause of sizes that must all be reached, or a list of which
            any will do. With None, only when the conversation doesn't fit the window.
        keep: How much of the end stays as it is.
        token_counter: Counts a list of messages. One of your own is called once a step, with the whole
            request, and a few more times to compact.
        summary_prompt: Has `{messages}` where the transcript goes.
        trim_tokens_to_summarize: The most tokens of transcript that the model reads; None for all that fit.
        truncate_args_settings: Shortens old arguments of file writes. Each change misses the prompt cache.
        summarizer: Another model, or a function or runnable from messages to text, to write the summaries.
        save_tokens: Show a pointer for a repeated result, and move old bulky results to files.
        max_tokens_before_summary: An older way to say `trigger=("tokens", n)`.
        messages_to_keep: An older way to say `keep=("messages", n)`.
    """

    state_schema = SummarizationState
    serialized_name = "SummarizationMiddleware"  # for a profile that excludes it by class

    def __init__(
        self,
        model: str | BaseChatModel,
        *,
        backend: Any = None,
        trigger: Trigger = None,
        keep: ContextSize = KEEP_MESSAGES,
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
        if keep == KEEP_MESSAGES and messages_to_keep is not None:
            keep = ("messages", messages_to_keep)
        self.model: BaseChatModel = author_of(model) if isinstance(model, str) else model
        self.token_counter = token_counter
        self._limits = Limits(trigger, keep)
        if self._limits.uses_fractions and not window_of(self.model):
            warnings.warn(
                f"The model's window is unknown, so a fraction means {TOKENS_WITHOUT_WINDOW:,} tokens as a "
                'trigger and 6 messages to keep. Give the model profile={"max_input_tokens": ...}.',
                stacklevel=2,
            )
        author = self.model if summarizer is None else author_of(summarizer)
        self._writer = Writer(author, summary_prompt, trim_tokens_to_summarize)
        self._counter = RequestCounter(token_counter)
        self._truncation = Truncation(truncate_args_settings or {}, self._counter)
        self._save_tokens = save_tokens
        self._backend = backend
        self._archive = Archive(Files(backend))

    def bind(self, setup: AgentSetup) -> Self:
        if self._backend is not None:
            return self
        bound = copy.copy(self)
        bound._archive = Archive(Files(setup.backend))
        return bound

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        if PROBING.get():
            raise RequestReached(self, request)
        with files_undone_on_failure():
            conversation = self._conversation(io, request)
            key = conversation.event, conversation.trims, conversation.saves_tokens
            conversation.view = scan_new_messages(self, conversation.unsummarized, conversation.new_view, key)
            await conversation.shelve()
            messages, tokens = self._prepare(conversation, request)
            window = window_of(request.model)
            if (window and tokens >= window) or self._limits.reached(
                tokens, len(messages), conversation.window
            ):
                await self._shrink(conversation, self._room(conversation, request))
                messages, _ = self._prepare(conversation, request)
            overflows = 0
            while True:
                state = {**request.state, **conversation.update} if conversation.update else request.state
                try:
                    response = await handler(request.override(messages=messages, state=cast(Any, state)))
                    return with_update(response, conversation.update)
                except Exception as error:
                    overflows += 1
                    if not is_overflow(error) or overflows > _MAX_OVERFLOWS:
                        raise
                    before = conversation.view.tokens
                    summarized = await self._shrink(conversation, max(before // 2, MIN_ROOM))
                    # A first summary gets its try even if, by our estimate, it is no smaller.
                    if conversation.view.tokens >= before and not (summarized and overflows == 1):
                        raise
                    messages, _ = self._prepare(conversation, request)

    async def _shrink(self, conversation: Conversation, room: int) -> int:
        """Fit the conversation into `room` tokens, and return how many messages were summarized."""
        before = conversation.view.tokens
        await conversation.clip(room, only_huge=True)
        summarized = 0
        # If one huge message was the whole trouble, the rest needs no summary.
        if conversation.view.tokens == before or conversation.view.tokens > room // 2:
            summarized = await conversation.compact(room, max(room // 2, MIN_ROOM))
        await conversation.clip(room, only_huge=False)
        return summarized

    def _conversation(self, io: IO, request: Request) -> Conversation:
        return Conversation(
            io=io,
            state=request.state or {},
            runtime=request.runtime,
            messages=request.messages,
            archive=self._archive,
            writer=self._writer,
            limits=self._limits,
            counter=self._counter,
            saves_tokens=self._save_tokens and self._counter.can_read_files(request),
            window=window_of(request.model) or window_of(self.model),
        )

    def _room(self, conversation: Conversation, request: Request) -> int:
        """How many estimated tokens the messages may take, once the prompt and the tools have theirs."""
        window = window_of(request.model)
        threshold = max(TOKENS_WITHOUT_WINDOW, self._limits.threshold(None) or 0)
        usable = int(window * FULL) if window else threshold
        room, view = usable - self._counter.overhead(request), conversation.view
        return max(self._counter.as_estimate(room, view.shown, view.tokens), MIN_ROOM)

    def _prepare(self, conversation: Conversation, request: Request) -> tuple[list[AnyMessage], int]:
        """The messages to send, and the size of the request with them."""
        view = conversation.view
        tokens = self._counter.total(request, view.shown, view.tokens, view.reported_tokens())
        truncated = self._truncation.apply(view, tokens, conversation.window)
        if truncated is None:
            return view.shown.copy(), tokens
        return truncated, self._counter.total(request, truncated, count_messages(truncated))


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
    """The default agent's: at 85% of the window it keeps 10%, or at 170,000 tokens 6 messages."""
    if isinstance(model, str):
        raise TypeError("`create_summarization_middleware` expects `model` to be a `BaseChatModel`.")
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


class CompactConversationSchema(Arguments):
    pass


class SummarizationToolMiddleware(Middleware):
    """Adds `compact_conversation`, which works from halfway to `summarization`'s trigger."""

    state_schema = SummarizationState

    def __init__(self, summarization: SummarizationMiddleware, *, system_prompt: str | None = None) -> None:
        self.system_prompt = system_prompt
        self._summarization = summarization
        self.tools = [
            make_tool(
                _TOOL_NAME,
                _TOOL_DESCRIPTION,
                CompactConversationSchema,
                self._compact,
                idempotent=True,
            )
        ]

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        summarization = self._summarization.bind(setup)
        SummarizationToolMiddleware.__init__(bound, summarization, system_prompt=self.system_prompt)
        return bound

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        # The summary must take effect in an agent that has no SummarizationMiddleware, too.
        event, messages = stored(request.state or {}, EVENT), request.messages
        start = resume_at(messages, event)
        if start is not None:
            request = request.override(messages=[event["summary_message"], *messages[start:]])
        return await handler(with_system(request, self.system_prompt))

    async def _compact(self, io: IO, runtime: Context, _: Arguments) -> Command[Any]:
        update: dict[str, Any] = {}
        try:
            count = await self._run(io, runtime, update)
            text = _COMPACTED.format(count=count) if count else _NOTHING_TO_COMPACT
        except GraphBubbleUp:
            raise
        except Exception as error:
            text = _COMPACTION_FAILED.format(error=f"{type(error).__name__}: {error}")
        result = ToolMessage(text, name=_TOOL_NAME, tool_call_id=runtime.tool_call_id)
        return Command(update={**update, "messages": [result]})

    async def _run(self, io: IO, runtime: Context, update: dict[str, Any]) -> int:
        """Compact if the conversation is halfway to the trigger. Return how many messages were summarized."""
        summarization, messages = self._summarization, runtime.state["messages"]
        calls = next((each.tool_calls for each in reversed(messages) if isinstance(each, AIMessage)), [])
        if runtime.tool_call_id in [call["id"] for call in calls if call["name"] == _TOOL_NAME][1:]:
            return 0  # one step can store only one event
        request: Request = ModelRequest(
            model=summarization.model,
            messages=messages,
            tools=list(runtime.tools),
            state=runtime.state,
            runtime=runtime,  # type: ignore[arg-type]
        )
        conversation = summarization._conversation(io, request)
        conversation.refresh()
        _, tokens = summarization._prepare(conversation, request)
        messages_twice = len(conversation.view.shown) * 2 + 1  # half of an odd trigger is rounded down
        if not conversation.limits.reached(tokens * 2, messages_twice, conversation.window):
            return 0
        room = summarization._room(conversation, request)
        count = await conversation.compact(room, room // 2, optional=True)
        update.update(conversation.update)
        return count


def create_summarization_tool_middleware(
    model: str | BaseChatModel, backend: Any, *, system_prompt: str | None = None
) -> SummarizationToolMiddleware:
    """The tool, with the default agent's thresholds."""
    summarization = create_summarization_middleware(
        author_of(model) if isinstance(model, str) else model, backend
    )
    return SummarizationToolMiddleware(summarization, system_prompt=system_prompt)
