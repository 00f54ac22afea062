"""Runs on a pool of workers, against a Temporal server and a Postgres that this script starts on loopback.

    python -m benchmarks.workers chaos      1,000 runs while a worker is killed and replaced every 10 s
    python -m benchmarks.workers scale      runs a second with 1, 2 and 3 workers
    python -m benchmarks.workers overhead   the cost of a step and of a run over an in-process run
    python -m benchmarks.workers takeover   seconds from kill -9, or a freeze, to the next worker's first step

A run has 10 steps, each a call of a scripted model and a tool that appends a line to a file.
"""

import argparse
import asyncio
import os
import signal
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from langchain.tools import tool

from benthic import create_deep_agent
from benthic.testing import ScriptedModel, call

AGENT = "benchmarks.workers:build"
STEPS = 10


@tool
def effect(name: str) -> str:
    """Append a line to a file."""
    with Path(os.environ["WORKERS_TEST_FOLDER"], "effects").open("a") as file:
        file.write(f"{name} {os.getpid()}\n")
    return "ok"


def respond(messages):
    """A task is a name and a number of steps. The answer counts user messages and unknown outcomes."""
    tasks = [message.text for message in messages if message.type == "human"]
    results = [message.text for message in messages if message.type == "tool"]
    name, steps = tasks[0].split()
    if len(results) < int(steps):
        return call("effect", name=f"{name}/{len(results)}")
    return f"{len(tasks)} {sum(result != 'ok' for result in results)}"


def build(**storage):
    def reply(messages):
        model.requests.clear()  # or the model would keep every request in memory
        return respond(messages)

    model = ScriptedModel(reply, delay=float(os.environ["MODEL_SECONDS"]))
    return create_deep_agent(model, [effect], **storage)


def start(pool, count, concurrency):
    started = [pool.start("--concurrency", str(concurrency), agent=AGENT, wait=False) for _ in range(count)]
    return [pool.ready(worker) for worker in started]


def submit(pool, prefix, count, steps=STEPS, submitters=1):
    with ThreadPoolExecutor(submitters) as threads:
        return list(threads.map(lambda n: pool.client.submit(f"{prefix}-{n} {steps}"), range(count)))


def unfinished(pool):
    return any(pool.client.runs(state=state, limit=1) for state in ("queued", "running"))


def cpu_seconds(pid):
    """Of a process and its children, living or ended."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rsplit(")", 1)[1].split()
            if str(pid) in (path.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def chaos(pool, temporal, options):
    count = options.runs or 1000
    workers, kills, began = start(pool, 3, options.concurrency), 0, time.monotonic()
    killed_at, delays = {}, {}
    with ThreadPoolExecutor(1) as background:
        submitting = background.submit(submit, pool, "run", count, submitters=options.submitters)
        while not submitting.done() or unfinished(pool):
            time.sleep(0.5)
            for run in pool.client.runs(state="running", limit=count):
                if killed := killed_at.get(int(run.worker.split("@")[0])):
                    delays[run.id, run.worker] = time.monotonic() + 0.5 - killed  # until the next look
            if time.monotonic() - began > 10 * (kills + 1):
                oldest = pool.ready(workers.pop(0))
                oldest.kill()
                killed_at[oldest.pid] = time.monotonic()
                workers.append(pool.start("--concurrency", str(options.concurrency), agent=AGENT, wait=False))
                kills += 1
                states = Counter(run.state for run in pool.client.runs(limit=count))
                print(f"{time.monotonic() - began:.0f} s, kill {kills}: {dict(states)}", flush=True)
    seconds, runs = time.monotonic() - began, pool.client.runs(limit=count)
    done = [run for run in runs if run.state == "done"]
    effects = Counter(pool.effects())
    repeated, missing = sum(effects.values()) - len(effects), count * STEPS - len(effects)
    doubled = sum(run.answer.split()[0] != "1" for run in done)
    unknown = sum(int(run.answer.split()[1]) for run in done)
    print(f"{len(done)} of {count} runs done in {seconds:.0f} s, with {kills} workers killed")
    print(f"{sum(run.attempts - 1 for run in runs)} takeovers; {doubled} messages added twice")
    if waits := list(delays.values()):
        print(
            f"From a kill to the takeover: median {statistics.median(waits):.1f} s, most {max(waits):.1f} s"
        )
    print(f"{len(effects)} side effects, {repeated} repeated")
    print(f"{unknown} calls reported as of unknown outcome, of which {missing} had not taken effect")
    assert len(done) == count, Counter(run.error for run in runs)
    assert not repeated and not doubled and missing <= unknown


def scale(pool, temporal, options):
    workers = []
    for size in (1, 2, 3):
        workers += start(pool, 1, options.concurrency)
        count = options.runs or 6 * size * options.concurrency
        for run in submit(pool, "warm", 3 * size, steps=1):
            pool.finish(run)
        [(postgres,)] = pool.sql("SELECT split_part(pg_read_file('postmaster.pid'), chr(10), 1)")
        processes = [*(worker.pid for worker in workers), temporal.process.pid, postgres]
        before, began = [cpu_seconds(each) for each in processes], time.monotonic()
        runs = submit(pool, f"scale{size}", count)
        while unfinished(pool):
            time.sleep(0.2)
        seconds = time.monotonic() - began
        *own, server, database = [
            (cpu_seconds(p) - was) / count * 1000 for p, was in zip(processes, before, strict=True)
        ]
        assert all(pool.client.status(run).answer == "1 0" for run in runs)
        print(
            f"{size} workers: {count / seconds:.1f} runs/s "
            f"(the model allows {size * options.concurrency / 2.2:.1f}); "
            f"CPU a run: workers {sum(own):.0f} ms, Temporal {server:.0f} ms, Postgres {database:.0f} ms; "
            f"{megabytes(workers[0]):.0f} MB a worker"
        )


def overhead(pool, temporal, options):
    from langgraph.checkpoint.memory import InMemorySaver

    os.environ["MODEL_SECONDS"] = pool.environment["MODEL_SECONDS"] = "0"
    start(pool, 1, 1)
    agent, count = build(checkpointer=InMemorySaver()), options.runs or 15

    def in_process(name, steps):
        given = {"messages": [("user", f"{name} {steps}")]}
        began = time.perf_counter()
        result = asyncio.run(agent.ainvoke(given, {"configurable": {"thread_id": name}}))
        assert result["messages"][-1].text == "1 0"
        return time.perf_counter() - began

    def on_worker(name, steps):
        run = pool.finish(pool.client.submit(f"{name} {steps}"))
        assert run.answer == "1 0"
        return (run.updated_at - run.submitted_at).total_seconds()

    for way in (in_process, on_worker):
        short, long = (
            statistics.median(way(f"{way.__name__}-{steps}-{n}", steps) for n in range(count)) * 1000
            for steps in (0, 30)
        )
        print(f"{way.__name__}: {(long - short) / 30:.1f} ms a step, {short:.0f} ms for an empty run")

    def totals():
        tables = "'checkpoints', 'checkpoint_blobs', 'checkpoint_writes', 'store', 'benthic_runs'"
        size = f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname IN ({tables})"
        return pool.sql(f"SELECT ({size})::bigint, pg_current_xact_id()::text::bigint")[0]

    before = totals()
    for n in range(count):
        on_worker(f"stored-{n}", STEPS)
    size, commits = ((now - was) / count for now, was in zip(totals(), before, strict=True))
    print(f"A run of {STEPS} steps: {commits:.0f} writing transactions, {size / 1000:.0f} kB stored")


def takeover(pool, temporal, options):
    for how in (signal.SIGKILL, signal.SIGSTOP):
        times = []
        for n in range(options.runs or 4):
            workers = start(pool, 2, options.concurrency)
            name = f"{how.name}{n}"
            run = pool.client.submit(f"{name} {STEPS}")
            victim = pool.reached(f"{name}/{2 + n % 5}")
            victim.send_signal(how)
            began = time.monotonic()
            while pool.client.status(run).attempts == 1:
                time.sleep(0.05)
            seen = len(pool.effects(name))
            while len(pool.effects(name)) == seen:
                time.sleep(0.02)
            times.append(time.monotonic() - began)
            assert pool.finish(run).state == "done"
            for worker in workers:
                worker.kill()
        print(f"{how.name}: {', '.join(f'{seconds:.1f}' for seconds in times)} s")


def main():
    from tests.support.services import Postgres
    from tests.support.workers import Pool, Temporal

    parts = {part.__name__: part for part in (chaos, scale, overhead, takeover)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--concurrency", type=int, default=10, help="of each worker")
    parser.add_argument("--submitters", type=int, default=1, help="threads, in chaos; a batch has one")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres()) as postgres,
        closing(Temporal()) as temporal,
    ):
        os.environ |= {"WORKERS_TEST_FOLDER": folder, "MODEL_SECONDS": "0.2"}
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start", flush=True)
        with closing(Pool(temporal, postgres.new_database(), Path(folder))) as pool:
            parts[options.part](pool, temporal, options)


if __name__ == "__main__":
    main()
