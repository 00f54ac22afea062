"""Taking rewound messages out of search and of the job queue, and putting them back if they are redone.

What was taken waits in `benthic_rewound`, a row for each rewind, until the thread's next turn.
"""

import json
import time
from collections.abc import Collection
from dataclasses import asdict

from benthic.memory._storage.database import Database
from benthic.memory._storage.jobs import enqueue, withdraw
from benthic.memory._storage.tables import reading, writing
from benthic.memory.index import SessionIndex

_OF_THREAD = "FROM benthic_rewound WHERE user_id = ? AND thread_id = ?"


def set_aside(database: Database, index: SessionIndex, user: str, thread: str, message_ids: set[str]) -> None:
    """Take out these messages, and all that the index has of the thread after the first of them."""
    indexed = index.read(user, thread)
    start = min((each.position for each in indexed if each.message_id in message_ids), default=len(indexed))
    messages = [{**asdict(each), "at": each.at.isoformat()} for each in indexed if each.position >= start]
    with writing(database, user) as rows:
        jobs = withdraw(rows.tx, user, thread, message_ids)
        if messages or jobs:
            data = json.dumps({"ids": sorted(message_ids), "messages": messages, "jobs": jobs})
            query = "INSERT INTO benthic_rewound (user_id, thread_id, data) VALUES (?, ?, ?)"
            rows.tx.run(query, user, thread, data)
    if messages:
        index.forget_thread(user, thread, start=start)


def restore(
    database: Database,
    index: SessionIndex,
    user: str,
    thread: str,
    message_ids: Collection[str],
    *,
    final: bool,
) -> None:
    """Put back, with their dates, the rewinds whose messages are in the thread again.

    If `final`, the other rewinds can no longer be redone, and what they set aside is deleted.
    """
    with reading(database, user) as rows:
        # The latest rewind took the earliest messages.
        rewinds = rows.tx.all(f"SELECT id, data {_OF_THREAD} ORDER BY id DESC", user, thread)
    for number, text in rewinds:
        data = json.loads(text)
        redone = any(message_id in message_ids for message_id in data["ids"])
        if redone:
            index.import_messages(user, data["messages"])
        if not (redone or final):
            continue
        with writing(database, user) as rows:
            deleted = rows.tx.run(f"DELETE {_OF_THREAD} AND id = ?", user, thread, number)
            if deleted and redone:
                for job in data["jobs"]:
                    enqueue(
                        rows.tx, job["kind"], user, thread, job["project"], job["records"], 1, time.time()
                    )
