"""Run by the real deepagents. Usage: real.py FOLDER SEEDS. Prints what it observed, as JSON."""

import gc
import json
import sys
from pathlib import Path

import deepagents
import deepagents.backends
import deepagents.middleware
from langchain.agents import create_agent

from tests.compat.parity import middleware_cases, sequences

gc.freeze()  # or the collector goes through all that was imported, again and again
folder, seeds = Path(sys.argv[1]), int(sys.argv[2])
observed = {"plain": {}, "deep": {}, "subagent": {}}
for name in middleware_cases.CASES:
    observed["plain"][name] = middleware_cases.observe(name, create_agent, folder)
    observed["deep"][name] = middleware_cases.observe(name, deepagents.create_deep_agent, folder)
    if observed["plain"][name]["raised"]:
        observed["subagent"][name] = middleware_cases.observe(
            name, deepagents.create_deep_agent, folder, in_subagent=True
        )
observed["sequences"] = [sequences.play(seed, deepagents, folder / str(seed)) for seed in range(seeds)]
print(json.dumps(observed))
