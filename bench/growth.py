"""Measures each kind of work at a usual size and at ten times that. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mixes import ANSWERS, MIXES, Mix
from queues import Queue, mib, trainyard

# Ten, and some room for noise.
MAX_RATIO = 15
# The quickest counts, since a busy host only ever adds time.
ROUNDS = 3
# Of the mixes: the most memory of the daemon and of a command, and the cap that all of them run under.
MAX_MIB = 300
CAP = 1 << 30
# An answer that takes longer is not repeated.
QUICK_MS = 300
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


def daemon_peak(queue: Queue, binary: str) -> float:
    return mib(json.loads(queue.run(binary, "daemon", "status", "--json"))["pid"], "VmHWM", "status")


def measure(binary: str, parent: str | None, lines: list[str]) -> tuple[float, float]:
    with (
        tempfile.TemporaryDirectory(dir=parent) as folder,
        trainyard("", binary, Path(folder, "home"), {"TY": binary}, 2) as queue,
    ):
        Path(folder, "work").mkdir()
        os.sync()
        # A repository of its own, so that none around it counts.
        times = [queue.timed_ms("sh", "-ec", f"cd '{folder}/work'; {line}") for line in ["git init -q", *lines]]
        return times[-1], daemon_peak(queue, binary)


def run_line(queue: Queue, folder: Path, line: str) -> tuple[float, float]:
    """Gives the time, and the peak memory of its largest process."""
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        command = ["bash", "-ec", line]
        shell = subprocess.Popen(command, cwd=folder, env=queue.env, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(shell.pid, 0)
        elapsed = (time.perf_counter() - began) * 1000
        shell.returncode = os.waitstatus_to_exitcode(status)
        if shell.returncode != 0:
            errors.seek(0)
            sys.exit(f"{line:.200} exited with {shell.returncode}:\n{errors.read().decode()[-1000:]}")
    return elapsed, usage.ru_maxrss / 1024


def measure_mix(binary: str, parent: str | None, mix: Mix, size: int) -> tuple[dict[str, tuple[float, float]], float]:
    """Gives the time and memory of each step and answer, and the daemon's peak over all of them."""
    env = {"TY": binary, "JOBS": f"1-{mix.jobs(size)}"}
    with (
        tempfile.TemporaryDirectory(dir=parent) as folder,
        trainyard("", binary, Path(folder, "home"), env, 2) as queue,
    ):
        work = Path(folder, "work")
        work.mkdir()
        run_line(queue, work, "git init -q")
        status = json.loads(queue.run(binary, "daemon", "status", "--json"))
        queue.env["SOCKET"] = f"{status['state_dir']}/daemon.sock"
        figures = {what: run_line(queue, work, line) for what, line in mix.steps(size).items()}
        for what in mix.answers:
            rounds = [run_line(queue, work, ANSWERS[what])]
            while len(rounds) < ROUNDS and rounds[0][0] < QUICK_MS:
                rounds.append(run_line(queue, work, ANSWERS[what]))
            figures[what] = min(rounds)
        # A daemon that had died would have been replaced unnoticed.
        return figures, mib(status["pid"], "VmHWM", "status")


def run_mixes(binary: str, parent: str | None, chosen: dict[str, Mix]) -> bool:
    print(f"Limits multiplied, under a cap of 1 GiB: time and peak memory (limits {MAX_RATIO}x and {MAX_MIB} MiB)")
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    is_within = True
    for what, mix in chosen.items():
        small, _ = measure_mix(binary, parent, mix, mix.size)
        large, daemon = measure_mix(binary, parent, mix, 10 * mix.size)
        print(f"  {what}, at {10 * mix.size}: the daemon has {daemon:.0f} MiB")
        is_within &= daemon < MAX_MIB
        for step, (elapsed, memory) in large.items():
            ratio = elapsed / small[step][0]
            print(f"    {step:28} {elapsed:6.0f} ms {ratio:5.1f}x a tenth's  {memory:5.0f} MiB", flush=True)
            is_within &= ratio <= MAX_RATIO and memory < MAX_MIB
    return is_within


def run_work(binary: str, parent: str | None) -> bool:
    print(f"The time and the daemon's peak memory, at a size and at ten times that (limit {MAX_RATIO}x)")
    worst = 0.0
    for what, (size, lines) in WORK.items():
        sizes = [size, 10 * size]
        rounds = [[measure(binary, parent, lines(n)) for n in sizes] for _ in range(ROUNDS)]
        (elapsed, memory), (longer, more) = map(min, zip(*rounds, strict=True))
        print(
            f"  {size:6} {what:28} {elapsed:6.0f} ms {longer / elapsed:5.1f}x  {memory:5.1f} MiB {more / memory:4.1f}x",
            flush=True,
        )
        worst = max(worst, longer / elapsed, more / memory)
    return worst <= MAX_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--dir", help="where the state folder goes")
    parser.add_argument("--only", choices=["work", "mixes"], help="each kind of work alone, or the limits multiplied")
    parser.add_argument("--mix", default="", help="only the mixes that have this in their name")
    arguments = parser.parse_args()
    binary = str(Path(arguments.binary).resolve())
    mixes = {what: mix for what, mix in MIXES.items() if arguments.mix in what}
    if not mixes:
        parser.error(f"no mix has {arguments.mix!r} in its name")
    is_within = True
    if arguments.only != "mixes":
        is_within &= run_work(binary, arguments.dir)
    if arguments.only != "work":
        is_within &= run_mixes(binary, arguments.dir, mixes)
    sys.exit(not is_within)


if __name__ == "__main__":
    main()
