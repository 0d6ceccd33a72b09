"""What the benchmarks share: a queue to submit to, and a process's memory."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Queue:
    """A queue with one slot."""

    name: str
    submit_prefix: list[str]
    env: dict[str, str]

    def run(self, *arguments: str) -> str:
        done = subprocess.run(arguments, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return done.stdout.decode()

    def timed_ms(self, *arguments: str) -> float:
        began = time.perf_counter()
        self.run(*arguments)
        return (time.perf_counter() - began) * 1000

    def submit(self, script: str) -> None:
        # posix_spawn, and no pipes: task-spooler's client stays on to run the job.
        argv = [*self.submit_prefix, "/bin/sh", "-c", script]
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        _, status = os.waitpid(os.posix_spawnp(argv[0], argv, self.env, file_actions=quiet), 0)
        if status != 0:
            sys.exit(f"{self.name} refused a job")


@contextmanager
def trainyard(name: str, binary: str, folder: Path, env: dict[str, str]) -> Iterator[Queue]:
    queue = Queue(name, [binary, "submit", "--"], {**os.environ, **env, "TRAINYARD_HOME": str(folder)})
    queue.run(binary, "daemon", "start", "--max-parallel", "1")
    try:
        yield queue
    finally:
        queue.run(binary, "daemon", "stop")


def mib(pid: int, field: str, table: str = "smaps_rollup") -> float:
    lines = Path(f"/proc/{pid}/{table}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
