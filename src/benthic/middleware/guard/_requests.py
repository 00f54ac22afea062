"""Asks the model until there is a reply that the graph can use."""

from dataclasses import dataclass

from langchain.agents.middleware.types import ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from benthic._core import keys
from benthic._core.messages import ending_of, is_malformed, is_user_turn
from benthic._core.metering import spent
from benthic._core.middleware import ModelHandler, Request, Response, emit
from benthic.middleware.guard._replies import (
    BadReplyError,
    as_refused,
    is_empty,
    join_replies,
    split_response,
    tools_by_name,
    with_reasoning_apart,
    with_reply,
    with_text_calls,
    with_whole_characters,
)
from benthic.middleware.guard._text_calls import TextCalls, calls_within, find_calls

_EMPTY = "Your last reply was empty. Call a tool, or answer in words."
_CONTINUE = (
    "Your reply was cut off by the output token limit. Go on from its very last character, "
    "with no preface and without repeating anything."
)
_CALL_AS_TEXT = (
    "You wrote a tool call as text, so nothing ran. If you meant to call the tool, make a real tool call "
    "now. If that text was your answer, give it again."
)
_QUOTE_LOOK_BACK = 20  # messages


@dataclass
class Asker:
    """Gets one step's reply. Afterwards `stop_reason` says why the run must end on it, if it must."""

    request: Request
    handler: ModelHandler
    max_retries: int
    max_continuations: int
    stop_reason: str | None = None

    async def ask(self) -> Response:
        response = await self._ask_until_not_empty()
        found = self._calls_in_text(response)
        if found is not None and not self._may_run(found):
            emit(self.request.runtime, {"type": "call_as_text"})
            response = await self._ask_until_not_empty(_last_reply(response), HumanMessage(_CALL_AS_TEXT))
            found = self._calls_in_text(response)
        if found is None or not self._may_run(found):
            return response
        tools = tools_by_name(self.request.tools)
        return with_reply(response, lambda reply: with_text_calls(reply, found, tools))

    async def _ask_until_not_empty(self, *added: AnyMessage) -> Response:
        messages = list(added)
        for _ in range(self.max_retries + 1):
            response = with_reply(await self._ask_until_complete(messages), with_reasoning_apart)
            ending = self.stop_reason
            if ending in ("refusal", "content_filter"):
                refused = as_refused(_last_reply(response), ending)
                return ModelResponse([*split_response(response)[0], refused])
            if not is_empty(response):
                return response
            messages = [*added, HumanMessage(_EMPTY)]
        cause = " It reached the output token limit first." if self.stop_reason == "output_limit" else ""
        raise BadReplyError(f"The model's reply was empty {self.max_retries + 1} times in a row.{cause}")

    async def _ask_until_complete(self, added: list[AnyMessage]) -> Response:
        """One reply, continued for as long as it is paused or cut off."""
        response = await self._send(added)
        for _ in range(self.max_continuations):
            if self.stop_reason not in ("output_limit", "pause_turn"):
                break
            is_cut = self.stop_reason == "output_limit"
            part = _last_reply(response)
            if is_cut and not with_reasoning_apart(part).text.strip():
                break
            limit = spent()
            if limit:
                self.stop_reason = limit
                break
            go_on = []
            if is_cut:
                go_on.append(HumanMessage(_CONTINUE, additional_kwargs={keys.SOURCE: "continuation"}))
            response = await self._send([*added, part, *go_on])
            before, rest, after = split_response(response)
            if rest is None:
                break
            rest = with_reasoning_apart(rest)
            if is_cut and (rest.tool_calls or rest.invalid_tool_calls):
                # A call's reasoning is signed for the messages that it followed, so those are kept.
                result = [*before, with_reasoning_apart(part), *go_on, rest, *after]
            else:
                result = [*before, join_replies(part, rest, text_only=is_cut), *after]
            response = ModelResponse(result, response.structured_response)
        return response

    async def _send(self, added: list[AnyMessage]) -> Response:
        request = self.request
        if added:
            request = request.override(messages=[*request.messages, *added])
        response = await self.handler(request)
        _, reply, _ = split_response(response)
        self.stop_reason = None
        if reply is not None and response.structured_response is None:
            ending = ending_of(reply)
            # With calls the loop goes on anyway, and one that was cut off is refused.
            if ending in ("refusal", "content_filter") or not (reply.tool_calls or reply.invalid_tool_calls):
                self.stop_reason = ending
        return response

    def _calls_in_text(self, response: Response) -> TextCalls | None:
        _, reply, after = split_response(response)
        if reply is None or after or reply.tool_calls or reply.invalid_tool_calls or self.stop_reason:
            return None
        tools = tools_by_name(self.request.tools)
        if not tools or response.structured_response is not None or self.request.tool_choice == "none":
            return None
        if is_malformed(reply):  # the provider dropped the call, and the words before it are no answer
            return TextCalls([], reply.text)
        messages = self.request.messages
        asked = next((each.text for each in reversed(messages) if is_user_turn(each)), "")
        found = find_calls(reply.text, tools, asked)
        if found is None:
            return None
        # A call that stands in a tool's result is that file's or page's, and the model is repeating it.
        results = [each.text for each in messages[-_QUOTE_LOOK_BACK:] if isinstance(each, ToolMessage)]
        read = [call for text in results for call in calls_within(text)]
        return None if any(call in read for call in found.calls) else found

    def _may_run(self, found: TextCalls) -> bool:
        """Whether calls that were written as text may run.

        A model that can make real calls may have had a reason to write them as text.
        """
        profile = getattr(self.request.model, "profile", None) or {}
        return bool(found.calls) and not profile.get("tool_calling")


def _last_reply(response: Response) -> AIMessage:
    _, reply, _ = split_response(response)
    assert reply is not None
    return with_whole_characters(reply)
