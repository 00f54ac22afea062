"""A real Temporal server, and worker processes on it."""

import asyncio
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import uuid

from tests.support.services import ROOT, free_port, listening, program, wait_for

AGENTS = "tests.support.workers_agent"
PRELOADED = [
    "benthic.cli.app",
    "benthic.graph",
    "benthic.memory.learning",
    "benthic.workers._worker",
    "pytest",
]


class Temporal:
    """A development server on loopback. With a `file` it keeps its state over a restart."""

    def __init__(self, file=None):
        self.program = program("temporal", "micromamba install -c conda-forge temporalio-cli")
        self.port, self.file = free_port(), file
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [
            self.program,
            "server",
            "start-dev",
            "--ip",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--headless",
        ]
        command += ["--db-filename", str(self.file)] if self.file else []
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: listening(self.port), "Temporal")
        ready = [self.program, "workflow", "count", "--address", self.address]
        wait_for(lambda: subprocess.run(ready, capture_output=True).returncode == 0, "Temporal's namespace")

    def stop(self):
        self.process.kill()
        self.process.wait()

    close = stop


class Forked:
    """Like a `Popen` of `benthic ARGUMENTS`, but forked from an interpreter that has done the imports."""

    def __init__(self, arguments, environment, folder, log):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        self._process = context.Process(target=_run_command, args=(arguments, environment, folder, log))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_command(arguments, environment, folder, log):
    from benthic.cli import main

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["benthic", *arguments]
    main()


class Pool:
    """A queue of its own, a client, and the workers that a test starts.

    With a `pooler`, the workers and the client go through it. The test's own queries never do.
    """

    def __init__(self, temporal, database, folder, pooler=None):
        from benthic.workers import Client, Cluster

        self.folder, self.processes, self.direct = folder, [], database
        if pooler:
            database = pooler.url_for(database)
        self.cluster = Cluster(temporal.address, database, queue=uuid.uuid4().hex)
        self.client = Client(self.cluster)
        self.environment = os.environ | {
            "BENTHIC_TEMPORAL": temporal.address,
            "BENTHIC_DATABASE": database,
            "BENTHIC_QUEUE": self.cluster.queue,
            "WORKERS_TEST_FOLDER": str(folder),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
        }

    def start(self, *flags, agent=f"{AGENTS}:build", wait=True, fresh=False):
        """Start a worker. A `fresh` one has a new interpreter, which costs seconds."""
        log = self.folder / f"worker-{len(self.processes)}.log"
        arguments = ["worker", "--agent", agent, *flags]
        with log.open("w") as file:
            if fresh:
                command = [sys.executable, "-m", "benthic", *arguments]
                process = subprocess.Popen(
                    command, env=self.environment, cwd=self.folder, stdout=file, stderr=file
                )
            else:
                process = Forked(arguments, self.environment, self.folder, log)
        process.log = log
        self.processes.append(process)
        return self.ready(process) if wait else process

    def ready(self, process):
        wait_for(
            lambda: process.poll() is not None or "serves the queue" in process.log.read_text(), "a worker"
        )
        assert "serves the queue" in process.log.read_text(), process.log.read_text()
        return process

    def command(self, *arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", "benthic", *map(str, arguments)],
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )

    def effects(self, prefix=""):
        """The names of the side effects so far, in order."""
        return [name for name, _ in self._effects() if name.startswith(prefix)]

    def _effects(self):
        path = self.folder / "effects"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def reached(self, name):
        """Wait for a side effect, and return the worker that had it."""
        pid = wait_for(lambda: dict(self._effects()).get(name), name)
        return next(process for process in self.processes if process.pid == int(pid))

    def open(self, name):
        (self.folder / f"open-{name}").touch()

    def finish(self, run):
        return self.client.wait(run, timeout=120)

    def sql(self, query, *parameters):
        import psycopg

        with psycopg.connect(self.direct, autocommit=True) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def stored(self):
        """Every row of every table."""
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return {table: self.sql(f"SELECT row::text FROM {table} row ORDER BY 1") for (table,) in tables}

    def histories(self, thread_id):
        from temporalio.client import Client

        async def fetch():
            client = await Client.connect(self.cluster.temporal)
            found = client.list_workflows(f"WorkflowId STARTS_WITH 'benthic/{thread_id}/'")
            return [
                await client.get_workflow_handle(w.id, run_id=w.run_id).fetch_history() async for w in found
            ]

        return asyncio.run(fetch())

    def events(self, thread_id):
        """The kinds of the events in the thread's histories."""
        events = [event for history in self.histories(thread_id) for event in history.events]
        return [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in events]

    def user_messages(self, thread_id):
        from langgraph.checkpoint.postgres import PostgresSaver

        from tests.support.workers_agent import build

        with PostgresSaver.from_conn_string(self.direct) as saver:
            agent = build(checkpointer=saver, store=None, journal=None)
            messages = agent.get_state({"configurable": {"thread_id": thread_id}}).values["messages"]
        return [message.text for message in messages if message.type == "human"]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.client.close()


def script(*replies):
    """A task for the scripted agent. `"gate:a"` stands for `["gate", {"name": "a"}]`."""

    def expand(reply):
        if isinstance(reply, str):
            tool, name = reply.split(":")
            return [tool, {"name": name}]
        return [expand(each) for each in reply] if isinstance(reply, tuple) else reply

    return json.dumps([expand(reply) for reply in replies])


def delegate(*replies):
    return ["task", {"subagent_type": "general-purpose", "description": script(*replies)}]
