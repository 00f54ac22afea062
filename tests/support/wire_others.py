"""More providers' formats and rules, with the same methods as those in `wire`."""

import base64
import hashlib
import json
import re
import struct
import uuid
import zlib

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.support.wire import Anthropic, OpenAI, blocks, require


def _text(parts):
    return "".join(part.get("text", "") for part in blocks(parts))


def _check_pairs(messages):
    waiting = []
    for message in messages:
        if message.type == "tool":
            require(message.tool_call_id in waiting, "a result must answer a call")
            waiting.remove(message.tool_call_id)
        else:
            require(not waiting, f"calls without a result: {waiting}")
            waiting = [call["id"] for call in getattr(message, "tool_calls", ())]
    require(not waiting, f"calls without a result: {waiting}")


def _alternate(roles):
    return all(role == ("user", "assistant")[place % 2] for place, role in enumerate(roles))


class StrictTemplate(OpenAI):
    """Mistral's chat template: leaving out calls and results, the user and the model take turns."""

    def check(self, body):
        super().check(body)
        said = [m for m in body["messages"] if m["role"] not in ("system", "tool") and "tool_calls" not in m]
        require(_alternate(m["role"] for m in said), "conversation roles must alternate user/assistant")
        require(not any("reasoning_content" in m for m in said), "reasoning_content is not permitted")


class DeepSeek(OpenAI):
    """Thinking mode: each reply comes back with its `reasoning_content`."""

    def check(self, body):
        super().check(body)
        for message in body["messages"]:
            if message["role"] == "assistant" and body.get("tools"):
                require("reasoning_content" in message, "`reasoning_content` must be passed back")
                for call in message.get("tool_calls", ())[:1]:
                    require(message["reasoning_content"] == f"About {call['id']}.", "reasoning was changed")

    def reply(self, body, reply, usage):
        whole = super().reply(body, reply, usage)
        subject = reply.tool_calls[0]["id"] if reply.tool_calls else "the answer"
        whole["choices"][0]["message"]["reasoning_content"] = f"About {subject}."
        return whole

    def events(self, body, whole):
        head = {**whole, "object": "chat.completion.chunk", "usage": None}
        pieces = whole["choices"][0]["message"]["reasoning_content"].partition(" ")
        deltas = [{"role": "assistant", "reasoning_content": piece} for piece in pieces]
        first = [self.event({**head, "choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
        return first + super().events(body, whole)


class GeminiChatCompletions(OpenAI):
    """Gemini 3 signs the first call of a reply, and wants the signature back."""

    def check(self, body):
        super().check(body)
        for message in body["messages"]:
            for call in message.get("tool_calls", ())[:1]:
                require(call.get("extra_content") == self._signed(call), "missing a thought_signature")

    def reply(self, body, reply, usage):
        whole = super().reply(body, reply, usage)
        for call in whole["choices"][0]["message"].get("tool_calls", ())[:1]:
            call["extra_content"] = self._signed(call)
        return whole

    def _signed(self, call):
        return {"google": {"thought_signature": f"signed-{call['id']}"}}


def _signature(prompt):
    def unmarked(value):
        if isinstance(value, dict):
            return {key: unmarked(each) for key, each in value.items() if key != "cache_control"}
        if isinstance(value, list):
            return [unmarked(each) for each in value if not (isinstance(each, dict) and "cachePoint" in each)]
        return value

    return hashlib.sha256(json.dumps(unmarked(prompt), sort_keys=True).encode()).hexdigest()


BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


class ThinkingClaude(Anthropic):
    """Claude 5.1: a thinking block is signed for the tools, the system prompt and the messages before it."""

    def check(self, body):
        super().check(body)
        prompt = self.prompt(body)
        for place, block in enumerate(prompt):
            if block.get("type") == "thinking":
                require(block["signature"] == _signature(prompt[:place]), BOUND)

    def messages(self, body):
        said = [
            {**message, "content": [b for b in blocks(message["content"]) if b["type"] != "thinking"]}
            for message in body["messages"]
        ]
        return super().messages({**body, "messages": said})

    def reply(self, body, reply, usage):
        whole = super().reply(body, reply, usage)
        thought = {"type": "thinking", "thinking": "Hm.", "signature": _signature(self.prompt(body))}
        return {**whole, "content": [thought, *whole["content"]]}


class Responses(OpenAI):
    """OpenAI's Responses API, with a model that reasons."""

    name = "responses"

    def tools(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def check(self, body):
        require(body.get("model") and body.get("input"), "model and input are required")
        for item in body["input"]:
            if item.get("type") == "reasoning" and body.get("store") is False:
                require(item.get("encrypted_content"), "items are not persisted when store is false")
        _check_pairs(self.messages(body))

    def messages(self, body):
        messages = []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call":
                if messages[-1].type != "ai":
                    messages.append(AIMessage(""))
                call = {"id": item["call_id"], "name": item["name"], "args": json.loads(item["arguments"])}
                messages[-1].tool_calls.append(call)
            elif kind == "function_call_output":
                messages.append(ToolMessage(_text(item["output"]), tool_call_id=item["call_id"]))
            elif kind == "message":
                make = {"user": HumanMessage, "assistant": AIMessage}.get(item["role"], SystemMessage)
                messages.append(make(_text(item["content"])))
        return messages

    def overflow(self, tokens, window):
        return "Your input exceeds the context window of this model. Please adjust your input and try again."

    def reply(self, body, reply, usage):
        key = uuid.uuid4().hex
        output = [{"type": "reasoning", "id": f"rs_{key}", "summary": []}]
        if "reasoning.encrypted_content" in body.get("include", ()):
            output[0]["encrypted_content"] = key
        if reply.text:
            text = {"type": "output_text", "text": reply.text, "annotations": []}
            output.append({"type": "message", "id": f"msg_{key}", "role": "assistant", "content": [text]})
        for call in reply.tool_calls:
            named = {"id": f"fc_{call['id']}", "call_id": call["id"], "name": call["name"]}
            output.append({"type": "function_call", **named, "arguments": json.dumps(call["args"])})
        counts = {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "input_tokens_details": {"cached_tokens": usage.cache_read},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        head = {"id": f"resp_{key}", "object": "response", "created_at": 0, "model": body["model"]}
        return {**head, "status": "completed", "output": output, "usage": counts}

    def events(self, body, whole):
        events = [("created", {"response": {**whole, "status": "in_progress", "output": [], "usage": None}})]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            empty = {key: type(item[key])() for key in ("arguments", "content") if key in item}
            events.append(("output_item.added", {**at, "item": {**item, **empty}}))
            if item["type"] == "message":
                events.append(
                    ("output_text.delta", {**at, "content_index": 0, "delta": _text(item["content"])})
                )
            elif item["type"] == "function_call":
                events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
            events.append(("output_item.done", {**at, "item": item}))
        events.append(("completed", {"response": whole}))
        return [self.event({"type": f"response.{kind}", **data}) for kind, data in events]


class Bedrock:
    """The Converse API, with a Claude whose thinking is signed as in `ThinkingClaude`."""

    name = "bedrock"
    stream_type = "application/vnd.amazon.eventstream"

    def tools(self, body):
        return [t["toolSpec"]["name"] for t in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in t]

    def prompt(self, body):
        said = [block for message in body["messages"] for block in message["content"]]
        return [*body.get("toolConfig", {}).get("tools", ()), *body.get("system", ()), *said]

    def check(self, body):
        require(_alternate(m["role"] for m in body["messages"]), "roles must alternate, the user's first")
        prompt = self.prompt(body)
        require(sum("cachePoint" in block for block in prompt) <= 4, "at most 4 cache points")
        for place, block in enumerate(prompt):
            require(block.get("text", "x").strip(), "the text field is blank")
            require("toolUse" not in block or self.tools(body), "toolConfig must be defined")
            if "reasoningContent" in block:
                signature = block["reasoningContent"]["reasoningText"]["signature"]
                require(signature == _signature(prompt[:place]), BOUND)
        _check_pairs(self.messages(body))

    def messages(self, body):
        messages = [SystemMessage(_text(body["system"]))] if body.get("system") else []
        for message in body["messages"]:
            content = message["content"]
            uses = [block["toolUse"] for block in content if "toolUse" in block]
            for result in (block["toolResult"] for block in content if "toolResult" in block):
                messages.append(ToolMessage(_text(result["content"]), tool_call_id=result["toolUseId"]))
            if message["role"] == "assistant":
                calls = [{"id": use["toolUseId"], "name": use["name"], "args": use["input"]} for use in uses]
                messages.append(AIMessage(_text(content), tool_calls=calls))
            elif _text(content):
                messages.append(HumanMessage(_text(content)))
        return messages

    def error(self, message, kind):
        return {"__type": "ValidationException" if "invalid" in kind else "ServiceError", "message": message}

    def overflow(self, tokens, window):
        return "Input is too long for requested model."

    def reply(self, body, reply, usage):
        thought = {"text": "Hm.", "signature": _signature(self.prompt(body))}
        content = [{"reasoningContent": {"reasoningText": thought}}]
        if reply.text:
            content.append({"text": reply.text})
        for call in reply.tool_calls:
            content.append(
                {"toolUse": {"toolUseId": call["id"], "name": call["name"], "input": call["args"]}}
            )
        total = usage.input + usage.output
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if reply.tool_calls else "end_turn",
            "usage": {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": total},
            "metrics": {"latencyMs": 1},
        }

    def events(self, body, whole):
        events = [("messageStart", {"role": "assistant"})]
        for index, block in enumerate(whole["output"]["message"]["content"]):
            at, deltas = {"contentBlockIndex": index}, [block]
            if "toolUse" in block:
                use = dict(block["toolUse"])
                deltas = [{"toolUse": {"input": json.dumps(use.pop("input"))}}]
                events.append(("contentBlockStart", {**at, "start": {"toolUse": use}}))
            elif "reasoningContent" in block:
                thought = block["reasoningContent"]["reasoningText"]
                deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()]
            events += [("contentBlockDelta", {**at, "delta": delta}) for delta in deltas]
            events.append(("contentBlockStop", at))
        events.append(("messageStop", {"stopReason": whole["stopReason"]}))
        events.append(("metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}))
        return [self._frame(kind, data) for kind, data in events]

    def _frame(self, kind, data):
        """One message of AWS's binary event stream."""
        headers = b""
        for name, value in ((b":event-type", kind.encode()), (b":message-type", b"event")):
            headers += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        payload = json.dumps(data).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))


class Gemini(OpenAI):
    """`generateContent`, with Gemini 3's thought signatures."""

    name = "gemini"
    _SIGNATURE = base64.b64encode(b"signed").decode()

    def tools(self, body):
        return [each["name"] for tool in body.get("tools", ()) for each in tool["functionDeclarations"]]

    def check(self, body):
        waiting, previous = [], None
        for content in body["contents"]:
            require(content["parts"], "contents.parts must not be empty")
            results = [p["functionResponse"]["name"] for p in content["parts"] if "functionResponse" in p]
            require(results == waiting, "function response parts must match the function call parts")
            calls = [part for part in content["parts"] if "functionCall" in part]
            if calls:
                require(previous == "user", "a function call must follow a user turn or a function response")
                require(calls[0].get("thoughtSignature") == self._SIGNATURE, "missing a thought_signature")
            waiting, previous = [part["functionCall"]["name"] for part in calls], content["role"]

    def messages(self, body):
        system = body.get("systemInstruction")
        messages = [SystemMessage(_text(system["parts"]))] if system else []
        for content in body["contents"]:
            results = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
            messages += [ToolMessage(json.dumps(each["response"]), tool_call_id="") for each in results]
            if not results:
                make = AIMessage if content["role"] == "model" else HumanMessage
                messages.append(make(_text(content["parts"])))
        return messages

    def error(self, message, kind):
        if "invalid" in kind:
            return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
        delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.125s"}
        return {
            "error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": [delay]}
        }

    def overflow(self, tokens, window):
        return f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."

    def reply(self, body, reply, usage):
        parts = [{"functionCall": {"name": c["name"], "args": c["args"]}} for c in reply.tool_calls]
        for part in parts[:1]:
            part["thoughtSignature"] = self._SIGNATURE
        content = {"role": "model", "parts": parts or [{"text": reply.text}]}
        return {
            "candidates": [{"content": content, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": usage.input, "candidatesTokenCount": usage.output},
        }

    def events(self, body, whole):
        return [self.event(whole)]


class Ollama(OpenAI):
    """Ollama's own chat API."""

    name = "ollama"
    stream_type = "application/x-ndjson"

    def check(self, body):
        for message in body["messages"]:
            require(isinstance(message.get("content", ""), str), "content must be a string")
            for call in message.get("tool_calls", ()):
                require(isinstance(call["function"]["arguments"], dict), "arguments must be an object")

    def _message(self, message):
        text = message.get("content", "")
        if message["role"] == "tool":
            return ToolMessage(text, tool_call_id="")
        return {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage}[message["role"]](text)

    def error(self, message, kind):
        return {"error": message}

    def overflow(self, tokens, window):
        return "the input length exceeds the context length"

    def reply(self, body, reply, usage):
        calls = [{"function": {"name": c["name"], "arguments": c["args"]}} for c in reply.tool_calls]
        message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
        counts = {"prompt_eval_count": usage.input, "eval_count": usage.output}
        return {"model": body["model"], "message": message, "done": True, "done_reason": "stop", **counts}

    def events(self, body, whole):
        return [json.dumps(whole) + "\n"]


_PATHS = {
    r"/v1/chat/completions": OpenAI,
    r"/v1/messages": Anthropic,
    r"/v1/responses": Responses,
    r"/model/.+/converse(-stream)?": Bedrock,
    r"/v1beta/models/.+": Gemini,
    r"/api/chat": Ollama,
}


def api_at(path):
    """The class of the format that is spoken at `path`, or None."""
    return next((api for pattern, api in _PATHS.items() if re.fullmatch(pattern, path)), None)
