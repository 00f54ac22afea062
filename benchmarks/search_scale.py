"""What searching and adding a turn cost, with 10,000 messages stored and with 1,000,000, across 100 users.

    python benchmarks/search_scale.py [--postgres | --where URL] [--messages N] [--users N]

Messages are synthetic: 8 to 40 words of a 30,000-word vocabulary with Zipf's distribution, in threads of 100.
A query has six words drawn the same way, so most have one that nearly every message has too.
"""

import argparse
import random
import string
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from statistics import quantiles

from benthic.memory.index import SessionIndex

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices(string.ascii_lowercase, k=RANDOM.randint(3, 9))) for _ in range(30_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
THREAD = 100


def text(words):
    return " ".join(RANDOM.choices(WORDS, cum_weights=ZIPF, k=words))


def messages(count):
    return [
        {
            "role": ("user", "assistant")[n % 2],
            "id": f"{RANDOM.getrandbits(64):x}",
            "content": text(RANDOM.randint(8, 40)),
        }
        for n in range(count)
    ]


def timed(function, calls):
    times = []
    for args in calls:
        start = time.perf_counter()
        function(*args)
        times.append(1000 * (time.perf_counter() - start))
    cuts = quantiles(times, n=20)
    return f"p50 {cuts[9]:5.1f} ms, p95 {cuts[18]:5.1f} ms"


def measure(index, users, sizes):
    threads = 0
    for size in sizes:
        start = time.perf_counter()
        while threads * THREAD < size:
            index.add(f"user{threads % users}", f"thread{threads // users}", messages(THREAD))
            threads += 1
        print(f"{size:,} messages (loaded in {time.perf_counter() - start:.0f} s)")
        someone = [f"user{RANDOM.randrange(users)}" for _ in range(400)]
        print("  search    ", timed(index.search, [(user, text(6)) for user in someone]))
        print(
            "  add a turn", timed(index.add, [(user, "thread0", messages(2)) for user in someone]), flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true", help="start a throwaway Postgres on loopback")
    parser.add_argument("--where", help="an empty directory or Postgres database")
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=100)
    args = parser.parse_args()
    with ExitStack() as stack:
        where = args.where or stack.enter_context(tempfile.TemporaryDirectory())
        if args.postgres:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.support.services import Postgres

            server = Postgres()
            stack.callback(server.close)
            where = server.new_database()
        index = SessionIndex(where)
        stack.callback(index.close)
        measure(index, args.users, [10_000, args.messages])


if __name__ == "__main__":
    main()
