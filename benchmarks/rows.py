"""What is measured, and the goal for each figure."""

from collections.abc import Callable
from dataclasses import dataclass

import inputs


@dataclass(frozen=True)
class Figure:
    """`gain` is the least ratio to the other side that holds; `most` is a limit on Benthic's own figure."""

    key: str
    label: str
    gain: float | None = None
    most: float | None = None


@dataclass(frozen=True)
class Row:
    """`work` runs on Benthic. The other side is the same on deepagents, or else `rival`, or nothing."""

    work: str
    size: int
    figures: tuple[Figure, ...]
    prepare: Callable | None = None
    rival: str | None = "deepagents"
    floors: tuple[str, ...] = ()
    grows: bool = True


FLOORS = ("agent_work.plain_agent", "agent_work.bare_graph")

ROWS = {
    "steps": Row("agent_work.steps", 30, (Figure("ms", "CPU per step, {size} steps", 1.5),), floors=FLOORS),
    "long": Row("agent_work.steps", 600, (Figure("ms", "CPU per step, {size} steps", 4),), floors=FLOORS),
    "checkpoints": Row(
        "agent_work.checkpoints",
        600,
        (
            Figure("MB", "SQLite checkpoints, {size} steps", 2),
            Figure("reopen ms", "Reopening that thread", 1),
            Figure("earlier ms", "Reopening it at earlier steps"),
            Figure("step ms", "CPU per step with those checkpoints"),
        ),
    ),
    "build": Row("agent_work.build", 10, (Figure("ms", "Building an agent with {size} subagents", 5),)),
    "subagents": Row("agent_work.subagents", 50, (Figure("ms", "{size} parallel subagents, async", 2),)),
    "ls": Row("file_work.store_ls", 5000, (Figure("ms", "ls in a store of {size} files", 20),), inputs.store),
    "glob": Row("file_work.glob", 10_000, (Figure("ms", "glob over {size} files", 8),), inputs.tree),
    "log": Row(
        "file_work.log_head",
        216,
        (Figure("ms", "First 100 lines of a {size} MB log", 50), Figure("MB", "Memory for that", most=10)),
        inputs.log,
    ),
    "grep": Row(
        "file_work.grep",
        1,
        (Figure("ms", "grep, against plain rg", 1 / 1.5),),
        inputs.sources,
        rival="file_work.plain_rg",
    ),
    "python-grep": Row("file_work.grep_in_python", 1, (Figure("ms", "grep without rg", 3),), inputs.sources),
    "prompt": Row(
        "agent_work.prompt", 1, (Figure("characters", "System prompt and tools", most=7500),), grows=False
    ),
    "start": Row(
        "start_work.first_call", 1, (Figure("ms", "New process to first model call", 1),), grows=False
    ),
    "help": Row(
        "start_work.command_help", 1, (Figure("ms", "benthic --help", most=200),), rival=None, grows=False
    ),
    "chat": Row(
        "start_work.chat_prompt",
        1,
        (Figure("ms", "benthic, to its prompt", most=500), Figure("cpu ms", "The CPU time of that")),
        rival=None,
        grows=False,
    ),
    "threads": Row(
        "agent_work.threads",
        500,
        (
            Figure("runs/s", "{size} concurrent threads"),
            Figure("MB", "Memory for them"),
            Figure("stall ms", "Longest stall of the event loop"),
        ),
        grows=False,
    ),
}
