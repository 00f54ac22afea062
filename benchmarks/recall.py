"""Scores SessionIndex on labelled questions, beside SQLite FTS5 (porter, bm25, the words ORed)."""

import re
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing
from statistics import mean
from typing import NamedTuple

from benthic.memory.index import LocalModels, SessionIndex


class History(NamedTuple):
    user: str
    threads: list  # of (thread id, time, messages)
    questions: list  # of (text, group, ids of the messages that hold the evidence)


class Fts5:
    """One user's messages. A speaker's name is indexed with the text."""

    def __init__(self, history):
        self.database = sqlite3.connect(":memory:")
        self.database.execute("CREATE VIRTUAL TABLE m USING fts5(id UNINDEXED, text, tokenize=porter)")
        for _, _, messages in history.threads:
            rows = [(each["id"], f"{each.get('name', '')} {each['content']}") for each in messages]
            self.database.executemany("INSERT INTO m VALUES (?, ?)", rows)

    def search(self, query, limit):
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        rows = self.database.execute("SELECT id FROM m WHERE m MATCH ? ORDER BY rank LIMIT ?", (words, limit))
        return [message_id for (message_id,) in rows]

    def close(self):
        self.database.close()


def add_arguments(parser):
    parser.add_argument("--models", action="store_true", help="local embeddings and reranking")
    parser.add_argument("--embeddings-only", action="store_true")
    parser.add_argument("--where", help="an empty Postgres database (default: SQLite in a temporary folder)")
    parser.add_argument("--limit", type=int, default=10, help="how many hits count")


def report(histories, args):
    """Print the share of each question's evidence that is among the hits, averaged by group."""
    models = None
    if args.models:
        models = LocalModels()
    elif args.embeddings_only:
        models = LocalModels(reranker=None)
    ours, theirs = defaultdict(list), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(SessionIndex(args.where or folder, models=models)) as index,
    ):
        for history in histories:
            for thread_id, at, messages in history.threads:
                index.add(history.user, thread_id, messages, at=at)
            with closing(Fts5(history)) as fts5:
                for question, group, evidence in history.questions:
                    found = [hit.message_id for hit in index.search(history.user, question, args.limit)]
                    baseline = fts5.search(question, args.limit)
                    for key in {history.user, group, "all"}:
                        ours[key].append(len(evidence.intersection(found)) / len(evidence))
                        theirs[key].append(len(evidence.intersection(baseline)) / len(evidence))
    print(f"{f'recall@{args.limit}':20} Benthic   FTS5  questions")
    for key in sorted(ours):
        print(f"{key:20} {100 * mean(ours[key]):7.1f} {100 * mean(theirs[key]):6.1f} {len(ours[key]):10}")
