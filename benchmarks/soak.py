"""Kills a run with SIGKILL at random moments and resumes it, until it has been killed `--kills` times.

The agent has a scripted model, a SQLite checkpointer, a journal and a real folder. After every kill the
thread must open and no file may be torn; at the end no side effect may have happened twice.
"""

import argparse
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import closing
from pathlib import Path

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import create_deep_agent
from benthic.backends import LocalShellBackend
from benthic.testing import ScriptedModel, call

STEPS = 30
FILLER = "0123456789 abcdefghij\n" * 20_000
CONFIG = {"configurable": {"thread_id": "soak"}}


def script(messages: list[BaseMessage]) -> object:
    """Each effect writes its own name, so one that is repeated shows."""
    who = next(message.text for message in messages if message.type == "human")
    step = sum(message.type == "ai" for message in messages)
    if step >= (STEPS if who == "main" else 2):
        return "done"
    name = f"{who}-{step}"
    calls = [
        call("execute", command=f"echo command-{name} >> log"),
        call("edit_file", file_path="/big", old_string="END", new_string=f"edit-{name}\nEND"),
    ]
    if who == "main" and step % 3 == 0:
        calls += [call("task", description=f"{name}{tag}", subagent_type="general-purpose") for tag in "ab"]
    return calls


def build(folder: Path, connection: sqlite3.Connection):
    backend, saver = LocalShellBackend(folder / "project"), SqliteSaver(connection)
    return create_deep_agent(
        ScriptedModel(script), backend=backend, checkpointer=saver, journal=folder / "journal"
    )


def connect(folder: Path) -> sqlite3.Connection:
    return sqlite3.connect(folder / "threads", check_same_thread=False)


def advance(folder: Path) -> None:
    agent = build(folder, connect(folder))
    has_begun = agent.checkpointer.get_tuple(CONFIG) is not None
    agent.invoke(None if has_begun else {"messages": [{"role": "user", "content": "main"}]}, CONFIG)


def run_until_killed(folder: Path, seconds: float) -> bool:
    """False if the run ended first. A fork saves importing everything again for each kill."""
    if (child := os.fork()) == 0:
        try:
            advance(folder)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), "a resumed run failed"
    return status != 0


def inspect(folder: Path) -> tuple[list[BaseMessage], Counter[str]]:
    with closing(connect(folder)) as connection:
        messages = build(folder, connection).get_state(CONFIG).values.get("messages", [])
    big = (folder / "project/big").read_text()
    assert big.startswith(FILLER) and big.endswith("END"), "a file is torn"
    effects = Counter([*big[len(FILLER) : -3].split(), *(folder / "project/log").read_text().split()])
    assert all(count == 1 for count in effects.values()), f"repeated: {effects.most_common(1)}"
    return messages, effects


def one_thread(folder: Path, chance: random.Random, kills: int, longest: float) -> Counter[str]:
    (folder / "project").mkdir()
    (folder / "project/big").write_text(FILLER + "END")
    (folder / "project/log").touch()
    totals = Counter(threads=1)
    while totals["kills"] < kills and run_until_killed(folder, chance.uniform(0, longest)):
        totals["kills"] += 1
        inspect(folder)
    if (child := os.fork()) == 0:
        advance(folder)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

    messages, effects = inspect(folder)
    assert messages[-1].text == "done" and sum(message.type == "human" for message in messages) == 1
    results = {message.tool_call_id: message.text for message in messages if message.type == "tool"}
    for step, reply in enumerate(message for message in messages if message.type == "ai"):
        for each, effect in zip(reply.tool_calls, ("command", "edit"), strict=False):
            is_unknown = "outcome is unknown" in results[each["id"]]
            totals["main agent's calls reported as unknown"] += is_unknown
            assert is_unknown or f"{effect}-main-{step}" in effects, f"lost: {results[each['id']]}"
    totals["side effects"] += len(effects)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=float, default=0.6, help="most seconds that a process lives")
    options = parser.parse_args()
    chance, totals = random.Random(options.seed), Counter[str]()
    while totals["kills"] < options.kills:
        with tempfile.TemporaryDirectory() as folder:
            totals.update(one_thread(Path(folder), chance, options.kills - totals["kills"], options.longest))
    sys.stdout.write("".join(f"{name}: {count}\n" for name, count in totals.items()))
    print("No torn file, no repeated side effect, and every thread opened.")


if __name__ == "__main__":
    main()
