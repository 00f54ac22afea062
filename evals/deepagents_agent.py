"""One request to deepagents, in the current folder: `deepagents_agent.py REQUEST MODEL MAX_CALLS [URL]`.

It prints what `benthic run --json` would.
"""

import json
import os
import sys

from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from langchain_core.callbacks import BaseCallbackHandler
from langchain_openai import ChatOpenAI


class OutOfCalls(Exception):
    pass


class Meter(BaseCallbackHandler):
    """Counts every model call, those of subagents too, and stops the run at the limit."""

    raise_error = True

    def __init__(self, limit):
        self.limit = limit
        self.usage = {"model_calls": 0, "input_tokens": 0, "output_tokens": 0}

    def on_chat_model_start(self, *_, **__):
        if self.usage["model_calls"] == self.limit:
            raise OutOfCalls
        self.usage["model_calls"] += 1

    def on_llm_end(self, response, **_):
        used = response.generations[0][0].message.usage_metadata or {}
        for key in ("input_tokens", "output_tokens"):
            self.usage[key] += used.get(key, 0)


def main(request, model, max_calls, base_url=None):
    if base_url:
        key = os.environ.get("BENTHIC_API_KEY") or os.environ.get("OPENAI_API_KEY") or "none"
        model = ChatOpenAI(model=model.removeprefix("openai:"), base_url=base_url, api_key=key, timeout=3600)
    backend = LocalShellBackend(root_dir=os.getcwd(), virtual_mode=True, inherit_env=True)
    agent = create_deep_agent(model, backend=backend)
    meter, answer, status = Meter(int(max_calls)), "", "done"
    try:
        for state in agent.stream({"messages": request}, {"callbacks": [meter]}, stream_mode="values"):
            print(state["messages"][-1].pretty_repr(), file=sys.stderr)
        answer = state["messages"][-1].text
    except OutOfCalls:
        status = "stopped"
    print(json.dumps({"status": status, "answer": answer, "usage": meter.usage}))


if __name__ == "__main__":
    main(*sys.argv[1:])
