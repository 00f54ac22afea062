"""A loopback server that real model clients can talk to. Its replies are scripted."""

import contextlib
import json
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage

from benthic.testing import ScriptedModel
from benthic.text.tokens import count_tokens
from tests.support.wire import InvalidRequest, OpenAI
from tests.support.wire_others import api_at

_EVENTS = "text/event-stream"


@dataclass
class HttpError(Exception):
    """In a script: answer with this status."""

    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Drop(Exception):
    """In a script: lose the connection. A stream first gets the start of the text `after`, if given.

    `how` is "reset" (the socket closes), "end" (the stream ends properly, but early) or "error" (the
    stream reports that the server is overloaded).
    """

    after: str = ""
    how: str = "reset"


@dataclass
class Usage:
    input: int  # with the cached tokens
    output: int
    cache_read: int = 0
    cache_write: int = 0


@dataclass
class Request:
    api: str  # "openai", "anthropic", or the name of another format
    body: dict
    headers: dict  # names in lower case
    messages: list  # as LangChain messages, system prompt first
    tools: list  # names

    @property
    def tokens(self):
        """The size of the messages' text and tool calls."""
        calls = [json.dumps(c["args"]) for m in self.messages for c in getattr(m, "tool_calls", ())]
        return sum(map(count_tokens, [*(m.text for m in self.messages), *calls]))


class ModelServer:
    """Speaks chat-completions at `url + "/v1"` and Anthropic's messages API at `url`.

    It speaks the formats of `wire_others` too. `rules` is a subclass of a format, to use in its place.

    `script` is as for `ScriptedModel`, and may also hold `HttpError` and `Drop`. A request that the real
    API would refuse gets a 400, and fails the test when the `with` block ends. A request of more than
    `window` tokens gets the API's overflow error and uses up no reply. `usage(request)` may give the
    `Usage` to report; by default it is the script's (100 in, 10 out).
    """

    def __init__(self, script=(), *, window=None, usage=None, rules=None):
        self.rules = rules
        self.requests = []
        self.invalid = []
        self._model = ScriptedModel(script)
        self._window = window
        self._usage = usage

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        assert not self.invalid, f"invalid requests: {self.invalid}"

    def client(self, api, **options):
        """A real `ChatOpenAI` or `ChatAnthropic` that talks to this server."""
        if api == "openai":
            from langchain_openai import ChatOpenAI

            return ChatOpenAI(**{"model": "gpt-4.1", "base_url": self.url + "/v1", "api_key": "k", **options})
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(
            **{"model": "claude-sonnet-4-6", "base_url": self.url, "api_key": "k", **options}
        )

    def _answer(self, api, body, headers):
        try:
            api.check(body)
        except (InvalidRequest, KeyError, TypeError) as error:
            self.invalid.append(repr(error))
            raise HttpError(400, repr(error)) from error
        request = Request(api.name, body, headers, api.messages(body), api.tools(body))
        self.requests.append(request)
        if self._window and request.tokens > self._window:
            raise HttpError(400, api.overflow(request.tokens, self._window))
        try:
            reply = self._model._reply(request.messages)
        except (HttpError, Drop):
            raise
        except Exception as error:  # a 400, so that no client retries a broken script
            raise HttpError(400, f"The script failed: {traceback.format_exc()}") from error
        counts = reply.usage_metadata
        usage = (
            self._usage(request) if self._usage else Usage(counts["input_tokens"], counts["output_tokens"])
        )
        return api.reply(body, reply, usage)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client may hang up, or be killed
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = urlsplit(self.path).path
        if api_at(path) is None:
            return self._json(404, OpenAI().error(f"no such path: {self.path}", "not_found_error"))
        api = (self.server.owner.rules or api_at(path))()
        try:
            whole = self.server.owner._answer(api, body, {k.lower(): v for k, v in self.headers.items()})
        except HttpError as error:
            kind = "invalid_request_error" if error.status == 400 else "api_error"
            return self._json(error.status, api.error(error.message, kind), error.headers)
        except Drop as drop:
            return self._drop(api, body, drop)
        if body.get("stream") or path.endswith(("-stream", ":streamGenerateContent")):
            return self._stream(api.events(body, whole), kind=getattr(api, "stream_type", _EVENTS))
        return self._json(200, whole)

    def _drop(self, api, body, drop):
        self.close_connection = True
        if body.get("stream") and drop.after:
            events = api.events(body, api.reply(body, AIMessage(drop.after + " ..."), Usage(0, 0)))
            start = events[: next(i for i, event in enumerate(events) if '"..."' in event)]
            if drop.how == "error":
                kind = "overloaded_error" if api.name == "anthropic" else "server_error"
                start.append(api.event(api.error("Overloaded", kind)))
            self._stream(start, end=drop.how != "reset")

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _json(self, status, data, headers=()):
        raw = json.dumps(data).encode()
        self._head(status, {"content-type": "application/json", "content-length": len(raw), **dict(headers)})
        self.wfile.write(raw)

    def _stream(self, events, end=True, kind=_EVENTS):
        self._head(200, {"content-type": kind, "transfer-encoding": "chunked"})
        for raw in [e if isinstance(e, bytes) else e.encode() for e in events] + [b""] * end:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(raw), raw))
