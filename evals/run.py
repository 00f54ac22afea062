"""Gives small jobs to an agent under bubblewrap, and checks their effects. See docs/evaluation.md."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from jobs import HALVES, load_jobs

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
DEEPAGENTS = (ROOT / ".tools/deepagents").resolve()
AGENTS = ("small", "standard", "deepagents")
# Every job has the same path, so that a server's cache of the prompt's start holds from job to job.
PROJECT = "/project"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc")
_ISOLATED = "BENTHIC_EVAL_ISOLATED"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", required=True, help="provider:name, or with --base-url the server's name for it")
    add("--base-url", help="a chat-completions server")
    add("--serve", metavar="COMMAND", help="start that server, and give it and the jobs no other network")
    add("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    add("--half", choices=HALVES, default="held_back")
    add("--jobs", nargs="+", metavar="NAME", help="only these jobs of the half")
    add("--max-model-calls", type=int, default=8, metavar="N")
    add("--timeout", type=float, default=1800, metavar="SECONDS", help="for each job")
    add("--parallel", type=int, default=1, metavar="N", help="jobs at a time")
    add("--output", type=Path, default=ROOT / ".tools/eval", metavar="FOLDER", help="for results and traces")
    options = parser.parse_args()
    if not shutil.which("bwrap"):
        parser.error("the jobs run under bubblewrap: install it (Debian: apt install bubblewrap)")
    if options.serve and not options.base_url:
        parser.error("--serve needs --base-url, the address at which that server will listen")
    if "deepagents" in options.agents and not DEEPAGENTS.exists():
        parser.error("deepagents isn't installed: run `.ci/install`, or pass --agents small standard")
    if unknown := set(options.jobs or ()) - {job.name for job in load_jobs(options.half)}:
        parser.error(f"{options.half} has no job named {', '.join(sorted(unknown))}")
    return options


def confined(command, folder, *, network, timeout, stdin=""):
    """Run a command that can write only `folder`, and sees only the system, Python and this repository."""
    arguments = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    readable = [*_SYSTEM, os.path.realpath("/etc/resolv.conf"), sys.base_prefix, sys.prefix, *sys.path[1:]]
    for path in [*readable, ROOT / "src", HERE / "jobs.py", HERE / "deepagents_agent.py", DEEPAGENTS]:
        arguments += ["--ro-bind-try", str(path), str(path)]
    arguments += ["--bind", str(folder), PROJECT, "--chdir", PROJECT]
    environment = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "HOME": "/tmp/home", "LANG": "C.UTF-8"}
    if network:
        arguments.append("--share-net")
        environment |= {name: value for name, value in os.environ.items() if name.endswith("_API_KEY")}
    arguments += map(str, command)
    try:
        return subprocess.run(
            arguments, input=stdin, env=environment, timeout=timeout, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(arguments, 124, "", f"Timed out after {timeout:.0f} s.")


def agent_command(agent, request, options):
    if agent == "deepagents":
        program = [DEEPAGENTS / "bin/python", HERE / "deepagents_agent.py"]
        return [*program, request, options.model, options.max_model_calls, *filter(None, [options.base_url])]
    command = [sys.executable, "-P", "-m", "benthic", "run", request, "--json", "--yes", "--no-learning"]
    command += ["--profile", agent, "--model", options.model, "--max-model-calls", options.max_model_calls]
    if options.base_url:
        command += ["--base-url", options.base_url]
    return command


def judge(job, folder, answer):
    """Why the job failed, or None if it is done. The check runs the agent's code, so it is confined too."""
    if stray := job.stray_changes(folder):
        return f"changed {', '.join(stray)}"
    command = [sys.executable, "-B", HERE / "jobs.py"]
    checked = confined(command, folder, network=False, timeout=120, stdin=job.check_input(answer))
    if checked.returncode == 0:
        return None
    return "check: " + checked.stderr.strip().rpartition("\n")[2]


def attempt(agent, options, job):
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.monotonic()
        job.create(folder)
        command = agent_command(agent, job.request, options)
        ran = confined(command, folder, network=True, timeout=options.timeout)
        try:
            report = json.loads(ran.stdout)
        except ValueError:
            report = {"status": "error"}
        diff = job.diff(folder)
        failure = judge(job, folder, report.get("answer", ""))
    (options.output / f"{agent}-{job.name}.log").write_text(
        f"{ran.stderr}\n{ran.stdout}\n{diff}", encoding="utf-8"
    )
    usage = {
        key: report.get("usage", {}).get(key, 0) for key in ("model_calls", "input_tokens", "output_tokens")
    }
    seconds = round(time.monotonic() - started)
    verdict = f"failed ({failure})" if failure else "solved"
    print(
        f"{agent} {job.name}: {verdict}; {report['status']}, {usage['model_calls']} calls, {seconds} s",
        flush=True,
    )
    return {"job": job.name, "kind": job.kind, "failure": failure, "status": report["status"], **usage}


def summary(agent, results):
    def mean(key):
        return sum(result[key] for result in results) / len(results)

    solved = sum(result["failure"] is None for result in results)
    errors = sum(result["status"] == "error" for result in results)
    calls = f"{mean('model_calls'):.1f} (most {max(result['model_calls'] for result in results)})"
    tokens = f"{mean('input_tokens'):,.0f} | {mean('output_tokens'):,.0f}"
    return f"| {agent} | {solved} of {len(results)} | {calls} | {tokens} | {errors} |"


def restart_without_network(options):
    """Start this program again with a loopback of its own, which the server and the jobs will share."""
    arguments = ["bwrap", "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    # Each job's own bubblewrap can mount a /proc only where this one's is whole.
    arguments += ["--bind", "/proc", "/proc", "--bind", *[tempfile.gettempdir()] * 2]
    arguments += ["--bind", *[str(options.output.resolve())] * 2, "--setenv", _ISOLATED, "1"]
    os.execvp("bwrap", [*arguments, sys.executable, *sys.argv])


@contextmanager
def serving(options):
    if not options.serve:
        yield
        return
    log = options.output / "server.log"
    # This ends the server, and all that it started, even if this program is killed.
    tied = ["bwrap", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/"]
    command = [*tied, *shlex.split(options.serve)]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + options.timeout
            while not answers(options.base_url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The server didn't come up at {options.base_url}. See {log}.")
                time.sleep(1)
            yield
        finally:
            server.kill()


def answers(base_url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"{base_url.rstrip('/')}/models", timeout=10).close()
    except OSError:
        return False
    return True


def main():
    options = parse_arguments()
    options.output.mkdir(parents=True, exist_ok=True)
    if options.serve and _ISOLATED not in os.environ:
        restart_without_network(options)
    jobs = [job for job in load_jobs(options.half) if not options.jobs or job.name in options.jobs]
    rows = [
        "| Agent | Solved | Model calls a job | Input tokens | Output tokens | Errors |",
        "|---" * 6 + "|",
    ]
    with serving(options), ThreadPoolExecutor(options.parallel) as pool:
        for agent in options.agents:
            results = list(pool.map(partial(attempt, agent, options), jobs))
            (options.output / f"{agent}-{options.half}.json").write_text(json.dumps(results, indent=1))
            rows.append(summary(agent, results))
    print("", *rows, f"\nResults and traces are in {options.output}.", sep="\n")


if __name__ == "__main__":
    main()
