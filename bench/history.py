"""A long history, made of copies of a real job's rows: to run a million jobs would take an hour."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

# What differs in the copy that has the id `n`.
COPIES = {
    "submissions": {"id": "n", "last_job": "n", "idempotency_key": "lower(hex(randomblob(16)))"},
    "jobs": {
        "id": "n",
        "submission": "n",
        "finished_at": "finished_at - ?1 + n",
        "record": "json_set(record, '$.batch.first', n, '$.batch.last', n)",
    },
    "ended_attempts": {"id": "lower(hex(randomblob(8)))", "job": "n"},
}


def multiply(database: Path, jobs: int) -> None:
    """It has one finished job, and no daemon."""
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        for table, changes in COPIES.items():
            columns = ", ".join(
                changes.get(row[1], row[1]) for row in connection.execute(f"PRAGMA table_info({table})")
            )
            numbers = "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1)"
            connection.execute(f"{numbers} INSERT INTO {table} SELECT {columns} FROM numbers, {table}", [jobs])
        connection.execute("UPDATE meta SET last_job = ?1, job_count = ?1", [jobs])
        connection.commit()
