"""What recording a command costs on a real tree, beside `git add -A` into a spare repository.

The tree is the first 10,000 source files of this Python's site-packages, with a usual .gitignore. For a
larger one it is copied, each copy's files with a line of their own so that none is stored once for all.
Each side runs in a process of its own. A later command changes one file, and needs a look before and after.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

IGNORED = "__pycache__/ *.py[cod] *.so build/ dist/ *.egg-info/ .venv/ .env .coverage *.log node_modules/"


def make_tree(root: Path, files: int, copies: int) -> int:
    import langchain_core

    source = Path(langchain_core.__file__).parents[1]
    size = 0
    for path in islice(sorted(source.rglob("*.py")), files):
        for copy in range(copies):
            target = root / str(copy) / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            size += target.write_bytes(path.read_bytes() + b"# %d\n" % copy)
    (root / ".gitignore").write_text(IGNORED.replace(" ", "\n"))
    return size


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU, children included."""

    def cpu() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    began, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - began, cpu() - used


def measure(side: str, root: Path, spare: Path) -> dict[str, float]:
    if side == "git":
        subprocess.run(["git", "init", "-q", "--bare", spare], check=True)
        add = ["git", "--git-dir", spare, "--work-tree", root, "add", "-A"]
        before = after = lambda: subprocess.run(add, check=True)
    else:
        from benthic import Journal
        from benthic._files.files import Files
        from benthic.backends import LocalShellBackend
        from benthic.journal._commands import CommandWatch
        from benthic.journal._places import workspace_of
        from benthic.journal._records import Record

        files, journal = Files(LocalShellBackend(root)), Journal(spare, commands=True, max_files=60_000)
        watch, records = CommandWatch(journal, "1", files, workspace_of(files)), []

        def before() -> None:
            records.append(Record(str(len(records)), "done", "", time.time()))
            watch.end_abandoned()
            watch.begin(records[-1])

        def after() -> None:
            watch.end(records[-1])
            assert records[-1].uncovered is None and len(records[-1].changes) == 1

    def command() -> None:
        before()
        (root / "changed").write_text(str(time.time()))
        after()

    who = resource.RUSAGE_CHILDREN if side == "git" else resource.RUSAGE_SELF
    at_rest = resource.getrusage(who).ru_maxrss if side != "git" else 0
    first = timed(before)
    later = [timed(command) for _ in range(7)]
    return {
        "first (s)": first[0],
        "first, CPU (s)": first[1],
        "later (ms)": statistics.median(each[0] for each in later) * 1000,
        "later, CPU (ms)": statistics.median(each[1] for each in later) * 1000,
        "memory added (MB)": (resource.getrusage(who).ru_maxrss - at_rest) / 1024,
        "stored (MB)": sum(path.stat().st_size for path in spare.rglob("*") if path.is_file()) / 2**20,
    }


def main() -> None:
    if sys.argv[1:2] == ["--side"]:
        print(json.dumps(measure(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 5])
    options = parser.parse_args()
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "tree")
            size = make_tree(root, options.files, copies)
            count = sum(len(names) for _, _, names in os.walk(root))
            print(
                f"{count:,} files, {size / 2**20:.0f} MB, at a load of {os.getloadavg()[0]:.0f}", flush=True
            )
            for side in ("benthic", "git"):
                command = [sys.executable, __file__, "--side", side, root, Path(scratch, side)]
                found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
                print(
                    f"  {side}:",
                    "; ".join(f"{name} {value:.1f}" for name, value in found.items()),
                    flush=True,
                )


if __name__ == "__main__":
    main()
