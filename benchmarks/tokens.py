"""The simulated input bill of one fixed coding run, on Benthic and on deepagents.

    python -m benchmarks.tokens [--steps 200] [--recalls 0.1 ...] [--deepagents PYTHON]

Each library's default agent runs in a process of its own, with the real Anthropic client, against a loopback
server that plays a scripted model and prices each request as a prefix cache would.
"""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.tokens_run import DONE, MARK, Player, plan
from tests.support.prefix_cache import PrefixCache
from tests.support.providers import ModelServer

HERE = Path(__file__).parent
COLUMNS = ["Recalls", "Library", "Requests", "Refetches", "Summaries", "Largest", "Sent", "Cache writes"]
COLUMNS += ["Billed", "Saving"]


def replay(library, python, steps, recalls):
    """The cache that priced the run, the model that played it, and the files that it left."""
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        for source in Path(sysconfig.get_path("stdlib")).glob("*.py"):
            shutil.copyfile(source, tree / source.name)
        player, cache = Player(plan(tree, steps, recalls)), PrefixCache()
        with ModelServer(player, usage=cache) as server:
            command = [python, "-P", HERE / "tokens_agent.py", library, server.url, folder]
            ran = subprocess.run(command, capture_output=True, text=True, check=False)
        if ran.stdout.strip() != DONE or not player.finished:
            raise SystemExit(f"{library} did not finish the run:\n{ran.stdout}{ran.stderr[-3000:]}")
        files = {path.name: path.read_bytes() for path in tree.glob("*.py")}
    edits = sum(step.tool == "edit_file" for step in player.steps)
    if sum(content.count(f":{MARK}\n".encode()) for content in files.values()) != edits:
        raise SystemExit(f"{library} did not make all {edits} edits.")
    return cache, player, files


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--recalls",
        type=float,
        nargs="+",
        default=[0.1, 0, 0.3],
        help="the share of steps that need a result picked from the whole run so far",
    )
    parser.add_argument(
        "--deepagents", default=HERE.parent / ".tools/deepagents/bin/python", help="its Python"
    )
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for recalls in options.recalls:
        theirs = replay("deepagents", options.deepagents, options.steps, recalls)
        ours = replay("benthic", sys.executable, options.steps, recalls)
        if ours[2] != theirs[2]:
            raise SystemExit("The two runs left different files.")
        for library, (cache, player, _) in (("deepagents", theirs), ("Benthic", ours)):
            sent = [usage.input for usage in cache.usages]
            counts = [len(sent), player.refetches, player.summaries, max(sent), sum(sent)]
            counts += [sum(usage.cache_write for usage in cache.usages), round(cache.bill)]
            saving = f"{1 - cache.bill / theirs[0].bill:.1%}" if library == "Benthic" else ""
            print(
                f"| {recalls:.0%} | {library} | {' | '.join(f'{n:,}' for n in counts)} | {saving} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
