"""Answer a question about a SQLite database, which the agent can read and can't change.

    python examples/sql_analyst.py "Which region sold most?" shop.db --model anthropic:claude-sonnet-4-6

The limits are in the tool, where the model can't talk its way past them. A query that fails raises, and
Benthic gives the error to the model, which can then correct its SQL. A long result goes to a file in the
agent's state, which the model can search and page through.
"""

import argparse
import csv
import io
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from benthic import Budget, create_deep_agent

MAX_ROWS = 1000
MAX_SECONDS = 10
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}

PROMPT = """You are a data analyst with a SQLite database. Read its schema first.
Let SQL do the arithmetic, and look for nulls and duplicates before you trust a total.
Answer with the figures, and the query that gave them."""


def allow_only_reading(action, *_):
    # A read-only connection would still let ATTACH and VACUUM INTO reach other files.
    return sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY


def build(model, database: Path):
    def run_query(sql: str) -> str:
        """Run one SELECT statement, and get its rows as CSV."""
        # Each call has its own connection, since the calls of one reply run in parallel.
        with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            deadline = time.monotonic() + MAX_SECONDS
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            connection.set_authorizer(allow_only_reading)
            cursor = connection.execute(sql)
            rows = cursor.fetchmany(MAX_ROWS + 1)
            header = [column[0] for column in cursor.description]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([header, *rows[:MAX_ROWS]])
        if len(rows) > MAX_ROWS:
            text.write(f"Only the first {MAX_ROWS} rows are shown. Filter or aggregate.")
        return text.getvalue()

    def read_schema() -> str:
        """Get the definition of every table and view."""
        return run_query("SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')")

    return create_deep_agent(
        model, tools=[read_schema, run_query], system_prompt=PROMPT, budget=Budget(max_model_calls=40)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("database", type=Path)
    parser.add_argument("--model", help="by default, chosen by your API key")
    args = parser.parse_args()
    if not args.database.is_file():
        parser.error(f"{args.database} is not a file")

    result = build(args.model, args.database).invoke({"messages": args.question})
    if result["stop_reason"]:
        sys.exit(f"Stopped early ({result['stop_reason']}).")
    print(result["messages"][-1].text)


if __name__ == "__main__":
    main()
