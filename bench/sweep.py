"""Measures how long the largest sweep takes to be accepted, and what it does to other commands. Run it through
scripts/bench."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from queues import mib, trainyard

JOBS = 100_000
LIMIT_MS = 2000
ROUNDS = 5


def measure(binary: str, parent: str | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=parent) as folder, trainyard("sweep", binary, Path(folder), {}) as queue:
        values = ",".join(map(str, range(10)))
        sweep = ["--name", "big", "--sweep", f"a={values}", "--sweep", f"b={values}", "--array", f"1-{JOBS // 100}"]
        figures = {"accepted, ms": queue.timed_ms(binary, "submit", *sweep, "--shell", "sleep 600 # {{a}} {{b}}")}
        status = json.loads(queue.run(binary, "daemon", "status", "--json"))
        if status["queued"] + status["running"] != JOBS:
            sys.exit(f"not all jobs are there: {status}")
        figures["daemon, MiB"] = mib(status["pid"], "Pss")
        figures["ls, ms"] = queue.timed_ms(binary, "ls")
        figures["why for the last, ms"] = queue.timed_ms(binary, "why", str(JOBS))
        figures["a further submit, ms"] = queue.timed_ms(binary, "submit", "--hold", "--", "true")
        figures["cancel of all, ms"] = queue.timed_ms(binary, "cancel", "@big")
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--dir", help="where the state folder goes")
    arguments = parser.parse_args()
    rounds = [measure(arguments.binary, arguments.dir) for _ in range(ROUNDS)]
    print(f"A sweep of {JOBS} jobs, from the command to its last id (limit {LIMIT_MS} ms), over {ROUNDS} rounds:")
    for name in rounds[0]:
        figures = [one[name] for one in rounds]
        print(f"  {name:22} median {statistics.median(figures):7.1f}   most {max(figures):7.1f}")
    sys.exit(max(one["accepted, ms"] for one in rounds) >= LIMIT_MS)


if __name__ == "__main__":
    main()
