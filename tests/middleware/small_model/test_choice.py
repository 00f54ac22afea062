"""Choosing the profile by what a server reports. The servers are stand-ins with the documented listings."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langchain_openai import ChatOpenAI

from benthic._core.model_size import is_local, uses_small_profile


def llama_cpp(parameters):
    return {"/v1/models": {"data": [{"id": "q4.gguf", "meta": {"n_params": parameters}}]}}


def ollama(size):
    return {
        "/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]},
        "/api/tags": {"models": [{"name": "m:latest", "details": {"parameter_size": size}}]},
    }


def named(name):
    return {"/v1/models": {"data": [{"id": name}, {"id": "other-1b"}]}}


@pytest.mark.parametrize(
    ("pages", "name", "small"),
    [
        (llama_cpp(3_075_098_624), "m", True),
        (llama_cpp(8_000_000_000), "m", False),
        (ollama("494.03M"), "m", True),
        (ollama("32.8B"), "m", False),
        (named("Qwen2.5-1.5B-Instruct"), "Qwen2.5-1.5B-Instruct", True),
        (named("Qwen3-30B-A3B"), "Qwen3-30B-A3B", False),
        (named("big-1M"), "big-1M", False),
        ({"/v1/models": {"data": 3}}, "m-1b", False),
    ],
)
def test_auto_asks_the_server(pages, name, small):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(pages[self.path]).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        model = ChatOpenAI(model=name, base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="k")
        chosen = [uses_small_profile(profile, model) for profile in ("auto", "small", "standard")]
        server.shutdown()
    assert chosen == [small, True, False]


def test_only_a_local_server_is_asked():
    assert all(map(is_local, ["localhost", "127.0.0.1", "::1", "192.168.1.9", "gpu-box", "mac.local"]))
    assert not any(map(is_local, ["api.example.com", "8.8.8.8", ""]))
