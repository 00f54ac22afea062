"""`benthic worker`, and the commands that talk to workers."""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from benthic.cli.commands import worker_views as views
from benthic.cli.common import fail
from benthic.cli.flags import with_parameters

if TYPE_CHECKING:
    from benthic.workers import Client, Cluster, Run

_PANEL = "Connection"
RunId = Annotated[str | None, Argument(metavar="[ID]", help="A run, or a thread for its current run.")]
Thread = Annotated[str | None, Option(help="In place of ID: this thread's current run.")]
Wait = Annotated[bool, Option("--wait", help="Show progress, then print the answer.")]
Json = Annotated[bool, Option("--json", help="Print the run as JSON.")]
Pause = Annotated[int | None, Option(help="Only if this is still the request that waits.")]


def register(app: typer.Typer) -> None:
    for command in (worker, submit, status, approve, reject, steer, cancel):
        app.command(rich_help_panel="Workers")(_with_connection_flags(command))


def _connection_option(name: str, text: str) -> Any:
    variable = "BENTHIC_" + name.upper().replace("-", "_")
    return Option(f"--{name}", envvar=variable, help=text, rich_help_panel=_PANEL)


def _cluster(
    *,
    temporal: Annotated[str, _connection_option("temporal", "Temporal's host:port.")],
    database: Annotated[str, _connection_option("database", "The Postgres URL.")],
    namespace: Annotated[str, _connection_option("namespace", "Temporal's namespace.")] = "default",
    queue: Annotated[str, _connection_option("queue", "The task queue: one for each agent.")] = "benthic",
    api_key: Annotated[str | None, _connection_option("temporal-api-key", "Turns TLS on.")] = None,
    tls: Annotated[bool, _connection_option("tls", "Use TLS to Temporal.")] = False,
    tls_ca: Annotated[Path | None, _connection_option("tls-ca", "The server's root certificate.")] = None,
    tls_cert: Annotated[Path | None, _connection_option("tls-cert", "The client's certificate.")] = None,
    tls_key: Annotated[Path | None, _connection_option("tls-key", "The client's private key.")] = None,
) -> "Cluster":
    from temporalio.client import TLSConfig

    from benthic.workers import Cluster

    try:
        ca, cert, key = (path.read_bytes() if path else None for path in (tls_ca, tls_cert, tls_key))
    except OSError as error:
        fail(f"Can't read {error.filename}: {error.strerror}.", 2)
    config = TLSConfig(server_root_ca_cert=ca, client_cert=cert, client_private_key=key)
    secure = config if tls or tls_ca or tls_cert or tls_key else None
    return Cluster(temporal, database, namespace=namespace, queue=queue, tls=secure, api_key=api_key)


def _with_connection_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the connection flags in place of its first parameter, and short errors."""
    flags = inspect.signature(_cluster).parameters

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def wrapper(**values: Any) -> None:
        try:
            from benthic.workers import WorkersError
        except ImportError as error:
            fail(str(error))
        import logging

        logging.getLogger("psycopg").setLevel(logging.ERROR)  # a warning for each connection of an outage
        try:
            command(_cluster(**{name: values.pop(name) for name in flags}), **values)
        except WorkersError as error:
            fail(str(error))
        except ValueError as error:
            fail(str(error), 2)

    _, *own = inspect.signature(command).parameters.values()
    return with_parameters(wrapper, [*own, *flags.values()])


def _client(cluster: "Cluster") -> "Client":
    from benthic.workers import Client

    return Client(cluster)


def worker(
    cluster: "Cluster",
    agent: Annotated[str, Option(metavar="MODULE:FUNCTION", help="Gets checkpointer, store and journal.")],
    concurrency: Annotated[int, Option(min=1, help="Runs at once.")] = 20,
    connections: Annotated[int, Option(min=1, help="The most connections to Postgres.")] = 10,
    takeover: Annotated[float, Option(min=5, help="Seconds to replace a dead worker.")] = 15,
    grace: Annotated[float, Option(min=0, help="Seconds that steps get to finish after SIGTERM.")] = 25,
    max_attempts: Annotated[int, Option(min=1, help="Attempts at one step before a run fails.")] = 6,
) -> None:
    """Run an agent's tasks from a queue until stopped."""
    from benthic.workers import BuildError, run_worker

    factory = _load_factory(agent)
    views.show_log()
    try:
        run_worker(
            factory,
            cluster,
            concurrency=concurrency,
            connections=connections,
            takeover=takeover,
            grace=grace,
            max_attempts=max_attempts,
        )
    except BuildError as error:
        fail(f"{agent}(checkpointer=, store=, journal=) {views.failure(error.__cause__ or error)}")


def _load_factory(spec: str) -> Any:
    """Import the function that `module:function` or `file.py:function` names."""
    from pkgutil import resolve_name

    module, _, function = spec.rpartition(":")
    if not module or not function:
        fail(f"--agent takes MODULE:FUNCTION, such as my_agent:build, not {spec!r}.", 2)
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = str(Path(module).absolute().parent), Path(module).stem
    sys.path.insert(0, folder)
    try:
        return resolve_name(f"{module}:{function}")
    except Exception as error:
        fail(f"Loading {spec} {views.failure(error)}")


def submit(
    cluster: "Cluster",
    task: Annotated[str | None, Argument(help="What to do, or - to read it from standard input.")] = None,
    thread: Annotated[str | None, Option(help="Start or continue this thread.")] = None,
    user: Annotated[str | None, Option(help="The run's user_id.")] = None,
    config: Annotated[str | None, Option(metavar="JSON", help="More configurable values.")] = None,
    run_id: Annotated[str | None, Option("--id", help="Submitting it twice adds nothing.")] = None,
    batch: Annotated[Path | None, Option(help="Run a JSON Lines file of tasks, and wait.")] = None,
    output: Annotated[Path | None, Option(help="The batch's results. Default: FILE.results.jsonl.")] = None,
    name: Annotated[str | None, Option(help="The batch's name. A new one runs every task again.")] = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Queue a task for the workers, and print the run's id."""
    if batch is not None:
        if any(each is not None for each in (task, thread, user, config, run_id)) or as_json:
            fail("--batch takes no TASK, --thread, --user, --config, --id or --json: its lines say that.", 2)
        with _client(cluster) as client:
            views.batch(client, batch, output, name)
        return
    if task is None or output or name:
        fail("Give a TASK, or --batch FILE. --output and --name are for a batch.", 2)
    try:
        values = json.loads(config) if config else None
    except ValueError as error:
        fail(f"--config isn't JSON: {error}.", 2)
    task = sys.stdin.read() if task == "-" else task
    with _client(cluster) as client:
        run = client.submit(task, thread_id=thread, user_id=user, configurable=values, run_id=run_id)
        views.follow(client, run, wait, as_json)


def status(
    cluster: "Cluster",
    run: RunId = None,
    thread: Thread = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Show a run, or list the latest."""
    with _client(cluster) as client:
        if run is None and thread is None:
            views.table(client.runs(), as_json)
        elif wait or as_json:
            views.follow(client, _find_run(client, run, thread), wait, as_json)
        else:
            views.details(_find_run(client, run, thread))


def approve(
    cluster: "Cluster",
    run: RunId = None,
    thread: Thread = None,
    request: Pause = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Approve what a run waits for."""
    with _client(cluster) as client:
        views.follow(client, client.approve(_find_run(client, run, thread, request)), wait, as_json)


def reject(
    cluster: "Cluster",
    run: RunId = None,
    thread: Thread = None,
    message: Annotated[str | None, Option("--message", "--reason", help="Tell the model why.")] = None,
    request: Pause = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Reject what a run waits for. The run goes on without it."""
    with _client(cluster) as client:
        views.follow(client, client.reject(_find_run(client, run, thread, request), message), wait, as_json)


def _named_run(client: "Client", name: str) -> "Run":
    """The run or thread with this id, or else the only run whose id starts so."""
    found = client._runs_starting_with(name)
    if not found:
        return client.status(name)
    if len(found) > 1:
        fail(f"Several runs' ids start with {name!r}. Give more of one: {', '.join(run.id for run in found)}")
    return found[0]


def _find_run(client: "Client", name: str | None, thread: str | None, request: int | None = None) -> "Run":
    """The run that ID or --thread means."""
    if name is not None:
        run = _named_run(client, name)
    elif thread is not None:
        run = client.current(thread)
    else:
        fail("Give the ID of a run or a thread. `benthic status` lists the latest.", 2)
    if thread not in (None, run.thread_id):
        fail(f"Run {run.id} is on thread {run.thread_id}, not {thread}.", 2)
    if run.state == "waiting" and request not in (None, run.pauses):
        fail(f"Run {run.id} now waits on request {run.pauses}, not {request}. See: benthic status {run.id}")
    return run


def steer(
    cluster: "Cluster",
    words: Annotated[
        list[str], Argument(metavar="[ID] TEXT", help="A run or a thread, and text or - for stdin.")
    ],
    thread: Thread = None,
) -> None:
    """Give a run more instructions, before its next request to the model."""
    *ids, text = words
    if len(ids) > 1 or not (ids or thread):
        fail('Give an ID, then the text in quotes: benthic steer ID "Use Postgres."', 2)
    if text == "-":
        text = sys.stdin.read()
    with _client(cluster) as client:
        run = client.steer(_find_run(client, ids[0] if ids else None, thread), text)
    if run.state in ("queued", "running", "waiting"):
        views.note(f"Run {run.id} gets this before its next request.")
    else:
        views.note(f"Run {run.id} is {run.state}, so this waits for the next run of thread {run.thread_id}.")


def cancel(cluster: "Cluster", run: RunId = None, thread: Thread = None) -> None:
    """Stop a run. Its thread goes on with the next."""
    with _client(cluster) as client:
        stopped = client.cancel(_find_run(client, run, thread))
    if stopped.state != "cancelled":
        fail(f"Run {stopped.id} had already ended: it is {stopped.state}.")
    views.note(f"Run {stopped.id} is cancelled.")
