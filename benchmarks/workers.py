"""Runs on a pool of workers, against a Temporal server and a Postgres that this script starts on loopback.

    python -m benchmarks.workers chaos      300 runs while a worker is killed and replaced every 5 s
    python -m benchmarks.workers scale      runs a second with 1, 2 and 3 workers
    python -m benchmarks.workers overhead   the cost of a step and of a run over an in-process run
    python -m benchmarks.workers takeover   seconds from kill -9, or a freeze, to the next worker's first step

A run has 10 steps, each a call of a scripted model and a tool that appends a line to a file. In `chaos` the
agent also learns, every second run is steered, and in every third a script pauses for approval.
"""

import argparse
import asyncio
import json
import os
import signal
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from langchain.tools import tool

from benthic import create_deep_agent
from benthic.memory import Learning
from benthic.middleware import CodeModeMiddleware
from benthic.testing import ScriptedModel, call

AGENT = "benchmarks.workers:build"
FULL_AGENT = "benchmarks.workers:build_full"
STEPS = 10
KILL_SECONDS = 5
SCRIPT_STEP = 4
SCRIPT_CALLS = {"a": "effect", "b": "effect", "approved": "guarded_effect", "c": "effect", "d": "effect"}


@tool
def effect(name: str) -> str:
    """Append a line to a file."""
    with Path(os.environ["WORKERS_TEST_FOLDER"], "effects").open("a") as file:
        file.write(f"{name} {os.getpid()}\n")
    time.sleep(float(os.environ["TOOL_SECONDS"]))
    return "ok"


@tool
def guarded_effect(name: str) -> str:
    """Append a line to a file, once a person approves."""
    return effect.func(name)


def script(name):
    attempt = "try:\n    print({}(name='{}/{}'))\nexcept RuntimeError as error:\n    print(error)\n"
    return "".join(attempt.format(function, name, part) for part, function in SCRIPT_CALLS.items())


def respond(messages):
    """A task is a name, a number of steps and perhaps "script". The answer counts what the model saw."""
    said = [message.text for message in messages if message.type == "human"]
    results = [message.text for message in messages if message.type == "tool"]
    name, steps, *has_script = said[0].split()
    if has_script and len(results) == SCRIPT_STEP:
        return call("run_code", code=script(name))
    if len(results) < int(steps):
        return call("effect", name=f"{name}/{len(results)}")
    lines = [line for result in results for line in result.splitlines()]
    unknown = [line for line in lines if "outcome is unknown" in line]
    errors = [line for line in lines if line != "ok" and line not in unknown]
    counts = {"tasks": said.count(said[0]), "steers": said.count(f"steer {name}"), "unknown": len(unknown)}
    return json.dumps(counts | {"errors": errors})


UNEVENTFUL = json.dumps({"tasks": 1, "steers": 0, "unknown": 0, "errors": []})


def scripted(reply, delay=0):
    def forgetting(messages):
        model.requests.clear()  # or the model would keep every request in memory
        return reply(messages)

    model = ScriptedModel(forgetting, delay=delay)
    return model


def build(**options):
    model = scripted(respond, float(os.environ["MODEL_SECONDS"]))
    return create_deep_agent(model, [effect, guarded_effect], **options)


def build_full(**storage):
    learning = Learning(
        os.environ["BENTHIC_DATABASE"], review_model=scripted(lambda _: "No."), review_after=1
    )
    return build(
        **storage, learning=learning, middleware=[CodeModeMiddleware()], interrupt_on={"guarded_effect": True}
    )


def start(pool, count, concurrency, **options):
    options = {"agent": AGENT, "wait": False} | options
    started = [pool.start("--concurrency", str(concurrency), **options) for _ in range(count)]
    return [pool.ready(worker) for worker in started]


def submit(pool, prefix, count, steps=STEPS):
    return [pool.client.submit(f"{prefix}-{n} {steps}") for n in range(count)]


def unfinished(pool):
    return any(pool.client.runs(state=state, limit=1) for state in ("queued", "running", "waiting"))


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
    count, client = options.runs or 300, pool.client
    tasks = {f"run-{n}": f"run-{n} {STEPS}" + ("" if n % 3 else " script") for n in range(count)}
    workers, began = start(pool, 3, options.concurrency, agent=FULL_AGENT), time.monotonic()
    unsteered, steered, killed_at, delays = set(list(tasks)[::2]), [], {}, {}

    def submit_one(name):
        return client.submit(tasks[name], run_id=name, thread_id=name, user_id=f"user-{name[-1]}")

    with ThreadPoolExecutor(options.submitters) as background:
        submitting = [background.submit(submit_one, name) for name in tasks]
        while not all(each.done() for each in submitting) or unfinished(pool):
            time.sleep(0.5)
            for run in client.runs(state="running", limit=count):
                killed = killed_at.get(int(run.worker.split("@")[0]))
                if killed:
                    delays[run.id, run.worker] = time.monotonic() + 0.5 - killed  # until the next look
                if run.id in unsteered:
                    client.steer(run, f"steer {run.id}")
                    unsteered.remove(run.id)
                    steered.append(run.id)
            for run in client.runs(state="waiting", limit=count):
                assert not pool.effects(f"{run.id}/approved"), f"{run.id} acted before its approval"
                client.approve(run)
            if time.monotonic() - began > KILL_SECONDS * (len(killed_at) + 1):
                oldest = pool.ready(workers.pop(0))
                oldest.kill()
                killed_at[oldest.pid] = time.monotonic()
                flags = ("--concurrency", str(options.concurrency))
                workers.append(pool.start(*flags, agent=FULL_AGENT, wait=False))
                states = Counter(run.state for run in client.runs(limit=count))
                print(f"{time.monotonic() - began:.0f} s, kill {len(killed_at)}: {dict(states)}", flush=True)
    print(f"{time.monotonic() - began:.0f} s, with {len(killed_at)} workers killed")
    if delays:
        waits = delays.values()
        print(
            f"From a kill to the takeover: median {statistics.median(waits):.1f} s, most {max(waits):.1f} s"
        )
    audit(pool, tasks, steered)


def audit(pool, tasks, steered):
    """Print what became of the runs' work, and fail if any of it was lost or repeated."""
    runs = pool.client.runs(limit=len(tasks))
    answers = {run.id: json.loads(run.answer) for run in runs if run.state == "done"}
    assert len(answers) == len(tasks), Counter(run.error for run in runs)
    effects, pauses = Counter(pool.effects()), {run.id: run.pauses for run in runs}
    effects_by_run = Counter(name.split("/")[0] for name in effects)
    scripts = [name for name, task in tasks.items() if task.endswith("script")]
    missing = {
        name: STEPS + (len(SCRIPT_CALLS) - 1) * (name in scripts) - effects_by_run[name] for name in tasks
    }
    inbox = {text for (text,) in pool.sql("SELECT value ->> 'text' FROM store WHERE key LIKE 'steer-%'")}
    late = [name for name in steered if not answers[name]["steers"]]
    query = "SELECT thread_id, count(*) FROM benthic_messages WHERE text LIKE %s GROUP BY thread_id"
    indexed_tasks, indexed_answers = dict(pool.sql(query, "run-% 10%")), dict(pool.sql(query, '{"tasks"%'))

    print(f"{len(runs)} runs done, with {sum(run.attempts - 1 - run.pauses for run in runs)} takeovers")
    print(f"{len(effects)} side effects, {len(scripts)} scripts")
    print(f"{len(steered)} steers, of which {len(late)} came too late for their run")
    unknown = sum(answer["unknown"] for answer in answers.values())
    print(f"{unknown} calls reported as of unknown outcome; {sum(missing.values())} had not taken effect")
    faults = {
        "Side effects repeated": [name for name, times in effects.items() if times > 1],
        "Runs with an effect lost in silence": [n for n in tasks if missing[n] > answers[n]["unknown"]],
        "Other errors of tools": [error for answer in answers.values() for error in answer["errors"]],
        "Tasks added twice": [name for name in tasks if answers[name]["tasks"] != 1],
        "Steers added twice": [name for name in tasks if answers[name]["steers"] > 1],
        "Steers lost": [name for name in late if f"steer {name}" not in inbox],
        "Scripts that didn't ask exactly once": [name for name in scripts if pauses[name] != 1],
        "Tasks not indexed exactly once": [name for name in tasks if indexed_tasks.get(name) != 1],
        "Answers not indexed exactly once": [name for name in tasks if indexed_answers.get(name) != 1],
    }
    for fault, cases in faults.items():
        print(f"{fault}: {len(cases)}", *cases[:5])
    assert not any(faults.values())


def scale(pool, temporal, options):
    workers = []
    for size in (1, 2, 3):
        workers += start(pool, 1, options.concurrency, fresh=True)  # a fork shares memory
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
        assert all(pool.client.status(run).answer == UNEVENTFUL for run in runs)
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
        assert result["messages"][-1].text == UNEVENTFUL
        return time.perf_counter() - began

    def on_worker(name, steps):
        run = pool.finish(pool.client.submit(f"{name} {steps}"))
        assert run.answer == UNEVENTFUL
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
    from tests.support.services import PgBouncer, Postgres
    from tests.support.workers import Pool, Temporal

    parts = {part.__name__: part for part in (chaos, scale, overhead, takeover)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--concurrency", type=int, default=10, help="of each worker")
    parser.add_argument("--submitters", type=int, default=1, help="threads, in chaos; a batch has one")
    parser.add_argument("--pgbouncer", action="store_true", help="go through it, in transaction mode")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres()) as postgres,
        closing(Temporal()) as temporal,
        ExitStack() as stack,
    ):
        os.environ |= {"WORKERS_TEST_FOLDER": folder, "MODEL_SECONDS": "0.2"}
        os.environ["TOOL_SECONDS"] = "0.1" if options.part == "chaos" else "0"  # so that kills hit calls
        pooler = stack.enter_context(closing(PgBouncer(postgres, 20))) if options.pgbouncer else None
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start", flush=True)
        with closing(Pool(temporal, postgres.new_database(), Path(folder), pooler)) as pool:
            parts[options.part](pool, temporal, options)


if __name__ == "__main__":
    main()
