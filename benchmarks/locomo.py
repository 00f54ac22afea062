"""Recall of SessionIndex on LoCoMo (Maharana et al., 2024; CC BY-NC 4.0, so it isn't in this repository).

    python benchmarks/locomo.py PATH/locomo10.json [--models | --embeddings-only] [--where URL]

A conversation is a user, a session a thread, and a turn a message. The query is the question as written.
A question of categories 1 to 4 scores the share of its evidence turns that are among the top ten hits.
"""

import argparse
import json
import re
from datetime import datetime
from pathlib import Path

from recall import History, add_arguments, report


def message(turn):
    text = f"{turn['text']} {turn.get('blip_caption', '')}".strip()
    return {"role": "user", "id": turn["dia_id"], "name": turn["speaker"], "content": text}


def history(sample):
    conversation = sample["conversation"]
    threads = []
    for session, turns in conversation.items():
        if re.fullmatch(r"session_\d+", session):
            at = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
            threads.append((session, at, [message(turn) for turn in turns]))
    ids = {each["id"] for _, _, messages in threads for each in messages}
    questions = []
    for item in sample["qa"]:
        cited = re.findall(r"D:?(\d+):(\d+)", " ".join(item.get("evidence", [])))  # a few are malformed
        evidence = {f"D{int(session)}:{int(turn)}" for session, turn in cited} & ids
        if item["category"] <= 4 and evidence:
            questions.append((item["question"], f"category {item['category']}", evidence))
    return History(sample["sample_id"], threads, questions)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    add_arguments(parser)
    args = parser.parse_args()
    report(map(history, json.loads(args.path.read_bytes())), args)


if __name__ == "__main__":
    main()
