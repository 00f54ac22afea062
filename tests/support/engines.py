"""What every memory engine must do, and the loopback services that the engines' tests need."""

import asyncio
import json
import os
import signal
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from benthic.memory import Learning
from benthic.memory.engines import Engine
from tests.support.learning import agent_with, config
from tests.support.services import TOOLS, listening, missing, wait_for


def installed(engine, path):
    found = TOOLS / "engines" / engine / path
    return found if found.exists() else missing(engine, f"tests/memory/engines/install {engine}")


@contextmanager
def json_server(answer):
    """Serve `answer(method, path, body, headers) -> (status, body)` on loopback, and yield the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            status, result = answer(self.command, self.path, body, self.headers)
            data = json.dumps(result).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_DELETE = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def embeddings_server(chat=None):
    """An OpenAI-style endpoint on a real MiniLM (384 dimensions). `chat` is the scripted chat reply."""
    from benthic.memory.index import LocalModels

    models = LocalModels()
    models._embed(["load"])

    def answer(method, path, body, headers):
        if path.endswith("/chat/completions"):
            return 200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": chat}}]}
        vectors = models._embed([body["input"]] if isinstance(body["input"], str) else body["input"])
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors.tolist())]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return 200, {"object": "list", "model": body["model"], "data": data, "usage": usage}

    with json_server(answer) as url:
        yield f"{url}/v1"


@contextmanager
def running(command, port, folder, **env):
    """Run a server, at home in `folder`, for as long as the block lasts."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True", **env}
    log = folder / "log"
    with log.open("w") as out:
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdout=out, stderr=out, start_new_session=True
        )
    try:
        wait_for(lambda: process.poll() is not None or listening(port), command[0], seconds=240)
        assert process.poll() is None, log.read_text()[-3000:]
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def turn(text):
    return [HumanMessage(text), AIMessage("Noted.")]


class EngineContract:
    """A subclass supplies the fixture `engine`."""

    @pytest.fixture
    def user(self):
        return f"u{uuid.uuid4().hex[:8]}"

    def test_recalls_the_turn_that_bears_on_the_query(self, engine, user):
        assert isinstance(engine, Engine)
        engine.store(user, "1", turn("My dog is called Biscuit."))
        engine.store(user, "a thread/2", turn("We deploy the billing service on Fridays."))
        assert "Biscuit" in engine.recall(user, "What is my dog called?")[0]
        [only] = engine.recall(user, "When do we deploy billing?", limit=1)
        assert "Fridays" in only

    def test_users_with_similar_ids_are_apart(self, engine, user):
        users = [user, user.upper(), f" {user}", f"{user}/../{user}", f"{user}@例え.jp", "*"]
        for number, each in enumerate(users):
            engine.store(each, "1", turn(f"My locker is number {number}00."))
        for number, each in enumerate(users):
            lockers = [text for text in engine.recall(each, "my locker") if "locker" in text]
            assert len(lockers) == 1 and f"{number}00" in lockers[0]

    def test_forgets_one_user_who_can_then_start_again(self, engine, user):
        for each in (user, f"{user}-2"):
            engine.store(each, "1", turn("My dog is called Biscuit."))
        engine.forget(user)
        assert engine.recall(user, "my dog") == []
        assert engine.recall(f"{user}-2", "my dog")
        engine.store(user, "1", turn("My dog is called Waffle."))
        recalled = " ".join(engine.recall(user, "my dog"))
        assert "Waffle" in recalled and "Biscuit" not in recalled

    def test_learning_stores_recalls_and_forgets_through_it(self, engine, user, tmp_path):
        with Learning(tmp_path / "learned", engine=engine, review_every=0, recall_timeout=90) as learning:
            agent, model = agent_with(learning)

            def sent(thread, who=user):
                asyncio.run(agent.ainvoke({"messages": ["What is my dog called?"]}, config(thread, who)))
                return model.requests[-1][-1].text

            agent.invoke({"messages": ["My dog is called Biscuit."]}, config("1", user))
            assert learning.flush()
            assert "Biscuit" in sent("2")
            assert "Biscuit" not in sent("3", f"{user}-2")
            learning.of(user).forget()
            assert "Biscuit" not in sent("4")
            assert learning.flush()

    def test_an_unknown_user_is_no_error(self, engine, user):
        assert engine.recall(user, "anything") == []
        engine.forget(user)

    def test_any_text_is_a_query(self, engine, user):
        engine.store(user, "1", turn("My dog\0 is called Biscuit."))
        for query in ("", " ?! ", "dog\0 \ud800", 'dog" OR (', "dog " * 5000, "狗" * 5000):
            assert isinstance(engine.recall(user, query), list)

    def test_tool_output_is_not_stored(self, engine, user):
        engine.store(user, "1", [AIMessage(""), ToolMessage("My dog is called Biscuit.", tool_call_id="1")])
        assert engine.recall(user, "my dog") == []

    def test_works_from_threads_and_inside_an_event_loop(self, engine, user):
        with ThreadPoolExecutor(3) as pool:
            list(
                pool.map(
                    lambda pet: engine.store(user, pet, turn(f"I have a pet {pet}.")), ["cat", "owl", "eel"]
                )
            )

        async def recall():
            return " ".join(engine.recall(user, "Which pet do I have?"))

        recalled = asyncio.run(recall())
        assert all(pet in recalled for pet in ("cat", "owl", "eel"))
