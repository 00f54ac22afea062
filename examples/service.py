"""Serve one agent to many users over AG-UI. Each user has their own threads and files.

    pip install ".[ag-ui]" uvicorn
    echo '{"a-long-random-token": "ann"}' > tokens.json
    python examples/service.py tokens.json ./data --model anthropic:claude-sonnet-4-6
    curl -N 127.0.0.1:8000/agent/ -H 'Authorization: Bearer a-long-random-token' --json \\
      '{"threadId": "1", "runId": "1", "messages": [{"id": "1", "role": "user", "content": "Start a list."}]}'

Replies stream, the agent can ask questions, and the user can steer or cancel a run: see docs/serving.md.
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
from starlette.routing import Mount

from benthic import Budget, ag_ui, ask_user, create_deep_agent
from benthic.backends import StoreBackend


@dataclass
class Context:
    user_id: str


def build(model, checkpointer, store):
    return create_deep_agent(
        model,
        [ask_user],
        system_prompt="You are a personal assistant. Keep the user's notes and lists in files.",
        backend=StoreBackend(namespace=lambda runtime: ("files", runtime.context.user_id)),
        interrupt_on={"delete": True},
        context_schema=Context,
        checkpointer=checkpointer,
        store=store,
        budget=Budget(max_model_calls=30, max_seconds=300),
    )


def create_app(model, users_by_token: dict[str, str], data: Path):
    @asynccontextmanager
    async def lifespan(app):
        data.mkdir(parents=True, exist_ok=True)
        async with (
            AsyncSqliteSaver.from_conn_string(str(data / "threads.sqlite")) as checkpointer,
            AsyncSqliteStore.from_conn_string(str(data / "files.sqlite")) as store,
        ):
            await store.setup()
            yield {"agent": build(model, checkpointer, store)}

    def user_of(request):
        return users_by_token.get(request.headers.get("authorization", "").removeprefix("Bearer "))

    endpoint = ag_ui.create_app(
        lambda request: request.state.agent, user=user_of, context=lambda user, body: Context(user)
    )
    return Starlette(routes=[Mount("/agent", endpoint)], lifespan=lifespan)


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
