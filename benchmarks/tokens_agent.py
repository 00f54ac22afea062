"""Runs one library's default agent for benchmarks/tokens.py: LIBRARY URL FOLDER."""

import importlib
import sys

from langchain_anthropic import ChatAnthropic

library, url, folder = sys.argv[1:]
model = ChatAnthropic(
    model="claude-sonnet-4-6",
    base_url=url,
    api_key="k",
    max_tokens=8192,
    profile={"max_input_tokens": 200_000},
)
backend = importlib.import_module(f"{library}.backends").LocalShellBackend(
    folder, virtual_mode=True, env={"PATH": "/usr/bin:/bin", "PYTHONDONTWRITEBYTECODE": "1"}
)
agent = importlib.import_module(library).create_deep_agent(model=model, backend=backend)
task = "Review the listed modules one by one, mark each function that you checked, and run their doctests."
print(agent.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text)
