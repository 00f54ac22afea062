"""The chat-completions and Anthropic messages formats: checking and reading requests, writing replies."""

import json
import re
import uuid

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage


class InvalidRequest(Exception):
    """A request that the real API would refuse."""


def require(condition, complaint):
    if not condition:
        raise InvalidRequest(complaint)


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _plain(content):
    """Text as a string, however it was sent. Content with other blocks stays a list."""
    parts = blocks(content)
    return "".join(p["text"] for p in parts) if all(p["type"] == "text" for p in parts) else parts


def _calls(reply):
    """Each tool call of a reply as (id, name, arguments in JSON)."""
    good = [(c["id"], c["name"], json.dumps(c["args"])) for c in reply.tool_calls]
    return good + [(c["id"], c["name"], c["args"]) for c in reply.invalid_tool_calls]


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _check_tools(names, schemas):
    require(len(set(names)) == len(names), "tool names must be unique")
    require(all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names), f"bad tool name: {names}")
    require(all(schema.get("type") == "object" for schema in schemas), "a tool's schema must be an object")


class OpenAI:
    name = "openai"

    def tools(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", ())]

    def check(self, body):
        require(body.get("model") and body.get("messages"), "model and messages are required")
        require(body.get("tools") != [], "tools must not be empty")
        if body.get("tools") and body["model"].startswith(("gpt-5.6", "gpt-6")):
            require(body.get("reasoning_effort") == "none", "to use function tools, use /v1/responses")
        require("cache_control" not in body, "unknown parameter: cache_control")
        _check_tools(self.tools(body), [t["function"]["parameters"] for t in body.get("tools", ())])
        waiting = set()
        for number, message in enumerate(body["messages"]):
            role, where = message["role"], f"messages[{number}]"
            require(role in ("system", "developer", "user", "assistant", "tool"), f"{where}: bad role")
            allowed = ("text", "image_url", "file", "input_audio") if role == "user" else ("text",)
            for part in blocks(message.get("content")):
                require(part["type"] in allowed, f"{where}: a {role} message can't hold {part['type']}")
            if role == "tool":
                require(message["tool_call_id"] in waiting, f"{where}: a tool message must answer a call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, f"{where}: tool calls without a result: {sorted(waiting)}")
            ids = [call["id"] for call in message.get("tool_calls", ())]
            waiting = set(ids)
            require(all(ids) and len(waiting) == len(ids), f"{where}: tool call ids must be unique")
            require(message.get("content") is not None or ids, f"{where}: content is required")
        require(not waiting, f"tool calls without a result: {sorted(waiting)}")

    def messages(self, body):
        return [self._message(message) for message in body["messages"]]

    def _message(self, message):
        role, content = message["role"], _plain(message.get("content"))
        if role == "tool":
            return ToolMessage(content, tool_call_id=message["tool_call_id"])
        if role == "assistant":
            calls = {"tool_calls": message["tool_calls"]} if "tool_calls" in message else {}
            return AIMessage(content, additional_kwargs=calls)
        return HumanMessage(content) if role == "user" else SystemMessage(content)

    def error(self, message, kind):
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def overflow(self, tokens, window):
        # As llama.cpp words it, which ChatOpenAI leaves as a plain HTTP 400.
        return f"request ({tokens} tokens) exceeds the available context size ({window} tokens)"

    def reply(self, body, reply, usage):
        calls = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id_, name, arguments in _calls(reply)
        ]
        message = {"role": "assistant", "content": reply.text or (None if calls else "")}
        finish = reply.response_metadata.get("finish_reason") or ("tool_calls" if calls else "stop")
        if calls:
            message["tool_calls"] = calls
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "system_fingerprint": None,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            },
        }

    def events(self, body, whole):
        [choice] = whole["choices"]
        head = {**whole, "object": "chat.completion.chunk", "usage": None}
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"content": word} for word in _words(choice["message"]["content"] or "")]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            first, rest = _halves(call["function"]["arguments"])
            opening = {**call, "index": index, "function": {**call["function"], "arguments": first}}
            deltas.append({"tool_calls": [opening]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        chunks = [{**head, "choices": [each]} for each in choices]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({**head, "choices": [], "usage": whole["usage"]})
        return [*map(self.event, chunks), "data: [DONE]\n\n"]

    def event(self, data):
        return f"data: {json.dumps(data)}\n\n"


class Anthropic:
    name = "anthropic"

    def tools(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def prompt(self, body):
        """Every block of a request, in the order that a prompt cache sees them."""
        said = [{**b, "role": m["role"]} for m in body["messages"] for b in blocks(m["content"])]
        return [*body.get("tools", ()), *blocks(body.get("system")), *said]

    def markers(self, body):
        """The cache markers of a request, in order."""
        return [part["cache_control"] for part in [*self.prompt(body), body] if part.get("cache_control")]

    def check(self, body):
        require(body.get("model") and body.get("max_tokens"), "model and max_tokens are required")
        require(body.get("messages"), "at least one message is required")
        require(body["messages"][0]["role"] == "user", "the first message must be the user's")
        schemas = [tool["input_schema"] for tool in body.get("tools", ()) if "input_schema" in tool]
        _check_tools(self.tools(body), schemas)
        lives = [marker.get("ttl", "5m") for marker in self.markers(body)]
        require(len(lives) <= 4, f"at most 4 blocks may have cache_control, found {len(lives)}")
        require(lives == sorted(lives), "a 1h cache_control must not follow a 5m one")
        for block in self.prompt(body):
            require(block.get("type") != "text" or block["text"].strip(), "text blocks must not be blank")
        waiting, seen = [], set()
        for number, message in enumerate(body["messages"]):
            role, content, where = message["role"], blocks(message["content"]), f"messages.{number}"
            require(role in ("user", "assistant"), f"{where}: bad role")
            require(content, f"{where}: content must not be empty")
            for block in content:
                self._check_block(block, role, where)
            results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
            require(sorted(results) == sorted(waiting), f"{where}: results {results} for calls {waiting}")
            first = content[: len(results)]
            require(all(b["type"] == "tool_result" for b in first), f"{where}: results must come first")
            waiting = [block["id"] for block in content if block["type"] == "tool_use"]
            for id_ in waiting:
                require(re.fullmatch(r"[\w-]+", id_ or "", re.ASCII), f"{where}: bad tool_use id")
                require(id_ not in seen, f"{where}: tool_use ids must be unique")
                seen.add(id_)
        require(not waiting, f"tool_use without a tool_result: {waiting}")

    def _check_block(self, block, role, where):
        user = ("text", "image", "document", "tool_result")
        allowed = user if role == "user" else ("text", "tool_use", "thinking", "redacted_thinking")
        require(block["type"] in allowed, f"{where}: a {role} message can't hold {block['type']}")
        if block["type"] == "image" and block["source"]["type"] == "base64":
            kinds = ("image/jpeg", "image/png", "image/gif", "image/webp")
            require(block["source"]["media_type"] in kinds, f"{where}: bad media_type")
        if block["type"] == "tool_result":
            require(block.get("content") or not block.get("is_error"), f"{where}: an error needs content")
            for inner in blocks(block.get("content")):
                self._check_block(inner, role, where)

    def messages(self, body):
        messages = [SystemMessage(_plain(body["system"]))] if body.get("system") else []
        for message in body["messages"]:
            content = blocks(message["content"])
            rest = [block for block in content if block["type"] not in ("tool_use", "tool_result")]
            if message["role"] == "assistant":
                uses = [block for block in content if block["type"] == "tool_use"]
                calls = [{"id": b["id"], "name": b["name"], "args": b["input"]} for b in uses]
                messages.append(AIMessage(_plain(rest), tool_calls=calls))
                continue
            for block in content:
                if block["type"] == "tool_result":
                    status = "error" if block.get("is_error") else "success"
                    text = _plain(block.get("content"))
                    messages.append(ToolMessage(text, tool_call_id=block["tool_use_id"], status=status))
            if rest:
                messages.append(HumanMessage(_plain(rest)))
        return messages

    def error(self, message, kind):
        return {"type": "error", "error": {"type": kind, "message": message}}

    def overflow(self, tokens, window):
        return f"prompt is too long: {tokens} tokens > {window} maximum"

    def reply(self, body, reply, usage):
        content = [{"type": "text", "text": reply.text}] if reply.text else []
        for call in reply.tool_calls:
            content.append(
                {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
            )
        stop = reply.response_metadata.get("stop_reason") or ("tool_use" if reply.tool_calls else "end_turn")
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input - usage.cache_read - usage.cache_write,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": usage.output,
            },
        }

    def events(self, body, whole):
        usage = {**whole["usage"], "output_tokens": 0}
        opening = {**whole, "content": [], "stop_reason": None, "usage": usage}
        events = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty = {**block, "text": ""}
                deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
            elif block["type"] == "thinking":
                empty = {**block, "thinking": "", "signature": ""}
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
            else:
                empty = {**block, "input": {}}
                pieces = _halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        closing = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        events.append({"type": "message_delta", "delta": closing, "usage": whole["usage"]})
        events.append({"type": "message_stop"})
        return list(map(self.event, events))

    def event(self, data):
        return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n"
