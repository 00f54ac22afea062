"""Recall@10 of SessionIndex on LoCoMo (Maharana et al., 2024; CC BY-NC 4.0, so it isn't in this repository).

    python benchmarks/locomo.py PATH/locomo10.json [--models | --embeddings-only] [--where URL]

A conversation is a user, a session a thread, and a turn a message. The query is the question as written.
A question of categories 1 to 4 scores the share of its evidence turns that are among the top ten hits.
"""

import argparse
import json
import re
import tempfile
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import mean, median

from benthic.memory.index import LocalModels, SessionIndex


def load(index, user, conversation):
    """Index a conversation, and return the ids of its turns."""
    ids = set()
    for session, turns in conversation.items():
        if re.fullmatch(r"session_\d+", session):
            at = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
            messages = [
                {
                    "role": "user",
                    "id": turn["dia_id"],
                    "name": turn["speaker"],
                    "content": f"{turn['text']} {turn.get('blip_caption', '')}".strip(),
                }
                for turn in turns
            ]
            index.add(user, session, messages, at=at)
            ids.update(turn["dia_id"] for turn in turns)
    return ids


def questions(sample, ids):
    for item in sample["qa"]:
        cited = re.findall(r"D:?(\d+):(\d+)", " ".join(item.get("evidence", [])))  # a few are malformed
        evidence = {f"D{int(session)}:{int(turn)}" for session, turn in cited} & ids
        if item["category"] <= 4 and evidence:
            yield item["question"], item["category"], evidence


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--models", action="store_true", help="local embeddings and reranking")
    parser.add_argument("--embeddings-only", action="store_true")
    parser.add_argument("--where", help="an empty Postgres database (default: SQLite in a temporary folder)")
    args = parser.parse_args()
    models = LocalModels() if args.models else LocalModels(reranker=None) if args.embeddings_only else None

    recalls, seconds = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        index = SessionIndex(args.where or folder, models=models)
        for sample in json.loads(args.path.read_bytes()):
            user = sample["sample_id"]
            for question, category, evidence in questions(sample, load(index, user, sample["conversation"])):
                start = time.perf_counter()
                found = {hit.message_id for hit in index.search(user, question, limit=10)}
                seconds.append(time.perf_counter() - start)
                for group in (user, f"category {category}", "all"):
                    recalls[group].append(len(found & evidence) / len(evidence))
        index.close()
    for group, values in sorted(recalls.items()):
        print(f"{group:12} {100 * mean(values):5.1f}  ({len(values)} questions)")
    print(f"median search: {1000 * median(seconds):.1f} ms")


if __name__ == "__main__":
    main()
