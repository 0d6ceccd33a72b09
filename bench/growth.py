"""Measures each kind of work at a usual size and at ten times that. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from queues import mib, trainyard

# Ten, and some room for noise.
MAX_RATIO = 15
# The quickest counts, since a busy host only ever adds time.
ROUNDS = 3
# Each has its usual size, and lines for a shell of which the last is timed.
WORK: dict[str, tuple[int, Callable[[int], list[str]]]] = {
    "jobs of a sweep, submitted": (10_000, lambda n: [f"$TY submit --hold --array 1-{n} -- true"]),
    "the same, cancelled": (10_000, lambda n: [f"$TY submit --hold --array 1-{n} -- true", f"$TY cancel 1-{n}"]),
    "the same, listed": (10_000, lambda n: [f"$TY submit --hold --array 1-{n} -- true", "$TY ls --all"]),
    "the same, compared": (1000, lambda n: [f"$TY submit --hold --array 1-{n} -- true", f"$TY compare 1-{n}"]),
    "the same, pruned": (
        10_000,
        lambda n: [f"$TY submit --hold --array 1-{n} -- true; $TY cancel @true", "$TY prune @true"],
    ),
    "jobs of a sweep, run": (200, lambda n: [f"$TY submit --cwd / --array 1-{n} -- true; $TY wait @true"]),
    "points, read and exported": (
        100_000,
        lambda n: [f"$TY run -- seq -f 'step %.0f loss=0.5' {n}; $TY metrics 1 --csv"],
    ),
    "files of a snapshot": (5000, lambda n: [f"seq {n} | split -l1 -a5", "$TY run --snapshot -- true"]),
    "artifacts": (1000, lambda n: [f"$TY run --shell 'cd {{{{output_dir}}}}; seq {n} | split -l1 -a5'"]),
}


def measure(binary: str, parent: str | None, lines: list[str]) -> tuple[float, float]:
    with (
        tempfile.TemporaryDirectory(dir=parent) as folder,
        trainyard("", binary, Path(folder, "home"), {"TY": binary}, 2) as queue,
    ):
        Path(folder, "work").mkdir()
        os.sync()
        # A repository of its own, so that none around it counts.
        times = [queue.timed_ms("sh", "-ec", f"cd '{folder}/work'; {line}") for line in ["git init -q", *lines]]
        return times[-1], mib(json.loads(queue.run(binary, "daemon", "status", "--json"))["pid"], "VmHWM", "status")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--dir", help="where the state folder goes")
    arguments = parser.parse_args()
    print(f"The time and the daemon's peak memory, at a size and at ten times that (limit {MAX_RATIO}x)")
    worst = 0.0
    for what, (size, lines) in WORK.items():
        sizes = [size, 10 * size]
        rounds = [[measure(arguments.binary, arguments.dir, lines(n)) for n in sizes] for _ in range(ROUNDS)]
        (time, memory), (more_time, more) = map(min, zip(*rounds, strict=True))
        print(
            f"  {size:6} {what:28} {time:6.0f} ms {more_time / time:5.1f}x  {memory:5.1f} MiB {more / memory:4.1f}x",
            flush=True,
        )
        worst = max(worst, more_time / time, more / memory)
    sys.exit(worst > MAX_RATIO)


if __name__ == "__main__":
    main()
