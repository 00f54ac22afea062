"""Work for an agent. Each function takes the library, a size and a scratch folder, and gives figures."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from functools import partial

from meters import cpu_ms, peak_mb, wall_ms
from model import TEXT, Model, check_cycle, cycle


def task(text="Go."):
    return {"messages": [{"role": "user", "content": text}]}


def config(steps, thread="t"):
    return {"recursion_limit": steps * 10 + 50, "configurable": {"thread_id": thread}}


def _per_step(build, size, check):
    build(Model(cycle(3))).invoke(task(), config(3))  # imports and caches
    agent = build(Model(cycle(size)))
    spent, state = cpu_ms(lambda: agent.invoke(task(), config(size)), times=max(1, 300 // size))
    check(state, size)
    return {"ms": spent / size}


def steps(library, size, folder):
    return _per_step(library.create_deep_agent, size, check_cycle)


def _check_length(state, size):
    assert len(state["messages"]) == 2 * size + 2


def plain_agent(library, size, folder):
    """The floor of anything built on `create_agent`: one tool that does nothing, and no middleware."""
    from langchain.agents import create_agent

    def nothing(file_path: str) -> str:
        """Do nothing."""
        return "Done."

    def build(model):
        def script(messages):
            reply = model.script(messages)
            return reply if isinstance(reply, str) else [("nothing", {"file_path": "/"})]

        return create_agent(Model(script), [nothing])

    return _per_step(build, size, _check_length)


def bare_graph(library, size, folder):
    """The floor of LangGraph: two nodes, of which one calls the model."""
    from langchain_core.messages import ToolMessage
    from langgraph.graph import END, MessagesState, StateGraph

    def answer(state):
        return {"messages": [ToolMessage("Done.", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}

    def build(model):
        graph = StateGraph(MessagesState).set_entry_point("model")
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", answer).add_edge("tools", "model")
        graph.add_conditional_edges(
            "model", lambda state: "tools" if state["messages"][-1].tool_calls else END
        )
        return graph.compile()

    return _per_step(build, size, _check_length)


def checkpoints(library, size, folder):
    from langgraph.checkpoint.sqlite import SqliteSaver

    path = folder / "threads.db"

    def with_agent(action):
        with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
            return action(library.create_deep_agent(Model(cycle(size)), checkpointer=SqliteSaver(connection)))

    def reopen(agent):
        spent, state = cpu_ms(lambda: agent.get_state(config(size)).values)
        check_cycle(state, size)
        return spent

    def reopen_earlier(agent):
        """The time depends on how near a snapshot is, so sample the last half of the thread."""
        saved = [each.config for each in agent.checkpointer.list(config(size), limit=size)]
        places = saved[:: size // 23]
        return sum(cpu_ms(partial(agent.get_state, place), times=2)[0] for place in places) / len(places)

    spent, _ = with_agent(lambda agent: cpu_ms(lambda: agent.invoke(task(), config(size))))
    reopening = min(with_agent(reopen) for _ in range(9))
    return {
        "MB": path.stat().st_size / 1e6,
        "reopen ms": reopening,
        "earlier ms": with_agent(reopen_earlier),
        "step ms": spent / size,
    }


def build(library, size, folder):
    model = Model(lambda messages: "Done.")
    specs = [{"name": f"s{n}", "description": f"Job {n}.", "system_prompt": "Work."} for n in range(size)]
    spent, agent = cpu_ms(lambda: library.create_deep_agent(model, subagents=specs), times=7)
    model.converts = True
    agent.invoke(task())
    assert f"Job {size - 1}." in json.dumps(model.offered)
    return {"ms": spent}


def subagents(library, size, folder):
    def script(messages):
        if messages[-1].type == "tool":
            return "Done."
        if (job := messages[-1].text) != "Go.":
            return [("write_file", {"file_path": job, "content": TEXT})]
        return [
            ("task", {"description": f"/{n}.txt", "subagent_type": "general-purpose"}) for n in range(size)
        ]

    agent = library.create_deep_agent(Model(script))
    spent, state = cpu_ms(lambda: asyncio.run(agent.ainvoke(task())), times=max(1, 200 // size))
    assert [file["content"] for file in state["files"].values()] == [TEXT] * size
    return {"ms": spent}


def prompt(library, size, folder):
    system = []

    def script(messages):
        system.extend(message.text for message in messages if message.type == "system")
        return "Done."

    model = Model(script, converts=True)
    library.create_deep_agent(model).invoke(task())
    return {"characters": len("".join(system)) + len(json.dumps(model.offered))}


def threads(library, size, folder):
    """Six-step runs on one agent, started evenly over a second, with a model that takes a second a reply."""
    from langgraph.checkpoint.memory import InMemorySaver

    agent = library.create_deep_agent(Model(cycle(6), delay=1), checkpointer=InMemorySaver())
    library.create_deep_agent(Model(cycle(3))).invoke(task())  # imports and caches

    async def run(number):
        await asyncio.sleep(number / size)
        check_cycle(await agent.ainvoke(task(), config(6, str(number))), 6)

    async def longest_stall():
        runs, longest = asyncio.gather(*map(run, range(size))), 0
        while not runs.done():
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - began)
        await runs
        return longest

    before = peak_mb()
    spent, stall = wall_ms(lambda: asyncio.run(longest_stall()))
    return {"runs/s": size * 1000 / spent, "MB": peak_mb() - before, "stall ms": stall * 1000}
