"""Recall of SessionIndex on long technical conversations with an assistant, model-written and model-labelled.

    python benchmarks/assistant_chats.py [--limit N] [--models | --embeddings-only] [--where URL]

Each file in conversations/ is one project of the same user. An exchange there is [id, the user's turn, the
answer, a paragraph of general advice]. A reply is the answer and its advice, padded to about 3,800 characters
with the advice of other exchanges of that project. So replies are full of words on the subject that answer
nothing, as real ones are, but they repeat each other more. A question is [text, the ids of its evidence],
where "id" is the user's turn and "id/reply" the reply.
"""

import argparse
import random
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

from recall import History, add_arguments, report

REPLY_LENGTH = 3_800


def reply(answer, advice, other_advice, shuffler):
    paragraphs = [answer, advice]
    for paragraph in shuffler.sample(other_advice, len(other_advice)):
        if sum(map(len, paragraphs)) + len(paragraph) / 2 < REPLY_LENGTH:
            paragraphs.insert(shuffler.randint(0, len(paragraphs)), paragraph)
    return "\n\n".join(paragraphs)


def group(evidence):
    replies = sum(message_id.endswith("/reply") for message_id in evidence)
    if replies == len(evidence):
        return "in replies"
    return "in both" if replies else "in the user's turns"


def history():
    shuffler = random.Random(0)
    threads, questions = [], []
    for path in sorted(Path(__file__).with_name("conversations").glob("*.toml")):
        project = tomllib.loads(path.read_text(encoding="utf-8"))
        all_advice = [exchange[3] for thread in project["threads"] for exchange in thread]
        for number, thread in enumerate(project["threads"]):
            messages = []
            for name, turn, answer, advice in thread:
                text = reply(answer, advice, [other for other in all_advice if other != advice], shuffler)
                messages.append({"role": "user", "id": f"{path.stem}/{name}", "content": turn})
                messages.append({"role": "assistant", "id": f"{path.stem}/{name}/reply", "content": text})
            threads.append((f"{path.stem}-{number}", datetime(2025, 3, 1) + timedelta(60 * number), messages))
        for question, names in project["questions"]:
            evidence = {f"{path.stem}/{name}" for name in names.split()}
            questions.append((question, group(evidence), evidence))
    return History("all", threads, questions)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    report([history()], parser.parse_args())


if __name__ == "__main__":
    main()
