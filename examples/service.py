"""Serve one agent to many users over HTTP. Each user has their own threads and files.

    pip install starlette uvicorn
    echo '{"a-long-random-token": "ann"}' > tokens.json
    python examples/service.py tokens.json ./data --model anthropic:claude-sonnet-4-6
    curl 127.0.0.1:8000/threads/1 -H 'Authorization: Bearer a-long-random-token' -d 'Start a shopping list.'

The token alone says who the user is, never the request's body or the model. A user's files are shared by all
of their threads, and outlast a restart. This is one process: for more, use Benthic's workers.
"""

import argparse
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.sqlite.aio import AsyncSqliteStore
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import Route

from benthic import Budget, create_deep_agent
from benthic.backends import StoreBackend


@dataclass
class Context:
    user_id: str


def build(model, checkpointer, store):
    return create_deep_agent(
        model,
        system_prompt="You are a personal assistant. Keep the user's notes and lists in files.",
        backend=StoreBackend(namespace=lambda runtime: ("files", runtime.context.user_id)),
        context_schema=Context,
        checkpointer=checkpointer,
        store=store,
        budget=Budget(max_model_calls=30, max_seconds=300),
    )


def create_app(model, users_by_token: dict[str, str], data: Path):
    running = set()  # a thread takes one message at a time

    @asynccontextmanager
    async def lifespan(app):
        data.mkdir(parents=True, exist_ok=True)
        async with (
            AsyncSqliteSaver.from_conn_string(str(data / "threads.sqlite")) as checkpointer,
            AsyncSqliteStore.from_conn_string(str(data / "files.sqlite")) as store,
        ):
            await store.setup()
            yield {"agent": build(model, checkpointer, store)}

    async def send_message(request):
        user = users_by_token.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if user is None:
            raise HTTPException(401, "Unknown token.")
        text = (await request.body()).decode(errors="replace")
        if not text.strip():
            raise HTTPException(400, "Send the message as the request's body.")

        # With the user in the thread's id, nobody can name another user's thread.
        thread_id = f"{user}/{request.path_params['thread']}"
        if thread_id in running:
            raise HTTPException(409, "This thread is still working on a message.")
        running.add(thread_id)
        try:
            result = await request.state.agent.ainvoke(
                {"messages": text}, {"configurable": {"thread_id": thread_id}}, context=Context(user)
            )
        finally:
            running.remove(thread_id)
        return JSONResponse({"answer": result["messages"][-1].text, "stop_reason": result["stop_reason"]})

    return Starlette(routes=[Route("/threads/{thread}", send_message, methods=["POST"])], lifespan=lifespan)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tokens", type=Path, help="a JSON file that maps each token to its user")
    parser.add_argument("data", type=Path, help="the folder for threads and files")
    parser.add_argument("--model", help="by default, chosen by your API key")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    app = create_app(args.model, json.loads(args.tokens.read_bytes()), args.data)
    uvicorn.run(app, host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    main()
