"""What searching and adding a turn cost, with 10,000 messages stored and with 1,000,000, across 100 users.

    python benchmarks/search_scale.py [--postgres] [--keep FOLDER] [--messages N] [--users N]
                                      [--reply-words N]

Messages are synthetic: 8 to 40 words of a 30,000-word vocabulary with Zipf's distribution, in threads of 100.
The commonest words are English function words. A query has eight words drawn the same way. Three users'
messages are added through the index, and the other users get copies of their rows, which saves minutes.
With --keep the databases stay for the next run.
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
from benthic.memory.index._records import SCHEMA

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices(string.ascii_lowercase, k=RANDOM.randint(3, 9))) for _ in range(30_000)]
WORDS[:12] = ["the", "to", "and", "a", "of", "you", "it", "that", "in", "for", "with", "this"]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
THREAD = 100
ORIGINALS = 3
COLUMNS = {
    "benthic_entries": "block, bucket, data",
    "benthic_messages": (
        "number, thread, previous, thread_id, message_id, role, text, at, utc_offset, position"
    ),
}


def text(words):
    return " ".join(RANDOM.choices(WORDS, cum_weights=ZIPF, k=words))


def messages(count, reply_words):
    made = []
    for role in ("user", "assistant") * (count // 2):
        words = RANDOM.randint(8, 40)
        if role == "assistant" and reply_words:
            words = reply_words
        made.append({"role": role, "id": str(uuid.uuid4()), "content": text(words)})
    return made


def load(index, users, size, reply_words):
    for number in range(users):
        user = f"user{number}"
        if index.read(user, "thread0", limit=1):
            continue
        if number < ORIGINALS:
            count = size // users // THREAD
            threads = [(f"thread{n}", messages(THREAD, reply_words)) for n in range(count)]
            cpu = sum(timed(index.add, user, *thread)[1] for thread in threads)
            print(f"added {count * THREAD:,} messages in {cpu:.1f} s of CPU", flush=True)
            continue
        with index._database.write(SCHEMA, user) as tx:
            for table, columns in COLUMNS.items():
                copy = f"INSERT INTO {table} (user_id, {columns}) SELECT ?, {columns} FROM {table}"
                tx.run(f"{copy} WHERE user_id = ?", user, f"user{number % ORIGINALS}")


def timed(function, *args):
    """Seconds on the clock, and seconds of this thread's CPU, which leave out a database server's."""
    wall, cpu = time.perf_counter(), time.thread_time()
    function(*args)
    return time.perf_counter() - wall, time.thread_time() - cpu


def measure(indexes, users, reply_words):
    """The sizes take turns, so that whatever else the machine does affects both alike."""
    times = {(size, what): [] for what in ("search", "add a turn") for size in indexes}
    for _ in range(300):
        user = f"user{RANDOM.randrange(users)}"
        for size, index in indexes.items():
            times[size, "search"].append(timed(index.search, user, text(8)))
            times[size, "add a turn"].append(timed(index.add, user, "thread0", messages(2, reply_words)))
    for (size, what), pairs in times.items():
        for clock, seconds in zip(("wall", "CPU"), zip(*pairs, strict=True), strict=True):
            cuts = [1000 * cut for cut in quantiles(seconds, n=20)]
            print(f"{what:10} {size:9,} messages, {clock:4}: p50 {cuts[9]:5.1f} ms, p95 {cuts[18]:5.1f} ms")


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
    parser.add_argument("--reply-words", type=int, default=0, help="the length of every second message")
    args = parser.parse_args()
    RANDOM.seed()  # or a second run would repeat the text of the first
    with ExitStack() as stack:
        folder = (args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if not args.keep:
            folder.chmod(0o711)  # for root, the server runs as another user
        where = stack.enter_context(postgres(folder / "postgres")) if args.postgres else folder.joinpath
        indexes = {}
        for size in sorted({10_000, args.messages}):
            name = f"m{size}_u{args.users}_r{args.reply_words}"
            indexes[size] = stack.enter_context(closing(SessionIndex(where(name))))
            load(indexes[size], args.users, size, args.reply_words)
        measure(indexes, args.users, args.reply_words)


if __name__ == "__main__":
    main()
