"""How soon a queue starts a job, and how many it gets through."""

from __future__ import annotations

import os
import statistics
import sys
import time
from pathlib import Path

from queues import Queue

# Long enough for either queue to finish its work on the last job, so that each sample starts from idle.
REST_S = 0.05


def take_stamp(path: Path) -> int:
    """Waits for a job to write `date +%s%N` there. It sleeps first, to leave the cores to the queue."""
    for _ in range(2000):
        time.sleep(REST_S)
        if path.exists() and (text := path.read_text()):
            path.unlink()
            return int(text)
    sys.exit("a job did not start")


def submit_to_start(queue: Queue, folder: Path) -> float:
    submitted = time.time_ns()
    queue.submit(f"date +%s%N > '{folder}/start'")
    return (take_stamp(folder / "start") - submitted) / 1e6


def end_to_start(queue: Queue, folder: Path) -> float:
    queue.submit(f"read -r _ < '{folder}/gate'; date +%s%N > '{folder}/end'")
    queue.submit(f"date +%s%N > '{folder}/start'")
    # Opening it waits for the first job.
    with (folder / "gate").open("w") as gate:
        time.sleep(REST_S)
        gate.write("\n")
    return (take_stamp(folder / "start") - take_stamp(folder / "end")) / 1e6


def sync_ms(folder: Path) -> float:
    samples = []
    with (folder / "sync").open("ab", buffering=0) as file:
        for _ in range(100):
            file.write(bytes(128))
            began = time.perf_counter()
            os.fdatasync(file.fileno())
            samples.append((time.perf_counter() - began) * 1000)
    return statistics.median(samples)


def jobs_a_second(queue: Queue, folder: Path, as_array: bool) -> float:
    """Until a job that is submitted after them starts."""
    jobs, began = 10 if queue.is_slow else 300, time.time_ns()
    for flags in [queue.array(jobs)] if as_array and queue.array else [[]] * jobs:
        queue.call(["true"], flags)
    queue.submit(f"date +%s%N > '{folder}/start'")
    return jobs / (take_stamp(folder / "start") - began) * 1e9
