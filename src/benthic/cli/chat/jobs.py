"""The chat's `/jobs`."""

import asyncio

from rich.console import Console

from benthic.cli.chat import describe
from benthic.cli.common import Failure, ago, safe
from benthic.middleware import JobsMiddleware
from benthic.middleware.jobs import JobInfo


async def slash_jobs(jobs: JobsMiddleware, console: Console, argument: str) -> None:
    """List the session's jobs, show one's output, or stop one or all."""
    match argument.split():
        case []:
            _list(jobs.jobs(None), console)
        case ["stop", name]:
            chosen = jobs.jobs(None) if name == "all" else [_find(jobs, name)]
            running = [job for job in chosen if job.status == "running"]
            if not running:
                raise Failure("No job is running." if name == "all" else "That job has already ended.")
            for job in running:
                await asyncio.to_thread(jobs.stop, None, job.id)
                console.print(f"Stopped {job.id}.")
        case [name] if name != "stop":
            job = _find(jobs, name)
            console.print(safe(f"{job.id} ({_state(job)}): {job.command}"), style="bold")
            console.print(safe(job.last_output.rstrip("\n")) or "It has printed nothing.")
        case _:
            raise Failure("Use /jobs, /jobs N, /jobs stop N or /jobs stop all.")


def _list(jobs: list[JobInfo], console: Console) -> None:
    if not jobs:
        console.print("No job has been started. The agent starts one for a server or a long command.")
        return
    rows = [
        [str(number), job.id, _state(job), ago(job.started_at), job.command]
        for number, job in enumerate(jobs, 1)
    ]
    console.print(describe.table(rows))
    console.print("/jobs N shows its output · /jobs stop N ends it", style="dim")


def _state(job: JobInfo) -> str:
    return f"exit {job.exit_code}" if job.status == "exited" else job.status.replace("_", " ")


def _find(jobs: JobsMiddleware, name: str) -> JobInfo:
    for number, job in enumerate(jobs.jobs(None), 1):
        if name in (str(number), job.id):
            return job
    raise Failure(f"There is no job {name}. /jobs lists them.")
