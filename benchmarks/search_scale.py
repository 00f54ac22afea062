"""What searching and adding a turn cost, with 10,000 messages stored and with 1,000,000, across 100 users.

    python benchmarks/search_scale.py [--postgres] [--keep FOLDER] [--messages N] [--users N]

Messages are synthetic: 8 to 40 words of a 30,000-word vocabulary with Zipf's distribution, in threads of 100.
A query has six words drawn the same way, so most have one that nearly every message has too.
Loading takes minutes. With --keep the databases stay, and the next run loads only what they lack.
"""

import argparse
import random
import shutil
import string
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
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
            "id": str(uuid.uuid4()),
            "content": text(RANDOM.randint(8, 40)),
        }
        for n in range(count)
    ]


def load(index, users, size):
    """Add the threads that the index lacks, taking the users in turn."""
    threads = [(f"user{n % users}", f"thread{n // users}") for n in range(size // THREAD)]
    missing = [thread for thread in threads if not index.read(*thread, limit=1)]
    seconds = sum(timed(index.add, *thread, messages(THREAD)) for thread in missing)
    if missing:
        print(f"added {len(missing) * THREAD:,} messages in {seconds:.0f} s", flush=True)


def timed(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def measure(indexes, users):
    """The sizes take turns, so that whatever else the machine does affects both alike."""
    times = {(size, what): [] for what in ("search", "add a turn") for size in indexes}
    for _ in range(400):
        user = f"user{RANDOM.randrange(users)}"
        for size, index in indexes.items():
            times[size, "search"].append(timed(index.search, user, text(6)))
            times[size, "add a turn"].append(timed(index.add, user, "thread0", messages(2)))
    for (size, what), seconds in times.items():
        cuts = quantiles(seconds, n=20)
        print(f"{what:10} {size:9,} messages: p50 {1000 * cuts[9]:5.1f} ms, p95 {1000 * cuts[18]:5.1f} ms")


@contextmanager
def postgres(folder):
    """A server on loopback whose data is in `folder`. Yields a function from a name to a database's URL."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    import psycopg

    from tests.support.services import Postgres

    def database(name):
        url = f"postgresql://postgres@127.0.0.1:{server.port}"
        with psycopg.connect(url, autocommit=True) as connection, suppress(psycopg.errors.DuplicateDatabase):
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    server = Postgres()
    server.stop()
    if folder.exists():
        shutil.rmtree(server.folder)
    else:
        shutil.move(server.folder, folder)
    server.folder = str(folder)
    server.start()
    try:
        yield database
    finally:
        server.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true", help="start a Postgres on loopback")
    parser.add_argument("--keep", type=Path, help="a folder for the databases (default: a temporary one)")
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=100)
    args = parser.parse_args()
    RANDOM.seed()  # or a second run would repeat the text of the first
    with ExitStack() as stack:
        folder = (args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if not args.keep:
            folder.chmod(0o711)  # for root, the server runs as another user
        where = stack.enter_context(postgres(folder / "postgres")) if args.postgres else folder.joinpath
        indexes = {}
        for size in (10_000, args.messages):
            indexes[size] = stack.enter_context(closing(SessionIndex(where(f"m{size}_u{args.users}"))))
            load(indexes[size], args.users, size)
        measure(indexes, args.users)


if __name__ == "__main__":
    main()
