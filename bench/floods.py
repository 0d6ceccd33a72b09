"""Measures what a job that floods its log does to the daemon and to other commands. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from queues import mib, trainyard

MAX_GROWTH_MB = 30
MAX_SLOWDOWN = 2
MAX_CHART_MS = 200
FLOODS = {
    "2 GB of steps": "seq -f 'step %.0f/40000000 loss=0.4127 lr=3.0e-05 grad_norm=1.39' 40000000 | head -c 2000000000",
    "a line of 100 MB": "head -c 100000000 /dev/zero | tr '\\0' x",
    "200 MB of random bytes": "head -c 200000000 /dev/urandom",
}


def flood(binary: str, parent: str | None, name: str, line: str) -> bool:
    with tempfile.TemporaryDirectory(dir=parent) as folder, trainyard(name, binary, Path(folder), {}) as queue:
        queue.run(binary, "run", "--", "true")
        pid = json.loads(queue.run(binary, "daemon", "status", "--json"))["pid"]
        before = mib(pid, "VmHWM", "status")
        idle = statistics.median(queue.timed_ms(binary, "ls") for _ in range(50))

        began, busy = time.perf_counter(), []
        job = queue.run(binary, "submit", "--shell", f"{line}; true").strip()
        while not json.loads(queue.run(binary, "show", job, "--json"))["finished_at"]:
            busy.append(queue.timed_ms(binary, "ls"))
            time.sleep(0.005)
        seconds, growth = time.perf_counter() - began, (mib(pid, "VmHWM", "status") - before) * 2**20 / 1e6
        median = statistics.median(busy)
        print(
            f"  {name:23} {seconds:4.1f} s  ls {idle:.1f} -> {median:.1f} ms (worst {max(busy):.0f})  +{growth:.1f} MB"
        )
        return growth <= MAX_GROWTH_MB and median <= MAX_SLOWDOWN * idle


def chart(binary: str, parent: str | None) -> bool:
    with tempfile.TemporaryDirectory(dir=parent) as folder, trainyard("chart", binary, Path(folder), {}) as queue:
        job = queue.run(
            binary, "submit", "--shell", 'seq 1000000 | awk \'{ print "step", $1, "loss", 1 / $1 }\''
        ).strip()
        queue.run(binary, "wait", job)
        counted = queue.run(binary, "metrics", job).split()[-1]
        median = statistics.median(queue.timed_ms(binary, "metrics", job) for _ in range(10))
        print(f"A chart of {counted} points: {median:.0f} ms (limit {MAX_CHART_MS})")
        return counted == "1000000" and median <= MAX_CHART_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--dir", help="where the state goes; it needs 5 GB")
    arguments = parser.parse_args()
    print(f"Floods: time to read; ls before and during (limit {MAX_SLOWDOWN}x); growth (limit {MAX_GROWTH_MB} MB)")
    passed = [flood(arguments.binary, arguments.dir, name, line) for name, line in FLOODS.items()]
    passed.append(chart(arguments.binary, arguments.dir))
    print("within the limits" if all(passed) else "OVER A LIMIT")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
