"""How the worker commands show runs. Results go to stdout and all else to stderr, always as plain text."""

import json
import shlex
import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benthic.cli.common import STOPPED, WAITING, fail, safe

if TYPE_CHECKING:
    from benthic.workers import Client, Run


def note(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def failure(error: BaseException) -> str:
    """An error in the user's code, and where it is, in place of a traceback."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(sys.path[0])]
    own = [
        frame
        for frame in own
        if not any(part in frame.filename for part in ("site-packages", "/benthic/cli/", "/benthic/workers/"))
    ]
    place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
    return f"failed{place}: {type(error).__name__}: {error}"


def show_log() -> None:
    """Log a worker's events, one line each."""
    import logging

    class Line(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            text = record.getMessage()
            if record.exc_info and isinstance(record.exc_info[1], Exception):
                text += f" It {failure(record.exc_info[1])}"
            return safe(f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {text}")

    handler = logging.StreamHandler()
    handler.setFormatter(Line())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("benthic.workers").setLevel(logging.INFO)


def _json(value: "Run | list[Run]") -> str:
    # ASCII, so that no control character of any range reaches a terminal.
    data = [vars(run) for run in value] if isinstance(value, list) else vars(value)
    return json.dumps(data, indent=2, default=lambda moment: moment.isoformat())


def follow(client: "Client", run: "Run", wait: bool, as_json: bool) -> None:
    """Print the run's id, or wait and print its answer. The exit status tells how it ended."""
    note(f"Run {run.id} on thread {run.thread_id} is {_state(run)}.")
    if wait:
        run = _wait(client, run)
    if as_json:
        print(_json(run))
    elif not wait:
        print(run.id)
    elif run.state == "done":
        print(safe(_answer(run)))
    if not wait:
        return
    if run.state == "waiting":
        note(_question(run))
        raise SystemExit(WAITING)
    if run.state != "done":
        fail(f"Run {run.id} failed: {run.error}" if run.error else f"Run {run.id} was cancelled.")
    if run.stop_reason:
        fail(f"The run stopped early: {run.stop_reason}.", STOPPED)


def _wait(client: "Client", run: "Run") -> "Run":
    start = time.monotonic()
    try:
        while run.state == "queued" and time.monotonic() < start + 10:
            time.sleep(0.1)
            run = client.status(run)
        if run.state == "queued":
            note(f"Still {_state(run)}. It starts when its turn has come and a worker on its queue is free.")
        return client.wait(run, on_progress=note)
    except KeyboardInterrupt:
        fail(f"The run goes on. To stop it: benthic cancel {shlex.quote(run.id)}", 130)


def _state(run: "Run") -> str:
    return f"queued behind run {run.behind}, which waits for approval" if run.behind else run.state


def _answer(run: "Run") -> str:
    if run.structured_response is not None:
        return json.dumps(run.structured_response, ensure_ascii=False)
    return run.answer or ""


def _question(run: "Run") -> str:
    lines = [f"Run {run.id} waits for approval of:"]
    for asked in run.interrupts.values():
        if isinstance(asked, dict) and "action_requests" in asked:
            texts = [_action(action) for action in asked["action_requests"]]
        else:
            texts = [json.dumps(asked, ensure_ascii=False)]
        for text in texts:
            lines += ["  " + line for line in text.split("\n")]
    target = f"{shlex.quote(run.id)} --request {run.pauses}"
    return "\n".join(
        [*lines, f"Answer with: benthic approve {target}", f"         or: benthic reject {target}"]
    )


def _action(action: dict[str, Any]) -> str:
    asker = f" (asked by {action['agent']})" if action.get("agent") else ""
    call = f"{action['name']} {json.dumps(action.get('args'), ensure_ascii=False)}{asker}"
    return f"{call}\n{action['diff']}" if action.get("diff") else call


def details(run: "Run") -> None:
    usage = run.usage or {}
    fields = {
        "run": run.id,
        "thread": run.thread_id,
        "state": _state(run),
        "submitted": f"{run.submitted_at.astimezone():%Y-%m-%d %H:%M:%S}",
        "worker": run.worker,
        "attempts": run.attempts,
        "doing": run.progress[-1] if run.progress and run.state == "running" else None,
        "tokens": usage.get("total_tokens"),
        "cost": usage.get("cost_usd") and f"${usage['cost_usd']:.4f}",
        "stopped": run.stop_reason,
        "error": run.error,
    }
    lines = [f"{name:<10} {value}" for name, value in fields.items() if value]
    body = _question(run) if run.state == "waiting" else _answer(run)
    if body:
        lines += ["", body]
    print(safe("\n".join(lines)))


def table(runs: "list[Run]", as_json: bool) -> None:
    if as_json:
        print(_json(runs))
    elif not runs:
        note("No run has been submitted.")
    else:
        width = max(len(run.id) for run in runs)
        for run in runs:
            when = f"{run.submitted_at.astimezone():%Y-%m-%d %H:%M}"
            print(safe(f"{run.id:<{width}}  {run.state:<9}  {when}  {run.thread_id}"))


def batch(client: "Client", tasks: Path, output: Path | None, name: str | None) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    bar = Progress(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=Console(stderr=True))
    row = bar.add_task("")

    def show(settled: int, total: int) -> None:
        bar.update(row, completed=settled, total=total)
        bar.start()

    try:
        try:
            result = client.batch(tasks, output, name=name, on_progress=show)
        finally:
            if bar.live.is_started:
                bar.stop()
    except KeyboardInterrupt:
        fail("The tasks submitted so far go on. Run the same command to pick the batch up again.", 130)
    states = Counter(run.state for run in result.runs)
    note(", ".join(f"{count} {state}" for state, count in states.items()) + f". Results: {result.path}")
    if result.already_done:
        note(f"{result.already_done} had finished earlier. To run them anew, give the batch a new --name.")
    failed = [run for run in result.runs if run.state == "failed"]
    if failed:
        fail(f"The first failure: {failed[0].error}\nRun the same command to retry the failed tasks.")
    if states["waiting"]:
        fail("Some runs wait for approval: see `benthic status`, then run the same command.", WAITING)
    if states["cancelled"] or any(run.stop_reason for run in result.runs):
        fail("Some runs were cancelled or stopped early.", STOPPED)
