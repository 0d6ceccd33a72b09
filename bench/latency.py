"""Measures trainyard's start-up latencies beside task-spooler's, and its memory. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from queues import Queue, mib, trainyard

MAX_RATIO = 2.5
MAX_DAEMON_MIB = 15
MAX_SUPERVISOR_MIB = 3
# Long enough for either queue to finish its work on the last job, so that each sample starts from idle.
REST_S = 0.05


@contextmanager
def task_spooler(folder: Path) -> Iterator[Queue]:
    env = {**os.environ, "TS_SOCKET": str(folder / "tsp.sock"), "TS_SLOTS": "1", "TMPDIR": str(folder)}
    queue = Queue("task-spooler", ["tsp"], env)
    try:
        yield queue
    finally:
        queue.run("tsp", "-K")


@contextmanager
def fake_gpu(library: Path, folder: Path) -> Iterator[dict[str, str]]:
    card = f"GPU-{uuid.uuid4()}"
    (folder / "libnvidia-ml.so.1").symlink_to(library.resolve())
    (folder / "nvml.json").write_text(json.dumps({"cards": [{"uuid": card, "memory": 24 << 30}]}))
    try:
        yield {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": str(folder / "nvml.json")}
    finally:
        Path(f"/tmp/.trainyard-{card}.lock").unlink(missing_ok=True)


def take_stamp(path: Path) -> int:
    """Waits for a job to write `date +%s%N` there. It sleeps first, to leave the cores to the queue."""
    for _ in range(200):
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
    time.sleep(REST_S)
    (folder / "gate").write_text("\n")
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


def compare(title: str, measure: Callable[[Queue, Path], float], queues: list[Queue], folder: Path, runs: int) -> bool:
    # Interleaved, so that a change in the machine's load hits every queue alike. The first round warms up.
    rounds = [[measure(queue, folder) for queue in queues] for _ in range(runs + 1)][1:]
    quartiles: list[list[float]] = [statistics.quantiles(samples) for samples in zip(*rounds, strict=True)]
    ratios = [median / quartiles[0][1] for _, median, _ in quartiles]
    print(f"\n{title}: median ms (quartiles), and ratio to {queues[0].name}; limit {MAX_RATIO}")
    for queue, (low, median, high), ratio in zip(queues, quartiles, ratios, strict=True):
        print(f"  {queue.name:22} {median:5.2f} ({low:.2f} to {high:.2f})  {ratio:.2f}x")
    return max(ratios) <= MAX_RATIO


def memory(queue: Queue, binary: str, folder: Path) -> bool:
    daemon = mib(json.loads(queue.run(binary, "daemon", "status", "--json"))["pid"], "Rss")
    queue.submit(f"echo $PPID > '{folder}/parent'; read -r _ < '{folder}/gate'")
    supervisor = mib(take_stamp(folder / "parent"), "Pss")
    (folder / "gate").write_text("\n")
    queue.run(binary, "wait", "--all")
    print(f"  {queue.name:22} {daemon:5.1f} {supervisor:5.1f}")
    return daemon < MAX_DAEMON_MIB and supervisor < MAX_SUPERVISOR_MIB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("fake_nvml", type=Path)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--dir", help="where the state goes; its disk is the one measured")
    arguments = parser.parse_args()
    # In a repository, each start would also have a `git status`.
    os.chdir("/")

    with tempfile.TemporaryDirectory(dir=arguments.dir) as scratch:
        folder = Path(scratch).resolve()
        os.mkfifo(folder / "gate")
        print(f"{os.cpu_count()} cores, fdatasync {sync_ms(folder):.2f} ms, {arguments.runs} runs")
        with (
            task_spooler(folder) as peer,
            fake_gpu(arguments.fake_nvml, folder) as gpu_env,
            trainyard("trainyard", arguments.binary, folder / "plain", {}) as plain,
            trainyard("trainyard, fake GPU", arguments.binary, folder / "gpu", gpu_env) as with_gpu,
        ):
            queues = [peer, plain, with_gpu]
            passed = [
                compare("Submit to first instruction", submit_to_start, queues, folder, arguments.runs),
                compare("One job's end to the next one's start", end_to_start, queues, folder, arguments.runs),
            ]
            print(f"\nMiB: idle daemon RSS (limit {MAX_DAEMON_MIB}); supervisor PSS (limit {MAX_SUPERVISOR_MIB})")
            passed += [memory(queue, arguments.binary, folder) for queue in (plain, with_gpu)]
    print("\nwithin the limits" if all(passed) else "\nOVER A LIMIT")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
