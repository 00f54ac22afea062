"""Runs the same work on Benthic and on deepagents, and prints the ratios.

    python benchmarks/run.py [ROW ...] [--scale 10] [--save results.json]

The two sides alternate, each measurement in a new process, and each side's best figure counts.
docs/performance.md describes the rows. The token bill is apart: python -m benchmarks.tokens
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from rows import ROWS

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".tools/deepagents"
PYTHONS = {"benthic": sys.executable, "deepagents": ENVIRONMENT / "bin/python"}
ENOUGH_SECONDS = 20  # a row that has taken this long gets no further round


class UnfinishedError(Exception):
    pass


def install_deepagents():
    if not any(ENVIRONMENT.glob("lib/*/site-packages/deepagents")):
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        framework = ("langchain", "langchain-core", "langgraph", "langgraph-checkpoint-sqlite")
        # The SQLite store imports orjson without declaring it.
        packages = ["deepagents==0.7.32", "orjson", *(f"{name}=={version(name)}" for name in framework)]
        subprocess.run([PYTHONS["deepagents"], "-m", "pip", "install", "--quiet", *packages], check=True)


def measure(library, work, size, given, options):
    # Both sides keep their bytecode, as installed packages do, and neither is traced.
    unset = ("PYTHONDONTWRITEBYTECODE", "LANGSMITH_", "LANGCHAIN_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    variables["BENCH_BARE_MODEL"] = "1" if options.bare_model else ""
    with tempfile.TemporaryDirectory() as scratch:
        command = [PYTHONS[library], HERE / "measure.py", library, work, str(size), given or scratch]
        try:
            ran = subprocess.run(
                command, capture_output=True, text=True, timeout=options.limit, env=variables, check=False
            )
        except subprocess.TimeoutExpired:
            raise UnfinishedError(f"stopped after {options.limit} s") from None
    if ran.returncode:
        raise UnfinishedError(f"failed: {ran.stderr.strip().splitlines()[-1:] or ran.returncode}")
    return json.loads(ran.stdout)


def input_of(row, size, folder):
    if row.prepare is None:
        return None
    given = folder / f"{row.prepare.__name__}-{size}"
    if not given.exists():
        given.mkdir()
        row.prepare(given, size)
    return given


def run_row(row, size, given, options):
    """Each side's figures of each round, or for a side that didn't finish, why."""
    sides = {"benthic": ("benthic", row.work)}
    if row.rival and not (options.alone and row.rival == "deepagents"):
        sides["other"] = ("deepagents", row.work) if row.rival == "deepagents" else ("benthic", row.rival)
    sides |= {work.split(".")[1]: ("benthic", work) for work in (row.floors if options.scale == 1 else ())}
    rounds, began = {side: [] for side in sides}, time.monotonic()
    for _ in range(options.rounds):
        for side, (library, work) in sides.items():
            try:
                if isinstance(rounds[side], list):
                    rounds[side].append(measure(library, work, size, given, options))
            except UnfinishedError as reason:
                rounds[side] = str(reason)
        if time.monotonic() - began > ENOUGH_SECONDS * options.rounds / 3:
            break
    found = {each.get("found") for side in rounds.values() if isinstance(side, list) for each in side}
    if len(found) > 1:
        raise SystemExit(f"The two sides of {row.work} found different numbers of lines: {found}")
    return rounds


def summarize(figure, size, rounds):
    is_rate = figure.key.endswith("/s")
    best = {
        side: (max if is_rate else min)(each[figure.key] for each in runs) if isinstance(runs, list) else runs
        for side, runs in rounds.items()
    }
    ours, theirs = best.pop("benthic"), best.pop("other", "")
    gain = holds = None
    if not isinstance(ours, str):
        if ours and theirs and not isinstance(theirs, str):
            gain = ours / theirs if is_rate else theirs / ours
        if figure.most:
            holds = ours <= figure.most
        elif figure.gain and gain:
            holds = gain >= figure.gain
    return {
        "work": figure.label.format(size=f"{size:,}"),
        "unit": figure.key.split()[-1],
        "benthic": ours,
        "other": theirs,
        "gain": gain,
        "goal": figure.gain,
        "most": figure.most,
        "holds": holds,
        "floors": best,
    }


def show(line):
    def amount(value):
        return value if isinstance(value, str) else f"{value:,.{2 if value < 100 else 0}f} {line['unit']}"

    gain = f"{line['gain']:,.2f}x" if line["gain"] else ""
    goal = f"{line['goal']:.3g}x" if line["goal"] else f"at most {line['most']:,}" if line["most"] else ""
    verdict = {True: " holds", False: " SHORT", None: ""}[line["holds"]]
    print(
        f"| {line['work']} | {amount(line['benthic'])} | {amount(line['other'])} | {gain} | {goal}{verdict} |"
    )
    for name, value in line["floors"].items():
        print(f"| floor: {name.replace('_', ' ')} | {amount(value)} | | | |")
    sys.stdout.flush()


def save(lines, path):
    """Rows that weren't run keep the figures that the file has."""
    ran = {line["row"] for line in lines}
    earlier = json.loads(path.read_text()) if path.exists() else []
    kept = [line for line in earlier if line["row"] in ROWS and line["row"] not in ran]
    in_order = sorted(kept + lines, key=lambda line: list(ROWS).index(line["row"]))
    path.write_text(json.dumps(in_order, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(ROWS)}")
    parser.add_argument("--scale", type=int, default=1, help="multiply each row's size")
    parser.add_argument("--rounds", type=int, default=3, help="slow rows get fewer")
    parser.add_argument("--limit", type=int, default=120, help="seconds after which a side is stopped")
    parser.add_argument("--bare-model", action="store_true", help="a model that ignores the tools' schemas")
    parser.add_argument("--alone", action="store_true", help="leave deepagents out")
    parser.add_argument("--save", type=Path, help="renew these rows in a JSON file, for chart.py")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}. The rows are {', '.join(ROWS)}.")
    install_deepagents()
    print("| Work | Benthic | deepagents | Gain | Goal |\n|---|---|---|---|---|", flush=True)
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.rows or [name for name, row in ROWS.items() if row.grows or options.scale == 1]:
            row, size = ROWS[name], ROWS[name].size * options.scale
            rounds = run_row(row, size, input_of(row, size, Path(folder)), options)
            for figure in row.figures:
                lines.append({"row": name, **summarize(figure, size, rounds)})
                show(lines[-1])
    if options.save:
        save(lines, options.save)
    if any(isinstance(line["benthic"], str) for line in lines):
        raise SystemExit("Benthic did not finish every row.")


if __name__ == "__main__":
    main()
